#include "forward.h"

#include <math.h>
#include <stdlib.h>

#include "error.h"
#include "floats.h"
#include "modifiers.h"
#include "score.h"
#include "tensor.h"
#include "visibility.h"

static const double LOG2_E = 1.4426950408889634;

/* A lane's keys and values in f64, and room for one row of scores. */
typedef struct scratch {
    const oa_score *expression; /* or NULL */
    double *keys;               /* [kv_len][qk_dim] */
    double *values;             /* [kv_len][v_dim] */
    double *scores;             /* [kv_len] */
    bool *visible;              /* [kv_len] */
} scratch;

/* In base e. Both are -inf for a row that sees no key and has no sink. */
typedef struct row_summary {
    double maximum;
    double log_sum;
} row_summary;

static void load_rounded(double *to, uint64_t address, oa_dtype dtype, int32_t count,
                         oa_dtype compute_dtype) {
    const uint64_t step = oa_dtype_bytes(dtype, 1);
    for (int32_t d = 0; d < count; d++) {
        const double value = oa_float_load(oa_host_pointer(address + (uint64_t)d * step), dtype);
        to[d] = dtype == compute_dtype ? value : oa_float_round(value, compute_dtype);
    }
}

static void store_rounded(uint64_t address, oa_dtype dtype, const double *from, int32_t count) {
    const uint64_t step = oa_dtype_bytes(dtype, 1);
    for (int32_t d = 0; d < count; d++) {
        oa_float_store(oa_host_pointer(address + (uint64_t)d * step), dtype, from[d]);
    }
}

static void load_keys_and_values(const oa_reference_lane *lane, const scratch *memory) {
    const oa_structure *structure = lane->structure;
    const oa_arguments *args = lane->arguments;
    const uint64_t head = lane->head / args->heads_per_kv_head;
    uint64_t k = args->k_base + lane->sequence * args->k_batch_stride + head * args->k_head_stride;
    uint64_t v = args->v_base + lane->sequence * args->v_batch_stride + head * args->v_head_stride;
    for (int64_t key = 0; key < lane->kv_len; key++) {
        load_rounded(memory->keys + key * structure->qk_dim, k, structure->k_dtype,
                     structure->qk_dim, structure->compute_dtype);
        load_rounded(memory->values + key * structure->v_dim, v, structure->v_dtype,
                     structure->v_dim, structure->compute_dtype);
        k += args->k_token_stride;
        v += args->v_token_stride;
    }
}

/* Four sums, so that each addition need not wait for the one before. */
static double dot(const double *a, const double *b, int64_t count) {
    double sums[4] = {0};
    int64_t d = 0;
    for (; d + 4 <= count; d += 4) {
        for (int i = 0; i < 4; i++) {
            sums[i] += a[d + i] * b[d + i];
        }
    }
    for (; d < count; d++) {
        sums[0] += a[d] * b[d];
    }
    return sums[0] + sums[1] + sums[2] + sums[3];
}

/* Fills the scores of the visible keys and returns the largest. */
static double score_keys(const oa_reference_lane *lane, int64_t row, const double *query,
                         const scratch *memory) {
    const int32_t dim = lane->structure->qk_dim;
    const double cap = lane->arguments->softcap;
    double maximum = -INFINITY;
    for (int64_t key = 0; key < lane->kv_len; key++) {
        if (!memory->visible[key]) {
            continue;
        }
        double score = lane->arguments->scale * dot(query, memory->keys + key * dim, dim);
        if (lane->structure->softcap) {
            score = cap * tanh(score / cap);
        }
        score = oa_reference_modify(lane, row, key, score);
        if (memory->expression != NULL && score != -INFINITY) {
            score = oa_reference_score(memory->expression, lane, row, key, score);
        }
        memory->visible[key] = score != -INFINITY;
        memory->scores[key] = score;
        maximum = fmax(maximum, score);
    }
    return maximum;
}

/* `out` starts as zeros. */
static row_summary attend(const oa_reference_lane *lane, int64_t row, const double *query,
                          const scratch *memory, double *restrict out) {
    const int32_t dim = lane->structure->v_dim;
    const double maximum = score_keys(lane, row, query, memory);
    const double sink = oa_reference_sink(lane);
    const double base = fmax(maximum, sink);
    double sum = sink != -INFINITY ? exp(sink - base) : 0;
    for (int64_t key = 0; key < lane->kv_len; key++) {
        if (!memory->visible[key]) {
            continue;
        }
        const double weight = exp(memory->scores[key] - base);
        const double kept = weight * oa_reference_dropout(lane, row, key);
        const double *value = memory->values + key * dim;
        sum += weight;
        for (int32_t d = 0; d < dim; d++) {
            out[d] += kept * value[d];
        }
    }
    if (sum == 0) {
        return (row_summary){-INFINITY, -INFINITY};
    }
    for (int32_t d = 0; d < dim; d++) {
        out[d] /= sum;
    }
    return (row_summary){maximum, base + log(sum)};
}

static void run_row(const oa_reference_lane *lane, uint64_t row, const scratch *memory) {
    const oa_structure *structure = lane->structure;
    const oa_arguments *args = lane->arguments;
#define ROW_ADDRESS(tensor)                                               \
    (args->tensor##_base + lane->sequence * args->tensor##_batch_stride + \
     lane->head * args->tensor##_head_stride + row * args->tensor##_token_stride)

    double query[OA_MAX_HEAD_DIM];
    double out[OA_MAX_HEAD_DIM] = {0};
    load_rounded(query, ROW_ADDRESS(q), structure->q_dtype, structure->qk_dim,
                 structure->compute_dtype);
    oa_reference_mark_visible(lane, (int64_t)row, memory->visible);
    const row_summary summary = attend(lane, (int64_t)row, query, memory, out);

    store_rounded(ROW_ADDRESS(out), structure->out_dtype, out, structure->v_dim);
    if (args->lse_base != 0) {
        oa_float_store(oa_host_pointer(ROW_ADDRESS(lse)), OA_F32, summary.log_sum * LOG2_E);
    }
    if (args->row_max_base != 0) {
        oa_float_store(oa_host_pointer(ROW_ADDRESS(row_max)), OA_F32, summary.maximum * LOG2_E);
    }
#undef ROW_ADDRESS
}

/* arguments.def gives the order of items. */
static void run_item(const oa_dispatch *dispatch, uint32_t item, const scratch *memory) {
    const oa_arguments *args = &dispatch->arguments;
    const uint32_t first_lane = item / args->row_tiles / args->group_lanes * args->group_lanes;
    const uint32_t lanes_left = args->lanes - first_lane;
    const uint32_t width = lanes_left < args->group_lanes ? lanes_left : args->group_lanes;
    const uint32_t rest = item - first_lane * args->row_tiles;
    const oa_reference_lane lane = oa_reference_find_lane(dispatch, first_lane + rest % width);
    const uint64_t tile_q = (uint64_t)dispatch->program->settings.value[OA_TILE_Q];
    const uint64_t first_row = (args->row_tiles - 1 - rest / width) * tile_q;

    load_keys_and_values(&lane, memory);
    for (uint64_t row = first_row; row < first_row + tile_q && row < (uint64_t)args->q_len; row++) {
        run_row(&lane, row, memory);
    }
}

oa_status oa_reference_forward(const oa_dispatch *dispatch, oa_error *error) {
    const oa_structure *structure = &dispatch->program->structure;
    const oa_arguments *args = &dispatch->arguments;
    const size_t keys = (size_t)args->kv_len + 1; /* calloc may give NULL for no bytes */
    const scratch memory = {
        .expression = dispatch->program->score,
        .keys = calloc(keys, (size_t)structure->qk_dim * sizeof(double)),
        .values = calloc(keys, (size_t)structure->v_dim * sizeof(double)),
        .scores = calloc(keys, sizeof(double)),
        .visible = calloc(keys, sizeof(bool)),
    };
    const bool allocated = memory.keys && memory.values && memory.scores && memory.visible;
    for (uint32_t item = args->first_item; allocated && item < args->end_item; item++) {
        run_item(dispatch, item, &memory);
    }
    free(memory.keys);
    free(memory.values);
    free(memory.scores);
    free(memory.visible);
    return allocated ? OA_OK : OA_NO_MEMORY(error, "one head's keys and values in f64");
}
