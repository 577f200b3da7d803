#include "backward.h"

#include <string.h>

#include "descriptor.h"
#include "error.h"

typedef struct backward_call {
    oa_backward_args args;
    oa_forward_args forward;
    oa_extents extents;
    oa_division division;
} backward_call;

static oa_status read_call(const oa_plan *plan, const oa_backward_args *args, backward_call *own,
                           oa_error *error) {
    OA_TRY(oa_plan_require(plan, OA_PASS_BACKWARD, "OA_PASS_BACKWARD", error));
    OA_TRY(oa_descriptor_read(&own->args, sizeof own->args, args, "args", error));
    OA_TRY(oa_descriptor_read(&own->forward, sizeof own->forward, own->args.forward, "forward",
                              error));
    own->args.forward = &own->forward;
    own->forward.row_max = (oa_tensor){0};
    own->forward.kv_splits = 0;
    own->forward.workspace = own->args.workspace;
    OA_TRY(oa_forward_check_shapes(plan, &own->forward, &own->extents, error));
    OA_TRY(oa_backward_check_shapes(plan, &own->args, error));
    return oa_backward_divide(plan, &own->args, &own->extents, &own->division, error);
}

oa_status oa_backward_query(const oa_plan *plan, const oa_backward_args *args, oa_call_info *info,
                            oa_error *error) {
    backward_call own;
    OA_TRY(read_call(plan, args, &own, error));
    own.forward.mask = NULL; /* it has no bearing on sizes, and may not have been uploaded yet */
    oa_call call;
    oa_backward_lower(&(oa_lowering){plan, &own.forward, &own.extents, &own.division, NULL, &call},
                      &own.args);
    const bool keys_are_slower = strlen(plan->keys.passed_over) > strlen(plan->queries.passed_over);
    const oa_choice *slower = keys_are_slower ? &plan->keys : &plan->queries;
    oa_call_info result = {
        .kernel = slower->program->kernel->name,
        .kernel_settings = plan->backward_settings,
        .passed_over = slower->passed_over,
        .decode_base = "",
        .kv_splits = 1,
    };
    oa_call_describe(&call, &result);
    return oa_descriptor_write(info, &result, sizeof result, "info", error);
}

oa_status oa_backward(const oa_plan *plan, const oa_backward_args *args, const oa_target *target,
                      oa_error *error) {
    backward_call own;
    OA_TRY(read_call(plan, args, &own, error));
    oa_mask_view mask;
    if (own.forward.mask != NULL) {
        OA_TRY(oa_descriptor_read(&mask, sizeof mask, own.forward.mask, "mask", error));
        own.forward.mask = &mask;
    }
    oa_score_values values;
    OA_TRY(oa_score_bind(plan->queries.program->score, &plan->score_names, &own.forward, &values,
                         error));
    OA_TRY(oa_forward_check_options(plan, &own.forward, &own.extents, error));
    OA_TRY(oa_backward_check_contents(plan, &own.args, &own.extents, &values, error));
    oa_call call;
    oa_backward_lower(
        &(oa_lowering){plan, &own.forward, &own.extents, &own.division, &values, &call}, &own.args);
    return oa_target_send(plan->device, target, &call, &own.args.workspace, error);
}
