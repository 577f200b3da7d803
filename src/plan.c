/* Compiles the passes of a plan. */
#include "plan.h"

#include <string.h>

#include "choice.h"
#include "descriptor.h"
#include "error.h"
#include "problem.h"
#include "program.h"

enum { KNOWN_PASSES = OA_PASS_FORWARD | OA_PASS_KV_APPEND | OA_PASS_MERGE | OA_PASS_BACKWARD };

static oa_status resolve_passes(const oa_plan_desc *desc, uint32_t *passes, oa_error *error) {
    if ((desc->passes & ~(uint32_t)KNOWN_PASSES) != 0) {
        return OA_INVALID(error, "passes is 0x%x, which is not made of oa_pass values",
                          desc->passes);
    }
    if (desc->kernel_settings != NULL && desc->kernel == NULL) {
        return OA_INVALID(error, "kernel_settings is given, but kernel is not");
    }
    const bool is_decode = desc->kernel != NULL && strcmp(desc->kernel, OA_DECODE_KERNEL) == 0;
    const uint32_t own_pass = is_decode ? OA_PASS_DECODE : OA_PASS_PREFILL;
    *passes = desc->passes != 0 ? desc->passes : desc->kernel != NULL ? own_pass : OA_PASS_FORWARD;
    const uint32_t forward = *passes & OA_PASS_FORWARD;
    if (forward == 0 && (*passes & OA_PASS_BACKWARD) == 0 && desc->kernel != NULL) {
        return OA_INVALID(error, "kernel is given, but passes has no forward pass, nor backward");
    }
    if (is_decode && (forward & OA_PASS_PREFILL) != 0) {
        return OA_INVALID(error, "kernel is \"decode\", but passes has OA_PASS_PREFILL");
    }
    if (desc->kernel_settings != NULL && forward == OA_PASS_FORWARD) {
        return OA_INVALID(error, "kernel_settings is for one pass, but passes has both");
    }
    return OA_OK;
}

/* Not only with the plan's own kernel, since tuning puts others in its place. */
static bool may_sum_dq(const oa_plan *plan) {
    const oa_device *device = plan->device;
    for (const oa_kernel *const *kernel = device->backend->backward_kernels; *kernel != NULL;
         kernel++) {
        if ((*kernel)->summing != NULL && oa_kernel_available(*kernel, device, NULL) == OA_OK) {
            return true;
        }
    }
    return false;
}

static oa_status compile_utilities(oa_plan *plan, const oa_plan_desc *desc, oa_error *error) {
    const bool decodes = plan->decode.program != NULL;
    const oa_program *queries = plan->queries.program;
    const bool has_tiles = plan->prefill.program != NULL || queries != NULL;
    const bool needed[OA_UTILITY_COUNT] = {
        [OA_SCHEDULE] = decodes || (has_tiles && plan->problem.structure.packed),
        [OA_MERGE_SPLITS] = decodes,
        [OA_KV_APPEND] = (plan->passes & OA_PASS_KV_APPEND) != 0,
        [OA_MERGE] = (plan->passes & OA_PASS_MERGE) != 0,
        [OA_ROW_TERMS] = queries != NULL,
        [OA_SINK_GRADIENTS] = queries != NULL && desc->sinks,
        [OA_QUERY_GRADIENTS_OF_SUMS] = queries != NULL && may_sum_dq(plan),
        [OA_ZERO] = desc->bias_gradient || desc->score_gradient_count != 0,
    };
    for (int32_t utility = 0; utility < OA_UTILITY_COUNT; utility++) {
        if (needed[utility]) {
            const oa_settings settings = {{[OA_UTILITY] = utility}};
            OA_TRY(oa_program_of_utility(plan->device, settings, &plan->utilities[utility], error));
        }
    }
    return OA_OK;
}

static oa_status compile_passes(oa_plan *plan, const oa_plan_desc *desc, oa_error *error) {
    const bool decodes =
        (plan->passes & OA_PASS_DECODE) != 0 && oa_backend_decodes(plan->device->backend);
    if ((plan->passes & (decodes ? OA_PASS_PREFILL : OA_PASS_FORWARD)) != 0) {
        OA_TRY(oa_choose_forward(plan, desc, false, error));
    }
    if (decodes) {
        OA_TRY(oa_choose_forward(plan, desc, true, error));
    }
    if ((plan->passes & OA_PASS_BACKWARD) != 0) {
        OA_TRY(oa_choose_backward(plan, desc, error));
    }
    return compile_utilities(plan, desc, error);
}

oa_status oa_plan_create(oa_device *device, const oa_plan_desc *desc, oa_plan **plan,
                         oa_error *error) {
    OA_REQUIRE(plan);
    *plan = NULL;
    OA_REQUIRE(device);
    oa_plan_desc own;
    OA_TRY(oa_descriptor_read(&own, sizeof own, desc, "desc", error));
    oa_plan made = {.device = device};
    OA_TRY(resolve_passes(&own, &made.passes, error));
    OA_TRY(oa_problem_from_desc(&own, &made.problem, error));
    OA_TRY(oa_problem_check_backward(&own, &made.problem, made.passes, error));
    OA_TRY(compile_passes(&made, &own, error));

    *plan = oa_allocate(&device->desc.allocator, 1, sizeof **plan);
    if (*plan == NULL) {
        return OA_NO_MEMORY(error, "a plan");
    }
    **plan = made;
    return OA_OK;
}

void oa_plan_destroy(oa_plan *plan) { oa_release(plan); }

oa_status oa_plan_require(const oa_plan *plan, uint32_t passes, const char *name, oa_error *error) {
    OA_REQUIRE(plan);
    if ((plan->passes & passes) == 0) {
        return OA_INVALID(error, "the plan was not made for this call: add %s to its passes", name);
    }
    return OA_OK;
}
