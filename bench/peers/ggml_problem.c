#include "ggml_problem.h"

#include <ggml-alloc.h>
#include <math.h>
#include <stdlib.h>

enum { CONTEXT_BYTES = 1 << 24, CHUNK_BYTES = 2 * BENCH_MAX_DENSE_MASK_KEYS };
enum { MASK_ROW_PADDING = 64 };   /* older versions demand it */
enum { KEY_PADDING = 256 };       /* as in llama.cpp's cache, which spares ggml its bounds checks */
enum { USUAL_STRIP_ROWS = 2048 }; /* taller strips are no faster */

/* The most that one Vulkan buffer binding can hold. */
static const double max_mask_bytes = 0x1p32;

/* GGML_TYPE_COUNT if ggml has none for K and V. */
static enum ggml_type type_of(oa_dtype dtype) {
    switch (dtype) {
        case OA_F32:
            return GGML_TYPE_F32;
        case OA_F16:
            return GGML_TYPE_F16;
        case OA_BF16:
            return GGML_TYPE_BF16;
        case OA_Q8_0:
            return GGML_TYPE_Q8_0;
        case OA_Q4_0:
            return GGML_TYPE_Q4_0;
        default:
            return GGML_TYPE_COUNT;
    }
}

static struct ggml_tensor *new_rows(const peer_problem *problem, bench_layout layout,
                                    oa_dtype dtype, int32_t columns) {
    const bool swaps = layout.token_major;
    return ggml_new_tensor_4d(problem->context, type_of(dtype), columns,
                              swaps ? layout.heads : layout.tokens,
                              swaps ? layout.tokens : layout.heads, layout.slabs);
}

static struct ggml_tensor *new_cache(const peer_problem *problem, bench_part part) {
    return new_rows(problem, bench_cache_layout(&problem->placement),
                    problem->inputs.parts[part].dtype, problem->inputs.columns[part]);
}

/* Some tokens, with the axes that attention takes. */
static struct ggml_tensor *operand(const peer_problem *problem, struct ggml_tensor *rows,
                                   int32_t first, int32_t count) {
    struct ggml_tensor *all =
        problem->workload.token_major ? ggml_permute(problem->context, rows, 0, 2, 1, 3) : rows;
    if (count == all->ne[1]) {
        return all;
    }
    return ggml_view_4d(problem->context, all, all->ne[0], count, all->ne[2], all->ne[3],
                        all->nb[1], all->nb[2], all->nb[3], (size_t)first * all->nb[1]);
}

static bool has_mask(const bench_workload *workload) {
    return workload->mask != BENCH_MASK_NONE || bench_needs_mask(workload);
}

static int32_t at_most(int64_t value, int32_t most) { return value < most ? (int32_t)value : most; }

static bool mask_fits(const bench_workload *workload, int64_t rows) {
    const int64_t slices = bench_dense_mask_batch(workload) * bench_dense_mask_heads(workload);
    const int64_t elements = GGML_PAD(rows, MASK_ROW_PADDING) * workload->kv_len;
    return !has_mask(workload) || 2 * (double)slices * (double)elements < max_mask_bytes;
}

/* All of them, if their mask fits. */
static int32_t usual_strip_rows(const bench_workload *workload) {
    if (mask_fits(workload, workload->q_len)) {
        return workload->q_len;
    }
    int32_t rows = USUAL_STRIP_ROWS;
    while (rows > MASK_ROW_PADDING && !mask_fits(workload, rows)) {
        rows /= 2;
    }
    return rows;
}

/* A whole call has the whole cache. Spans never move back as the rows go on. */
static bench_keys keys_of(const bench_workload *workload, const peer_strip *strip) {
    if (strip->rows == workload->q_len) {
        return (bench_keys){0, workload->kv_len};
    }
    const int32_t begin = bench_key_span(workload, 0, strip->first_row).begin;
    const int64_t end = bench_key_span(workload, 0, strip->first_row + strip->rows - 1).end;
    return (bench_keys){begin - begin % KEY_PADDING,
                        at_most(GGML_PAD(end > 0 ? end : 1, KEY_PADDING), workload->kv_len)};
}

static oa_status divide_rows(peer_problem *problem, oa_error *error) {
    const bench_workload *workload = &problem->workload;
    const int32_t rows = problem->strip_rows ? at_most(problem->strip_rows, workload->q_len)
                                             : usual_strip_rows(workload);
    const int32_t count = (workload->q_len - 1) / rows + 1;
    if (!mask_fits(workload, rows)) {
        return CLI_FAIL(error, OA_ERROR_UNSUPPORTED,
                        "ggml's dense mask would take 4 GiB or more for %d rows", rows);
    }
    if (count > PEER_MAX_STRIPS) {
        return CLI_FAIL(error, OA_ERROR_UNSUPPORTED, "%d strips of %d rows are more than %d", count,
                        rows, PEER_MAX_STRIPS);
    }
    problem->strips = cli_allocate((size_t)count, sizeof *problem->strips, error);
    if (!problem->strips) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    problem->strip_rows = rows;
    problem->strip_count = count;
    for (int32_t i = 0; i < count; i++) {
        peer_strip *strip = &problem->strips[i];
        strip->first_row = i * rows;
        strip->rows = at_most(rows, workload->q_len - strip->first_row);
        strip->keys = keys_of(workload, strip);
    }
    return OA_OK;
}

static void describe_inputs(peer_problem *problem) {
    const bench_workload *workload = &problem->workload;
    problem->q = new_rows(problem, bench_query_layout(workload), OA_F32, workload->dim);
    for (int cache = 0; cache < bench_cache_count(workload); cache++) {
        struct ggml_tensor *k = new_cache(problem, BENCH_K);
        problem->k[cache] = k;
        problem->v[cache] = workload->latent
                                ? ggml_view_4d(problem->context, k, workload->v_dim, k->ne[1],
                                               k->ne[2], k->ne[3], k->nb[1], k->nb[2], k->nb[3], 0)
                                : new_cache(problem, BENCH_V);
    }
}

static void describe_strip(const peer_problem *problem, peer_strip *strip) {
    const bench_workload *workload = &problem->workload;
    const int32_t key_count = strip->keys.end - strip->keys.begin;
    if (has_mask(workload)) {
        strip->mask =
            ggml_new_tensor_4d(problem->context, GGML_TYPE_F16, key_count,
                               GGML_PAD((int64_t)strip->rows, MASK_ROW_PADDING),
                               bench_dense_mask_heads(workload), bench_dense_mask_batch(workload));
    }
    for (int cache = 0; cache < bench_cache_count(workload); cache++) {
        strip->out[cache] = ggml_flash_attn_ext(
            problem->context, operand(problem, problem->q, strip->first_row, strip->rows),
            operand(problem, problem->k[cache], strip->keys.begin, key_count),
            operand(problem, problem->v[cache], strip->keys.begin, key_count), strip->mask,
            1 / sqrtf((float)workload->dim), 0, workload->softcap);
        ggml_flash_attn_ext_set_prec(strip->out[cache], GGML_PREC_F32);
    }
}

static oa_status check_expressible(const bench_workload *workload, oa_error *error) {
    if (bench_is_backward(workload)) {
        return CLI_FAIL(error, OA_ERROR_UNSUPPORTED,
                        "ggml's Vulkan attention has no backward pass");
    }
    if (workload->alibi) {
        return CLI_FAIL(error, OA_ERROR_UNSUPPORTED, "this program does not give ggml ALiBi");
    }
    if (!bench_is_contiguous(workload)) {
        return CLI_FAIL(error, OA_ERROR_UNSUPPORTED, "ggml takes no pages or packed sequences");
    }
    if (type_of(bench_k_dtype(workload)) == GGML_TYPE_COUNT ||
        type_of(bench_v_dtype(workload)) == GGML_TYPE_COUNT) {
        return CLI_FAIL(error, OA_ERROR_UNSUPPORTED, "ggml has no f8_e4m3 cache");
    }
    if (workload->kv_len > BENCH_MAX_DENSE_MASK_KEYS) {
        return CLI_FAIL(error, OA_ERROR_UNSUPPORTED, "this program gives ggml at most %d keys",
                        BENCH_MAX_DENSE_MASK_KEYS);
    }
    return OA_OK;
}

oa_status peer_problem_describe(peer_problem *problem, ggml_backend_t backend, oa_error *error) {
    bench_workload *workload = &problem->workload;
    workload->wide_q = true;
    CLI_TRY(check_expressible(workload, error));
    CLI_TRY(bench_inputs_create(&problem->inputs, workload, error));
    CLI_TRY(bench_placement_create(&problem->placement, workload, error));
    CLI_TRY(divide_rows(problem, error));
    problem->context = ggml_init((struct ggml_init_params){CONTEXT_BYTES, NULL, true});
    describe_inputs(problem);
    for (int32_t i = 0; i < problem->strip_count; i++) {
        describe_strip(problem, &problem->strips[i]);
    }
    if (!ggml_backend_supports_op(backend, problem->strips[0].out[0])) {
        return CLI_FAIL(error, OA_ERROR_UNSUPPORTED, "ggml declines %s keys of size %d",
                        oa_dtype_name(bench_k_dtype(workload)), workload->dim);
    }
    return OA_OK;
}

static size_t rows_from(const struct ggml_tensor *tensor, size_t first) {
    const size_t left = (size_t)ggml_nrows(tensor) - first;
    const size_t most = CHUNK_BYTES / tensor->nb[1];
    return left < most ? left : most;
}

static void upload_chunk(const peer_problem *problem, struct ggml_tensor *tensor, size_t first,
                         size_t count) {
    ggml_backend_tensor_set(tensor, problem->chunk, first * tensor->nb[1], count * tensor->nb[1]);
}

static void upload_q(const peer_problem *problem) {
    const bench_workload *workload = &problem->workload;
    for (size_t first = 0, count = 0; (count = rows_from(problem->q, first)) > 0; first += count) {
        bench_fill_query_rows(workload, &problem->inputs.q, workload->dim, first, count,
                              problem->chunk);
        upload_chunk(problem, problem->q, first, count);
    }
}

static void upload_caches(const peer_problem *problem, bench_part part,
                          struct ggml_tensor *const *caches) {
    for (size_t first = 0, count = 0; (count = rows_from(caches[0], first)) > 0; first += count) {
        bench_fill_cache_rows(&problem->placement, &problem->inputs, part, first, count,
                              problem->chunk);
        for (int cache = 0; cache < bench_cache_count(&problem->workload); cache++) {
            upload_chunk(problem, caches[cache], first, count);
        }
    }
}

/* The rows of padding repeat the last. */
static void upload_mask(const peer_problem *problem, const peer_strip *strip) {
    const int64_t rows = strip->mask->ne[1];
    for (size_t first = 0, count = 0; (count = rows_from(strip->mask, first)) > 0; first += count) {
        for (size_t i = 0; i < count; i++) {
            const int32_t row = at_most((int64_t)(first + i) % rows, strip->rows - 1);
            bench_fill_dense_mask(&problem->workload, (int64_t)(first + i) / rows,
                                  strip->first_row + row, strip->keys,
                                  (uint16_t *)problem->chunk + i * (size_t)strip->mask->ne[0]);
        }
        upload_chunk(problem, strip->mask, first, count);
    }
}

oa_status peer_problem_upload(peer_problem *problem, ggml_backend_t backend, oa_error *error) {
    problem->chunk = cli_allocate(CHUNK_BYTES, 1, error);
    if (!problem->chunk) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    problem->buffer = ggml_backend_alloc_ctx_tensors(problem->context, backend);
    if (!problem->buffer) {
        return CLI_OTHER_FAILURE(error, "ggml could not allocate the tensors");
    }
    upload_q(problem);
    upload_caches(problem, BENCH_K, problem->k);
    if (!problem->workload.latent) {
        upload_caches(problem, BENCH_V, problem->v);
    }
    for (int32_t i = 0; i < problem->strip_count && has_mask(&problem->workload); i++) {
        upload_mask(problem, &problem->strips[i]);
    }
    return OA_OK;
}

void peer_problem_destroy(peer_problem *problem) {
    free(problem->chunk);
    free(problem->strips);
    ggml_backend_buffer_free(problem->buffer);
    ggml_free(problem->context);
    bench_placement_destroy(&problem->placement);
    bench_inputs_destroy(&problem->inputs);
}
