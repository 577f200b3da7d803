/* oa_kv_append: its checks and its one dispatch. */
#include <inttypes.h>

#include "descriptor.h"
#include "error.h"
#include "kv_cache.h"
#include "operands.h"
#include "plan.h"
#include "target.h"

static oa_status check_written_scale(const oa_tensor *scale, const char *name,
                                     const oa_tensor *scaled, oa_error *error) {
    if (scaled->dtype != OA_F8_E4M3) {
        return OA_OK;
    }
    oa_axis axes[3];
    for (int axis = 0; axis < 3; axis++) {
        axes[axis] = (oa_axis){scaled->shape[axis], "with write_scales it is the cache's, which"};
    }
    return oa_tensor_check_shape(scale, name, OA_F32, NULL, 3, axes, error);
}

static oa_status check_scales(const oa_kv_append_args *args, oa_error *error) {
    if (!args->write_scales) {
        return OA_OK;
    }
    if (args->k.dtype != OA_F8_E4M3 && args->v.dtype != OA_F8_E4M3) {
        return OA_INVALID(error, "write_scales is set, but neither k nor v is f8_e4m3");
    }
    OA_TRY(check_written_scale(&args->k_scale, "k_scale", &args->k, error));
    return check_written_scale(&args->v_scale, "v_scale", &args->v, error);
}

static oa_status check_shapes(const oa_problem *problem, const oa_kv_append_args *args,
                              const oa_kv_cache *cache, oa_error *error) {
    const oa_structure *structure = &problem->structure;
    const int64_t *shape = args->new_k.shape;
    const oa_axis any = {OA_ANY_SIZE, NULL};
    const oa_axis heads = {problem->kv_heads, "the plan's kv_heads"};
    const oa_axis keys[] = {any, heads, any, {structure->qk_dim, "the plan's qk_dim"}};
    const oa_axis values[] = {{shape[OA_BATCH], "new_k.shape[0]"},
                              heads,
                              {shape[OA_TOKEN], "new_k.shape[2]"},
                              {structure->v_dim, "the plan's v_dim"}};
    OA_TRY(oa_tensor_check_floats(&args->new_k, "new_k", keys, error));
    if (cache->v != NULL) {
        OA_TRY(oa_tensor_check_floats(&args->new_v, "new_v", values, error));
    }
    OA_TRY(oa_kv_cache_check(problem, cache, error));
    OA_TRY(check_scales(args, error));
    if (!oa_rows_fit(&args->new_k)) {
        return OA_INVALID(error, "new_k has over %d rows, the limit of a call: divide it",
                          OA_MOST_UTILITY_ROWS);
    }
    return oa_kv_cache_check_length(cache, args->kv_len,
                                    oa_kv_cache_most_keys(structure, oa_kv_cache_slots(cache)),
                                    true, error);
}

/* Vulkan's 8-bit stores are optional. */
static oa_status check_pairs(const oa_tensor *tensor, const char *name, oa_error *error) {
    uint64_t bits = tensor->address | (uint64_t)tensor->shape[OA_DIM];
    for (int axis = 0; axis < OA_DIM; axis++) {
        bits |= oa_tensor_step(tensor, axis);
    }
    if (tensor->dtype == OA_F8_E4M3 && bits % 2 != 0) {
        return OA_UNSUPPORTED(
            error,
            "%s is f8_e4m3, so to append to it its head size, address and strides "
            "must be even",
            name);
    }
    return OA_OK;
}

static oa_status check_memory(const oa_plan *plan, const oa_kv_append_args *args, oa_error *error) {
    const unsigned scales = args->write_scales ? OA_WRITTEN : 0;
    oa_operand all[] = {
        {"new_k", args->new_k, OA_CONTIGUOUS},
        {"new_v", args->new_v, OA_CONTIGUOUS},
        {"k", args->k, OA_HEAD_ROWS | OA_WRITTEN},
        {"v", args->v, OA_HEAD_ROWS | OA_WRITTEN},
        {"kv_lens", args->kv_lens, 0},
        {"q_starts", args->q_starts, 0},
        {"kv_starts", args->kv_starts, 0},
        {"page_table", args->page_table, OA_CONTIGUOUS},
        {"k_scale", args->k_scale, scales},
        {"v_scale", args->v_scale, scales},
        oa_range_operand("workspace", args->workspace.address, args->workspace.bytes, OA_WRITTEN),
    };
    size_t count = sizeof all / sizeof *all;
    OA_TRY(oa_operands_check(all, &count, plan->problem.structure.alignment, error));
    OA_TRY(check_pairs(&args->k, "k", error));
    return check_pairs(&args->v, "v", error);
}

static oa_appended appended_of(const oa_tensor *source, const oa_tensor *cache,
                               const oa_tensor *scale) {
    return (oa_appended){.source = oa_strided_of(source),
                         .cache = oa_strided_of(cache),
                         .scale = oa_strided_of(scale),
                         .source_dtype = source->dtype,
                         .cache_dtype = cache->dtype,
                         .dim = (uint32_t)cache->shape[OA_DIM]};
}

static void lower(const oa_plan *plan, const oa_kv_append_args *args, const oa_kv_cache *cache,
                  oa_call *call) {
    const oa_structure *structure = &plan->problem.structure;
    oa_call_start(call, plan->device->reserved_workspace_bytes);
    if (oa_tensor_is_empty(&args->new_k) || oa_kv_cache_batch(cache).size == 0 ||
        oa_kv_cache_slots(cache) == 0) {
        return;
    }
    const int64_t *shape = args->new_k.shape;
    const uint32_t groups = oa_row_groups(&args->new_k) * (cache->v != NULL ? 2 : 1);
    oa_kv_append_arguments *to =
        &oa_call_add(call, plan->utilities[OA_KV_APPEND], groups, sizeof *to)->kv_append_arguments;
    *to = (oa_kv_append_arguments){
        .sequences =
            oa_kv_cache_sequences(cache, args->kv_len.given ? args->kv_len.value : OA_MAX_LENGTH),
        .tensors = {appended_of(&args->new_k, &args->k, &args->k_scale),
                    appended_of(&args->new_v, &args->v, &args->v_scale)},
        .page_table = args->page_table.address,
        .page_table_stride = oa_tensor_step(&args->page_table, 0),
        .page_size = (uint32_t)structure->page_size,
        .page_count = (uint32_t)args->k.shape[OA_BATCH],
        .ring = (uint32_t)structure->ring,
        .groups = groups,
        .rows = oa_row_count(&args->new_k),
        .heads = (uint32_t)shape[OA_HEAD],
        .writes_scales = args->write_scales,
    };
}

oa_status oa_kv_append(const oa_plan *plan, const oa_kv_append_args *args, const oa_target *target,
                       oa_error *error) {
    OA_TRY(oa_plan_require(plan, OA_PASS_KV_APPEND, "OA_PASS_KV_APPEND", error));
    oa_kv_append_args own;
    OA_TRY(oa_descriptor_read(&own, sizeof own, args, "args", error));
    oa_kv_cache cache = OA_KV_CACHE(&own, new_k);
    if (!oa_tensor_is_given(&own.new_v) && !oa_tensor_is_given(&own.v)) {
        cache.v = NULL;
    }
    OA_TRY(check_shapes(&plan->problem, &own, &cache, error));
    OA_TRY(check_memory(plan, &own, error));
    oa_call call;
    lower(plan, &own, &cache, &call);
    return oa_target_send(plan->device, target, &call, &own.workspace, error);
}
