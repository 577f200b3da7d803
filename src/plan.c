/* Chooses the kernel for a plan. */
#include "plan.h"

#include <stdlib.h>
#include <string.h>

#include "descriptor.h"
#include "error.h"
#include "problem.h"
#include "program.h"
#include "settings.h"

static oa_status try_kernel(oa_plan *plan, oa_score *score, const oa_kernel *kernel,
                            const char *settings, oa_error *error) {
    oa_device *device = plan->device;
    oa_program wanted = {.kernel = kernel, .structure = plan->problem.structure, .score = score};
    OA_TRY(oa_settings_parse(kernel, settings, &wanted.settings, error));
    if (kernel->available != NULL) {
        OA_TRY(kernel->available(device, error));
    }
    if (kernel->prepare != NULL) {
        OA_TRY(kernel->prepare(device, &wanted.structure, error));
    }
    OA_TRY(kernel->configure(device, &plan->problem, &wanted.settings, error));
    oa_settings_format(kernel, &wanted.settings, plan->settings_text, sizeof plan->settings_text);
    return oa_program_find_or_compile(device, &wanted, &plan->program, error);
}

static oa_status choose_named(oa_plan *plan, oa_score *score, const oa_plan_desc *desc,
                              oa_error *error) {
    const oa_backend_table *backend = plan->device->backend;
    char known[256] = "";
    for (const oa_kernel *const *kernel = backend->kernels; *kernel != NULL; kernel++) {
        if (strcmp((*kernel)->name, desc->kernel) == 0) {
            oa_error reason = {0};
            const oa_status status =
                try_kernel(plan, score, *kernel, desc->kernel_settings, &reason);
            if (status != OA_OK) {
                return OA_FAIL(error, status, "kernel %s cannot run this plan: %s", desc->kernel,
                               reason.message);
            }
            return OA_OK;
        }
        oa_append(known, sizeof known, "%s%s", known[0] == '\0' ? "" : ", ", (*kernel)->name);
        oa_append(plan->passed_over, sizeof plan->passed_over, "%s: the plan's kernel is %s\n",
                  (*kernel)->name, desc->kernel);
    }
    return OA_UNSUPPORTED(error, "kernel is \"%s\", but the %s kernels are: %s", desc->kernel,
                          oa_backend_name(backend->id), known);
}

static oa_status choose_fastest(oa_plan *plan, oa_score *score, oa_error *error) {
    oa_status status = OA_ERROR_UNSUPPORTED;
    for (const oa_kernel *const *kernel = plan->device->backend->kernels; *kernel != NULL;
         kernel++) {
        oa_error reason = {0};
        status = try_kernel(plan, score, *kernel, NULL, &reason);
        if (status == OA_OK) {
            return OA_OK;
        }
        if (status != OA_ERROR_UNSUPPORTED && status != OA_ERROR_COMPILE) {
            return OA_FAIL(error, status, "kernel %s: %s", (*kernel)->name, reason.message);
        }
        if (status == OA_ERROR_COMPILE) {
            oa_log(plan->device, OA_LOG_WARNING, "kernel %s failed to compile: %s", (*kernel)->name,
                   reason.message);
        }
        oa_append(plan->passed_over, sizeof plan->passed_over, "%s: %.*s\n", (*kernel)->name,
                  (int)strcspn(reason.message, "\n"), reason.message);
    }
    return OA_FAIL(error, status, "no kernel can run this plan:\n%s", plan->passed_over);
}

oa_status oa_plan_create(oa_device *device, const oa_plan_desc *desc, oa_plan **plan,
                         oa_error *error) {
    OA_REQUIRE(plan);
    *plan = NULL;
    OA_REQUIRE(device);
    oa_plan_desc own;
    OA_TRY(oa_descriptor_read(&own, sizeof own, desc, "desc", error));
    if (own.kernel_settings != NULL && own.kernel == NULL) {
        return OA_INVALID(error, "kernel_settings is given, but kernel is not");
    }
    oa_plan chosen = {.device = device};
    OA_TRY(oa_problem_from_desc(&own, &chosen.problem, error));
    oa_score *score = NULL;
    OA_TRY(oa_score_from_desc(&own, &score, &chosen.score_names, error));

    oa_mutex_lock(&device->compile_lock);
    const oa_status status = own.kernel != NULL ? choose_named(&chosen, score, &own, error)
                                                : choose_fastest(&chosen, score, error);
    oa_mutex_unlock(&device->compile_lock);
    if (status != OA_OK || chosen.program->score != score) { /* a new program has taken it */
        oa_score_destroy(score);
    }
    OA_TRY(status);

    *plan = malloc(sizeof **plan);
    if (*plan == NULL) {
        return OA_NO_MEMORY(error, "a plan");
    }
    **plan = chosen;
    return OA_OK;
}

void oa_plan_destroy(oa_plan *plan) { free(plan); }
