/* The reference's gradients for a sample: a few rows against all keys, or a few keys against all
 * rows. The latter is a shard, in the contract's sense. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "gradient_check.h"

/* The rows or the keys that the reference is given. */
typedef struct token_list {
    int32_t count;
    const int32_t *sampled; /* ascending; NULL for all of the sequence's */
} token_list;

/* One head at a time on the reference device, whose addresses are host pointers. */
typedef struct excerpt {
    const bench_inputs *inputs;
    const bench_tensors *tensors;
    oa_device *device;
    oa_plan *plan;
    int64_t sequence;
    int32_t sampled_tokens[BENCH_ROWS_PER_HEAD];
    token_list rows;
    token_list keys;
    void *q, *out, *dout, *lse, *k, *v;
    float *bias;
    float sums[BENCH_GRADIENTS][BENCH_ROWS_PER_HEAD * OA_MAX_HEAD_DIM];
} excerpt;

static int32_t token_at(token_list list, int32_t index) {
    return list.sampled ? list.sampled[index] : index;
}

static size_t row_bytes(oa_dtype dtype, int32_t columns) {
    return (size_t)oa_dtype_bytes(dtype, (uint64_t)columns);
}

static oa_status open_excerpt(excerpt *own, oa_error *error) {
    const bench_workload *workload = own->inputs->workload;
    const oa_device_desc device_desc = OA_DEVICE_DESC(.backend = OA_BACKEND_REFERENCE);
    const oa_plan_desc plan_desc =
        OA_PLAN_DESC(.dtype = bench_q_dtype(workload), .k_dtype = workload->dtype,
                     .v_dtype = workload->dtype, .out_dtype = bench_out_dtype(workload),
                     .compute_dtype = workload->dtype, .bias_dtype = OA_F32, .q_heads = 1,
                     .qk_dim = workload->dim, .v_dim = workload->v_dim,
                     .softcap = workload->softcap > 0, .alignment = 2, .passes = OA_PASS_BACKWARD,
                     .grad_dtype = OA_F32);
    CLI_TRY(oa_device_open(&device_desc, &own->device, error));
    CLI_TRY(oa_plan_create(own->device, &plan_desc, &own->plan, error));
    const uint64_t rows = (uint64_t)workload->q_len;
    const uint64_t keys = (uint64_t)workload->kv_len;
    own->q = cli_allocate(rows, row_bytes(bench_q_dtype(workload), workload->dim), error);
    own->out = cli_allocate(rows, row_bytes(bench_out_dtype(workload), workload->v_dim), error);
    own->dout = cli_allocate(rows, row_bytes(bench_out_dtype(workload), workload->v_dim), error);
    own->lse = cli_allocate(rows, sizeof(float), error);
    own->k = cli_allocate(keys, row_bytes(workload->dtype, workload->dim), error);
    own->v = cli_allocate(keys, row_bytes(workload->dtype, workload->v_dim), error);
    own->bias = cli_allocate(rows > keys ? rows : keys, BENCH_ROWS_PER_HEAD * sizeof(float), error);
    const bool has_all =
        own->q && own->out && own->dout && own->lse && own->k && own->v && own->bias;
    return has_all ? OA_OK : OA_ERROR_OUT_OF_HOST_MEMORY;
}

static void close_excerpt(excerpt *own) {
    void *const arrays[] = {own->q, own->out, own->dout, own->lse, own->k, own->v, own->bias};
    for (size_t i = 0; i < CLI_COUNT(arrays); i++) {
        free(arrays[i]);
    }
    oa_plan_destroy(own->plan);
    oa_device_close(own->device);
}

static void gather(void *array, size_t bytes, token_list list) {
    for (size_t i = 0; list.sampled && i < (size_t)list.count; i++) {
        memmove((char *)array + i * bytes, (char *)array + (size_t)list.sampled[i] * bytes, bytes);
    }
}

static oa_status load_rows(excerpt *own, int32_t head, oa_error *error) {
    const bench_workload *workload = own->inputs->workload;
    const uint64_t first = bench_row_index(workload, own->sequence * workload->q_heads + head, 0);
    const size_t count = (size_t)bench_sequence_at(workload, own->sequence).q_len;
    const size_t dim = (size_t)workload->dim;
    const size_t v_dim = (size_t)workload->v_dim;
    const size_t out_bytes = row_bytes(bench_out_dtype(workload), workload->v_dim);
    bench_noise_fill(&own->inputs->q, first * dim, count * dim, own->q);
    bench_noise_fill(&own->inputs->dout, first * v_dim, count * v_dim, own->dout);
    CLI_TRY(bench_tensors_download_out(own->tensors, first, count, own->out, error));
    CLI_TRY(oa_buffer_download(own->tensors->lse, first * sizeof(float), own->lse,
                               count * sizeof(float), error));
    gather(own->q, row_bytes(bench_q_dtype(workload), workload->dim), own->rows);
    gather(own->dout, out_bytes, own->rows);
    gather(own->out, out_bytes, own->rows);
    gather(own->lse, sizeof(float), own->rows);
    return OA_OK;
}

static oa_status load_keys(excerpt *own, int32_t kv_head, oa_error *error) {
    const bench_workload *workload = own->inputs->workload;
    CLI_TRY(bench_dequantise_head(own->inputs, BENCH_K, own->sequence, kv_head, own->k, error));
    CLI_TRY(bench_dequantise_head(own->inputs, BENCH_V, own->sequence, kv_head, own->v, error));
    gather(own->k, row_bytes(workload->dtype, workload->dim), own->keys);
    gather(own->v, row_bytes(workload->dtype, workload->v_dim), own->keys);
    return OA_OK;
}

/* Gathered tokens have lost their positions, so a bias stands for the mask and for ALiBi. */
static void fill_bias(excerpt *own, int32_t head) {
    const bench_workload *workload = own->inputs->workload;
    const float slope = workload->alibi ? bench_alibi_slope(workload, head) : 0;
    const int64_t batch_head = own->sequence * workload->q_heads + head;
    float *bias = own->bias;
    for (int32_t i = 0; i < own->rows.count; i++) {
        const int32_t row = token_at(own->rows, i);
        const bench_keys span = bench_key_span(workload, own->sequence, row);
        for (int32_t j = 0; j < own->keys.count; j++) {
            const int32_t key = token_at(own->keys, j);
            const bool is_visible = bench_sees(workload, batch_head, row, span, key);
            *bias++ = is_visible ? -slope * (float)(span.end - 1 - key) : -INFINITY;
        }
    }
}

/* Adds one query head's share to the sums of whichever side is sampled. */
static oa_status add_head(excerpt *own, int32_t head, oa_error *error) {
    const bench_workload *workload = own->inputs->workload;
    const oa_dtype dtype = workload->dtype;
    const int32_t rows = own->rows.count;
    const int32_t keys = own->keys.count;
    CLI_TRY(load_rows(own, head, error));
    fill_bias(own, head);
    const oa_forward_args forward =
        OA_FORWARD_ARGS(.q =
                            bench_host_matrix(own->q, bench_q_dtype(workload), rows, workload->dim),
                        .k = bench_host_matrix(own->k, dtype, keys, workload->dim),
                        .v = bench_host_matrix(own->v, dtype, keys, workload->v_dim),
                        .out = bench_host_matrix(own->out, bench_out_dtype(workload), rows,
                                                 workload->v_dim),
                        .lse = oa_tensor_3d(oa_host_range(own->lse, (size_t)rows * sizeof(float)),
                                            OA_F32, 1, 1, rows),
                        .softcap = {workload->softcap, workload->softcap > 0},
                        .bias = bench_host_matrix(own->bias, OA_F32, rows, keys));
    oa_backward_args args = OA_BACKWARD_ARGS(.forward = &forward, .accumulate = true);
    args.dout = bench_host_matrix(own->dout, bench_out_dtype(workload), rows, workload->v_dim);
    if (own->rows.sampled) {
        args.dq = bench_host_matrix(own->sums[BENCH_DQ], OA_F32, rows, workload->dim);
    } else {
        args.dk = bench_host_matrix(own->sums[BENCH_DK], OA_F32, keys, workload->dim);
        args.dv = bench_host_matrix(own->sums[BENCH_DV], OA_F32, keys, workload->v_dim);
    }
    return oa_backward(own->plan, &args, NULL, error);
}

/* With standard normal data, a sum of terms weighted by probabilities has the mean square
 * sum(p * p). dQ's and dK's terms also have the factor scale * dot(dO, v). */
static double usual_square(const excerpt *own, bench_gradient gradient, int32_t head,
                           int32_t token) {
    const bench_workload *workload = own->inputs->workload;
    const double factor = gradient == BENCH_DV ? 1 : (double)workload->v_dim / workload->dim;
    const int64_t first_head = own->sequence * workload->q_heads;
    if (gradient == BENCH_DQ) {
        const int32_t count = bench_visible_count(workload, first_head + head, token);
        return count > 0 ? factor / count : 0;
    }
    const int64_t group = workload->q_heads / workload->kv_heads;
    double sum = 0;
    for (int32_t row = 0; row < own->rows.count; row++) {
        const bench_keys span = bench_key_span(workload, own->sequence, row);
        for (int64_t member = 0; member < group; member++) {
            const int64_t q_head = first_head + head * group + member;
            if (bench_sees(workload, q_head, row, span, token)) {
                const double count = bench_visible_count(workload, q_head, row);
                sum += 1 / (count * count);
            }
        }
    }
    return factor * sum;
}

static void take_samples(excerpt *own, bench_gradient gradient, int32_t head,
                         bench_gradient_samples *expected) {
    const token_list list = gradient == BENCH_DQ ? own->rows : own->keys;
    const size_t columns = (size_t)bench_gradient_columns(own->inputs->workload, gradient);
    for (int32_t i = 0; i < list.count; i++) {
        const int32_t token = list.sampled[i];
        bench_gradient_sample *sample = &expected->samples[gradient][expected->counts[gradient]++];
        *sample = (bench_gradient_sample){own->sequence, head, token,
                                          usual_square(own, gradient, head, token)};
        memcpy(sample->values, own->sums[gradient] + (size_t)i * columns, columns * sizeof(float));
    }
}

static oa_status sample_head(excerpt *own, int turn, bench_gradient_samples *expected,
                             oa_error *error) {
    const bench_workload *workload = own->inputs->workload;
    const int64_t batch_head = bench_sampled_head(workload, turn);
    const int32_t head = (int32_t)(batch_head % workload->q_heads);
    const int32_t group = workload->q_heads / workload->kv_heads;
    const int32_t kv_head = head / group;
    own->sequence = batch_head / workload->q_heads;
    const bench_sequence lengths = bench_sequence_at(workload, own->sequence);
    int32_t *tokens = own->sampled_tokens;
    memset(own->sums, 0, sizeof own->sums);
    if (bench_has_gradient(workload, BENCH_DQ)) {
        own->rows = (token_list){bench_sampled_tokens(lengths.q_len, turn, tokens), tokens};
        own->keys = (token_list){lengths.kv_len};
        CLI_TRY(load_keys(own, kv_head, error));
        CLI_TRY(add_head(own, head, error));
        take_samples(own, BENCH_DQ, head, expected);
    }
    if (bench_has_gradient(workload, BENCH_DK)) {
        own->rows = (token_list){lengths.q_len};
        own->keys = (token_list){bench_sampled_tokens(lengths.kv_len, turn, tokens), tokens};
        CLI_TRY(load_keys(own, kv_head, error));
        for (int32_t member = 0; member < group; member++) {
            CLI_TRY(add_head(own, kv_head * group + member, error));
        }
        take_samples(own, BENCH_DK, kv_head, expected);
        take_samples(own, BENCH_DV, kv_head, expected);
    }
    return OA_OK;
}

oa_status bench_compute_expected_gradients(const bench_inputs *inputs, const bench_tensors *tensors,
                                           bench_gradient_samples *expected, oa_error *error) {
    memset(expected->counts, 0, sizeof expected->counts);
    excerpt own = {inputs, tensors};
    oa_status status = open_excerpt(&own, error);
    for (int turn = 0; turn < BENCH_SAMPLED_HEADS && status == OA_OK; turn++) {
        status = sample_head(&own, turn, expected, error);
    }
    close_excerpt(&own);
    return status;
}
