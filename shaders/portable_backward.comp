#version 460
// Backward attention on plain f32 arithmetic, with no subgroup operations. One body computes dQ, or
// dK and dV: see backward_item.glsl.
//
// The invocations form a grid of groups by COLUMNS. A group has LANE_OWN own lines. Each of its columns
// scores them against a run of the walked lines, and sums every COLUMNS-th octet of their
// gradients. The operands of the dot products pass through shared memory in slices, so its size
// limits no head size.
#extension GL_GOOGLE_include_directive : require

// clang-format off
#include "common/prelude.glsl"
#include "backward_item.glsl"
#include "backward_atomics.glsl"
#include "backward_store.glsl"
// clang-format on

// backends/vulkan/portable_backward.c describes these, and mirrors the layout of shared memory.
layout(constant_id = 34) const int COLUMNS = 16;
layout(constant_id = 35) const int SLICE_DIM = 32;
layout(constant_id = 36) const int UNROLLED_TERMS = 4;
layout(constant_id = 37) const int COMPACT = 0;
layout(constant_id = 38) const int LANE_OWN = 4;
layout(local_size_x_id = 48) in;

const int LANE_WALKED = WALKED_TILE / COLUMNS;
const int THREADS = OWN_TILE / LANE_OWN * COLUMNS;
const int SLICE_OCTETS = SLICE_DIM / 8;
const int QK_OCTETS = (QK_DIM + 8 * COLUMNS - 1) / (8 * COLUMNS);  // that an invocation sums
const int VO_OCTETS = WALKS_ROWS ? (V_DIM + 8 * COLUMNS - 1) / (8 * COLUMNS) : 0;

// Shared memory holds slices of the own and the walked lines, each [quad][line], and then weights
// [group][walked line]. The padding spreads stores over the banks.
const int OWN_PITCH = OWN_TILE + 1;
const int WALKED_PITCH = WALKED_TILE + 1;
const int WALKED_START = SLICE_DIM / 4 * OWN_PITCH;
const int SLICE_QUADS = WALKED_START + SLICE_DIM / 4 * WALKED_PITCH;
const int WEIGHT_QUADS = OWN_TILE / LANE_OWN * WALKED_PITCH;
shared vec4 quads[SLICE_QUADS > WEIGHT_QUADS ? SLICE_QUADS : WEIGHT_QUADS];

int group;
int column;
Lines own[2];
Lines walked[2];
uvec2 terms_start;

// f32 results carry the rounding error of each tile's addition into the next.
const bool COMPENSATED = COMPUTE_DTYPE == F32;
mat2x4 totals[QK_OCTETS + VO_OCTETS][LANE_OWN];
mat2x4 residues[QK_OCTETS + VO_OCTETS][LANE_OWN];

int own_offset(int index) { return index; }

int walked_offset(int index) { return index; }

vec2 terms_of(KeyTile tile, int row) {
    return load_terms(terms_start, WALKS_ROWS ? walked_index(tile, row) : own_index(row));
}

uint pack_gradients(int dtype, vec2 pair) { return pack_pair(dtype, pair); }

#include "backward_scores.glsl"

// ---- Dot products ----

void stage_octet(int side, int dtype, Lines lines, int index, int first, int to, int pitch) {
    Octet octet = ZERO_OCTET;
    if (first < dim_of(side)) {
        octet = load_line_octet(side, dtype, lines, index, first);
    }
    mat2x4 values = octet_values(dtype, octet);
    quads[to] = values[0];
    quads[to + pitch] = values[1];
}

void stage_own(int side, int first_element, int pass) {
    uint index = gl_LocalInvocationIndex + pass * THREADS;
    int line = int(index / SLICE_OCTETS);
    int octet = int(index % SLICE_OCTETS);
    if (line < OWN_TILE) {
        stage_octet(side, own_dtype(side), own[side], own_index(line), first_element + 8 * octet,
                    2 * octet * OWN_PITCH + line, OWN_PITCH);
    }
}

// The lines are dealt out so that adjacent columns read adjacent quads.
void stage_walked(int side, KeyTile tile, int first_element, int pass) {
    uint index = gl_LocalInvocationIndex + pass * THREADS;
    int place = int(index / SLICE_OCTETS);
    int octet = int(index % SLICE_OCTETS);
    int line = place % COLUMNS * LANE_WALKED + place / COLUMNS;
    if (place < WALKED_TILE) {
        stage_octet(side, walked_dtype(side), walked[side], walked_index(tile, line),
                    first_element + 8 * octet, WALKED_START + 2 * octet * WALKED_PITCH + place,
                    WALKED_PITCH);
    }
}

float products[CELLS];

void multiply_quad(int quad) {
    vec4 others[LANE_WALKED];
    UNROLL for (int j = 0; j < LANE_WALKED; j++) {
        others[j] = quads[WALKED_START + quad * WALKED_PITCH + j * COLUMNS + column];
    }
    UNROLL for (int i = 0; i < LANE_OWN; i++) {
        vec4 line = quads[quad * OWN_PITCH + group * LANE_OWN + i];
        UNROLL for (int element = 0; element < 4; element++) {
            UNROLL for (int j = 0; j < LANE_WALKED; j++) {
                int cell = cell_of(i, j);
                products[cell] = fma(line[element], others[j][element], products[cell]);
            }
        }
    }
}

void multiply_lines(int side, KeyTile tile) {
    const int OWN_PASSES = (OWN_TILE * SLICE_OCTETS + THREADS - 1) / THREADS;
    const int WALKED_PASSES = (WALKED_TILE * SLICE_OCTETS + THREADS - 1) / THREADS;
    UNROLL for (int cell = 0; cell < CELLS; cell++) { products[cell] = 0; }
    ROLLED for (int first = 0; first < dim_of(side); first += SLICE_DIM) {
        barrier();
        REPEAT(pass, OWN_PASSES) { stage_own(side, first, pass); }
        REPEAT(pass, WALKED_PASSES) { stage_walked(side, tile, first, pass); }
        barrier();
        REPEAT(quad, SLICE_DIM / 4) { multiply_quad(quad); }
    }
    UNROLL for (int cell = 0; cell < CELLS; cell++) { cells[side][cell] = products[cell]; }
}

// ---- Weighted sums ----

int total_of(int side, int octet) { return sided_index(side, octet, QK_OCTETS, VO_OCTETS); }

int first_element_of(int octet) { return 8 * (octet * COLUMNS + column); }

void add_to_total(int total, int line, mat2x4 part) {
    if (COMPENSATED) {
        precise mat2x4 addend = part + residues[total][line];
        precise mat2x4 rounded = totals[total][line] + addend;
        precise mat2x4 lost = addend - (rounded - totals[total][line]);
        residues[total][line] = lost;
        totals[total][line] = rounded;
    } else {
        totals[total][line] += part;
    }
}

// The tile has sums of its own, since terms added one by one to a long sum lose bits. Columns past
// the head size repeat the first.
void add_weighted_octets(int side, KeyTile tile, int octet) {
    int dtype = walked_dtype(side);
    int first = first_element_of(octet) < dim_of(side) ? first_element_of(octet) : 0;
    mat2x4 sums[LANE_OWN];
    UNROLL for (int i = 0; i < LANE_OWN; i++) { sums[i] = mat2x4(0); }
    int lines = min(WALKED_TILE, tile.end_key - tile.first_key);
    ROLLED for (int first_line = 0; first_line < lines; first_line += UNROLLED_TERMS) {
        UNROLL for (int term = 0; term < UNROLLED_TERMS; term++) {
            int line = first_line + term;
            mat2x4 values = octet_values(
                dtype, load_line_octet(side, dtype, walked[side], walked_index(tile, line), first));
            vec4 weights = quads[group * WALKED_PITCH + line];
            UNROLL for (int i = 0; i < LANE_OWN; i++) {
                sums[i][0] = fma(vec4(weights[i]), values[0], sums[i][0]);
                sums[i][1] = fma(vec4(weights[i]), values[1], sums[i][1]);
            }
        }
    }
    UNROLL for (int i = 0; i < LANE_OWN; i++) { add_to_total(total_of(side, octet), i, sums[i]); }
}

void publish_weights(int side) {
    barrier();
    UNROLL for (int j = 0; j < LANE_WALKED; j++) {
        vec4 weights = vec4(0);
        UNROLL for (int i = 0; i < LANE_OWN; i++) { weights[i] = cells[side][cell_of(i, j)]; }
        quads[group * WALKED_PITCH + column * LANE_WALKED + j] = weights;
    }
    barrier();
}

// ---- The walk ----

void take_tile(Scoring scoring, KeyTile tile) {
    multiply_lines(QK, tile);
    multiply_lines(VO, tile);
    Corner corner = Corner(group * LANE_OWN, column * LANE_WALKED);
    uint visible = ~0u;
    if (!is_whole(tile, 0, OWN_TILE - 1)) {
        visible = visible_cells(tile, corner);
    }
    weigh_cells(scoring, tile, corner, visible, true);
    publish_weights(QK);
    REPEAT(octet, QK_OCTETS) { add_weighted_octets(QK, tile, octet); }
    if (WALKS_ROWS) {
        publish_weights(VO);
        REPEAT(octet, VO_OCTETS) { add_weighted_octets(VO, tile, octet); }
    }
}

void walk_head(Scoring scoring) {
    walked[QK] = walked_lines(QK);
    walked[VO] = walked_lines(VO);
    terms_start = ROW_LINES(terms).start;
    KeyWalk walk = start_key_walk(item);
    KeyTile tile;
    ROLLED while (next_key_tile(item, walk, tile)) { take_tile(scoring, tile); }
}

void clear_total(int total) {
    UNROLL for (int i = 0; i < LANE_OWN; i++) {
        totals[total][i] = mat2x4(0);
        residues[total][i] = mat2x4(0);
    }
}

// A copy, so that the loop of stores stays short and the totals stay in registers.
vec2 pairs[LANE_OWN * 4];

void store_octets(int side, int octet) {
    UNROLL for (int pair = 0; pair < LANE_OWN * 4; pair++) {
        vec4 quad = totals[total_of(side, octet)][pair / 4][pair / 2 % 2];
        pairs[pair] = pair % 2 == 0 ? quad.xy : quad.zw;
    }
    ROLLED for (int i = 0; i < min(LANE_OWN, stored_lines - group * LANE_OWN); i++) {
        GradientLine line = gradient_line(side, group * LANE_OWN + i);
        REPEAT(pair, 4) {
            store_gradient(side, line, first_element_of(octet) + 2 * pair, pairs[4 * i + pair]);
        }
    }
}

void main() {
    if (!find_backward_item()) {
        return;
    }
    group = int(gl_LocalInvocationIndex / COLUMNS);
    column = int(gl_LocalInvocationIndex % COLUMNS);
    own[QK] = own_lines(QK);
    own[VO] = own_lines(VO);
    Scoring scoring = start_scoring();
    REPEAT(total, QK_OCTETS + VO_OCTETS) { clear_total(total); }
    start_held_sums();
    uint head = 0;
    ROLLED do {
        walk_head(scoring);
    } while (enter_next_head(head));
    finish_held_sums();
    REPEAT(octet, QK_OCTETS) { store_octets(QK, octet); }
    REPEAT(octet, VO_OCTETS) { store_octets(VO, octet); }
}
