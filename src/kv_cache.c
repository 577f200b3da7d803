#include "kv_cache.h"

#include <inttypes.h>

#include "error.h"

static const oa_axis any = {OA_ANY_SIZE, NULL};

oa_axis oa_kv_cache_batch(const oa_kv_cache *cache) {
    if (oa_tensor_is_given(cache->q_starts)) {
        return (oa_axis){cache->q_starts->shape[0] - 1, "the batch, q_starts.shape[0] - 1,"};
    }
    return (oa_axis){cache->rows->shape[OA_BATCH], cache->batch_name};
}

int32_t oa_kv_cache_slots(const oa_kv_cache *cache) {
    const int64_t pages = oa_tensor_is_given(cache->page_table) ? cache->page_table->shape[1] : 1;
    return (int32_t)(pages * cache->k->shape[OA_TOKEN]);
}

static oa_status check_length(const oa_tensor *tensor, const char *name, oa_error *error) {
    if (tensor->shape[OA_TOKEN] > OA_MAX_LENGTH) {
        return OA_INVALID(error, "%s.shape[2] is %" PRId64 "; the limit, OA_MAX_LENGTH, is %d",
                          name, tensor->shape[OA_TOKEN], OA_MAX_LENGTH);
    }
    return OA_OK;
}

static oa_status check_packing(const oa_structure *structure, const oa_kv_cache *cache,
                               oa_error *error) {
    const bool has_kv_starts = oa_tensor_is_given(cache->kv_starts);
    OA_TRY(oa_check_feature(oa_tensor_is_given(cache->q_starts), structure->packed, "q_starts",
                            "packed", error));
    if (!structure->packed) {
        return oa_check_feature(has_kv_starts, false, "kv_starts", "packed", error);
    }
    OA_TRY(oa_tensor_check_shape(cache->q_starts, "q_starts", OA_I32, NULL, 1, &any, error));
    const oa_axis starts = {cache->q_starts->shape[0], "q_starts.shape[0]"};
    if (starts.size < 1 || starts.size > OA_MAX_LENGTH) {
        return OA_INVALID(error,
                          "q_starts.shape[0] is %" PRId64 "; as batch + 1 it must be 1 to %d",
                          starts.size, OA_MAX_LENGTH);
    }
    if (cache->rows->shape[OA_BATCH] != 1) {
        return OA_INVALID(error, "%s.shape[0] is %" PRId64 ", but in a packed batch it is 1",
                          cache->rows_name, cache->rows->shape[OA_BATCH]);
    }
    if (has_kv_starts && (structure->page_size != 0 || structure->ring)) {
        return OA_INVALID(error, "kv_starts is given, but the plan's %s is set: use kv_lens",
                          structure->ring ? "ring" : "page_size");
    }
    return oa_tensor_check_optional(cache->kv_starts, "kv_starts", OA_I32, 1, &starts, error);
}

static oa_status check_pages(const oa_structure *structure, const oa_kv_cache *cache, oa_axis batch,
                             oa_error *error) {
    const oa_tensor *table = cache->page_table;
    const int64_t pool = cache->k->shape[OA_BATCH];
    OA_TRY(oa_tensor_check_shape(table, "page_table", OA_I32, NULL, 2,
                                 (const oa_axis[]){batch, any}, error));
    if (table->shape[1] > OA_MAX_LENGTH / structure->page_size) {
        return OA_INVALID(error,
                          "page_table.shape[1] is %" PRId64
                          ", and as many pages of %d pass the limit, OA_MAX_LENGTH, of %d",
                          table->shape[1], structure->page_size, OA_MAX_LENGTH);
    }
    if (pool > INT32_MAX || (pool == 0 && !oa_tensor_is_empty(table))) {
        return OA_INVALID(error, "k.shape[0] is %" PRId64 "; a pool has 1 to %d pages", pool,
                          INT32_MAX);
    }
    return OA_OK;
}

static oa_status check_scale(const oa_tensor *scale, const char *name, const oa_tensor *scaled,
                             oa_error *error) {
    if (!oa_tensor_is_given(scale)) {
        return OA_OK;
    }
    if (scaled == NULL || scaled->dtype != OA_F8_E4M3) {
        return OA_INVALID(error, "%s is given, but %c is not f8_e4m3", name, name[0]);
    }
    oa_axis axes[3];
    for (int axis = 0; axis < 3; axis++) {
        axes[axis] = (oa_axis){scale->shape[axis] == 1 ? 1 : scaled->shape[axis],
                               "it must be 1 or the cache's, which"};
    }
    return oa_tensor_check_shape(scale, name, OA_F32, NULL, 3, axes, error);
}

static oa_status check_keys_and_values(const oa_problem *problem, const oa_kv_cache *cache,
                                       oa_axis batch, oa_error *error) {
    const oa_structure *structure = &problem->structure;
    const oa_tensor *k = cache->k;
    oa_axis axes[] = {batch,
                      {problem->kv_heads, "the plan's kv_heads"},
                      any,
                      {structure->qk_dim, "the plan's qk_dim"}};
    if (structure->page_size != 0) {
        axes[OA_BATCH] = any;
        axes[OA_TOKEN] = (oa_axis){structure->page_size, "the plan's page_size"};
    } else if (oa_tensor_is_given(cache->kv_starts)) {
        axes[OA_BATCH] = (oa_axis){1, "with kv_starts it"};
    }
    OA_TRY(
        oa_tensor_check_shape(k, "k", structure->k_dtype, "the plan's k_dtype is", 4, axes, error));
    if (cache->v != NULL) {
        if (structure->page_size != 0) {
            axes[OA_BATCH] = (oa_axis){k->shape[OA_BATCH], "the number of pages, k.shape[0],"};
        }
        axes[OA_TOKEN] = (oa_axis){k->shape[OA_TOKEN], "the number of keys, k.shape[2],"};
        axes[OA_DIM] = (oa_axis){structure->v_dim, "the plan's v_dim"};
        OA_TRY(oa_tensor_check_shape(cache->v, "v", structure->v_dtype, "the plan's v_dtype is", 4,
                                     axes, error));
    }
    OA_TRY(check_scale(cache->k_scale, "k_scale", k, error));
    return check_scale(cache->v_scale, "v_scale", cache->v, error);
}

oa_status oa_kv_cache_check(const oa_problem *problem, const oa_kv_cache *cache, oa_error *error) {
    const oa_structure *structure = &problem->structure;
    OA_TRY(check_packing(structure, cache, error));
    OA_TRY(oa_check_feature(oa_tensor_is_given(cache->page_table), structure->page_size != 0,
                            "page_table", "page_size", error));
    const oa_axis batch = oa_kv_cache_batch(cache);
    OA_TRY(check_keys_and_values(problem, cache, batch, error));
    if (structure->page_size != 0) {
        OA_TRY(check_pages(structure, cache, batch, error));
    }
    OA_TRY(oa_tensor_check_optional(cache->kv_lens, "kv_lens", OA_I32, 1, &batch, error));
    OA_TRY(check_length(cache->rows, cache->rows_name, error));
    return check_length(cache->k, "k", error);
}

oa_status oa_kv_cache_check_length(const oa_kv_cache *cache, oa_optional_i32 kv_len, int32_t most,
                                   bool is_required, oa_error *error) {
    const bool on_device = oa_tensor_is_given(cache->kv_lens);
    if (kv_len.value < 0 || kv_len.value > most) {
        return OA_INVALID(error, "kv_len is %d; it must be 0 to the capacity, %d", kv_len.value,
                          most);
    }
    if (kv_len.given && on_device) {
        return OA_INVALID(error, "both kv_len and kv_lens are given");
    }
    if (is_required && !kv_len.given && !on_device) {
        return OA_INVALID(error,
                          "kv_len and kv_lens are missing, but a ring or an append needs one: "
                          "use OA_GIVEN()");
    }
    return OA_OK;
}

oa_sequences oa_kv_cache_sequences(const oa_kv_cache *cache, int32_t kv_len) {
    return (oa_sequences){
        .q_starts = cache->q_starts->address,
        .q_starts_stride = oa_tensor_step(cache->q_starts, 0),
        .kv_starts = cache->kv_starts->address,
        .kv_starts_stride = oa_tensor_step(cache->kv_starts, 0),
        .kv_lens = cache->kv_lens->address,
        .kv_lens_stride = oa_tensor_step(cache->kv_lens, 0),
        .count = (uint32_t)oa_kv_cache_batch(cache).size,
        .q_tokens = (int32_t)cache->rows->shape[OA_TOKEN],
        .kv_slots = oa_kv_cache_slots(cache),
        .kv_len = kv_len,
    };
}
