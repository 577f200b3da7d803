#version 460
// Forward attention on plain f32 arithmetic, with no subgroup operations.
//
// The invocations form a grid of row groups by COLUMNS. Each holds, in registers, ROWS rows of the
// scores for KEYS keys, and the same rows of the output for its share of V's elements. Operands
// pass through shared memory in slices, so its size limits no head size, and the next slice is
// loaded while the current one is multiplied.
#extension GL_GOOGLE_include_directive : require
#include "common/prelude.glsl"

// backends/vulkan/portable.c describes these, and mirrors the layout of shared memory.
layout(constant_id = 34) const int ROWS = 4;
layout(constant_id = 35) const int COLUMNS = 16;
layout(constant_id = 36) const int SLICE_DIM = 32;
layout(constant_id = 37) const int SLICE_KEYS = 16;
layout(constant_id = 38) const int UNROLLED_TERMS = 4;
layout(local_size_x_id = 48) in;

#define DIVIDE_UP(count, divisor) (((count) + (divisor)-1) / (divisor))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))

// A quad is a vec4: four elements of a row, or one value for each of four rows.
const int ROW_GROUPS = TILE_Q / ROWS;
const int THREADS = ROW_GROUPS * COLUMNS;
const int ROW_QUADS = ROWS / 4;
const int KEYS = DIVIDE_UP(TILE_KV, COLUMNS);
const int V_OCTETS = DIVIDE_UP(V_DIM, 8);
const int V_QUADS = 2 * V_OCTETS;
const int OUTPUT_QUADS = DIVIDE_UP(V_QUADS, COLUMNS);
const int SLICE_OCTETS = SLICE_DIM / 8;
const int UNROLLED_QUADS = DIVIDE_UP(SMALLER(UNROLLED_TERMS, SLICE_DIM), 4);
const int UNROLLED_KEYS = SMALLER(UNROLLED_TERMS, SLICE_KEYS);
const int Q_LOADS = DIVIDE_UP(TILE_Q * SLICE_OCTETS, THREADS);
const int K_LOADS = DIVIDE_UP(TILE_KV * SLICE_OCTETS, THREADS);
const int V_LOADS = DIVIDE_UP(SLICE_KEYS * V_OCTETS, THREADS);

// f32 results carry the rounding error of each tile's addition into the next.
const bool COMPENSATED = COMPUTE_DTYPE == F32;

// Shared memory has two areas, each with two uses. The padding spreads stores over the banks.
//   front  slices of Q [quad][row] and K [quad][key], then weights [row quad][key]
//   back   row statistics [column][row quad], then a slice of V [key][half of octet][octet]
const int Q_PITCH = TILE_Q + 1;
const int K_PITCH = TILE_KV + 1;
const int WEIGHT_PITCH = TILE_KV + 4;
const int K_START = SLICE_DIM / 4 * Q_PITCH;
const int FRONT_QUADS = LARGER(K_START + SLICE_DIM / 4 * K_PITCH, TILE_Q / 4 * WEIGHT_PITCH);
const int BACK_QUADS = LARGER(COLUMNS * TILE_Q / 4, SLICE_KEYS *V_QUADS);
shared vec4 front[FRONT_QUADS];
shared vec4 back[BACK_QUADS];

const int ROW_TABLES = 1;
const int TABLE_KEYS = TILE_KV;
const int TABLE_THREADS = THREADS;
#define table_thread() gl_LocalInvocationIndex
#include "common/cache.glsl"

WorkItem item;
Scoring scoring;
uvec2 first_query;
uvec2 query_stride;
uint row_group;
uint column;

Octet staged_q[Q_LOADS];
Octet staged_k[K_LOADS];
Octet staged_v[V_LOADS];
float levels[ROWS][KEYS];  // NO_PEAK flags a hidden key
float peak[ROWS];
float sum[ROWS];  // over this invocation's keys only
float sum_residue[ROWS];
vec4 total[ROWS][OUTPUT_QUADS];
vec4 total_residue[ROWS][OUTPUT_QUADS];

uint row_quad_of(int quad) { return quad * ROW_GROUPS + row_group; }

int row_of(int r) { return int(row_quad_of(r / 4)) * 4 + r % 4; }

// A tile may be narrower than the grid, and a row of V may not fill it. Spare columns repeat work.
bool has_keys() { return TILE_KV >= COLUMNS || column < TILE_KV; }

uint key_of(int k) { return k * COLUMNS + (TILE_KV >= COLUMNS ? column : column % TILE_KV); }

uint value_quad_of(int quad) {
    uint index = quad * COLUMNS + column;
    return (quad + 1) * COLUMNS <= V_QUADS ? index : min(index, V_QUADS - 1);
}

// The invocation's share in loading a slice of `lines` rows or keys, of `octets` each.
struct Share {
    bool exists;
    int line;
    int octet;
};

Share share_of(int load, int lines, int octets) {
    uint index = load * THREADS + gl_LocalInvocationIndex;
    bool exists = (load + 1) * THREADS <= lines * octets || index < lines * octets;
    return Share(exists, int(index / octets), int(index % octets));
}

bool has_operand(Share share, int element) {
    return share.exists && (QK_DIM % SLICE_DIM == 0 || element < QK_DIM);
}

// Rows past the end repeat the last one.
uvec2 query_row(int row) {
    row = min(row, item.rows - 1);
    return DECODE != 0 ? query_address(item, row) : advance(first_query, row, query_stride);
}

void fetch_operands(KeyTile tile, int first_element) {
    UNROLL for (int load = 0; load < Q_LOADS; load++) {
        Share share = share_of(load, TILE_Q, SLICE_OCTETS);
        int element = first_element + share.octet * 8;
        uvec2 row = query_row(share.line);
        staged_q[load] =
            has_operand(share, element) ? load_octet(Q_DTYPE, row, element, QK_DIM) : ZERO_OCTET;
    }
    UNROLL for (int load = 0; load < K_LOADS; load++) {
        Share share = share_of(load, TILE_KV, SLICE_OCTETS);
        int element = first_element + share.octet * 8;
        staged_k[load] = has_operand(share, element)
                             ? load_cached(false, item, tile, 0, share.line, element)
                             : ZERO_OCTET;
    }
}

mat2x4 cached_values(int dtype, Octet octet) {
    return is_quantised(dtype) ? dequantised_values(dtype, octet) : octet_values(dtype, octet);
}

void stash_operand(Share share, mat2x4 values, int start, int pitch) {
    if (share.exists) {
        int index = start + 2 * share.octet * pitch + share.line;
        front[index] = values[0];
        front[index + pitch] = values[1];
    }
}

void stash_operands() {
    UNROLL for (int load = 0; load < Q_LOADS; load++) {
        mat2x4 values = octet_values(Q_DTYPE, staged_q[load]) * scoring.query_sign;
        stash_operand(share_of(load, TILE_Q, SLICE_OCTETS), values, 0, Q_PITCH);
    }
    UNROLL for (int load = 0; load < K_LOADS; load++) {
        mat2x4 values = cached_values(K_DTYPE, staged_k[load]);
        stash_operand(share_of(load, TILE_KV, SLICE_OCTETS), values, K_START, K_PITCH);
    }
}

void multiply_quad(int quad) {
    vec4 keys[KEYS];
    UNROLL for (int k = 0; k < KEYS; k++) { keys[k] = front[K_START + quad * K_PITCH + key_of(k)]; }
    UNROLL for (int r = 0; r < ROWS; r++) {
        vec4 query = front[quad * Q_PITCH + row_of(r)];
        UNROLL for (int i = 0; i < 4; i++) {
            UNROLL for (int k = 0; k < KEYS; k++) {
                levels[r][k] = fma(query[i], keys[k][i], levels[r][k]);
            }
        }
    }
}

void multiply_queries_and_keys(KeyTile tile) {
    fetch_operands(tile, 0);
    UNROLL for (int r = 0; r < ROWS; r++) {
        UNROLL for (int k = 0; k < KEYS; k++) { levels[r][k] = 0; }
    }
    ROLLED for (int element = 0; element < QK_DIM; element += SLICE_DIM) {
        barrier();
        stash_operands();
        barrier();
        if (element + SLICE_DIM < QK_DIM) {
            fetch_operands(tile, element + SLICE_DIM);
        }
        int elements = QK_DIM % SLICE_DIM == 0 ? SLICE_DIM : min(SLICE_DIM, QK_DIM - element);
        ROLLED for (int quad = 0; 4 * quad < elements; quad += UNROLLED_QUADS) {
            UNROLL for (int i = 0; i < UNROLLED_QUADS; i++) { multiply_quad(quad + i); }
        }
    }
}

// Only the copy is indexed at run time, so the levels stay in registers.
void modify_in_loop(KeyTile tile) {
    float copy[ROWS * KEYS];
    UNROLL for (int i = 0; i < ROWS * KEYS; i++) { copy[i] = levels[i / KEYS][i % KEYS]; }
    ROLLED for (int r = 0; r < ROWS; r++) {
        RowModifier modifier = start_row_modifier(item, tile, row_of(r), int(key_of(0)));
        ROLLED for (int k = 0; k < KEYS; k++) {
            copy[r * KEYS + k] = modified_score(modifier, copy[r * KEYS + k], k * COLUMNS, false);
        }
    }
    UNROLL for (int i = 0; i < ROWS * KEYS; i++) { levels[i / KEYS][i % KEYS] = copy[i]; }
}

void score_and_hide(KeyTile tile) {
    UNROLL for (int r = 0; r < ROWS; r++) {
        UNROLL for (int k = 0; k < KEYS; k++) { levels[r][k] = level_of(scoring, levels[r][k]); }
        if (MODIFIED && !SCORE_IS_LONG) {
            RowModifier modifier = start_row_modifier(item, tile, row_of(r), int(key_of(0)));
            UNROLL for (int k = 0; k < KEYS; k++) {
                levels[r][k] = modified_score(modifier, levels[r][k], k * COLUMNS, false);
            }
        }
    }
    if (SCORE_IS_LONG) {
        modify_in_loop(tile);
    }
    if (TILE_KV >= COLUMNS && sees_whole_tile(item, tile, 0, item.rows - 1)) {
        return;
    }
    UNROLL for (int r = 0; r < ROWS; r++) {
        uint bits = 0;
        UNROLL for (int k = 0; k < KEYS; k++) {
            if (k * COLUMNS % 32 == 0) {
                bits = visible_bits(item, tile, row_of(r), k * COLUMNS) >> column;
            }
            bool visible = has_keys() && (bits >> (k * COLUMNS % 32) & 1) != 0;
            levels[r][k] = visible ? levels[r][k] : NO_PEAK;
        }
    }
}

uint statistic_index(uint of_column, int quad) {
    return of_column * (TILE_Q / 4) + row_quad_of(quad);
}

void publish_peaks() {
    UNROLL for (int quad = 0; quad < ROW_QUADS; quad++) {
        vec4 peaks;
        UNROLL for (int i = 0; i < 4; i++) {
            peaks[i] = peak[4 * quad + i];
            UNROLL for (int k = 0; k < KEYS; k++) {
                peaks[i] = max(peaks[i], levels[4 * quad + i][k]);
            }
        }
        back[statistic_index(column, quad)] = peaks;
    }
}

// Adds `part` to a running `value`. What rounding drops stays in `residue`.
#define ACCUMULATE(Type, value, residue, part)          \
    if (COMPENSATED) {                                  \
        precise Type addend = (part) + residue;         \
        precise Type rounded = value + addend;          \
        precise Type lost = addend - (rounded - value); \
        residue = lost;                                 \
        value = rounded;                                \
    } else {                                            \
        value += (part);                                \
    }

void raise_peak(int r, float new_peak) {
    float shrink = shrink_factor(scoring, peak[r], new_peak);
    peak[r] = new_peak;
    sum[r] *= shrink;
    sum_residue[r] *= shrink;
    UNROLL for (int v = 0; v < OUTPUT_QUADS; v++) {
        total[r][v] *= shrink;
        total_residue[r][v] *= shrink;
    }
}

void publish_weights(KeyTile tile, int quad) {
    vec4 peaks = back[statistic_index(0, quad)];
    for (int other = 1; other < COLUMNS; other++) {
        peaks = max(peaks, back[statistic_index(other, quad)]);
    }
    RowDropout dropouts[4];
    UNROLL for (int i = 0; i < 4 && DROPOUT != 0; i++) {
        dropouts[i] = start_row_dropout(item, tile, row_of(4 * quad + i));
    }
    vec4 sums = vec4(0);
    UNROLL for (int k = 0; k < KEYS; k++) {
        vec4 weights;
        UNROLL for (int i = 0; i < 4; i++) {
            float level = levels[4 * quad + i][k];
            weights[i] = mix(0.0, weight(scoring, level, peaks[i]), level != NO_PEAK);
        }
        sums += weights;
        UNROLL for (int i = 0; i < 4 && DROPOUT != 0; i++) {
            weights[i] = after_dropout(dropouts[i], weights[i], int(key_of(k)));
        }
        if (has_keys()) {
            front[row_quad_of(quad) * WEIGHT_PITCH + key_of(k)] = weights;
        }
    }
    UNROLL for (int i = 0; i < 4; i++) {
        int r = 4 * quad + i;
        raise_peak(r, peaks[i]);
        ACCUMULATE(float, sum[r], sum_residue[r], sums[i])
    }
}

void fetch_values(KeyTile tile, int first_key) {
    UNROLL for (int load = 0; load < V_LOADS; load++) {
        Share share = share_of(load, SLICE_KEYS, V_OCTETS);
        int key = first_key + (share.exists ? share.line : 0);
        staged_v[load] = load_cached(true, item, tile, 0, key, share.octet * 8);
    }
}

void stash_values() {
    UNROLL for (int load = 0; load < V_LOADS; load++) {
        Share share = share_of(load, SLICE_KEYS, V_OCTETS);
        mat2x4 values = cached_values(V_DTYPE, staged_v[load]);
        if (share.exists) {
            back[share.line * V_QUADS + share.octet] = values[0];
            back[share.line * V_QUADS + V_OCTETS + share.octet] = values[1];
        }
    }
}

vec4 tile_total[ROWS][OUTPUT_QUADS];

void add_weighted_value(int tile_key, int slice_key) {
    vec4 values[OUTPUT_QUADS];
    UNROLL for (int v = 0; v < OUTPUT_QUADS; v++) {
        values[v] = back[slice_key * V_QUADS + value_quad_of(v)];
    }
    UNROLL for (int quad = 0; quad < ROW_QUADS; quad++) {
        vec4 weights = front[row_quad_of(quad) * WEIGHT_PITCH + tile_key];
        UNROLL for (int i = 0; i < 4; i++) {
            int r = 4 * quad + i;
            UNROLL for (int v = 0; v < OUTPUT_QUADS; v++) {
                tile_total[r][v] = fma(vec4(weights[i]), values[v], tile_total[r][v]);
            }
        }
    }
}

// The tile has an accumulator of its own, since terms added one by one to a long sum lose bits.
void multiply_weights_and_values(KeyTile tile) {
    UNROLL for (int r = 0; r < ROWS; r++) {
        UNROLL for (int v = 0; v < OUTPUT_QUADS; v++) { tile_total[r][v] = vec4(0); }
    }
    int keys = min(TILE_KV, item.end_key - tile.first_key);
    ROLLED for (int first = 0; first < keys; first += SLICE_KEYS) {
        barrier();
        stash_values();
        barrier();
        if (first + SLICE_KEYS < keys) {
            fetch_values(tile, first + SLICE_KEYS);
        }
        ROLLED for (int key = 0; key < SLICE_KEYS; key += UNROLLED_KEYS) {
            UNROLL for (int i = 0; i < UNROLLED_KEYS; i++) {
                add_weighted_value(first + key + i, key + i);
            }
        }
    }
    UNROLL for (int r = 0; r < ROWS; r++) {
        UNROLL for (int v = 0; v < OUTPUT_QUADS; v++) {
            ACCUMULATE(vec4, total[r][v], total_residue[r][v], tile_total[r][v])
        }
    }
}

void start_rows() {
    UNROLL for (int r = 0; r < ROWS; r++) {
        peak[r] = NO_PEAK;
        sum[r] = 0;
        sum_residue[r] = 0;
        UNROLL for (int v = 0; v < OUTPUT_QUADS; v++) {
            total[r][v] = vec4(0);
            total_residue[r][v] = vec4(0);
        }
    }
}

void store_row(int r, float row_sum) {
    uvec2 address = output_address(item, row_of(r));
    float factor = row_total(item, scoring, row_of(r), peak[r], row_sum).factor;
    UNROLL for (int v = 0; v < OUTPUT_QUADS; v++) {
        uint quad = v * COLUMNS + column;
        if (quad < V_QUADS) {
            uint element = quad % V_OCTETS * 8 + quad / V_OCTETS * 4;
            store_result(item, address, int(element), total[r][v] * factor);
        }
    }
}

// Column n writes the statistics of its group's row n; there are as many columns as rows, or more.
void store_rows() {
    barrier();
    UNROLL for (int quad = 0; quad < ROW_QUADS; quad++) {
        back[statistic_index(column, quad)] =
            vec4(sum[4 * quad], sum[4 * quad + 1], sum[4 * quad + 2], sum[4 * quad + 3]);
    }
    barrier();
    vec2 own_statistics = vec2(0);
    UNROLL for (int quad = 0; quad < ROW_QUADS; quad++) {
        vec4 sums = vec4(0);
        ROLLED for (int other = 0; other < COLUMNS; other++) {
            sums += back[statistic_index(other, quad)];
        }
        UNROLL for (int i = 0; i < 4; i++) {
            int r = 4 * quad + i;
            own_statistics = column == r ? vec2(peak[r], sums[i]) : own_statistics;
            if (row_of(r) < item.rows) {
                store_row(r, sums[i]);
            }
        }
    }
    int own_row = row_of(int(column));
    if (column < ROWS && own_row < item.rows) {
        store_statistics(item, scoring, own_row, own_statistics.x, own_statistics.y);
    }
}

void main() {
    if (!find_work_item(item)) {
        return;
    }
    scoring = start_scoring();
    first_query = query_address(item, 0);
    query_stride = ARG(q_token_stride);
    // Any four neighbours form a square, so each shared load is a broadcast to pairs of them.
    uint thread = gl_LocalInvocationIndex;
    row_group = thread / (2 * COLUMNS) * 2 + thread % 2;
    column = thread / 2 % COLUMNS;
    start_rows();

    KeyWalk walk = start_key_walk(item);
    KeyTile tile;
    bool remains = next_key_tile(item, walk, tile);
    if (TABULATED && remains) {
        look_up_tile(item, tile);
    }
    ROLLED while (remains) {
        KeyTile next;
        if (TABULATED) {
            write_row_table(item, 0);
            barrier();
            remains = next_key_tile(item, walk, next);
            look_up_tile(item, next);
        }
        multiply_queries_and_keys(tile);
        fetch_values(tile, 0);
        score_and_hide(tile);
        publish_peaks();
        barrier();
        UNROLL for (int quad = 0; quad < ROW_QUADS; quad++) { publish_weights(tile, quad); }
        multiply_weights_and_values(tile);
        if (!TABULATED) {
            remains = next_key_tile(item, walk, next);
        }
        tile = next;
    }
    store_rows();
}
