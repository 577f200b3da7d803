#version 460
// Forward attention on cooperative matrices. A subgroup owns SUBGROUP_ROWS rows, one of KEY_SPLITS
// shares of each tile's keys and one of V_SPLITS slices of the output, and keeps both its softmax
// and that output in registers. The build defines STREAMED as 0 or 1.
// docs/vulkan-matrix.md has the overview.
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require

#define HAS_INT64

// clang-format off
#include "matrix_types.glsl"
#include "common/prelude.glsl"
#include "matrix_settings.glsl"
#include "matrix_layout.glsl"
#include "matrix_softmax.glsl"
#include "matrix_output.glsl"
#include "matrix_octets.glsl"

// The steps of a tile. Either way of loading K and V puts its own between them, in take_tile.
void multiply_keys();
void score_tile(WorkItem item, Scoring scoring, KeyTile tile);
void weigh_tile(WorkItem item, KeyTile tile);
void multiply_values();

#if STREAMED
#include "matrix_streamed.glsl"
#else
#include "matrix_staged.glsl"
#endif
#include "matrix_queries.glsl"
#include "matrix_join.glsl"
// clang-format on

const int KEY_STEPS = SUBGROUP_KEYS / MATRIX_K;
const int MASK_WORDS = (SUBGROUP_KEYS + 31) / 32;

Product products[QUERY_TILES][KEY_TILES];
QueryOperand weights[QUERY_TILES];  // of MATRIX_K keys

void start_rows() {
    start_softmax();
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        ALONG_HEAD(tile, OUTPUT_TILES, clear_output(q, tile));
    }
}

// In two groups, the first one's maxima are found during the second one's products.
const int KEY_GROUPS = KEY_TILES >= 4 && QUERY_TILES == 1 && SHARED_DIMS == 0 ? 2 : 1;
const int GROUP_TILES = KEY_TILES / KEY_GROUPS;

void add_key_step(int group, int step) {
    QueryOperand rows[QUERY_TILES];
    UNROLL for (int q = 0; q < QUERY_TILES; q++) { rows[q] = query_operand(q, step); }
    UNROLL for (int index = 0; index < GROUP_TILES; index++) {
        int tile = group * GROUP_TILES + index;
        KeyOperand keys = key_operand(tile, step);
        UNROLL for (int q = 0; q < QUERY_TILES; q++) {
            products[q][tile] = MULTIPLY_ADD(rows[q], keys, products[q][tile]);
        }
    }
}

void multiply_keys() {
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        UNROLL for (int tile = 0; tile < KEY_TILES; tile++) { products[q][tile] = Product(0.0); }
    }
    ALONG_HEAD(step, QK_STEPS, add_key_step(0, step));
    if (KEY_GROUPS == 2) {
        ALONG_HEAD(step, QK_STEPS, add_key_step(1, step));
    }
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        UNROLL for (int tile = 0; tile < KEY_TILES; tile++) {
            take_scores(q, tile, products[q][tile]);
        }
    }
}

// This lane's first key of the tile.
int first_column() { return first_own_key() + key_of_lane(); }

// Marks hidden keys with NO_PEAK.
void hide_keys(WorkItem item, KeyTile tile, int q) {
    uint visible[SLOTS][MASK_WORDS];
    UNROLL for (int slot = 0; slot < SLOTS; slot++) {
        UNROLL for (int word = 0; word < MASK_WORDS; word++) {
            int row = first_row_of(q) + query_of(slot);
            uint bits = visible_bits(item, tile, row, (first_own_key() & ~31) + word * 32);
            visible[slot][word] = bits >> (first_own_key() & 31) + key_of_lane();
        }
    }
    UNROLL for (int score = 0; score < LANE_SCORES; score++) {
        int key = key_of_score(score);
        bool is_visible = (visible[slot_of(score)][key / 32] & 1u << key % 32) != 0;
        scores[q][score] = is_visible ? scores[q][score] : NO_PEAK;
    }
}

RowModifier modifiers[QUERY_TILES][SLOTS];

void apply_modifiers(bool is_quick) {
    FOR_EACH_SCORE(q, score) {
        scores[q][score] = modified_score(modifiers[q][slot_of(score)], scores[q][score],
                                          key_of_score(score), is_quick);
    }
}

// Only the copy is indexed at run time, so the scores stay in registers. Unless the expression is
// very long, a turn takes one element of each key tile, so that their latencies overlap.
void modify_in_loop(WorkItem item, KeyTile tile) {
    const int TOGETHER = SCORE_COST > 120 ? 1 : KEY_TILES;
    float copy[QUERY_TILES][LANE_SCORES];
    FOR_EACH_SCORE(q, score) { copy[q][score] = scores[q][score]; }
    ROLLED for (int own_row = 0; own_row < QUERY_TILES * SLOTS; own_row++) {
        int q = own_row / SLOTS;
        int slot = own_row % SLOTS;
        RowModifier modifier =
            start_row_modifier(item, tile, first_row_of(q) + query_of(slot), first_column());
        ROLLED for (int first = 0; first < LANE_SCORES / TOGETHER; first++) {
            if (slot_of(first) == slot) {
                UNROLL for (int i = 0; i < TOGETHER; i++) {
                    int score = first + i * ELEMENTS;
                    int column = key_of_score(first) + i * KEYS;
                    copy[q][score] = modified_score(modifier, copy[q][score], column, false);
                }
            }
        }
    }
    FOR_EACH_SCORE(q, score) { scores[q][score] = copy[q][score]; }
}

void modify_scores(WorkItem item, KeyTile tile) {
    bool is_quick = true;
    FOR_EACH_ROW(q, slot) {
        int row = first_row_of(q) + query_of(slot);
        modifiers[q][slot] = start_row_modifier(item, tile, row, first_column());
        is_quick = may_be_quick(modifiers[q][slot]) && is_quick;
    }
    if (is_quick) {
        apply_modifiers(true);
    } else {
        apply_modifiers(false);
    }
}

void drop_weights(WorkItem item, KeyTile tile, int q) {
    RowDropout dropouts[SLOTS];
    UNROLL for (int slot = 0; slot < SLOTS; slot++) {
        dropouts[slot] = start_row_dropout(item, tile, first_row_of(q) + query_of(slot));
    }
    UNROLL for (int score = 0; score < LANE_SCORES; score++) {
        int column = key_of_score(score) + first_column();
        scores[q][score] = after_dropout(dropouts[slot_of(score)], scores[q][score], column);
    }
}

// From dot products to exponents: all of a tile's softmax that can branch. Both arms make every
// value anew, since NVIDIA's compiler copies whatever only one of them changes.
void score_tile(WorkItem item, Scoring scoring, KeyTile tile) {
    FOR_EACH_SCORE(q, score) { scores[q][score] = level_of(scoring, scores[q][score]); }
    if (SCORE_IS_LONG) {
        modify_in_loop(item, tile);
    } else if (MODIFIED) {
        modify_scores(item, tile);
    }
    bool is_whole = sees_whole_tile(item, tile, first_row_of(0), first_row_of(QUERY_TILES) - 1);
    float risen[QUERY_TILES][SLOTS];
    find_tops(risen);
    if (bases_suit(scoring, risen, is_whole)) {
        FOR_EACH_ROW(q, slot) {
            tops[q][slot] = risen[q][slot];
            factors[q][slot] = 1;
        }
        make_exponents(scoring, false);
    } else {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) { hide_keys(item, tile, q); }
        follow_tops(scoring);
        if (SKIPS_RESCALING) {
            apply_factors();
        }
        make_exponents(scoring, true);
    }
}

// With no branch or barrier from here to the products, the compiler interleaves the two.
void weigh_tile(WorkItem item, KeyTile tile) {
    exponentiate();
    if (DROPOUT != 0) {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) { drop_weights(item, tile, q); }
    }
    if (!SKIPS_RESCALING) {
        apply_factors();
    }
}

void add_value_step(int step, int tile) {
    KeyOperand values = value_operand(step, tile);
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        set_output(q, tile, MULTIPLY_ADD(weights[q], values, output_of(q, tile)));
    }
}

#if TRANSPOSED
QueryOperand tile_weights[QUERY_TILES][KEY_STEPS];

void add_values_apart(int tile) {
    Product parts[QUERY_TILES];
    UNROLL for (int q = 0; q < QUERY_TILES; q++) { parts[q] = Product(0.0); }
    UNROLL for (int step = 0; step < KEY_STEPS; step++) {
        KeyOperand values = value_operand(step, tile);
        UNROLL for (int q = 0; q < QUERY_TILES; q++) {
            parts[q] = MULTIPLY_ADD(tile_weights[q][step], values, parts[q]);
        }
    }
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        outputs[q][tile] = added_apart(outputs[q][tile], parts[q]);
    }
}

void multiply_values_apart() {
    UNROLL for (int step = 0; step < KEY_STEPS; step++) {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) {
            tile_weights[q][step] = weights_operand(q, step);
        }
    }
    ALONG_HEAD(tile, OUTPUT_TILES, add_values_apart(tile));
}
#endif

void multiply_values() {
#if TRANSPOSED
    if (LAZY == 2) {
        multiply_values_apart();
        return;
    }
#endif
    UNROLL for (int step = 0; step < KEY_STEPS; step++) {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) { weights[q] = weights_operand(q, step); }
        ALONG_HEAD(tile, OUTPUT_TILES, add_value_step(step, tile));
    }
}

// Every lane has the same item, which NVIDIA's compiler cannot tell. Once it can, the walk needs no
// mask of active lanes, and its bounds and addresses move to the subgroup's own registers.
void declare_uniform(inout WorkItem item) {
    item.keys = subgroupBroadcastFirst(item.keys);
    item.values = subgroupBroadcastFirst(item.values);
    item.first_key = subgroupBroadcastFirst(item.first_key);
    item.end_key = subgroupBroadcastFirst(item.end_key);
    item.band_first = subgroupBroadcastFirst(item.band_first);
    item.band_end = subgroupBroadcastFirst(item.band_end);
    item.rows = subgroupBroadcastFirst(item.rows);
    item.sequence = subgroupBroadcastFirst(item.sequence);
    item.head = subgroupBroadcastFirst(item.head);
    item.first_token = subgroupBroadcastFirst(item.first_token);
    item.mask_row = subgroupBroadcastFirst(item.mask_row);
}

void main() {
    WorkItem item;
    // Under a driver that misreports its subgroup size, touch nothing and so fail the known answer.
    if (gl_SubgroupSize != LANES || !find_work_item(item)) {
        return;
    }
    if (TRANSPOSED == 0 && STREAMED == 0) {
        declare_uniform(item);
    }
    Scoring scoring = start_scoring();
    KeyWalk walk = start_key_walk(item);
    KeyTile tile;
    bool remains = next_key_tile(item, walk, tile);
    // Keys are fetched one tile ahead, so their pages are looked up two ahead.
    KeyTile next;
    bool has_next = TABULATED && next_key_tile(item, walk, next);
    if (remains) {
        fetch_first_tile(item, tile, next);  // arrives together with the queries
    }
    load_queries(item, scoring);
    start_rows();
    if (remains) {
        place_first_tile(item);
    }
    uint table = 0;
    ROLLED while (remains) {
        KeyTile after_next;
        if (TABULATED) {
            remains = has_next;
            has_next = next_key_tile(item, walk, after_next);
        } else {
            remains = next_key_tile(item, walk, next);
        }
        take_tile(item, scoring, tile, next, after_next, table);
        tile = next;
        if (TABULATED) {
            next = after_next;
        }
    }
    finish_softmax(scoring);
    if (KEY_SPLITS > 1) {
        join_softmax(scoring);
    }
    finish_rows(item, scoring);
    if (KEY_SPLITS > 1 || STREAMED != 0) {
        join_and_store_outputs(item);
    } else {
        store_outputs(item);
    }
}
