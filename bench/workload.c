#include "workload.h"

#include <math.h>

#include "visibility.h"

bench_sequence bench_sequence_at(const bench_workload *workload, int64_t sequence) {
    if (sequence == 0) {
        return (bench_sequence){workload->q_len, workload->kv_len};
    }
    return (bench_sequence){workload->rest_q_len, workload->rest_kv_len,
                            workload->q_len + (sequence - 1) * workload->rest_q_len,
                            workload->kv_len + (sequence - 1) * workload->rest_kv_len};
}

bool bench_is_uniform(const bench_workload *workload) {
    return workload->rest_q_len == workload->q_len && workload->rest_kv_len == workload->kv_len;
}

bool bench_is_contiguous(const bench_workload *workload) {
    return bench_is_uniform(workload) && workload->page_size == 0 && !workload->packed;
}

static uint32_t pass_of(int32_t rows) {
    return rows <= OA_MAX_DECODE_ROWS ? OA_PASS_DECODE : OA_PASS_PREFILL;
}

uint32_t bench_passes(const bench_workload *workload) {
    return pass_of(workload->q_len) | pass_of(workload->rest_q_len);
}

oa_dtype bench_q_dtype(const bench_workload *workload) {
    return workload->wide_q ? OA_F32 : workload->dtype;
}

oa_dtype bench_out_dtype(const bench_workload *workload) {
    return workload->wide_out ? OA_F32 : workload->dtype;
}

oa_dtype bench_k_dtype(const bench_workload *workload) {
    return workload->k_dtype != OA_DTYPE_NONE ? workload->k_dtype : workload->dtype;
}

oa_dtype bench_v_dtype(const bench_workload *workload) {
    if (workload->latent) {
        return bench_k_dtype(workload);
    }
    return workload->v_dtype != OA_DTYPE_NONE ? workload->v_dtype : workload->dtype;
}

bool bench_is_backward(const bench_workload *workload) {
    return workload->backward != BENCH_FORWARD;
}

bool bench_has_gradient(const bench_workload *workload, bench_gradient gradient) {
    const bench_backward alone = gradient == BENCH_DQ ? BENCH_BACKWARD_DQ : BENCH_BACKWARD_DKV;
    return workload->backward == alone || workload->backward == BENCH_BACKWARD_ALL;
}

const char *bench_gradient_name(bench_gradient gradient) {
    static const char *const names[] = {"dq", "dk", "dv"};
    return names[gradient];
}

oa_dtype bench_gradient_dtype(const bench_workload *workload, bench_gradient gradient) {
    if (workload->wide_out) {
        return OA_F32;
    }
    if (gradient == BENCH_DQ) {
        return bench_q_dtype(workload);
    }
    return gradient == BENCH_DK ? bench_k_dtype(workload) : bench_v_dtype(workload);
}

int32_t bench_gradient_columns(const bench_workload *workload, bench_gradient gradient) {
    return gradient == BENCH_DV ? workload->v_dim : workload->dim;
}

const char *bench_mask_name(bench_mask mask) {
    static const char *const names[] = {"none", "causal", "window", "documents", "sparse"};
    return names[mask];
}

float bench_alibi_slope(const bench_workload *workload, int64_t head) {
    return (float)exp2(-8.0 * (double)(head % workload->q_heads + 1) / workload->q_heads);
}

double bench_flops(const bench_workload *workload) {
    /* Forward has the scores and the output; backward the scores, dO V' and each gradient. */
    int32_t columns = workload->dim + workload->v_dim;
    for (bench_gradient gradient = BENCH_DQ; gradient < BENCH_GRADIENTS; gradient++) {
        if (bench_has_gradient(workload, gradient)) {
            columns += bench_gradient_columns(workload, gradient);
        }
    }
    return 2.0 * columns * bench_visible_scores(workload);
}

static uint64_t scaled_row_bytes(oa_dtype dtype, int32_t dim) {
    return oa_dtype_bytes(dtype, (uint64_t)dim) + (dtype == OA_F8_E4M3 ? sizeof(float) : 0);
}

uint64_t bench_kv_bytes(const bench_workload *workload) {
    const int64_t keys = bench_sequence_at(workload, workload->batch).keys_before;
    const uint64_t k_bytes = scaled_row_bytes(bench_k_dtype(workload), workload->dim);
    const uint64_t v_bytes = scaled_row_bytes(bench_v_dtype(workload), workload->v_dim);
    return (uint64_t)(keys * workload->kv_heads) * (k_bytes + (workload->latent ? 0 : v_bytes));
}

uint64_t bench_row_count(const bench_workload *workload) {
    return (uint64_t)(bench_sequence_at(workload, workload->batch).rows_before * workload->q_heads);
}

uint64_t bench_row_index(const bench_workload *workload, int64_t head, int32_t row) {
    if (!workload->packed) {
        return (uint64_t)(head * workload->q_len + row);
    }
    const int64_t total = bench_sequence_at(workload, workload->batch).rows_before;
    const int64_t before = bench_sequence_at(workload, head / workload->q_heads).rows_before;
    return (uint64_t)(head % workload->q_heads * total + before + row);
}

int bench_cache_count(const bench_workload *workload) {
    const bool decodes = !bench_is_backward(workload) && bench_passes(workload) == OA_PASS_DECODE;
    return decodes ? BENCH_MAX_CACHES : 1;
}

int bench_calls_per_run(const bench_workload *workload) {
    if (bench_is_backward(workload)) {
        return 5;
    }
    return bench_passes(workload) == OA_PASS_DECODE ? BENCH_MAX_CALLS_PER_RUN : 10;
}
