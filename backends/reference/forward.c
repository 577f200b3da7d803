#include "forward.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "floats.h"
#include "modifiers.h"
#include "rows.h"
#include "score.h"
#include "tensor.h"
#include "visibility.h"

static const double LOG2_E = 1.4426950408889634;

/* A lane's keys and values in f64, from its oldest, and room for one row of scores. */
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

static int64_t held_keys(const oa_reference_lane *lane) { return lane->kv_len - lane->oldest_key; }

static void round_row(double *row, int32_t count, oa_dtype from, oa_dtype compute_dtype) {
    for (int32_t d = 0; d < count && from != compute_dtype; d++) {
        row[d] = oa_float_round(row[d], compute_dtype);
    }
}

#define STRIDED(args, name)                                                           \
    (oa_strided) {                                                                    \
        (args)->name##_base, (args)->name##_batch_stride, (args)->name##_head_stride, \
            (args)->name##_token_stride                                               \
    }

static void load_cached(double *to, oa_reference_place place, oa_strided rows, oa_strided scales,
                        oa_dtype dtype, int32_t dim, oa_dtype compute_dtype) {
    if (!place.exists) {
        memset(to, 0, (size_t)dim * sizeof *to);
        return;
    }
    oa_reference_load_row(to, oa_reference_row(rows, place), dtype, dim);
    if (scales.base != 0) {
        const float scale = *(const float *)oa_reference_row(scales, place);
        for (int32_t d = 0; d < dim; d++) {
            to[d] = (float)to[d] * scale;
        }
    }
    round_row(to, dim, dtype, compute_dtype);
}

static void load_keys_and_values(const oa_reference_lane *lane, const scratch *memory) {
    const oa_structure *structure = lane->structure;
    const oa_arguments *args = lane->arguments;
    const oa_reference_pages pages = {args->page_table, args->page_table_stride,
                                      (uint32_t)structure->page_size, args->page_count};
    for (int64_t held = 0; held < held_keys(lane); held++) {
        const int64_t slot = (lane->kv_first + lane->oldest_key + held) % args->kv_slots;
        const oa_reference_place place = oa_reference_find_slot(
            &pages, lane->sequence, lane->head / args->heads_per_kv_head, (uint64_t)slot);
        load_cached(memory->keys + held * structure->qk_dim, place, STRIDED(args, k),
                    STRIDED(args, k_scale), structure->k_dtype, structure->qk_dim,
                    structure->compute_dtype);
        load_cached(memory->values + held * structure->v_dim, place, STRIDED(args, v),
                    STRIDED(args, v_scale), structure->v_dtype, structure->v_dim,
                    structure->compute_dtype);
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
    for (int64_t key = 0; key < held_keys(lane); key++) {
        if (!memory->visible[key]) {
            continue;
        }
        double score = lane->arguments->scale * dot(query, memory->keys + key * dim, dim);
        if (lane->structure->softcap) {
            score = cap * tanh(score / cap);
        }
        score = oa_reference_modify(lane, row, lane->oldest_key + key, score);
        if (memory->expression != NULL && score != -INFINITY) {
            score =
                oa_reference_score(memory->expression, lane, row, lane->oldest_key + key, score);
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
    for (int64_t key = 0; key < held_keys(lane); key++) {
        if (!memory->visible[key]) {
            continue;
        }
        const double weight = exp(memory->scores[key] - base);
        const double kept = weight * oa_reference_dropout(lane, row, lane->oldest_key + key);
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
    const oa_reference_place place = {true, lane->sequence, lane->head,
                                      (uint64_t)lane->q_first + row};
    double query[OA_MAX_HEAD_DIM];
    double out[OA_MAX_HEAD_DIM] = {0};
    oa_reference_load_row(query, oa_reference_row(STRIDED(args, q), place), structure->q_dtype,
                          structure->qk_dim);
    round_row(query, structure->qk_dim, structure->q_dtype, structure->compute_dtype);
    oa_reference_mark_visible(lane, (int64_t)row, memory->visible);
    const row_summary summary = attend(lane, (int64_t)row, query, memory, out);

    oa_reference_store_row(oa_reference_row(STRIDED(args, out), place), structure->out_dtype, out,
                           structure->v_dim);
    if (args->lse_base != 0) {
        oa_float_store(oa_reference_row(STRIDED(args, lse), place), OA_F32,
                       summary.log_sum * LOG2_E);
    }
    if (args->row_max_base != 0) {
        oa_float_store(oa_reference_row(STRIDED(args, row_max), place), OA_F32,
                       summary.maximum * LOG2_E);
    }
}

/* arguments.def gives the order of items. */
static void run_item(const oa_dispatch *dispatch, uint32_t item, const scratch *memory) {
    const oa_arguments *args = &dispatch->arguments;
    const oa_listed_tile *list = oa_host_pointer(args->item_list);
    const uint32_t row_tiles = list != NULL ? *(const uint32_t *)list : args->row_tiles;
    if (item >= args->lanes * row_tiles) {
        return;
    }
    const uint32_t first_lane = item / row_tiles / args->group_lanes * args->group_lanes;
    const uint32_t lanes_left = args->lanes - first_lane;
    const uint32_t width = lanes_left < args->group_lanes ? lanes_left : args->group_lanes;
    const uint32_t rest = item - first_lane * row_tiles;
    const uint32_t row_tile = row_tiles - 1 - rest / width;
    const oa_listed_tile *listed = list != NULL ? &list[1 + row_tile] : NULL;
    const oa_reference_lane lane =
        oa_reference_find_lane(dispatch, first_lane + rest % width, listed);
    const uint64_t first_row =
        (uint64_t)(listed != NULL ? listed->row_tile : row_tile) * args->tile_tokens;

    load_keys_and_values(&lane, memory);
    for (uint64_t row = first_row;
         row < first_row + args->tile_tokens && row < (uint64_t)lane.q_len; row++) {
        run_row(&lane, row, memory);
    }
}

oa_status oa_reference_forward(const oa_dispatch *dispatch, oa_error *error) {
    const oa_structure *structure = &dispatch->program->structure;
    const oa_arguments *args = &dispatch->arguments;
    const int32_t most_keys = args->kv_len < args->kv_slots ? args->kv_len : args->kv_slots;
    const size_t keys = (size_t)most_keys + 1; /* calloc may give NULL for no bytes */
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
