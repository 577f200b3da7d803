#include "tensors.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 16 << 20 };

static size_t chunk_bytes_at(uint64_t offset, uint64_t total) {
    return total - offset < CHUNK_BYTES ? (size_t)(total - offset) : CHUNK_BYTES;
}

static oa_status create_inputs(const bench_tensors *tensors, const bench_noise *noise,
                               bench_stream stream, uint64_t elements, int copies,
                               oa_buffer **buffers, oa_error *error) {
    const uint64_t total = oa_dtype_bytes(tensors->dtype, elements);
    for (int copy = 0; copy < copies; copy++) {
        CLI_TRY(oa_buffer_create(tensors->device, total, &buffers[copy], error));
    }
    for (uint64_t offset = 0; offset < total; offset += CHUNK_BYTES) {
        const size_t bytes = chunk_bytes_at(offset, total);
        bench_noise_fill(noise, stream, offset / noise->element_bytes, bytes / noise->element_bytes,
                         tensors->chunk);
        for (int copy = 0; copy < copies; copy++) {
            CLI_TRY(oa_buffer_upload(buffers[copy], offset, tensors->chunk, bytes, error));
        }
    }
    return OA_OK;
}

static oa_status create_mask(const bench_workload *workload, oa_mask **mask, oa_error *error) {
    bench_keys *rows = cli_allocate((uint64_t)workload->q_len, sizeof *rows, error);
    if (!rows) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    for (int32_t row = 0; row < workload->q_len; row++) {
        rows[row] = bench_visible_keys(workload, row);
    }
    const oa_range memory = oa_host_range(rows, (size_t)workload->q_len * sizeof *rows);
    const oa_tensor ranges = oa_tensor_4d(memory, OA_I32, 1, 1, workload->q_len, 2);
    const oa_mask_desc desc = OA_MASK_DESC(.q_len = workload->q_len, .kv_len = workload->kv_len);
    const oa_status status = oa_mask_from_ranges(&desc, &ranges, mask, error);
    free(rows);
    return status;
}

static oa_tensor slopes_of(const bench_tensors *tensors) {
    return oa_tensor_1d(oa_buffer_range(tensors->slopes), OA_F32, tensors->workload->q_heads);
}

static oa_status create_modifier(bench_tensors *tensors, oa_error *error) {
    const bench_workload *workload = tensors->workload;
    if (workload->alibi) {
        const uint64_t bytes = oa_dtype_bytes(OA_F32, (uint64_t)workload->q_heads);
        CLI_TRY(oa_buffer_create(tensors->device, bytes, &tensors->slopes, error));
        for (uint64_t offset = 0; offset < bytes; offset += sizeof(float)) {
            const float slope = bench_alibi_slope(workload, (int64_t)(offset / sizeof slope));
            CLI_TRY(oa_buffer_upload(tensors->slopes, offset, &slope, sizeof slope, error));
        }
    }
    if (workload->as_expression && workload->alibi) {
        tensors->score = "score - slopes[h] * abs(q_pos - kv_pos)";
        tensors->score_input = (oa_expr_input){.name = "slopes", .tensor = slopes_of(tensors)};
    } else if (workload->as_expression) {
        tensors->score = "cap * tanh(score / cap)";
        tensors->score_input = (oa_expr_input){"cap", OA_F32, workload->softcap};
    }
    return OA_OK;
}

oa_status bench_tensors_create(bench_tensors *tensors, const bench_workload *workload,
                               oa_device *device, const bench_noise *noise, oa_error *error) {
    *tensors = (bench_tensors){.workload = workload, .device = device, .dtype = noise->dtype};
    tensors->chunk = cli_allocate(CHUNK_BYTES, 1, error);
    if (!tensors->chunk) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    const uint64_t q_elements = bench_q_elements(workload);
    const uint64_t k_elements = bench_k_elements(workload);
    const uint64_t lse_bytes = oa_dtype_bytes(OA_F32, bench_row_count(workload));
    const int caches = bench_cache_count(workload);
    CLI_TRY(create_inputs(tensors, noise, BENCH_STREAM_Q, q_elements, 1, &tensors->q, error));
    CLI_TRY(create_inputs(tensors, noise, BENCH_STREAM_K, k_elements, caches, tensors->k, error));
    CLI_TRY(create_inputs(tensors, noise, BENCH_STREAM_V, k_elements, caches, tensors->v, error));
    CLI_TRY(oa_buffer_create(device, oa_buffer_range(tensors->q).bytes, &tensors->out, error));
    CLI_TRY(oa_buffer_create(device, lse_bytes, &tensors->lse, error));
    CLI_TRY(create_modifier(tensors, error));
    return bench_has_block_mask(workload) ? create_mask(workload, &tensors->mask, error) : OA_OK;
}

void bench_tensors_destroy(bench_tensors *tensors) {
    oa_buffer_destroy(tensors->q);
    for (int cache = 0; cache < BENCH_MAX_CACHES; cache++) {
        oa_buffer_destroy(tensors->k[cache]);
        oa_buffer_destroy(tensors->v[cache]);
    }
    oa_buffer_destroy(tensors->out);
    oa_buffer_destroy(tensors->lse);
    oa_buffer_destroy(tensors->slopes);
    oa_mask_destroy(tensors->mask);
    free(tensors->chunk);
}

static oa_tensor view(const bench_tensors *tensors, const oa_buffer *buffer, int32_t heads,
                      int32_t tokens) {
    return oa_tensor_4d(oa_buffer_range(buffer), tensors->dtype, tensors->workload->batch, heads,
                        tokens, tensors->workload->dim);
}

oa_forward_args bench_tensors_arguments(const bench_tensors *tensors, int cache) {
    const bench_workload *workload = tensors->workload;
    oa_forward_args args = OA_FORWARD_ARGS();
    if (tensors->score) {
        args.score_inputs = &tensors->score_input;
        args.score_input_count = 1;
    } else if (workload->alibi) {
        args.alibi_slopes = slopes_of(tensors);
    } else {
        args.softcap = (oa_optional_f32){workload->softcap, workload->softcap > 0};
    }
    args.q = view(tensors, tensors->q, workload->q_heads, workload->q_len);
    args.k = view(tensors, tensors->k[cache], workload->kv_heads, workload->kv_len);
    args.v = view(tensors, tensors->v[cache], workload->kv_heads, workload->kv_len);
    args.out = view(tensors, tensors->out, workload->q_heads, workload->q_len);
    args.lse = oa_tensor_3d(oa_buffer_range(tensors->lse), OA_F32, workload->batch,
                            workload->q_heads, workload->q_len);
    return args;
}

static oa_status fill_with_chunk(oa_buffer *buffer, const void *chunk, oa_error *error) {
    const uint64_t total = oa_buffer_range(buffer).bytes;
    for (uint64_t offset = 0; offset < total; offset += CHUNK_BYTES) {
        CLI_TRY(oa_buffer_upload(buffer, offset, chunk, chunk_bytes_at(offset, total), error));
    }
    return OA_OK;
}

oa_status bench_tensors_fill_results_with_nan(const bench_tensors *tensors, oa_error *error) {
    memset(tensors->chunk, 0xFF, CHUNK_BYTES); /* NaN in every float type */
    CLI_TRY(fill_with_chunk(tensors->out, tensors->chunk, error));
    return fill_with_chunk(tensors->lse, tensors->chunk, error);
}

/* Reads the exponent's bits, since converting every element would take longer than the timing. */
static uint32_t count_non_finite(const void *chunk, size_t bytes, oa_dtype dtype) {
    uint32_t count = 0;
    if (dtype == OA_F32) {
        const uint32_t *elements = chunk;
        for (size_t i = 0; i < bytes / sizeof *elements; i++) {
            count += (elements[i] & 0x7F800000U) == 0x7F800000U;
        }
    } else {
        const uint16_t exponent = dtype == OA_F16 ? 0x7C00 : 0x7F80;
        const uint16_t *elements = chunk;
        for (size_t i = 0; i < bytes / sizeof *elements; i++) {
            count += (elements[i] & exponent) == exponent;
        }
    }
    return count;
}

oa_status bench_tensors_count_non_finite(const bench_tensors *tensors, uint64_t *count,
                                         oa_error *error) {
    const uint64_t total = oa_buffer_range(tensors->out).bytes;
    *count = 0;
    for (uint64_t offset = 0; offset < total; offset += CHUNK_BYTES) {
        const size_t bytes = chunk_bytes_at(offset, total);
        CLI_TRY(oa_buffer_download(tensors->out, offset, tensors->chunk, bytes, error));
        *count += count_non_finite(tensors->chunk, bytes, tensors->dtype);
    }
    return OA_OK;
}
