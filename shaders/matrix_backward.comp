#version 460
// Backward attention on cooperative matrices. One body computes dQ, or dK and dV: see
// backward_item.glsl. A subgroup keeps in registers SUBGROUP_ROWS own lines and their gradients,
// over one of SPLITS shares of the dimensions. The workgroup shares the walked lines, and takes
// STEP of them at a time. docs/vulkan-backward.md has the overview.
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_shuffle : require

#define HAS_INT64

// clang-format off
#include "matrix_types.glsl"
#include "common/prelude.glsl"
#include "backward_item.glsl"
#include "backward_atomics.glsl"
#include "backward_store.glsl"
#include "matrix_backward_settings.glsl"
#include "matrix_layout.glsl"
#include "matrix_octets.glsl"
#include "matrix_backward_loader.glsl"
// clang-format on

// ---- A lane's elements as a grid of cells ----

const int RANKS = ELEMENTS / SLOTS;  // the walked lines that a lane holds in one tile of scores
const int LANE_OWN = QUERY_TILES * SLOTS;
const int LANE_WALKED = KEY_TILES * RANKS;

// Each bit of an element's index is the next one of its slot or of its rank.
int element_of(uint slot, uint rank) {
    uint element = 0;
    UNROLL for (int bit = 0; bit < 5; bit++) {
        bool is_of_slot = (SLOT_OF_ELEMENT >> 4 * bit & 15u) != 0;
        element |= ((is_of_slot ? slot : rank) & 1u) << bit;
        slot >>= uint(is_of_slot);
        rank >>= uint(!is_of_slot);
    }
    return int(element);
}

int score_of(int own, int index) {
    return index / RANKS * ELEMENTS + element_of(own % SLOTS, index % RANKS);
}

int tile_of_cell(int cell) { return cell / LANE_WALKED / SLOTS; }

int score_of_cell(int cell) { return score_of(cell / LANE_WALKED, cell % LANE_WALKED); }

int own_offset(int own) { return own / SLOTS * QUERIES + apply(QUERY_OF_SLOT, own % SLOTS); }

int walked_offset(int index) { return key_of_score(score_of(0, index)); }

int tile_line;  // where in the ring the current tile starts

vec2 terms_of(KeyTile tile, int row) { return row_terms[WALKS_ROWS ? tile_line + row : row]; }

// clang-format off
#include "backward_scores.glsl"
#include "matrix_backward_sums.glsl"
// clang-format on

// ---- Dot products ----

const int QK_TERMS = QK_PADDED / SPLITS / MATRIX_K;  // products of matrices in a dot product
const int VO_TERMS = VO_PADDED / SPLITS / MATRIX_K;
const int MOST_TERMS = QK_TERMS > VO_TERMS ? QK_TERMS : VO_TERMS;
const int TERM_VECTORS = MATRIX_K / 8;

QueryOperand own_operands[QUERY_TILES][QK_TERMS + VO_TERMS];  // but for those that stay shared
Product products[2][QUERY_TILES][KEY_TILES];

bool has_term(int side, int term) { return term < (side == QK ? QK_TERMS : VO_TERMS); }

int operand_of(int side, int term) { return sided_index(side, term, QK_TERMS, VO_TERMS); }

QueryOperand staged_operand(int side, int q, int term) {
    QueryOperand operand;
    int line = own_start(side) + (first_own_line() + q * QUERIES) * pitch_of(side);
    coopMatLoad(operand, vectors, line + first_octet(side) + term * TERM_VECTORS, pitch_of(side),
                BY_QUERY);
    return operand;
}

void take_own_term(int side, int term) {
    if (has_term(side, term)) {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) {
            own_operands[q][operand_of(side, term)] = staged_operand(side, q, term);
        }
    }
}

// QK comes first, since on its way to registers it may cover the place where VO stays.
void load_own(int side) {
    stage_own(side);
    if (!stays_shared(side)) {
        barrier();
        REPEAT(term, MOST_TERMS) { take_own_term(side, term); }
        barrier();
    }
}

void add_term(int side, int ring_line, int term) {
    if (!has_term(side, term)) {
        return;
    }
    QueryOperand own[QUERY_TILES];
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        if (stays_shared(side)) {
            own[q] = staged_operand(side, q, term);
        } else {
            own[q] = own_operands[q][operand_of(side, term)];
        }
    }
    int first = walked_start(side) + ring_line * pitch_of(side) + first_octet(side);
    UNROLL for (int tile = 0; tile < KEY_TILES; tile++) {
        KeyOperand lines;
        coopMatLoad(lines, vectors, first + tile * KEYS * pitch_of(side) + term * TERM_VECTORS,
                    pitch_of(side), BY_OUTER);
        UNROLL for (int q = 0; q < QUERY_TILES; q++) {
            products[side][q][tile] = MULTIPLY_ADD(own[q], lines, products[side][q][tile]);
        }
    }
}

void take_cells(int side) {
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        UNROLL for (int tile = 0; tile < KEY_TILES; tile++) {
            take_scores(q, tile, products[side][q][tile]);
        }
    }
    UNROLL for (int cell = 0; cell < CELLS; cell++) {
        cells[side][cell] = scores[tile_of_cell(cell)][score_of_cell(cell)];
    }
}

void multiply_lines(int ring_line) {
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        UNROLL for (int tile = 0; tile < KEY_TILES; tile++) {
            products[QK][q][tile] = Product(0.0);
            products[VO][q][tile] = Product(0.0);
        }
    }
    REPEAT(term, MOST_TERMS) {  // the sides take turns, since each product waits for the last
        add_term(QK, ring_line, term);
        add_term(VO, ring_line, term);
    }
    take_cells(QK);
    take_cells(VO);
}

uint exchange_index(uint subgroup, int cell) {
    return EXCHANGE_START + (subgroup * CELLS + cell) / 2 * LANES + gl_SubgroupInvocationID;
}

// Subgroups that divide the dimensions add up their dot products. Equal lanes hold equal cells.
void join_splits() {
    UNROLL for (int cell = 0; cell < CELLS; cell += 2) {
        vectors[exchange_index(gl_SubgroupID, cell)] = floatBitsToUint(
            vec4(cells[QK][cell], cells[QK][cell + 1], cells[VO][cell], cells[VO][cell + 1]));
    }
    barrier();
    UNROLL for (int other = 1; other < SPLITS; other++) {
        UNROLL for (int cell = 0; cell < CELLS; cell += 2) {
            vec4 parts = uintBitsToFloat(vectors[exchange_index(gl_SubgroupID ^ other, cell)]);
            cells[QK][cell] += parts.x;
            cells[QK][cell + 1] += parts.y;
            cells[VO][cell] += parts.z;
            cells[VO][cell + 1] += parts.w;
        }
    }
}

#if TRANSPOSED
#include "matrix_backward_shares.glsl"
#endif

// ---- The walk ----

// A long loop that may have a single turn. Mesa keeps even that one if it is told not to unroll,
// and with it a copy of the sums. NVIDIA's compiler, whose scores are direct, must be told.
#if TRANSPOSED
#define LONG_LOOP
#else
#define LONG_LOOP ROLLED
#endif

// Takes STEP lines of `tile`, and replaces them in the ring by those of `next`. Only one word
// depends on the branch, so NVIDIA's compiler copies no array and interleaves all that follows.
void take_step(Scoring scoring, KeyTile tile, KeyTile next, int first_line, bool sees_all) {
    Corner corner = Corner(first_own_line() + query_of(0), first_line + key_of_lane());
    uint visible = ~0u;
    if (!sees_all) {
        visible = visible_cells(tile, corner);
    }
    int ring_line = tile_line + first_line;
    int next_line = ring_line ^ (RING_LINES - WALKED_TILE);
    const bool STASHES_EARLY = PREFETCH == 1 && BUFFERS == 2;
    if (PREFETCH != 0) {
        fetch(QK, next, first_line);  // after the last tile, a harmless repeat
    }
    if (PREFETCH == 2) {
        fetch(VO, next, first_line);
    }
#if TRANSPOSED
    if (WEIGHS_IN_SHARES) {
        publish_products(QK, ring_line);
        publish_products(VO, ring_line);
    } else
#endif
        multiply_lines(ring_line);
    if (STASHES_EARLY) {
        stash(QK, next_line);
    }
    if (PREFETCH == 1) {
        fetch(VO, next, first_line);
    }
#if TRANSPOSED
    if (WEIGHS_IN_SHARES) {
        add_in_shares(scoring, tile, corner, visible, ring_line);
    } else
#endif
    {
        if (SPLITS > 1) {
            join_splits();
        }
        weigh_cells(scoring, tile, corner, visible, gl_SubgroupID % SPLITS == 0);
        if (WALKS_ROWS) {
            add_weighted_lines(VO, ring_line);
        }
        add_weighted_lines(QK, ring_line);
    }
    if (PREFETCH == 0) {
        fetch(QK, next, first_line);
        fetch(VO, next, first_line);
    }
    if ((SPLITS > 1 && STEP < WALKED_TILE) || BUFFERS == 1) {
        barrier();  // before the step's lines, or its exchanged products, are overwritten
    }
    if (!STASHES_EARLY) {
        stash(QK, next_line);
    }
    stash(VO, next_line);
}

void walk_head(Scoring scoring) {
    find_walked_lines();
    KeyWalk walk = start_key_walk(item);
    KeyTile tile;
    bool remains = next_key_tile(item, walk, tile);
    barrier();  // the head before may still be reading the ring
    ROLLED for (int line = 0; remains && line < WALKED_TILE; line += STEP) {
        fetch(QK, tile, line);
        fetch(VO, tile, line);
        stash(QK, line);
        stash(VO, line);
    }
    ROLLED for (tile_line = 0; remains; tile_line ^= RING_LINES - WALKED_TILE) {
        KeyTile next;
        remains = next_key_tile(item, walk, next);
        bool sees_all = is_whole(tile, first_own_line(), first_own_line() + SUBGROUP_ROWS - 1);
        barrier();
        int line = 0;
        LONG_LOOP do {
            take_step(scoring, tile, next, line, sees_all);
            line += STEP;
        } while (STEP < WALKED_TILE && line < WALKED_TILE);
        tile = next;
    }
}

void main() {
    if (!find_backward_item()) {
        return;
    }
    Scoring scoring = start_scoring();
    if (!WALKS_ROWS) {
        stage_own_terms();
    }
    load_own(QK);
    load_own(VO);
    clear_sums();
    start_held_sums();
    uint head = 0;
    LONG_LOOP do {
        walk_head(scoring);
    } while (enter_next_head(head));
    finish_held_sums();
    if (WALKS_ROWS) {
        store_sums(VO);
    }
    store_sums(QK);
}
