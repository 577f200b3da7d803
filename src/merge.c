/* oa_merge: its checks and its one dispatch. */
#include "descriptor.h"
#include "error.h"
#include "operands.h"
#include "plan.h"
#include "target.h"

#define NAMES_OF(index) \
    { "parts[" #index "].out", "parts[" #index "].lse" }
static const struct {
    const char *out;
    const char *lse;
} names[] = {NAMES_OF(0), NAMES_OF(1), NAMES_OF(2), NAMES_OF(3),
             NAMES_OF(4), NAMES_OF(5), NAMES_OF(6), NAMES_OF(7)};
_Static_assert(sizeof names / sizeof *names == OA_MAX_MERGE_PARTS, "each part has its names");

static oa_status check_shapes(const oa_problem *problem, const oa_merge_args *args,
                              oa_error *error) {
    if (args->part_count < 1 || args->part_count > OA_MAX_MERGE_PARTS) {
        return OA_INVALID(error, "part_count is %zu; it must be 1 to %d", args->part_count,
                          OA_MAX_MERGE_PARTS);
    }
    OA_REQUIRE(args->parts);
    const int64_t *shape = args->result.out.shape;
    oa_axis axes[] = {{OA_ANY_SIZE, NULL},
                      {problem->q_heads, "the plan's q_heads"},
                      {OA_ANY_SIZE, NULL},
                      {problem->structure.v_dim, "the plan's v_dim"}};
    OA_TRY(oa_tensor_check_floats(&args->result.out, "result.out", axes, error));
    axes[OA_BATCH] = (oa_axis){shape[OA_BATCH], "result.out.shape[0]"};
    axes[OA_TOKEN] = (oa_axis){shape[OA_TOKEN], "result.out.shape[2]"};
    OA_TRY(oa_tensor_check_optional(&args->result.lse, "result.lse", OA_F32, 3, axes, error));
    for (size_t i = 0; i < args->part_count; i++) {
        const oa_partial *part = &args->parts[i];
        OA_TRY(oa_tensor_check_floats(&part->out, names[i].out, axes, error));
        OA_TRY(oa_tensor_check_shape(&part->lse, names[i].lse, OA_F32, NULL, 3, axes, error));
    }
    if (!oa_rows_fit(&args->result.out)) {
        return OA_INVALID(error, "result.out has over %d rows, the limit of a call: divide it",
                          OA_MOST_UTILITY_ROWS);
    }
    return OA_OK;
}

/* A part that is exactly the result is checked as the result. */
static oa_operand part_operand(const char *name, const oa_tensor *part, const oa_tensor *result,
                               unsigned roles) {
    bool is_result = part->address == result->address && part->dtype == result->dtype &&
                     part->bytes >= oa_tensor_span(result);
    for (int axis = 0; axis < part->rank; axis++) {
        is_result = is_result && oa_tensor_stride(part, axis) == oa_tensor_stride(result, axis);
    }
    return (oa_operand){name, is_result ? (oa_tensor){0} : *part, roles};
}

static oa_status check_memory(const oa_merge_args *args, oa_error *error) {
    const oa_partial *result = &args->result;
    size_t count = 3;
    oa_operand all[3 + 2 * OA_MAX_MERGE_PARTS] = {
        {"result.out", result->out, OA_CONTIGUOUS | OA_WRITTEN},
        {"result.lse", result->lse, OA_WRITTEN},
        oa_range_operand("workspace", args->workspace.address, args->workspace.bytes, OA_WRITTEN),
    };
    for (size_t i = 0; i < args->part_count; i++) {
        all[count++] = part_operand(names[i].out, &args->parts[i].out, &result->out, OA_CONTIGUOUS);
        all[count++] = part_operand(names[i].lse, &args->parts[i].lse, &result->lse, 0);
    }
    return oa_operands_check(all, &count, 1, error);
}

static oa_merged merged_of(const oa_partial *partial) {
    return (oa_merged){.rows = oa_strided_of(&partial->out),
                       .lse = oa_strided_of(&partial->lse),
                       .dtype = partial->out.dtype};
}

static void lower(const oa_plan *plan, const oa_merge_args *args, oa_call *call) {
    oa_call_start(call, plan->device->reserved_workspace_bytes);
    if (oa_tensor_is_empty(&args->result.out)) {
        return;
    }
    const int64_t *shape = args->result.out.shape;
    const uint32_t groups = oa_row_groups(&args->result.out);
    oa_merge_arguments *to =
        &oa_call_add(call, plan->utilities[OA_MERGE], groups, sizeof *to)->merge_arguments;
    *to = (oa_merge_arguments){.result = merged_of(&args->result),
                               .groups = groups,
                               .part_count = (uint32_t)args->part_count,
                               .rows = oa_row_count(&args->result.out),
                               .heads = (uint32_t)shape[OA_HEAD],
                               .tokens = (uint32_t)shape[OA_TOKEN],
                               .dim = (uint32_t)shape[OA_DIM]};
    for (size_t i = 0; i < args->part_count; i++) {
        to->parts[i] = merged_of(&args->parts[i]);
    }
}

oa_status oa_merge(const oa_plan *plan, const oa_merge_args *args, const oa_target *target,
                   oa_error *error) {
    OA_TRY(oa_plan_require(plan, OA_PASS_MERGE, "OA_PASS_MERGE", error));
    oa_merge_args own;
    OA_TRY(oa_descriptor_read(&own, sizeof own, args, "args", error));
    OA_TRY(check_shapes(&plan->problem, &own, error));
    OA_TRY(check_memory(&own, error));
    oa_call call;
    lower(plan, &own, &call);
    return oa_target_send(plan->device, target, &call, &own.workspace, error);
}
