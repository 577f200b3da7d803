#include "check.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bounds.h"

/* Tiles of rows start at multiples of this. */
enum { TILE_UNIT = 64 };

/* One head at a time on the reference device, whose addresses are host pointers. */
typedef struct reference_head {
    oa_device *device;
    oa_plan *plan;
    unsigned char *k;
    unsigned char *v;
    /* Of the keys that one row sees. */
    unsigned char *seen_k;
    unsigned char *seen_v;
    float *bias;
} reference_head;

static int32_t random_below(int32_t limit, int draw) {
    return (int32_t)(bench_random_bits(BENCH_STREAM_SAMPLES, (uint64_t)draw) % (uint64_t)limit);
}

int64_t bench_sampled_head(const bench_workload *workload, int turn) {
    return ((int64_t)workload->batch * workload->q_heads - 1) * turn / (BENCH_SAMPLED_HEADS - 1);
}

static int compare_tokens(const void *left, const void *right) {
    return *(const int32_t *)left - *(const int32_t *)right;
}

int32_t bench_sampled_tokens(int32_t length, int turn, int32_t tokens[BENCH_ROWS_PER_HEAD]) {
    const int32_t last_tile = (length - 1) / TILE_UNIT;
    const int32_t early = (turn + 1) * TILE_UNIT;
    const int32_t late = (last_tile - turn) * TILE_UNIT;
    const int32_t edge = random_below(last_tile + 1, 3 * turn) * TILE_UNIT;
    const int32_t one = random_below(length, 3 * turn + 1);
    const int32_t other = random_below(length, 3 * turn + 2);
    int32_t wanted[] = {0,    length - 1, early - 1, early, late - 1,
                        late, edge - 1,   edge,      one,   other};
    _Static_assert(CLI_COUNT(wanted) == BENCH_ROWS_PER_HEAD, "samples must have room");
    qsort(wanted, CLI_COUNT(wanted), sizeof *wanted, compare_tokens);
    int32_t count = 0;
    for (size_t i = 0; i < CLI_COUNT(wanted); i++) {
        if (wanted[i] > (count > 0 ? tokens[count - 1] : -1) && wanted[i] < length) {
            tokens[count++] = wanted[i];
        }
    }
    return count;
}

static void choose_samples(const bench_workload *workload, bench_samples *expected) {
    expected->count = 0;
    for (int turn = 0; turn < BENCH_SAMPLED_HEADS; turn++) {
        const int64_t head = bench_sampled_head(workload, turn);
        const int32_t length = bench_sequence_at(workload, head / workload->q_heads).q_len;
        int32_t rows[BENCH_ROWS_PER_HEAD];
        const int32_t count = bench_sampled_tokens(length, turn, rows);
        for (int32_t i = 0; i < count; i++) {
            expected->samples[expected->count++] = (bench_sample){.head = head, .row = rows[i]};
        }
    }
}

static oa_status open_reference(reference_head *reference, const bench_workload *workload,
                                oa_error *error) {
    const oa_dtype dtype = workload->dtype;
    const oa_device_desc device_desc = OA_DEVICE_DESC(.backend = OA_BACKEND_REFERENCE);
    const oa_plan_desc plan_desc =
        OA_PLAN_DESC(.dtype = bench_q_dtype(workload), .k_dtype = dtype, .v_dtype = dtype,
                     .out_dtype = OA_F32, .compute_dtype = dtype, .bias_dtype = OA_F32,
                     .q_heads = 1, .qk_dim = workload->dim, .v_dim = workload->v_dim,
                     .softcap = workload->softcap > 0, .alignment = 2);
    CLI_TRY(oa_device_open(&device_desc, &reference->device, error));
    CLI_TRY(oa_plan_create(reference->device, &plan_desc, &reference->plan, error));
    const size_t row_bytes = (size_t)oa_dtype_bytes(dtype, (uint64_t)workload->dim);
    const uint64_t keys = (uint64_t)workload->kv_len;
    reference->k = cli_allocate(keys, row_bytes, error);
    reference->v = cli_allocate(keys, row_bytes, error);
    reference->seen_k = cli_allocate(keys, row_bytes, error);
    reference->seen_v = cli_allocate(keys, row_bytes, error);
    reference->bias = cli_allocate(keys, sizeof(float), error);
    const bool has_all =
        reference->k && reference->v && reference->seen_k && reference->seen_v && reference->bias;
    return has_all ? OA_OK : OA_ERROR_OUT_OF_HOST_MEMORY;
}

static oa_status load_head(reference_head *reference, const bench_inputs *inputs, int64_t head,
                           oa_error *error) {
    const bench_workload *workload = inputs->workload;
    const int64_t sequence = head / workload->q_heads;
    const int64_t kv_head = head % workload->q_heads / (workload->q_heads / workload->kv_heads);
    CLI_TRY(bench_dequantise_head(inputs, BENCH_K, sequence, kv_head, reference->k, error));
    return bench_dequantise_head(inputs, BENCH_V, sequence, kv_head, reference->v, error);
}

oa_tensor bench_host_matrix(const void *data, oa_dtype dtype, int32_t rows, int32_t columns) {
    const size_t bytes = (size_t)oa_dtype_bytes(dtype, (uint64_t)rows * (uint64_t)columns);
    return oa_tensor_4d(oa_host_range(data, bytes), dtype, 1, 1, rows, columns);
}

/* Returns their number. They lose their positions, so the bias stands for ALiBi. */
static int32_t gather_seen_keys(const reference_head *reference, const bench_workload *workload,
                                const bench_sample *sample) {
    const size_t k_bytes = (size_t)oa_dtype_bytes(workload->dtype, (uint64_t)workload->dim);
    const size_t v_bytes = (size_t)oa_dtype_bytes(workload->dtype, (uint64_t)workload->v_dim);
    const float slope = workload->alibi ? bench_alibi_slope(workload, sample->head) : 0;
    const bench_keys span = bench_key_span(workload, sample->head / workload->q_heads, sample->row);
    size_t count = 0;
    for (int32_t key = span.begin; key < span.end; key++) {
        if (bench_sees(workload, sample->head, sample->row, span, key)) {
            memcpy(reference->seen_k + count * k_bytes, reference->k + (size_t)key * k_bytes,
                   k_bytes);
            memcpy(reference->seen_v + count * v_bytes, reference->v + (size_t)key * v_bytes,
                   v_bytes);
            reference->bias[count++] = -slope * (float)(span.end - 1 - key);
        }
    }
    return (int32_t)count;
}

/* The reference gets the visible keys alone, dequantised and in order, so it shares no masking,
 * paging, packing or expression with the kernel. */
static oa_status compute_sample(const reference_head *reference, const bench_inputs *inputs,
                                bench_sample *sample, oa_error *error) {
    const bench_workload *workload = inputs->workload;
    const size_t dim = (size_t)workload->dim;
    float q[OA_MAX_HEAD_DIM];
    bench_noise_fill(&inputs->q, bench_row_index(workload, sample->head, sample->row) * dim, dim,
                     q);
    oa_forward_args args = OA_FORWARD_ARGS(.softcap = {workload->softcap, workload->softcap > 0});
    const int32_t keys = gather_seen_keys(reference, workload, sample);
    args.q = bench_host_matrix(q, bench_q_dtype(workload), 1, workload->dim);
    args.k = bench_host_matrix(reference->seen_k, workload->dtype, keys, workload->dim);
    args.v = bench_host_matrix(reference->seen_v, workload->dtype, keys, workload->v_dim);
    args.bias = bench_host_matrix(reference->bias, OA_F32, 1, keys);
    args.out = bench_host_matrix(sample->out, OA_F32, 1, workload->v_dim);
    args.lse = oa_tensor_3d(oa_host_range(&sample->lse, sizeof sample->lse), OA_F32, 1, 1, 1);
    return oa_forward(reference->plan, &args, NULL, error);
}

oa_status bench_compute_expected(const bench_inputs *inputs, bench_samples *expected,
                                 oa_error *error) {
    choose_samples(inputs->workload, expected);
    reference_head reference = {0};
    oa_status status = open_reference(&reference, inputs->workload, error);
    for (size_t i = 0; i < expected->count && status == OA_OK; i++) {
        bench_sample *sample = &expected->samples[i];
        if (i == 0 || sample->head != expected->samples[i - 1].head) {
            status = load_head(&reference, inputs, sample->head, error);
        }
        if (status == OA_OK) {
            status = compute_sample(&reference, inputs, sample, error);
        }
    }
    free(reference.k);
    free(reference.v);
    free(reference.seen_k);
    free(reference.seen_v);
    free(reference.bias);
    oa_plan_destroy(reference.plan);
    oa_device_close(reference.device);
    return status;
}

static oa_status download_sample(const bench_tensors *tensors, bench_sample *sample,
                                 oa_error *error) {
    const bench_workload *workload = tensors->workload;
    const uint64_t row = bench_row_index(workload, sample->head, sample->row);
    float stored[OA_MAX_HEAD_DIM];
    CLI_TRY(bench_tensors_download_out(tensors, row, 1, stored, error));
    CLI_TRY(oa_convert(sample->out, OA_F32, stored, bench_out_dtype(workload),
                       (size_t)workload->v_dim, error));
    return oa_buffer_download(tensors->lse, row * sizeof(float), &sample->lse, sizeof(float),
                              error);
}

typedef struct error_totals {
    double squared_error;
    double squared_norm;
    double lse_error;
    double largest_lse;
    double worst_squared_error;
    const bench_sample *worst;
} error_totals;

static void add_errors(error_totals *totals, const bench_workload *workload,
                       const bench_sample *got, const bench_sample *want) {
    /* A row that averages n keys is about sqrt(n) times smaller than one that sees a single key.
     * Unweighted, the first rows of a causal workload would hide the errors of all the others. */
    const double weight = fmax(1, bench_visible_count(workload, want->head, want->row));
    double squared_error = 0;
    for (int32_t i = 0; i < workload->v_dim; i++) {
        const double difference = (double)got->out[i] - want->out[i];
        squared_error += weight * difference * difference;
        totals->squared_norm += weight * want->out[i] * want->out[i];
    }
    totals->squared_error += squared_error;
    if (squared_error > totals->worst_squared_error) {
        totals->worst_squared_error = squared_error;
        totals->worst = want;
    }
    totals->lse_error = fmax(totals->lse_error, cli_lse_error(got->lse, want->lse));
    if (isfinite(want->lse)) {
        totals->largest_lse = fmax(totals->largest_lse, fabsf(want->lse));
    }
}

static error_totals total_errors(const bench_workload *workload, const bench_samples *got,
                                 const bench_samples *want) {
    error_totals totals = {.worst = &want->samples[0]};
    for (size_t i = 0; i < want->count; i++) {
        add_errors(&totals, workload, &got->samples[i], &want->samples[i]);
    }
    return totals;
}

static double relative_error(const error_totals *totals) {
    return totals->squared_error == 0 ? 0 : sqrt(totals->squared_error / totals->squared_norm);
}

double bench_out_error(const bench_workload *workload, const bench_samples *got,
                       const bench_samples *want) {
    const error_totals totals = total_errors(workload, got, want);
    return relative_error(&totals);
}

oa_status bench_check(const bench_tensors *tensors, const bench_samples *expected,
                      bench_accuracy *accuracy, oa_error *error) {
    const bench_workload *workload = tensors->workload;
    bench_samples got = *expected;
    for (size_t i = 0; i < got.count; i++) {
        CLI_TRY(download_sample(tensors, &got.samples[i], error));
    }
    const error_totals totals = total_errors(workload, &got, expected);
    bench_non_finite non_finite = {0};
    CLI_TRY(bench_tensors_find_non_finite(tensors, tensors->out, bench_out_dtype(workload),
                                          &non_finite, error));

    const double rounding = CLI_SCORE_PRECISION * totals.largest_lse;
    *accuracy =
        (bench_accuracy){.out_error = relative_error(&totals), .lse_error = totals.lse_error};
    if (non_finite.count > 0) {
        cli_set_error(&accuracy->fault, OA_ERROR_DRIVER,
                      "%" PRIu64 " of %" PRIu64 " output elements are unwritten or not finite",
                      non_finite.count, bench_row_count(workload) * (uint64_t)workload->v_dim);
    } else if (accuracy->out_error > cli_out_bound(workload->dtype) + rounding) {
        cli_set_error(&accuracy->fault, OA_ERROR_DRIVER,
                      "output error %.2e is above %.0e; worst at batch %" PRId64 ", head %" PRId64
                      ", row %d",
                      accuracy->out_error, cli_out_bound(workload->dtype),
                      totals.worst->head / workload->q_heads,
                      totals.worst->head % workload->q_heads, totals.worst->row);
    } else if (accuracy->lse_error > CLI_LSE_BOUND + rounding) {
        cli_set_error(&accuracy->fault, OA_ERROR_DRIVER, "LSE error %.2e is above %.0e",
                      accuracy->lse_error, CLI_LSE_BOUND);
    } else {
        accuracy->passed = true;
    }
    return OA_OK;
}
