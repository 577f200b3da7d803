#include "tensors.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 16 << 20 };
_Static_assert(BENCH_MAX_DENSE_MASK_KEYS * sizeof(uint16_t) <= CHUNK_BYTES, "a row must fit");

static size_t chunk_bytes_at(uint64_t offset, uint64_t total) {
    return total - offset < CHUNK_BYTES ? (size_t)(total - offset) : CHUNK_BYTES;
}

/* Of the rows from `first` up to `total`, those that one chunk holds. */
static size_t chunk_rows_at(uint64_t first, uint64_t total, size_t row_bytes) {
    return chunk_bytes_at(first * row_bytes, total * row_bytes) / row_bytes;
}

static oa_status create_rows(const bench_tensors *tensors, const bench_noise *noise,
                             int32_t columns, oa_buffer **buffer, oa_error *error) {
    const uint64_t rows = bench_row_count(tensors->workload);
    const size_t row_bytes = (size_t)columns * noise->level_bytes;
    CLI_TRY(oa_buffer_create(tensors->device, rows * row_bytes, buffer, error));
    for (uint64_t first = 0; first < rows;) {
        const size_t count = chunk_rows_at(first, rows, row_bytes);
        bench_fill_query_rows(tensors->workload, noise, columns, first, count, tensors->chunk);
        CLI_TRY(
            oa_buffer_upload(*buffer, first * row_bytes, tensors->chunk, count * row_bytes, error));
        first += count;
    }
    return OA_OK;
}

static oa_status create_caches(bench_tensors *tensors, const bench_inputs *inputs, bench_part part,
                               oa_error *error) {
    const bench_placement *placement = &tensors->placement;
    const uint64_t rows =
        (uint64_t)(placement->slabs * tensors->workload->kv_heads * placement->slots);
    const size_t row_bytes = bench_row_bytes(inputs, part);
    const int copies = bench_cache_count(tensors->workload);
    oa_buffer **buffers = tensors->caches[part];
    for (int copy = 0; copy < copies; copy++) {
        CLI_TRY(oa_buffer_create(tensors->device, rows * row_bytes, &buffers[copy], error));
    }
    for (uint64_t first = 0; first < rows;) {
        const size_t count = chunk_rows_at(first, rows, row_bytes);
        bench_fill_cache_rows(placement, inputs, part, first, count, tensors->chunk);
        for (int copy = 0; copy < copies; copy++) {
            CLI_TRY(oa_buffer_upload(buffers[copy], first * row_bytes, tensors->chunk,
                                     count * row_bytes, error));
        }
        first += count;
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

static oa_status mask_from_spans(const bench_workload *workload, oa_mask **mask, oa_error *error) {
    bench_keys *rows = cli_allocate((uint64_t)workload->q_len, sizeof *rows, error);
    if (!rows) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    for (int32_t row = 0; row < workload->q_len; row++) {
        rows[row] = bench_key_span(workload, 0, row);
    }
    const oa_range memory = oa_host_range(rows, (size_t)workload->q_len * sizeof *rows);
    const oa_tensor ranges = oa_tensor_4d(memory, OA_I32, 1, 1, workload->q_len, 2);
    const oa_mask_desc desc = OA_MASK_DESC(.q_len = workload->q_len, .kv_len = workload->kv_len);
    const oa_status status = oa_mask_from_ranges(&desc, &ranges, mask, error);
    free(rows);
    return status;
}

static oa_status sparse_mask(const bench_workload *workload, oa_mask **mask, oa_error *error) {
    const oa_expr_input inputs[] = {{"window", OA_I32, workload->window},
                                    {"stripe", OA_I32, bench_stripe_width(workload)}};
    const oa_mask_desc desc = OA_MASK_DESC(.q_len = workload->q_len, .kv_len = workload->kv_len);
    return oa_mask_from_expr(
        &desc, "kv_pos <= q_pos && (q_pos - kv_pos < window || kv_pos % window < stripe)", inputs,
        CLI_COUNT(inputs), mask, error);
}

static oa_status create_dense_mask(bench_tensors *tensors, oa_error *error) {
    const bench_workload *workload = tensors->workload;
    const uint64_t q_len = (uint64_t)workload->q_len;
    const uint64_t rows =
        (uint64_t)(bench_dense_mask_batch(workload) * bench_dense_mask_heads(workload)) * q_len;
    const size_t keys = (size_t)workload->kv_len;
    const size_t row_bytes = keys * sizeof(uint16_t);
    CLI_TRY(oa_buffer_create(tensors->device, oa_dtype_bytes(OA_F16, rows * keys),
                             &tensors->dense_mask, error));
    for (uint64_t first = 0; first < rows;) {
        const size_t count = chunk_rows_at(first, rows, row_bytes);
        for (size_t i = 0; i < count; i++) {
            bench_fill_dense_mask(workload, (int64_t)((first + i) / q_len),
                                  (int32_t)((first + i) % q_len), (bench_keys){0, workload->kv_len},
                                  (uint16_t *)tensors->chunk + i * keys);
        }
        CLI_TRY(oa_buffer_upload(tensors->dense_mask, first * row_bytes, tensors->chunk,
                                 count * row_bytes, error));
        first += count;
    }
    return OA_OK;
}

static oa_status create_mask(bench_tensors *tensors, oa_error *error) {
    const bench_workload *workload = tensors->workload;
    if (workload->dense_mask) {
        return create_dense_mask(tensors, error);
    }
    if (workload->mask == BENCH_MASK_SPARSE) {
        CLI_TRY(sparse_mask(workload, &tensors->own_mask, error));
    } else if (!workload->user_mask) {
        CLI_TRY(mask_from_spans(workload, &tensors->own_mask, error));
    }
    tensors->mask = tensors->own_mask ? tensors->own_mask : workload->user_mask;
    return OA_OK;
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
    const uint64_t out_bytes =
        oa_dtype_bytes(bench_out_dtype(workload), rows * (uint64_t)workload->v_dim);
    CLI_TRY(oa_buffer_create(device, out_bytes, &tensors->out, error));
    CLI_TRY(oa_buffer_create(device, oa_dtype_bytes(OA_F32, rows), &tensors->lse, error));
    if (bench_is_backward(workload)) {
        CLI_TRY(create_gradients(tensors, inputs, error));
    }
    CLI_TRY(create_modifier(tensors, error));
    return bench_needs_mask(workload) ? create_mask(tensors, error) : OA_OK;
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
    oa_buffer_destroy(tensors->dense_mask);
    oa_mask_destroy(tensors->own_mask);
    free(tensors->chunk);
}

static oa_tensor rows_view(const bench_workload *workload, const oa_buffer *buffer, oa_dtype dtype,
                           int32_t columns) {
    return bench_layout_view(bench_query_layout(workload), oa_buffer_range(buffer), dtype, columns);
}

static oa_tensor cache_view(const bench_tensors *tensors, const oa_buffer *buffer, oa_dtype dtype,
                            int32_t columns) {
    return bench_layout_view(bench_cache_layout(&tensors->placement), oa_buffer_range(buffer),
                             dtype, columns);
}

static oa_tensor scale_view(const bench_tensors *tensors, const oa_buffer *buffer) {
    if (!buffer) {
        return (oa_tensor){0};
    }
    oa_tensor view = cache_view(tensors, buffer, OA_F32, 1);
    view.rank = 3;
    return view;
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
    args.q = rows_view(workload, tensors->q, bench_q_dtype(workload), workload->dim);
    args.out = rows_view(workload, tensors->out, bench_out_dtype(workload), workload->v_dim);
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
    const oa_dtype dtype = bench_gradient_dtype(workload, gradient);
    const int32_t columns = bench_gradient_columns(workload, gradient);
    return gradient == BENCH_DQ ? rows_view(workload, buffer, dtype, columns)
                                : cache_view(tensors, buffer, dtype, columns);
}

oa_tensor bench_tensors_dense_mask(const bench_tensors *tensors) {
    const bench_workload *workload = tensors->workload;
    return oa_tensor_4d(oa_buffer_range(tensors->dense_mask), OA_F16,
                        bench_dense_mask_batch(workload), bench_dense_mask_heads(workload),
                        workload->q_len, workload->kv_len);
}

oa_status bench_tensors_download_out(const bench_tensors *tensors, uint64_t index, size_t count,
                                     void *to, oa_error *error) {
    const bench_workload *workload = tensors->workload;
    const bench_layout layout = bench_query_layout(workload);
    const size_t row_bytes =
        (size_t)oa_dtype_bytes(bench_out_dtype(workload), (uint64_t)workload->v_dim);
    const size_t stride = row_bytes * (layout.token_major ? (size_t)layout.heads : 1);
    const size_t most = (CHUNK_BYTES - row_bytes) / stride + 1;
    for (size_t first = 0; first < count; first += most) {
        const size_t rows = count - first < most ? count - first : most;
        CLI_TRY(oa_buffer_download(tensors->out, bench_place_of(layout, index + first) * row_bytes,
                                   tensors->chunk, (rows - 1) * stride + row_bytes, error));
        for (size_t i = 0; i < rows; i++) {
            memcpy((char *)to + (first + i) * row_bytes, (char *)tensors->chunk + i * stride,
                   row_bytes);
        }
    }
    return OA_OK;
}

oa_status bench_tensors_fill_with_nan(const bench_tensors *tensors, oa_buffer *buffer,
                                      oa_error *error) {
    const uint64_t total = buffer ? oa_buffer_range(buffer).bytes : 0;
    memset(tensors->chunk, BENCH_NAN_BYTE, chunk_bytes_at(0, total));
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
