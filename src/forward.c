#include "forward.h"

#include "descriptor.h"
#include "error.h"

oa_status oa_forward_query(const oa_plan *plan, const oa_forward_args *args, oa_call_info *info,
                           oa_error *error) {
    OA_REQUIRE(plan);
    oa_forward_args own;
    OA_TRY(oa_descriptor_read(&own, sizeof own, args, "args", error));
    own.mask = NULL; /* it has no bearing on sizes, and may not have been uploaded yet */
    OA_TRY(oa_forward_check_shapes(plan, &own, error));
    oa_call call;
    oa_forward_lower(plan, &own, &call);
    const oa_call_info result = {
        .kernel = plan->program->kernel->name,
        .kernel_settings = plan->settings_text,
        .passed_over = plan->passed_over,
        .workspace_bytes = call.workspace_bytes,
        .dispatches = call.count,
    };
    return oa_descriptor_write(info, &result, sizeof result, "info", error);
}

oa_status oa_forward(const oa_plan *plan, const oa_forward_args *args, const oa_target *target,
                     oa_error *error) {
    OA_REQUIRE(plan);
    oa_forward_args own;
    oa_mask_view mask;
    OA_TRY(oa_descriptor_read(&own, sizeof own, args, "args", error));
    if (own.mask != NULL) {
        OA_TRY(oa_descriptor_read(&mask, sizeof mask, own.mask, "mask", error));
        own.mask = &mask;
    }
    OA_TRY(oa_forward_check_shapes(plan, &own, error));
    oa_score_values values;
    OA_TRY(oa_score_bind(plan->program->score, &plan->score_names, &own, &values, error));
    OA_TRY(oa_forward_check_contents(plan, &own, &values, error));
    oa_call call;
    oa_forward_lower(plan, &own, &call);
    oa_forward_lower_score(&values, &call);
    return oa_target_send(plan->device, target, &call, &own.workspace, error);
}
