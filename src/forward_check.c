#include <inttypes.h>
#include <math.h>

#include "error.h"
#include "forward.h"
#include "mask/mask.h"
#include "overlap.h"
#include "tensor.h"

enum { BATCH, HEAD, TOKEN, DIM };

/* Leaves kernels room to step past the last item in 31 bits. */
enum { MOST_ITEMS = 1 << 30 };

static oa_status check_length(const oa_tensor *tensor, const char *name, oa_error *error) {
    if (tensor->shape[TOKEN] > OA_MAX_LENGTH) {
        return OA_INVALID(error, "%s.shape[2] is %" PRId64 "; the limit, OA_MAX_LENGTH, is %d",
                          name, tensor->shape[TOKEN], OA_MAX_LENGTH);
    }
    return OA_OK;
}

static oa_status check_item_count(const oa_plan *plan, const oa_tensor *q, oa_error *error) {
    const int64_t per_sequence = q->shape[HEAD] * oa_forward_row_tiles(plan, q->shape[TOKEN]);
    if (per_sequence != 0 && q->shape[BATCH] > MOST_ITEMS / per_sequence) {
        return OA_INVALID(error,
                          "q's %" PRId64 " sequences of %" PRId64
                          " row tiles overflow the limit of %d tiles a call: divide the batch",
                          q->shape[BATCH], per_sequence, MOST_ITEMS);
    }
    return OA_OK;
}

static oa_status check_optional_shape(const oa_tensor *tensor, const char *name, oa_dtype dtype,
                                      int rank, const oa_axis *axes, oa_error *error) {
    if (!oa_tensor_is_given(tensor)) {
        return OA_OK;
    }
    return oa_tensor_check_shape(tensor, name, dtype, NULL, rank, axes, error);
}

oa_status oa_forward_check_shapes(const oa_plan *plan, const oa_forward_args *args,
                                  oa_error *error) {
    const oa_structure *structure = &plan->problem.structure;
    const oa_axis any = {OA_ANY_SIZE, NULL};
    const oa_axis batch = {args->q.shape[BATCH], "the batch, q.shape[0],"};
    const oa_axis q_heads = {plan->problem.q_heads, "the plan's q_heads"};
    const oa_axis kv_heads = {plan->problem.kv_heads, "the plan's kv_heads"};
    const oa_axis q_len = {args->q.shape[TOKEN], "the number of rows, q.shape[2],"};
    const oa_axis kv_len = {args->k.shape[TOKEN], "the number of keys, k.shape[2],"};
    const oa_axis qk_dim = {structure->qk_dim, "the plan's qk_dim"};
    const oa_axis v_dim = {structure->v_dim, "the plan's v_dim"};
    const oa_axis rows[] = {batch, q_heads, q_len, v_dim};

    OA_TRY(oa_tensor_check_shape(&args->q, "q", structure->q_dtype, "the plan's dtype is", 4,
                                 (const oa_axis[]){any, q_heads, any, qk_dim}, error));
    OA_TRY(oa_tensor_check_shape(&args->k, "k", structure->k_dtype, "the plan's k_dtype is", 4,
                                 (const oa_axis[]){batch, kv_heads, any, qk_dim}, error));
    OA_TRY(oa_tensor_check_shape(&args->v, "v", structure->v_dtype, "the plan's v_dtype is", 4,
                                 (const oa_axis[]){batch, kv_heads, kv_len, v_dim}, error));
    OA_TRY(oa_tensor_check_shape(&args->out, "out", structure->out_dtype, "the plan's out_dtype is",
                                 4, rows, error));
    OA_TRY(check_optional_shape(&args->lse, "lse", OA_F32, 3, rows, error));
    OA_TRY(check_optional_shape(&args->row_max, "row_max", OA_F32, 3, rows, error));
    OA_TRY(check_optional_shape(&args->kv_lens, "kv_lens", OA_I32, 1, &batch, error));
    OA_TRY(check_optional_shape(&args->q_offsets, "q_offsets", OA_I32, 1, &batch, error));
    OA_TRY(check_optional_shape(&args->kv_offsets, "kv_offsets", OA_I32, 1, &batch, error));
    OA_TRY(check_length(&args->q, "q", error));
    OA_TRY(check_length(&args->k, "k", error));
    return check_item_count(plan, &args->q, error);
}

/* ---- Parameters ---- */

/* `field` is the plan's name for the argument `name`. */
static oa_status check_feature(bool given, bool planned, const char *name, const char *field,
                               oa_error *error) {
    if (given && !planned) {
        return OA_INVALID(error, "%s is given, but the plan has none: set the plan's %s", name,
                          field);
    }
    if (planned && !given) {
        return OA_INVALID(error, "%s is missing, but the plan's %s is set", name, field);
    }
    return OA_OK;
}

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
                                  oa_error *error) {
    OA_TRY(check_marked_as_given(args, error));
    if (!isfinite(args->scale.value)) {
        return OA_INVALID(error, "scale is %g; it must be finite", (double)args->scale.value);
    }
    OA_TRY(check_feature(args->softcap.given, problem->structure.softcap, "softcap", "softcap",
                         error));
    if (args->softcap.given && !(isfinite(args->softcap.value) && args->softcap.value > 0)) {
        return OA_INVALID(error, "softcap is %g; it must be positive and finite",
                          (double)args->softcap.value);
    }
    OA_TRY(check_window_side(args->window_left, "window_left", problem->window, error));
    OA_TRY(check_window_side(args->window_right, "window_right", problem->window, error));
    if (args->kv_len.value < 0 || args->kv_len.value > args->k.shape[TOKEN]) {
        return OA_INVALID(error, "kv_len is %d; it must be 0 to the capacity, k.shape[2], %" PRId64,
                          args->kv_len.value, args->k.shape[TOKEN]);
    }
    OA_TRY(check_one_form(args->kv_len, &args->kv_lens, "kv_len", error));
    OA_TRY(check_one_form(args->q_offset, &args->q_offsets, "q_offset", error));
    return check_one_form(args->kv_offset, &args->kv_offsets, "kv_offset", error);
}

static oa_status check_bias(const oa_structure *structure, const oa_forward_args *args,
                            oa_error *error) {
    const oa_tensor *bias = &args->bias;
    oa_axis axes[] = {
        {args->q.shape[BATCH], "it must be 1 or the batch, which"},
        {args->q.shape[HEAD], "it must be 1 or q_heads, which"},
        {args->q.shape[TOKEN], "it must be 1 or the number of rows, which"},
        {args->k.shape[TOKEN], "it must be 1 or the number of keys, which"},
    };
    for (int axis = 0; axis < 4; axis++) {
        axes[axis].size = bias->shape[axis] == 1 ? 1 : axes[axis].size;
    }
    return oa_tensor_check_shape(bias, "bias", structure->bias_dtype, "the plan's bias_dtype is", 4,
                                 axes, error);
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
    return check_optional_shape(&args->device_seed, "device_seed", dtype, 1, &one, error);
}

static oa_status check_modifiers(const oa_problem *problem, const oa_forward_args *args,
                                 oa_error *error) {
    const oa_structure *structure = &problem->structure;
    const bool has_bias = oa_tensor_is_given(&args->bias);
    OA_TRY(check_feature(oa_tensor_is_given(&args->alibi_slopes), structure->alibi, "alibi_slopes",
                         "alibi", error));
    OA_TRY(check_feature(has_bias, structure->bias_dtype != OA_DTYPE_NONE, "bias", "bias_dtype",
                         error));
    OA_TRY(
        check_feature(oa_tensor_is_given(&args->sinks), structure->sinks, "sinks", "sinks", error));
    OA_TRY(check_feature(args->dropout.given, structure->dropout, "dropout", "dropout", error));
    const oa_axis heads = {problem->q_heads, "the plan's q_heads"};
    OA_TRY(check_optional_shape(&args->alibi_slopes, "alibi_slopes", OA_F32, 1, &heads, error));
    OA_TRY(check_optional_shape(&args->sinks, "sinks", OA_F32, 1, &heads, error));
    if (has_bias) {
        OA_TRY(check_bias(structure, args, error));
    }
    return check_dropout(args, error);
}

static oa_status check_mask_lengths(const oa_structure *structure, const oa_forward_args *args,
                                    oa_error *error) {
    const oa_mask_view *mask = args->mask;
    if (structure->mask_by_position) {
        OA_TRY(oa_mask_check_field("mask.q_len", mask->q_len, 0, OA_MAX_LENGTH, error));
        return oa_mask_check_field("mask.kv_len", mask->kv_len, 0, OA_MAX_LENGTH, error);
    }
    if (mask->q_len != args->q.shape[TOKEN] || mask->kv_len != args->k.shape[TOKEN]) {
        return OA_INVALID(error,
                          "the mask is for q_len %" PRId64 " and kv_len %" PRId64
                          ", but q has %" PRId64 " rows and k has %" PRId64
                          " keys; to index it by q_pos and kv_pos, set the plan's mask_by_position",
                          mask->q_len, mask->kv_len, args->q.shape[TOKEN], args->k.shape[TOKEN]);
    }
    return OA_OK;
}

static oa_status check_mask(const oa_problem *problem, const oa_forward_args *args,
                            oa_error *error) {
    const oa_mask_view *mask = args->mask;
    const oa_structure *structure = &problem->structure;
    const int64_t *q_shape = args->q.shape;
    OA_TRY(check_mask_lengths(structure, args, error));
    if (mask->batch != 1 && mask->batch != q_shape[BATCH]) {
        return OA_INVALID(error, "mask.batch is %" PRId64 "; it must be 1 or the batch, %" PRId64,
                          mask->batch, q_shape[BATCH]);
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
    const int64_t per_sequence = mask->heads * ((mask->q_len + mask->block_q - 1) / mask->block_q);
    if (per_sequence != 0 && mask->batch > UINT32_MAX / per_sequence) {
        return OA_INVALID(error,
                          "the mask's %" PRId64 " sequences of %" PRId64
                          " block rows pass the limit of %u",
                          mask->batch, per_sequence, UINT32_MAX);
    }
    const uint64_t row_bytes = (uint64_t)(per_sequence * mask->batch) * sizeof(oa_mask_row);
    if (mask->rows.bytes < row_bytes) {
        return OA_INVALID(error, "mask.rows.bytes is %" PRIu64 ", but its block rows take %" PRIu64,
                          mask->rows.bytes, row_bytes);
    }
    return OA_OK;
}

/* ---- Memory ---- */

typedef enum role { HEAD_ROWS = 1, WRITTEN = 2, ALIGNED_RANGE = 4 } role;

typedef struct operand {
    const char *name;
    oa_tensor tensor;
    unsigned roles;
} operand;

static oa_tensor as_bytes(uint64_t address, uint64_t bytes) {
    const int64_t count = bytes < INT64_MAX ? (int64_t)bytes : INT64_MAX;
    return oa_tensor_1d((oa_range){address, bytes}, OA_U8, count);
}

static oa_status check_head_rows(const oa_tensor *tensor, const char *name, int32_t alignment,
                                 oa_error *error) {
    const int64_t element = (int64_t)oa_dtype_bytes(tensor->dtype, 1);
    if (tensor->shape[DIM] > 1 && tensor->strides[DIM] != element) {
        return OA_INVALID(error,
                          "%s.strides[3] is %" PRId64
                          ", but the last axis must be contiguous: %" PRId64 " bytes",
                          name, tensor->strides[DIM], element);
    }
    if (tensor->address % (uint64_t)alignment != 0) {
        return OA_INVALID(error,
                          "%s.address 0x%" PRIx64
                          " is not a multiple of the plan's alignment, %d: lower that",
                          name, tensor->address, alignment);
    }
    for (int axis = BATCH; axis < DIM; axis++) {
        if (oa_tensor_stride(tensor, axis) % alignment != 0) {
            return OA_INVALID(error,
                              "%s.strides[%d] is %" PRId64
                              ", which is not a multiple of the plan's alignment, %d: lower that",
                              name, axis, tensor->strides[axis], alignment);
        }
    }
    return OA_OK;
}

static oa_status check_operand(const operand *one, int32_t alignment, oa_error *error) {
    OA_TRY(oa_tensor_check_memory(&one->tensor, one->name, error));
    if ((one->roles & ALIGNED_RANGE) && one->tensor.address % 16 != 0) {
        return OA_INVALID(error, "%s.address 0x%" PRIx64 " is not aligned to 16 bytes", one->name,
                          one->tensor.address);
    }
    if (one->roles & HEAD_ROWS) {
        return check_head_rows(&one->tensor, one->name, alignment, error);
    }
    return OA_OK;
}

static oa_status check_disjoint(const operand *written, const operand *other, oa_error *error) {
    const bool same = written == other;
    const oa_overlap overlap = same ? oa_overlap_within(&written->tensor)
                                    : oa_overlap_between(&written->tensor, &other->tensor);
    if (overlap == OA_DISJOINT) {
        return OA_OK;
    }
    return OA_INVALID(error, "%s is written, and with its address and strides it %s %s",
                      written->name, overlap == OA_OVERLAPPING ? "overlaps" : "may overlap",
                      same ? "itself" : other->name);
}

static oa_status check_apart_from_inputs(const operand *written, const oa_score_values *values,
                                         oa_error *error) {
    for (uint32_t slot = 0; slot < values->count; slot++) {
        const operand input = {values->of_slot[slot]->name, values->of_slot[slot]->tensor, 0};
        if (!oa_tensor_is_empty(&input.tensor)) {
            OA_TRY(check_disjoint(written, &input, error));
        }
    }
    return OA_OK;
}

static oa_status check_memory(const oa_plan *plan, const oa_forward_args *args,
                              const oa_score_values *values, oa_error *error) {
    const oa_mask_view mask = args->mask != NULL ? *args->mask : (oa_mask_view){0};
    const operand all[] = {
        {"q", args->q, HEAD_ROWS},
        {"k", args->k, HEAD_ROWS},
        {"v", args->v, HEAD_ROWS},
        {"out", args->out, HEAD_ROWS | WRITTEN},
        {"lse", args->lse, WRITTEN},
        {"row_max", args->row_max, WRITTEN},
        {"kv_lens", args->kv_lens, 0},
        {"q_offsets", args->q_offsets, 0},
        {"kv_offsets", args->kv_offsets, 0},
        {"alibi_slopes", args->alibi_slopes, 0},
        {"bias", args->bias, 0},
        {"sinks", args->sinks, 0},
        {"device_seed", args->device_seed, 0},
        {"mask.rows", as_bytes(mask.rows.address, mask.rows.bytes), ALIGNED_RANGE},
        {"mask.full_runs", as_bytes(mask.full_runs.address, mask.full_runs.bytes), ALIGNED_RANGE},
        {"mask.partial_blocks", as_bytes(mask.partial_blocks.address, mask.partial_blocks.bytes),
         ALIGNED_RANGE},
        {"mask.tiles", as_bytes(mask.tiles.address, mask.tiles.bytes), ALIGNED_RANGE},
        {"workspace", as_bytes(args->workspace.address, args->workspace.bytes),
         ALIGNED_RANGE | WRITTEN},
    };
    const operand *used[sizeof all / sizeof *all];
    size_t count = 0;
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
        if (!oa_tensor_is_empty(&all[i].tensor)) {
            OA_TRY(check_operand(&all[i], plan->problem.structure.alignment, error));
            used[count++] = &all[i];
        }
    }
    for (size_t i = 0; i < count; i++) {
        for (size_t other = 0; other < count && (used[i]->roles & WRITTEN); other++) {
            OA_TRY(check_disjoint(used[i], used[other], error));
        }
        if (used[i]->roles & WRITTEN) {
            OA_TRY(check_apart_from_inputs(used[i], values, error));
        }
    }
    return OA_OK;
}

oa_status oa_forward_check_contents(const oa_plan *plan, const oa_forward_args *args,
                                    const oa_score_values *values, oa_error *error) {
    const oa_problem *problem = &plan->problem;
    OA_TRY(check_parameters(problem, args, error));
    OA_TRY(check_modifiers(problem, args, error));
    OA_TRY(check_feature(args->mask != NULL, problem->structure.mask_block_q != 0, "mask", "mask",
                         error));
    if (args->mask != NULL) {
        OA_TRY(check_mask(problem, args, error));
    }
    return check_memory(plan, args, values, error);
}
