#include "tensors.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 16 << 20 };
enum { NAN_BYTE = 0xFF }; /* repeated, it is NaN in every type that a tensor may have */

static size_t chunk_bytes_at(uint64_t offset, uint64_t total) {
    return total - offset < CHUNK_BYTES ? (size_t)(total - offset) : CHUNK_BYTES;
}

static oa_status create_rows(const bench_tensors *tensors, const bench_noise *noise,
                             int32_t columns, oa_buffer **buffer, oa_error *error) {
    const uint64_t elements = bench_row_count(tensors->workload) * (uint64_t)columns;
    const uint64_t total = oa_dtype_bytes(noise->dtype, elements);
    CLI_TRY(oa_buffer_create(tensors->device, total, buffer, error));
    for (uint64_t offset = 0; offset < total; offset += CHUNK_BYTES) {
        const size_t bytes = chunk_bytes_at(offset, total);
        bench_noise_fill(noise, offset / noise->level_bytes, bytes / noise->level_bytes,
                         tensors->chunk);
        CLI_TRY(oa_buffer_upload(*buffer, offset, tensors->chunk, bytes, error));
    }
    return OA_OK;
}

/* Puts the rows from `first` up to `end` of a part of the cache in the chunk. */
static void fill_cache_rows(const bench_tensors *tensors, const bench_inputs *inputs,
                            bench_part part, int64_t first, int64_t end) {
    const bench_placement *placement = &tensors->placement;
    const int32_t heads = tensors->workload->kv_heads;
    const size_t row_bytes = bench_row_bytes(inputs, part);
    for (int64_t row = first; row < end;) {
        const int64_t line = row / placement->slots;
        const bench_stretch stretch =
            bench_stretch_at(placement, line / heads, row % placement->slots);
        const int32_t count = (int32_t)(stretch.slots < end - row ? stretch.slots : end - row);
        char *to = (char *)tensors->chunk + (size_t)(row - first) * row_bytes;
        if (stretch.is_used) {
            const bench_keys keys = {stretch.first_key, stretch.first_key + count};
            bench_fill_keys(inputs, part, stretch.sequence, line % heads, keys, to);
        } else {
            memset(to, NAN_BYTE, (size_t)count * row_bytes);
        }
        row += count;
    }
}

static oa_status create_caches(bench_tensors *tensors, const bench_inputs *inputs, bench_part part,
                               oa_error *error) {
    const bench_placement *placement = &tensors->placement;
    const int64_t rows = placement->slabs * tensors->workload->kv_heads * placement->slots;
    const size_t row_bytes = bench_row_bytes(inputs, part);
    const int64_t chunk_rows = (int64_t)(CHUNK_BYTES / row_bytes);
    const int copies = bench_cache_count(tensors->workload);
    oa_buffer **buffers = tensors->caches[part];
    for (int copy = 0; copy < copies; copy++) {
        CLI_TRY(
            oa_buffer_create(tensors->device, (uint64_t)rows * row_bytes, &buffers[copy], error));
    }
    for (int64_t first = 0; first < rows; first += chunk_rows) {
        const int64_t count = rows - first < chunk_rows ? rows - first : chunk_rows;
        fill_cache_rows(tensors, inputs, part, first, first + count);
        for (int copy = 0; copy < copies; copy++) {
            CLI_TRY(oa_buffer_upload(buffers[copy], (uint64_t)first * row_bytes, tensors->chunk,
                                     (size_t)count * row_bytes, error));
        }
    }
    return OA_OK;
}

static oa_status upload_integers(const bench_tensors *tensors, const int32_t *values, int64_t count,
                                 oa_buffer **buffer, oa_error *error) {
    const size_t bytes = (size_t)count * sizeof *values;
    CLI_TRY(oa_buffer_create(tensors->device, bytes, buffer, error));
    return oa_buffer_upload(*buffer, 0, values, bytes, error);
}

/* `values` has room for three arrays of batch + 1. */
static oa_status upload_lengths(bench_tensors *tensors, int32_t *values, oa_error *error) {
    const bench_workload *workload = tensors->workload;
    const int64_t count = workload->batch + 1;
    int32_t *kv_lens = values;
    int32_t *q_starts = kv_lens + count;
    int32_t *kv_starts = q_starts + count;
    for (int64_t i = 0; i < count; i++) {
        const bench_sequence sequence = bench_sequence_at(workload, i);
        kv_lens[i] = sequence.kv_len;
        q_starts[i] = (int32_t)sequence.rows_before;
        kv_starts[i] = (int32_t)sequence.keys_before;
    }
    if (workload->device_lengths) {
        CLI_TRY(upload_integers(tensors, kv_lens, workload->batch, &tensors->kv_lens, error));
    }
    if (workload->packed) {
        CLI_TRY(upload_integers(tensors, q_starts, count, &tensors->q_starts, error));
    }
    if (workload->page_size > 0) {
        const bench_placement *placement = &tensors->placement;
        return upload_integers(tensors, placement->page_table,
                               workload->batch * placement->table_width, &tensors->page_table,
                               error);
    }
    return workload->packed ? upload_integers(tensors, kv_starts, count, &tensors->kv_starts, error)
                            : OA_OK;
}

static oa_status create_lengths(bench_tensors *tensors, oa_error *error) {
    const uint64_t count = (uint64_t)tensors->workload->batch + 1;
    int32_t *values = cli_allocate(3 * count, sizeof *values, error);
    const oa_status status =
        values ? upload_lengths(tensors, values, error) : OA_ERROR_OUT_OF_HOST_MEMORY;
    free(values);
    return status;
}

static oa_status create_mask(const bench_workload *workload, oa_mask **mask, oa_error *error) {
    bench_keys *rows = cli_allocate((uint64_t)workload->q_len, sizeof *rows, error);
    if (!rows) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    for (int32_t row = 0; row < workload->q_len; row++) {
        rows[row] = bench_visible_keys(workload, 0, row);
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

static oa_status create_gradients(bench_tensors *tensors, const bench_inputs *inputs,
                                  oa_error *error) {
    const bench_workload *workload = tensors->workload;
    const int64_t keys = tensors->placement.slabs * workload->kv_heads * tensors->placement.slots;
    for (bench_gradient gradient = BENCH_DQ; gradient < BENCH_GRADIENTS; gradient++) {
        const uint64_t rows = gradient == BENCH_DQ ? bench_row_count(workload) : (uint64_t)keys;
        const uint64_t elements = rows * (uint64_t)bench_gradient_columns(workload, gradient);
        const uint64_t bytes = oa_dtype_bytes(bench_gradient_dtype(workload, gradient), elements);
        if (bench_has_gradient(workload, gradient)) {
            CLI_TRY(oa_buffer_create(tensors->device, bytes, &tensors->gradients[gradient], error));
        }
    }
    return create_rows(tensors, &inputs->dout, workload->v_dim, &tensors->dout, error);
}

oa_status bench_tensors_create(bench_tensors *tensors, const bench_inputs *inputs,
                               oa_device *device, oa_error *error) {
    const bench_workload *workload = inputs->workload;
    *tensors = (bench_tensors){.workload = workload, .device = device};
    tensors->chunk = cli_allocate(CHUNK_BYTES, 1, error);
    if (!tensors->chunk) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    CLI_TRY(create_rows(tensors, &inputs->q, workload->dim, &tensors->q, error));
    CLI_TRY(bench_placement_create(&tensors->placement, workload, error));
    for (int part = 0; part < BENCH_PARTS; part++) {
        if (inputs->columns[part] > 0) {
            CLI_TRY(create_caches(tensors, inputs, (bench_part)part, error));
        }
    }
    CLI_TRY(create_lengths(tensors, error));
    const uint64_t rows = bench_row_count(workload);
    const uint64_t out_bytes = oa_dtype_bytes(workload->dtype, rows * (uint64_t)workload->v_dim);
    CLI_TRY(oa_buffer_create(device, out_bytes, &tensors->out, error));
    CLI_TRY(oa_buffer_create(device, oa_dtype_bytes(OA_F32, rows), &tensors->lse, error));
    if (bench_is_backward(workload)) {
        CLI_TRY(create_gradients(tensors, inputs, error));
    }
    CLI_TRY(create_modifier(tensors, error));
    return bench_has_block_mask(workload) ? create_mask(workload, &tensors->mask, error) : OA_OK;
}

void bench_tensors_destroy(bench_tensors *tensors) {
    oa_buffer_destroy(tensors->q);
    for (int part = 0; part < BENCH_PARTS; part++) {
        for (int cache = 0; cache < BENCH_MAX_CACHES; cache++) {
            oa_buffer_destroy(tensors->caches[part][cache]);
        }
    }
    bench_placement_destroy(&tensors->placement);
    oa_buffer_destroy(tensors->page_table);
    oa_buffer_destroy(tensors->kv_lens);
    oa_buffer_destroy(tensors->q_starts);
    oa_buffer_destroy(tensors->kv_starts);
    oa_buffer_destroy(tensors->out);
    oa_buffer_destroy(tensors->lse);
    oa_buffer_destroy(tensors->dout);
    for (int gradient = 0; gradient < BENCH_GRADIENTS; gradient++) {
        oa_buffer_destroy(tensors->gradients[gradient]);
    }
    oa_buffer_destroy(tensors->slopes);
    oa_mask_destroy(tensors->mask);
    free(tensors->chunk);
}

static oa_tensor rows_view(const bench_workload *workload, const oa_buffer *buffer,
                           int32_t columns) {
    const int64_t slabs = workload->packed ? 1 : workload->batch;
    const int64_t rows = (int64_t)bench_row_count(workload) / (slabs * workload->q_heads);
    return oa_tensor_4d(oa_buffer_range(buffer), workload->dtype, slabs, workload->q_heads, rows,
                        columns);
}

static oa_tensor cache_view(const bench_tensors *tensors, const oa_buffer *buffer, oa_dtype dtype,
                            int32_t columns) {
    return oa_tensor_4d(oa_buffer_range(buffer), dtype, tensors->placement.slabs,
                        tensors->workload->kv_heads, tensors->placement.slots, columns);
}

static oa_tensor scale_view(const bench_tensors *tensors, const oa_buffer *buffer) {
    if (!buffer) {
        return (oa_tensor){0};
    }
    return oa_tensor_3d(oa_buffer_range(buffer), OA_F32, tensors->placement.slabs,
                        tensors->workload->kv_heads, tensors->placement.slots);
}

static void add_cache(const bench_tensors *tensors, int cache, oa_forward_args *args) {
    const bench_workload *workload = tensors->workload;
    args->k = cache_view(tensors, tensors->caches[BENCH_K][cache], bench_k_dtype(workload),
                         workload->dim);
    args->k_scale = scale_view(tensors, tensors->caches[BENCH_K_SCALE][cache]);
    if (workload->latent) {
        args->v = args->k;
        args->v.shape[3] = workload->v_dim;
        args->v_scale = args->k_scale;
    } else {
        args->v = cache_view(tensors, tensors->caches[BENCH_V][cache], bench_v_dtype(workload),
                             workload->v_dim);
        args->v_scale = scale_view(tensors, tensors->caches[BENCH_V_SCALE][cache]);
    }
}

static oa_tensor integers_view(const oa_buffer *buffer, int64_t count) {
    return buffer ? oa_tensor_1d(oa_buffer_range(buffer), OA_I32, count) : (oa_tensor){0};
}

static void add_lengths(const bench_tensors *tensors, oa_forward_args *args) {
    const bench_workload *workload = tensors->workload;
    args->kv_lens = integers_view(tensors->kv_lens, workload->batch);
    args->q_starts = integers_view(tensors->q_starts, workload->batch + 1);
    args->kv_starts = integers_view(tensors->kv_starts, workload->batch + 1);
    if (tensors->page_table) {
        args->page_table = oa_tensor_2d(oa_buffer_range(tensors->page_table), OA_I32,
                                        workload->batch, tensors->placement.table_width);
    }
    args->max_q_len = (oa_optional_i32)OA_GIVEN(workload->q_len);
    args->max_kv_len = (oa_optional_i32)OA_GIVEN(workload->kv_len);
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
    args.q = rows_view(workload, tensors->q, workload->dim);
    args.out = rows_view(workload, tensors->out, workload->v_dim);
    const int64_t *shape = args.q.shape;
    args.lse = oa_tensor_3d(oa_buffer_range(tensors->lse), OA_F32, shape[0], shape[1], shape[2]);
    add_cache(tensors, cache, &args);
    add_lengths(tensors, &args);
    return args;
}

oa_tensor bench_tensors_gradient(const bench_tensors *tensors, bench_gradient gradient) {
    const bench_workload *workload = tensors->workload;
    const oa_buffer *buffer = tensors->gradients[gradient];
    if (!buffer) {
        return (oa_tensor){0};
    }
    return gradient == BENCH_DQ
               ? rows_view(workload, buffer, workload->dim)
               : cache_view(tensors, buffer, bench_gradient_dtype(workload, gradient),
                            bench_gradient_columns(workload, gradient));
}

oa_status bench_tensors_fill_with_nan(const bench_tensors *tensors, oa_buffer *buffer,
                                      oa_error *error) {
    const uint64_t total = buffer ? oa_buffer_range(buffer).bytes : 0;
    memset(tensors->chunk, NAN_BYTE, chunk_bytes_at(0, total));
    for (uint64_t offset = 0; offset < total; offset += CHUNK_BYTES) {
        CLI_TRY(
            oa_buffer_upload(buffer, offset, tensors->chunk, chunk_bytes_at(offset, total), error));
    }
    return OA_OK;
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

oa_status bench_tensors_find_non_finite(const bench_tensors *tensors, const oa_buffer *buffer,
                                        oa_dtype dtype, bench_non_finite *found, oa_error *error) {
    const uint64_t total = oa_buffer_range(buffer).bytes;
    const size_t size = (size_t)oa_dtype_bytes(dtype, 1);
    *found = (bench_non_finite){0};
    for (uint64_t offset = 0; offset < total; offset += CHUNK_BYTES) {
        const size_t bytes = chunk_bytes_at(offset, total);
        CLI_TRY(oa_buffer_download(buffer, offset, tensors->chunk, bytes, error));
        const uint32_t count = count_non_finite(tensors->chunk, bytes, dtype);
        if (count > 0 && found->count == 0) {
            size_t place = 0;
            while (count_non_finite((const char *)tensors->chunk + place, size, dtype) == 0) {
                place += size;
            }
            found->first = (offset + place) / size;
        }
        found->count += count;
    }
    return OA_OK;
}
