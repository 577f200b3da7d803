#include "forward.h"

#include "choice.h"
#include "descriptor.h"
#include "error.h"

static oa_status read_call(const oa_plan *plan, const oa_forward_args *args, oa_forward_args *own,
                           oa_extents *extents, oa_error *error) {
    OA_TRY(oa_plan_require(plan, OA_PASS_FORWARD, "OA_PASS_PREFILL or OA_PASS_DECODE", error));
    OA_TRY(oa_descriptor_read(own, sizeof *own, args, "args", error));
    return oa_forward_check_shapes(plan, own, extents, error);
}

static oa_call_info describe(const oa_plan *plan, const oa_division *division,
                             const oa_call *call) {
    const oa_program *decode = division->decode.program;
    const bool only_decodes =
        plan->prefill.program == NULL || (decode != NULL && division->prefill.program == NULL);
    const oa_choice *choice = only_decodes ? &plan->decode : &plan->prefill;
    oa_call_info info = {
        .kernel = only_decodes ? OA_DECODE_KERNEL : choice->program->kernel->name,
        .kernel_settings = choice->settings_text,
        .passed_over = choice->passed_over,
        .decode_base = only_decodes || decode != NULL ? plan->decode.program->kernel->name : "",
        .kv_splits = (int32_t)division->parts,
    };
    oa_call_describe(call, &info);
    return info;
}

oa_status oa_forward_query(const oa_plan *plan, const oa_forward_args *args, oa_call_info *info,
                           oa_error *error) {
    oa_forward_args own;
    oa_extents extents;
    OA_TRY(read_call(plan, args, &own, &extents, error));
    /* Of a mask, which may not have been uploaded yet, only the heads count, and not for sizes. */
    oa_mask_view mask;
    const bool has_mask =
        own.mask != NULL && oa_descriptor_read(&mask, sizeof mask, own.mask, "mask", NULL) == OA_OK;
    own.mask = has_mask ? &mask : NULL;
    oa_division division;
    OA_TRY(oa_forward_divide(plan, &own, &extents, &division, error));
    own.mask = NULL;
    oa_call call;
    oa_forward_lower(&(oa_lowering){plan, &own, &extents, &division, NULL, &call});
    const oa_call_info result = describe(plan, &division, &call);
    return oa_descriptor_write(info, &result, sizeof result, "info", error);
}

oa_status oa_forward(const oa_plan *plan, const oa_forward_args *args, const oa_target *target,
                     oa_error *error) {
    oa_forward_args own;
    oa_extents extents;
    OA_TRY(read_call(plan, args, &own, &extents, error));
    oa_mask_view mask;
    if (own.mask != NULL) {
        OA_TRY(oa_descriptor_read(&mask, sizeof mask, own.mask, "mask", error));
        own.mask = &mask;
    }
    oa_division division;
    OA_TRY(oa_forward_divide(plan, &own, &extents, &division, error));
    const oa_choice *either = plan->prefill.program != NULL ? &plan->prefill : &plan->decode;
    oa_score_values values;
    OA_TRY(oa_score_bind(either->program->score, &plan->score_names, &own, &values, error));
    OA_TRY(oa_forward_check_options(plan, &own, &extents, error));
    oa_operand operands[OA_FORWARD_OPERANDS];
    oa_forward_list_operands(&own, OA_WRITTEN, operands);
    OA_TRY(oa_forward_check_operands(plan, operands, OA_FORWARD_OPERANDS, &values, error));
    oa_call call;
    oa_forward_lower(&(oa_lowering){plan, &own, &extents, &division, &values, &call});
    return oa_target_send(plan->device, target, &call, &own.workspace, error);
}
