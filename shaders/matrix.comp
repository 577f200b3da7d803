#version 460
// Forward attention on cooperative matrices. A subgroup owns SUBGROUP_ROWS rows and one of V_SPLITS
// slices of their output, and keeps both their softmax and that output in registers. The workgroup
// shares each tile of K and V. docs/vulkan-matrix.md has the overview.
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require

// clang-format off
#include "matrix_types.glsl"
#include "common/prelude.glsl"
#include "matrix_settings.glsl"
#include "matrix_layout.glsl"
#include "matrix_loader.glsl"
// clang-format on

const int QK_STEPS = QK_PADDED / MATRIX_K;
const int KEY_STEPS = TILE_KV / MATRIX_K;
const int STEP_VECTORS = MATRIX_K / 8;
const int V_SLICE = V_PADDED / V_SPLITS;
const int OUTPUT_TILES = V_SLICE / KEYS;
const int LANE_SCORES = KEY_TILES * ELEMENTS;
const int MASK_WORDS = (TILE_KV + 31) / 32;

QueryOperand queries[QUERY_TILES][QK_STEPS];  // unused with SHARED_Q
Product products[QUERY_TILES][KEY_TILES];
QueryOperand weights[QUERY_TILES];  // of MATRIX_K keys
Product outputs[QUERY_TILES][OUTPUT_TILES];
float peaks[QUERY_TILES][SLOTS];
float sums[QUERY_TILES][SLOTS];     // over this lane's keys only
float factors[QUERY_TILES][SLOTS];  // that the output has yet to be multiplied by

int first_row_of(int query_tile) {
    return int(gl_SubgroupID / V_SPLITS) * SUBGROUP_ROWS + query_tile * QUERIES;
}

int first_output_dim() { return int(gl_SubgroupID % V_SPLITS) * V_SLICE; }

QueryOperand staged_query(int query_tile, int step) {
    QueryOperand query;
    int first = QUERY_START + first_row_of(query_tile) * QUERY_PITCH + step * STEP_VECTORS;
    coopMatLoad(query, vectors, first, QUERY_PITCH, BY_QUERY);
    return query;
}

const int CHUNK_STEPS = QUERY_CHUNK / MATRIX_K;

void take_query_step(int chunk, int step) {
    if (chunk * CHUNK_STEPS + step < QK_STEPS) {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) {
            queries[q][chunk * CHUNK_STEPS + step] = staged_query(q, step);
        }
    }
}

void load_query_chunk(WorkItem item, Scoring scoring, int chunk) {
    stage_queries(item, scoring, chunk * QUERY_CHUNK);
    barrier();
    ALONG_HEAD(step, CHUNK_STEPS, take_query_step(chunk, step));
    barrier();  // the next chunk, or the first keys, take this memory
}

void load_queries(WorkItem item, Scoring scoring) {
    if (SHARED_Q != 0) {
        stage_queries(item, scoring, 0);
    } else {
        const int CHUNKS = (QK_STEPS + CHUNK_STEPS - 1) / CHUNK_STEPS;
        ALONG_HEAD(chunk, CHUNKS, load_query_chunk(item, scoring, chunk));
    }
}

void start_rows() {
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        UNROLL for (int slot = 0; slot < SLOTS; slot++) {
            peaks[q][slot] = NO_PEAK;
            sums[q][slot] = 0;
        }
        ALONG_HEAD(tile, OUTPUT_TILES, outputs[q][tile] = Product(0.0));
    }
}

void add_key_step(int step) {
    QueryOperand rows[QUERY_TILES];
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        if (SHARED_Q != 0) {
            rows[q] = staged_query(q, step);
        } else {
            rows[q] = queries[q][step];
        }
    }
    UNROLL for (int tile = 0; tile < KEY_TILES; tile++) {
        KeyOperand keys;
        int first = tile * KEYS * KEY_PITCH + step * STEP_VECTORS;
        coopMatLoad(keys, vectors, first, KEY_PITCH, BY_OUTER);
        UNROLL for (int q = 0; q < QUERY_TILES; q++) {
            products[q][tile] = MULTIPLY_ADD(rows[q], keys, products[q][tile]);
        }
    }
}

void multiply_keys() {
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        UNROLL for (int tile = 0; tile < KEY_TILES; tile++) { products[q][tile] = Product(0.0); }
    }
    ALONG_HEAD(step, QK_STEPS, add_key_step(step));
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        UNROLL for (int tile = 0; tile < KEY_TILES; tile++) {
            take_scores(q, tile, products[q][tile]);
        }
    }
}

void find_levels(Scoring scoring) {
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        UNROLL for (int score = 0; score < LANE_SCORES; score++) {
            scores[q][score] = level_of(scoring, scores[q][score]);
        }
    }
}

// Marks hidden keys with NO_PEAK.
void hide_keys(WorkItem item, KeyTile tile, int q) {
    uint visible[SLOTS][MASK_WORDS];
    UNROLL for (int slot = 0; slot < SLOTS; slot++) {
        UNROLL for (int word = 0; word < MASK_WORDS; word++) {
            int row = first_row_of(q) + query_of(slot);
            visible[slot][word] = visible_bits(item, tile, row, word * 32) >> key_of_lane();
        }
    }
    UNROLL for (int score = 0; score < LANE_SCORES; score++) {
        int key = key_of_score(score);
        bool is_visible = (visible[slot_of(score)][key / 32] & 1u << key % 32) != 0;
        scores[q][score] = is_visible ? scores[q][score] : NO_PEAK;
    }
}

// Turns levels into weights. `has_hidden` is a constant, so that whole tiles pay for no select.
void weigh(Scoring scoring, int q, bool has_hidden) {
    float risen[SLOTS];
    UNROLL for (int slot = 0; slot < SLOTS; slot++) { risen[slot] = peaks[q][slot]; }
    UNROLL for (int score = 0; score < LANE_SCORES; score++) {
        risen[slot_of(score)] = max(risen[slot_of(score)], scores[q][score]);
    }
    UNROLL for (int slot = 0; slot < SLOTS; slot++) {
        float peak = max_over_keys(risen[slot]);
        factors[q][slot] = shrink_factor(scoring, peaks[q][slot], peak);
        peaks[q][slot] = peak;
        sums[q][slot] *= factors[q][slot];
    }
    UNROLL for (int score = 0; score < LANE_SCORES; score++) {
        float peak = peaks[q][slot_of(score)];
        bool is_hidden = has_hidden && scores[q][score] == NO_PEAK;
        float value = weight(scoring, is_hidden ? peak : scores[q][score], peak);
        scores[q][score] = is_hidden ? 0.0 : value;
        sums[q][slot_of(score)] += scores[q][score];
    }
}

void modify_scores(WorkItem item, KeyTile tile, int q) {
    RowModifier modifiers[SLOTS];
    UNROLL for (int slot = 0; slot < SLOTS; slot++) {
        modifiers[slot] = start_row_modifier(item, tile, first_row_of(q) + query_of(slot));
    }
    UNROLL for (int score = 0; score < LANE_SCORES; score++) {
        int column = key_of_score(score) + int(key_of_lane());
        scores[q][score] = modified_score(modifiers[slot_of(score)], scores[q][score], column);
    }
}

void drop_weights(WorkItem item, KeyTile tile, int q) {
    RowDropout dropouts[SLOTS];
    UNROLL for (int slot = 0; slot < SLOTS; slot++) {
        dropouts[slot] = start_row_dropout(item, tile, first_row_of(q) + query_of(slot));
    }
    UNROLL for (int score = 0; score < LANE_SCORES; score++) {
        int column = key_of_score(score) + int(key_of_lane());
        scores[q][score] = after_dropout(dropouts[slot_of(score)], scores[q][score], column);
    }
}

void weigh_tile(WorkItem item, Scoring scoring, KeyTile tile) {
    find_levels(scoring);
    if (MODIFIED) {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) { modify_scores(item, tile, q); }
    }
    if (sees_whole_tile(item, tile, first_row_of(0), first_row_of(QUERY_TILES) - 1)) {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) { weigh(scoring, q, MODIFIED); }
    } else {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) {
            hide_keys(item, tile, q);
            weigh(scoring, q, true);
        }
    }
    if (DROPOUT != 0) {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) { drop_weights(item, tile, q); }
    }
}

void apply_factors(int q) {
    Product repeated = repeat_for_queries(factors[q]);
    ALONG_HEAD(tile, OUTPUT_TILES, outputs[q][tile] = outputs[q][tile] * repeated);
}

// Late in a walk most tiles raise no peak. Skipping factors of 1 changes no bit. The shared route
// may not skip its barriers: lavapipe takes a subgroup's barrier for the workgroup's.
void shrink_outputs() {
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        float smallest = factors[q][0];
        UNROLL for (int slot = 1; slot < SLOTS; slot++) {
            smallest = min(smallest, factors[q][slot]);
        }
        if (LAZY == 0 || SHARED_ROUTE != 0 || subgroupAny(smallest < 1.0)) {
            apply_factors(q);
        }
    }
}

void add_value_step(int step, int tile) {
    KeyOperand values;
    int key = step * MATRIX_K;
    if (V_BY_DIM != 0) {
        int first = VALUE_START + (first_output_dim() + tile * KEYS) * VALUE_PITCH + key / 8;
        coopMatLoad(values, vectors, first, VALUE_PITCH, BY_OUTER);
    } else {
        int first = VALUE_START + key * VALUE_PITCH + first_output_dim() / 8 + tile * KEYS / 8;
        coopMatLoad(values, vectors, first, VALUE_PITCH, BY_INNER);
    }
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        outputs[q][tile] = MULTIPLY_ADD(weights[q], values, outputs[q][tile]);
    }
}

void multiply_values() {
    UNROLL for (int step = 0; step < KEY_STEPS; step++) {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) { weights[q] = weights_operand(q, step); }
        ALONG_HEAD(tile, OUTPUT_TILES, add_value_step(step, tile));
    }
}

// K and V have one buffer each, and each is refilled while the other is read.
void walk_keys(WorkItem item, Scoring scoring) {
    KeyWalk walk = start_key_walk(item);
    KeyTile tile;
    bool remains = next_key_tile(item, walk, tile);
    if (remains) {
        fetch(CACHED_KEYS, item, tile);
        stash(CACHED_KEYS);
    }
    ROLLED while (remains) {
        KeyTile next;
        remains = next_key_tile(item, walk, next);
        if (PREFETCH != 0) {
            fetch(CACHED_VALUES, item, tile);
        }
        barrier();
        multiply_keys();
        if (PREFETCH == 0) {
            fetch(CACHED_VALUES, item, tile);
        }
        stash(CACHED_VALUES);
        if (PREFETCH != 0) {
            fetch(CACHED_KEYS, item, next);  // after the last tile, a harmless repeat
        }
        weigh_tile(item, scoring, tile);
        shrink_outputs();
        barrier();
        multiply_values();
        if (PREFETCH == 0) {
            fetch(CACHED_KEYS, item, next);
        }
        stash(CACHED_KEYS);
        tile = next;
    }
    barrier();  // scratch tiles may take this memory
}

void finish_rows(WorkItem item, Scoring scoring, int q) {
    UNROLL for (int slot = 0; slot < SLOTS; slot++) {
        float sum = sum_over_keys(sums[q][slot]);
        factors[q][slot] = row_total(item, scoring, peaks[q][slot], sum).factor;
        int row = first_row_of(q) + query_of(slot);
        if (row < item.rows && key_of_lane() == 0 && first_output_dim() == 0) {
            store_statistics(item, scoring, row, peaks[q][slot], sum);
        }
    }
    apply_factors(q);
}

const int STORE_PASSES = (QUERIES * KEYS / 4 + LANES - 1) / LANES;

// The query and the four dimensions of a tile that this lane stores.
ivec2 store_place(int pass) {
    uint index = gl_SubgroupInvocationID + pass * LANES;
    return ivec2(index / (KEYS / 4), index % (KEYS / 4));
}

// Through the scratch tile, so that adjacent lanes write adjacent bytes whatever the layout.
void store_tile(WorkItem item, int q, int tile, uvec2 rows[STORE_PASSES]) {
    store_scratch(outputs[q][tile]);
    UNROLL for (int pass = 0; pass < STORE_PASSES; pass++) {
        ivec2 place = store_place(pass);
        if (place.x < min(QUERIES, item.rows - first_row_of(q))) {
            store_output(rows[pass], first_output_dim() + tile * KEYS + place.y * 4,
                         uintBitsToFloat(vectors[scratch_row(place.x) + place.y]));
        }
    }
}

void store_rows(WorkItem item, int q) {
    uvec2 rows[STORE_PASSES];
    UNROLL for (int pass = 0; pass < STORE_PASSES; pass++) {
        rows[pass] = output_address(item, first_row_of(q) + store_place(pass).x);
    }
    ALONG_HEAD(tile, OUTPUT_TILES, store_tile(item, q, tile, rows));
}

void main() {
    WorkItem item;
    // Under a driver that misreports its subgroup size, touch nothing and so fail the known answer.
    if (gl_SubgroupSize != LANES || !find_work_item(item)) {
        return;
    }
    Scoring scoring = start_scoring();
    load_queries(item, scoring);
    start_rows();
    walk_keys(item, scoring);
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        finish_rows(item, scoring, q);
        store_rows(item, q);
    }
}
