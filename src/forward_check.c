#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "error.h"
#include "forward.h"
#include "mask/mask.h"

static oa_status check_bound(oa_optional_i32 bound, const char *name, oa_error *error) {
    if (bound.value < 0 || bound.value > OA_MAX_LENGTH) {
        return OA_INVALID(error, "%s is %d; it must be 0 to %d", name, bound.value, OA_MAX_LENGTH);
    }
    return OA_OK;
}

static oa_status check_sizing(const oa_plan *plan, const oa_forward_args *args, oa_error *error) {
    OA_TRY(check_bound(args->max_q_len, "max_q_len", error));
    OA_TRY(check_bound(args->max_kv_len, "max_kv_len", error));
    if (args->max_q_len.given && args->max_q_len.value != args->q.shape[OA_TOKEN] &&
        !plan->problem.structure.packed) {
        return OA_INVALID(error,
                          "max_q_len is %d, but q has %" PRId64
                          " rows a sequence: for fewer, set the plan's packed",
                          args->max_q_len.value, args->q.shape[OA_TOKEN]);
    }
    if (args->kv_splits < 0 || args->kv_splits > OA_MAX_KV_SPLITS) {
        return OA_INVALID(error, "kv_splits is %d; it must be 1 to %d, or 0 for the default",
                          args->kv_splits, OA_MAX_KV_SPLITS);
    }
    if (args->kv_splits > 1 && (plan->passes & OA_PASS_DECODE) == 0) {
        return OA_INVALID(
            error,
            "kv_splits is %d, but only decode divides keys: add OA_PASS_DECODE to the "
            "plan's passes",
            args->kv_splits);
    }
    return OA_OK;
}

static oa_extents extents_of(const oa_structure *structure, const oa_forward_args *args,
                             const oa_kv_cache *cache) {
    const int32_t slots = oa_kv_cache_slots(cache);
    const int32_t most_keys = oa_kv_cache_most_keys(structure, slots);
    const int32_t tokens = (int32_t)args->q.shape[OA_TOKEN];
    oa_extents extents = {.batch = oa_kv_cache_batch(cache).size,
                          .max_q_len = oa_value_or(args->max_q_len, tokens),
                          .max_kv_len = oa_value_or(args->max_kv_len, most_keys),
                          .kv_slots = slots};
    extents.most_rows = extents.max_q_len < tokens ? extents.max_q_len : tokens;
    extents.most_keys = extents.max_kv_len < most_keys ? extents.max_kv_len : most_keys;
    return extents;
}

oa_status oa_forward_check_shapes(const oa_plan *plan, const oa_forward_args *args,
                                  oa_extents *extents, oa_error *error) {
    const oa_structure *structure = &plan->problem.structure;
    const oa_axis any = {OA_ANY_SIZE, NULL};
    const oa_axis q_heads = {plan->problem.q_heads, "the plan's q_heads"};
    const oa_axis qk_dim = {structure->qk_dim, "the plan's qk_dim"};
    const oa_axis rows[] = {
        {args->q.shape[OA_BATCH], "the batch, q.shape[0],"},
        q_heads,
        {args->q.shape[OA_TOKEN], "the number of rows, q.shape[2],"},
        {structure->v_dim, "the plan's v_dim"},
    };
    const oa_kv_cache cache = OA_KV_CACHE(args, q);

    OA_TRY(oa_tensor_check_shape(&args->q, "q", structure->q_dtype, "the plan's dtype is", 4,
                                 (const oa_axis[]){any, q_heads, any, qk_dim}, error));
    OA_TRY(oa_kv_cache_check(&plan->problem, &cache, error));
    OA_TRY(oa_tensor_check_shape(&args->out, "out", structure->out_dtype, "the plan's out_dtype is",
                                 4, rows, error));
    const oa_axis batch = oa_kv_cache_batch(&cache);
    OA_TRY(oa_tensor_check_optional(&args->lse, "lse", OA_F32, 3, rows, error));
    OA_TRY(oa_tensor_check_optional(&args->row_max, "row_max", OA_F32, 3, rows, error));
    OA_TRY(oa_tensor_check_optional(&args->q_offsets, "q_offsets", OA_I32, 1, &batch, error));
    OA_TRY(oa_tensor_check_optional(&args->kv_offsets, "kv_offsets", OA_I32, 1, &batch, error));
    OA_TRY(check_sizing(plan, args, error));
    *extents = extents_of(structure, args, &cache);
    return OA_OK;
}

/* ---- Parameters ---- */

static oa_status check_window_side(oa_optional_i32 side, const char *name, bool planned,
                                   oa_error *error) {
    if (side.given && !planned) {
        return OA_INVALID(error, "%s is given, but the plan has none: set the plan's window", name);
    }
    if (side.given && side.value < 0) {
        return OA_INVALID(error, "%s is %d, which is negative; leave it out for an unbounded side",
                          name, side.value);
    }
    return OA_OK;
}

static oa_status check_one_form(oa_optional_i32 scalar, const oa_tensor *tensor, const char *name,
                                oa_error *error) {
    if (scalar.given && oa_tensor_is_given(tensor)) {
        return OA_INVALID(error, "both %s and %ss are given", name, name);
    }
    return OA_OK;
}

/* `.scale = 0.5f` compiles, and sets the value alone. Ignoring it would be silently wrong. */
static oa_status check_marked_as_given(const oa_forward_args *args, oa_error *error) {
    const struct {
        const char *name;
        bool has_value;
        uint32_t given;
    } fields[] = {
        {"scale", args->scale.value != 0, args->scale.given},
        {"softcap", args->softcap.value != 0, args->softcap.given},
        {"dropout", args->dropout.value != 0, args->dropout.given},
        {"window_left", args->window_left.value != 0, args->window_left.given},
        {"window_right", args->window_right.value != 0, args->window_right.given},
        {"kv_len", args->kv_len.value != 0, args->kv_len.given},
        {"q_offset", args->q_offset.value != 0, args->q_offset.given},
        {"kv_offset", args->kv_offset.value != 0, args->kv_offset.given},
        {"max_q_len", args->max_q_len.value != 0, args->max_q_len.given},
        {"max_kv_len", args->max_kv_len.value != 0, args->max_kv_len.given},
    };
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        if (fields[i].has_value && !fields[i].given) {
            return OA_INVALID(error, "%s has a value but is not marked as given: use OA_GIVEN()",
                              fields[i].name);
        }
    }
    return OA_OK;
}

static oa_status check_parameters(const oa_problem *problem, const oa_forward_args *args,
                                  const oa_extents *extents, oa_error *error) {
    OA_TRY(check_marked_as_given(args, error));
    if (!isfinite(args->scale.value)) {
        return OA_INVALID(error, "scale is %g; it must be finite", (double)args->scale.value);
    }
    OA_TRY(oa_check_feature(args->softcap.given, problem->structure.softcap, "softcap", "softcap",
                            error));
    if (args->softcap.given && !(isfinite(args->softcap.value) && args->softcap.value > 0)) {
        return OA_INVALID(error, "softcap is %g; it must be positive and finite",
                          (double)args->softcap.value);
    }
    OA_TRY(check_window_side(args->window_left, "window_left", problem->window, error));
    OA_TRY(check_window_side(args->window_right, "window_right", problem->window, error));
    OA_TRY(oa_kv_cache_check_length(&OA_KV_CACHE(args, q), args->kv_len, extents->most_keys,
                                    problem->structure.ring, error));
    OA_TRY(check_one_form(args->q_offset, &args->q_offsets, "q_offset", error));
    return check_one_form(args->kv_offset, &args->kv_offsets, "kv_offset", error);
}

static oa_status check_bias(const oa_problem *problem, const oa_tensor *bias,
                            const oa_extents *extents, oa_error *error) {
    oa_axis axes[] = {
        {extents->batch, "it must be 1 or the batch, which"},
        {problem->q_heads, "it must be 1 or q_heads, which"},
        {extents->max_q_len, "it must be 1 or the number of rows, which"},
        {extents->max_kv_len, "it must be 1 or the number of keys, which"},
    };
    for (int axis = 0; axis < 4; axis++) {
        axes[axis].size = bias->shape[axis] == 1 ? 1 : axes[axis].size;
    }
    return oa_tensor_check_shape(bias, "bias", problem->structure.bias_dtype,
                                 "the plan's bias_dtype is", 4, axes, error);
}

static oa_status check_dropout(const oa_forward_args *args, oa_error *error) {
    const bool has_device_seed = oa_tensor_is_given(&args->device_seed);
    if (!args->dropout.given && (has_device_seed || args->seed != 0)) {
        return OA_INVALID(error, "%s is given, but dropout is not",
                          has_device_seed ? "device_seed" : "seed");
    }
    if (!(args->dropout.value >= 0 && args->dropout.value < 1)) {
        return OA_INVALID(error, "dropout is %g; it must be at least 0 and less than 1",
                          (double)args->dropout.value);
    }
    if (has_device_seed && args->seed != 0) {
        return OA_INVALID(error, "both seed and device_seed are given");
    }
    const oa_axis one = {1, "the number of seeds"};
    const oa_dtype dtype = args->device_seed.dtype == OA_I64 ? OA_I64 : OA_U64;
    return oa_tensor_check_optional(&args->device_seed, "device_seed", dtype, 1, &one, error);
}

static oa_status check_modifiers(const oa_problem *problem, const oa_forward_args *args,
                                 const oa_extents *extents, oa_error *error) {
    const oa_structure *structure = &problem->structure;
    const bool has_bias = oa_tensor_is_given(&args->bias);
    OA_TRY(oa_check_feature(oa_tensor_is_given(&args->alibi_slopes), structure->alibi,
                            "alibi_slopes", "alibi", error));
    OA_TRY(oa_check_feature(has_bias, structure->bias_dtype != OA_DTYPE_NONE, "bias", "bias_dtype",
                            error));
    OA_TRY(oa_check_feature(oa_tensor_is_given(&args->sinks), structure->sinks, "sinks", "sinks",
                            error));
    OA_TRY(oa_check_feature(args->dropout.given, structure->dropout, "dropout", "dropout", error));
    const oa_axis heads = {problem->q_heads, "the plan's q_heads"};
    OA_TRY(oa_tensor_check_optional(&args->alibi_slopes, "alibi_slopes", OA_F32, 1, &heads, error));
    OA_TRY(oa_tensor_check_optional(&args->sinks, "sinks", OA_F32, 1, &heads, error));
    if (has_bias) {
        OA_TRY(check_bias(problem, &args->bias, extents, error));
    }
    return check_dropout(args, error);
}

static oa_status check_mask_lengths(const oa_structure *structure, const oa_mask_view *mask,
                                    const oa_extents *extents, oa_error *error) {
    if (structure->mask_by_position) {
        OA_TRY(oa_mask_check_field("mask.q_len", mask->q_len, 0, OA_MAX_LENGTH, error));
        return oa_mask_check_field("mask.kv_len", mask->kv_len, 0, OA_MAX_LENGTH, error);
    }
    if (mask->q_len != extents->max_q_len || mask->kv_len != extents->max_kv_len) {
        return OA_INVALID(error,
                          "the mask is for q_len %" PRId64 " and kv_len %" PRId64
                          ", but q has %d rows and k has %d keys (max_q_len and max_kv_len); to "
                          "index it by q_pos and kv_pos, set the plan's mask_by_position",
                          mask->q_len, mask->kv_len, extents->max_q_len, extents->max_kv_len);
    }
    return OA_OK;
}

oa_status oa_check_mask_lists(const oa_mask_view *mask, bool by_column, oa_error *error) {
    const char *name = by_column ? "columns" : "rows";
    const uint64_t given = by_column ? mask->columns.bytes : mask->rows.bytes;
    const uint64_t per_sequence = (uint64_t)mask->heads * oa_mask_lists_of_a_head(mask, by_column);
    if (per_sequence != 0 && (uint64_t)mask->batch > UINT32_MAX / per_sequence) {
        return OA_INVALID(
            error, "the mask's %" PRId64 " sequences of %" PRIu64 " block %s pass the limit of %u",
            mask->batch, per_sequence, name, UINT32_MAX);
    }
    const uint64_t bytes = per_sequence * (uint64_t)mask->batch * sizeof(oa_mask_row);
    if (given < bytes) {
        return OA_INVALID(
            error, "mask.%s.bytes is %" PRIu64 ", but its block %s take %" PRIu64 "%s", name, given,
            name, bytes,
            by_column ? ": pack the mask for this plan, or set the converter's columns" : "");
    }
    return OA_OK;
}

static oa_status check_mask(const oa_problem *problem, const oa_mask_view *mask,
                            const oa_extents *extents, oa_error *error) {
    const oa_structure *structure = &problem->structure;
    OA_TRY(check_mask_lengths(structure, mask, extents, error));
    if (mask->batch != 1 && mask->batch != extents->batch) {
        return OA_INVALID(error, "mask.batch is %" PRId64 "; it must be 1 or the batch, %" PRId64,
                          mask->batch, extents->batch);
    }
    if (mask->heads != 1 && mask->heads != problem->kv_heads && mask->heads != problem->q_heads) {
        return OA_INVALID(error,
                          "mask.heads is %" PRId64 "; it must be 1, kv_heads (%d) or q_heads (%d)",
                          mask->heads, problem->kv_heads, problem->q_heads);
    }
    if (mask->block_q != structure->mask_block_q || mask->block_kv != structure->mask_block_kv) {
        return OA_INVALID(
            error,
            "mask.block_q and block_kv are %d and %d, but the plan's mask_block_q and "
            "mask_block_kv are %d and %d: pack the mask for this plan",
            mask->block_q, mask->block_kv, structure->mask_block_q, structure->mask_block_kv);
    }
    return oa_check_mask_lists(mask, false, error);
}

oa_status oa_forward_check_options(const oa_plan *plan, const oa_forward_args *args,
                                   const oa_extents *extents, oa_error *error) {
    const oa_problem *problem = &plan->problem;
    OA_TRY(check_parameters(problem, args, extents, error));
    OA_TRY(check_modifiers(problem, args, extents, error));
    OA_TRY(oa_check_feature(args->mask != NULL, problem->structure.mask_block_q != 0, "mask",
                            "mask", error));
    if (args->mask != NULL) {
        OA_TRY(check_mask(problem, args->mask, extents, error));
    }
    return OA_OK;
}

/* ---- Memory ---- */

void oa_forward_list_operands(const oa_forward_args *args, unsigned results, oa_operand *to) {
    const oa_mask_view mask = args->mask != NULL ? *args->mask : (oa_mask_view){0};
    const oa_operand all[] = {
        {"q", args->q, OA_HEAD_ROWS},
        {"k", args->k, OA_HEAD_ROWS},
        {"v", args->v, OA_HEAD_ROWS},
        {"out", args->out, OA_HEAD_ROWS | results},
        {"lse", args->lse, results},
        {"row_max", args->row_max, results},
        {"kv_lens", args->kv_lens, 0},
        {"q_offsets", args->q_offsets, 0},
        {"kv_offsets", args->kv_offsets, 0},
        {"q_starts", args->q_starts, 0},
        {"kv_starts", args->kv_starts, 0},
        {"page_table", args->page_table, OA_CONTIGUOUS},
        {"k_scale", args->k_scale, 0},
        {"v_scale", args->v_scale, 0},
        {"alibi_slopes", args->alibi_slopes, 0},
        {"bias", args->bias, 0},
        {"sinks", args->sinks, 0},
        {"device_seed", args->device_seed, 0},
        oa_range_operand("mask.rows", mask.rows.address, mask.rows.bytes, 0),
        oa_range_operand("mask.full_runs", mask.full_runs.address, mask.full_runs.bytes, 0),
        oa_range_operand("mask.partial_blocks", mask.partial_blocks.address,
                         mask.partial_blocks.bytes, 0),
        oa_range_operand("mask.tiles", mask.tiles.address, mask.tiles.bytes, 0),
        oa_range_operand("workspace", args->workspace.address, args->workspace.bytes, OA_WRITTEN),
    };
    _Static_assert(sizeof all / sizeof *all == OA_FORWARD_OPERANDS, "callers make room for these");
    memcpy(to, all, sizeof all);
}

oa_status oa_forward_check_operands(const oa_plan *plan, oa_operand *operands, size_t count,
                                    const oa_score_values *values, oa_error *error) {
    OA_TRY(oa_operands_check(operands, &count, plan->problem.structure.alignment, error));
    for (uint32_t slot = 0; slot < values->count; slot++) {
        const oa_operand input = {values->of_slot[slot]->name, values->of_slot[slot]->tensor, 0};
        OA_TRY(oa_operands_check_apart(operands, count, &input, error));
    }
    return OA_OK;
}
