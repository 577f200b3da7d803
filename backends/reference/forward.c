#include "forward.h"

#include <math.h>

#include "floats.h"
#include "lane.h"
#include "modifiers.h"

/* In base e. Both are -inf for a row that sees no key and has no sink. */
typedef struct row_summary {
    double maximum;
    double log_sum;
} row_summary;

/* `out` starts as zeros. */
static row_summary attend(const oa_reference_lane *lane, int64_t row, const double *query,
                          const oa_reference_scratch *memory, double *restrict out) {
    const int32_t dim = lane->structure->v_dim;
    const double maximum = oa_reference_score_row(lane, row, query, memory);
    const double sink = oa_reference_sink(lane);
    const double base = fmax(maximum, sink);
    double sum = sink != -INFINITY ? exp(sink - base) : 0;
    for (int64_t key = 0; key < oa_reference_held_keys(lane); key++) {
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

static void run_row(const oa_reference_lane *lane, int64_t row,
                    const oa_reference_scratch *memory) {
    const oa_structure *structure = lane->structure;
    const oa_arguments *args = lane->arguments;
    const oa_reference_place place = oa_reference_place_of_row(lane, row);
    double query[OA_MAX_HEAD_DIM];
    double out[OA_MAX_HEAD_DIM] = {0};
    oa_reference_load_rounded(lane, query, OA_STRIDED(args, q), row, structure->q_dtype,
                              structure->qk_dim);
    const row_summary summary = attend(lane, row, query, memory, out);

    oa_reference_store_row(oa_reference_row(OA_STRIDED(args, out), place), structure->out_dtype,
                           out, structure->v_dim);
    if (args->lse_base != 0) {
        oa_float_store(oa_reference_row(OA_STRIDED(args, lse), place), OA_F32,
                       summary.log_sum * OA_LOG2_E);
    }
    if (args->row_max_base != 0) {
        oa_float_store(oa_reference_row(OA_STRIDED(args, row_max), place), OA_F32,
                       summary.maximum * OA_LOG2_E);
    }
}

static void run_item(const oa_reference_item *item, const oa_reference_scratch *memory) {
    const oa_reference_lane lane = oa_reference_find_lane(item->dispatch, item->lane, item->listed);
    const int64_t tile = lane.arguments->tile_tokens;
    oa_reference_load_keys(&lane, memory);
    for (int64_t row = item->tile * tile; row < (item->tile + 1) * tile && row < lane.q_len;
         row++) {
        run_row(&lane, row, memory);
    }
}

oa_status oa_reference_forward(const oa_device *device, const oa_dispatch *dispatch,
                               oa_error *error) {
    return oa_reference_run_items(device, dispatch, run_item, error);
}
