#include "backward.h"

#include <math.h>
#include <string.h>

#include "lane.h"
#include "modifiers.h"
#include "score.h"

typedef struct query_row {
    int64_t index;
    double query[OA_MAX_HEAD_DIM];
    double dout[OA_MAX_HEAD_DIM];
    double lse;
    double delta;
} query_row;

/* What one visible element gives: the factor of dout in dv, and of k and q in dq and dk. */
typedef struct share {
    double weight;
    double slope;
} share;

static void start_row(const oa_reference_lane *lane, int64_t index, query_row *row,
                      const oa_reference_scratch *memory) {
    const oa_structure *structure = lane->structure;
    const oa_arguments *args = lane->arguments;
    const float *terms =
        oa_reference_row(OA_STRIDED(args, terms), oa_reference_place_of_row(lane, index));
    row->index = index;
    row->lse = terms[0];
    row->delta = terms[1];
    oa_reference_load_rounded(lane, row->query, OA_STRIDED(args, q), index, structure->q_dtype,
                              structure->qk_dim);
    oa_reference_load_rounded(lane, row->dout, OA_STRIDED(args, dout), index, structure->out_dtype,
                              structure->v_dim);
    oa_reference_score_row(lane, index, row->query, memory);
}

/* In the query kernel, it also adds to the gradients of the bias and the expression's inputs. */
static share share_of(const oa_reference_lane *lane, const query_row *row, int64_t key,
                      const oa_reference_scratch *memory) {
    const oa_structure *structure = lane->structure;
    const oa_arguments *args = lane->arguments;
    const int32_t dim = structure->v_dim;
    /* The LSE is an f32, so for huge scores it can be far below the largest. */
    const double probability = exp2(fmin(memory->scores[key] * OA_LOG2_E - row->lse, 0));
    const double keep = oa_reference_dropout(lane, row->index, key);
    double ds = probability *
                (keep * oa_reference_dot(row->dout, memory->values + key * dim, dim) - row->delta);
    if (memory->expression != NULL) {
        oa_reference_score(memory->expression, lane, row->index, key, memory->modified[key],
                           memory->nodes);
        ds *= oa_reference_score_slope(memory->expression, args->score_words, memory->nodes, ds);
    }
    if (structure->bias_gradient) {
        const oa_reference_place place = {true, lane->sequence, lane->head, (uint64_t)row->index};
        char *line = oa_reference_row(OA_STRIDED(args, dbias), place);
        float *sum = (void *)(line + (uint64_t)key * args->dbias_key_stride);
        *sum = (float)(*sum + ds);
    }
    if (structure->softcap) {
        const double ratio = memory->capped[key] / args->softcap;
        ds *= 1 - ratio * ratio;
    }
    return (share){probability * keep, ds * args->scale};
}

static void add_multiple(double *restrict sums, double factor, const double *row, int32_t dim) {
    for (int32_t d = 0; d < dim; d++) {
        sums[d] += factor * row[d];
    }
}

/* `sums` may be NULL for zeros. */
static void store_gradient(const oa_reference_lane *lane, void *to, oa_dtype input_dtype,
                           const double *sums, int32_t dim) {
    const oa_dtype planned = lane->structure->grad_dtype;
    const oa_dtype dtype = planned != OA_DTYPE_NONE ? planned : input_dtype;
    double row[OA_MAX_HEAD_DIM] = {0};
    if (lane->arguments->accumulates) {
        oa_reference_load_row(row, to, dtype, dim);
    }
    if (sums != NULL) {
        add_multiple(row, 1, sums, dim);
    }
    oa_reference_store_row(to, dtype, row, dim);
}

static void run_queries(const oa_reference_item *item, const oa_reference_scratch *memory) {
    const oa_reference_lane lane = oa_reference_find_lane(item->dispatch, item->lane, item->listed);
    const int32_t dim = lane.structure->qk_dim;
    const int64_t tile = lane.arguments->tile_tokens;
    oa_reference_load_keys(&lane, memory);
    for (int64_t index = item->tile * tile; index < (item->tile + 1) * tile && index < lane.q_len;
         index++) {
        query_row row;
        double sums[OA_MAX_HEAD_DIM] = {0};
        start_row(&lane, index, &row, memory);
        for (int64_t key = 0; key < lane.kv_len; key++) {
            if (memory->visible[key]) {
                add_multiple(sums, share_of(&lane, &row, key, memory).slope,
                             memory->keys + key * dim, dim);
            }
        }
        void *to = oa_reference_row(OA_STRIDED(lane.arguments, dq),
                                    oa_reference_place_of_row(&lane, index));
        store_gradient(&lane, to, lane.structure->q_dtype, sums, dim);
    }
}

static void add_head(const oa_reference_lane *lane, const oa_reference_scratch *memory) {
    const int32_t qk_dim = lane->structure->qk_dim;
    const int32_t v_dim = lane->structure->v_dim;
    for (int64_t index = 0; index < lane->q_len; index++) {
        query_row row;
        start_row(lane, index, &row, memory);
        for (int64_t key = 0; key < lane->kv_len; key++) {
            if (memory->visible[key]) {
                const share own = share_of(lane, &row, key, memory);
                add_multiple(memory->key_sums + key * qk_dim, own.slope, row.query, qk_dim);
                add_multiple(memory->value_sums + key * v_dim, own.weight, row.dout, v_dim);
            }
        }
    }
}

/* A head's first tile does the work of all, since each would score whole rows anyway. */
static void run_keys(const oa_reference_item *item, const oa_reference_scratch *memory) {
    if (item->tile != 0) {
        return;
    }
    const oa_arguments *args = &item->dispatch->arguments;
    oa_reference_lane lane =
        oa_reference_find_lane(item->dispatch, item->lane * args->heads_per_kv_head, item->listed);
    const oa_structure *structure = lane.structure;
    const uint64_t kv_head = lane.head / args->heads_per_kv_head;
    oa_reference_load_keys(&lane, memory);
    memset(memory->key_sums, 0, (size_t)(lane.kv_len * structure->qk_dim) * sizeof(double));
    memset(memory->value_sums, 0, (size_t)(lane.kv_len * structure->v_dim) * sizeof(double));
    for (; lane.head / args->heads_per_kv_head == kv_head; lane.head++) {
        add_head(&lane, memory);
    }
    const int64_t room = item->listed != NULL ? (int64_t)item->listed->first_slot : args->kv_slots;
    for (int64_t key = 0; key < room; key++) {
        const oa_reference_place place = {true, lane.sequence, kv_head,
                                          (uint64_t)(lane.kv_first + key)};
        const bool is_held = key < lane.kv_len;
        store_gradient(&lane, oa_reference_row(OA_STRIDED(args, dk), place), structure->k_dtype,
                       is_held ? memory->key_sums + key * structure->qk_dim : NULL,
                       structure->qk_dim);
        store_gradient(&lane, oa_reference_row(OA_STRIDED(args, dv), place), structure->v_dtype,
                       is_held ? memory->value_sums + key * structure->v_dim : NULL,
                       structure->v_dim);
    }
}

oa_status oa_reference_backward(const oa_device *device, const oa_dispatch *dispatch,
                                oa_error *error) {
    const bool takes_keys = dispatch->program->structure.backward == OA_KEY_GRADIENTS;
    return oa_reference_run_items(device, dispatch, takes_keys ? run_keys : run_queries, error);
}
