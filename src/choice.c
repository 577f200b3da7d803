#include "choice.h"

#include <string.h>

#include "error.h"
#include "program.h"
#include "settings.h"

typedef struct search {
    oa_device *device;
    oa_problem problem;
    oa_score *score;
    const oa_kernel *const *kernels;
    const char *name; /* NULL for the fastest */
    const char *settings;
    oa_choice *choice;
} search;

bool oa_backend_decodes(const oa_backend_table *backend) {
    for (const oa_kernel *const *kernel = backend->kernels; *kernel != NULL; kernel++) {
        if ((*kernel)->decodes) {
            return true;
        }
    }
    return false;
}

static oa_status try_kernel(const search *s, const oa_kernel *kernel, oa_error *error) {
    oa_choice *choice = s->choice;
    oa_program wanted = {.kernel = kernel, .structure = s->problem.structure, .score = s->score};
    if (wanted.structure.decode && !kernel->decodes) {
        return OA_UNSUPPORTED(error, "passes has OA_PASS_DECODE, and it runs only prefill");
    }
    if (kernel->available != NULL) {
        OA_TRY(kernel->available(s->device, error));
    }
    if (kernel->prepare != NULL) {
        OA_TRY(kernel->prepare(s->device, &wanted.structure, error));
    }
    OA_TRY(oa_settings_parse(kernel, s->settings, &wanted.settings, error));
    OA_TRY(kernel->configure(s->device, &s->problem, &wanted.settings, error));
    oa_settings_format(kernel, &wanted.settings, choice->settings_text,
                       sizeof choice->settings_text);
    return oa_program_find_or_compile(s->device, &wanted, &choice->program, error);
}

static void pass_over(const search *s, const oa_kernel *kernel, const char *reason) {
    if (!s->problem.structure.decode || kernel->decodes) {
        oa_append(s->choice->passed_over, sizeof s->choice->passed_over, "%s: %.*s\n", kernel->name,
                  (int)strcspn(reason, "\n"), reason);
    }
}

static oa_status choose_named(const search *s, oa_error *error) {
    const char *name = s->name;
    const oa_backend_table *backend = s->device->backend;
    char known[256] = "";
    char forced[96] = "";
    oa_append(forced, sizeof forced, "the plan's kernel is %s", name);
    for (const oa_kernel *const *kernel = s->kernels; *kernel != NULL; kernel++) {
        if (strcmp((*kernel)->name, name) == 0) {
            oa_error reason = {0};
            const oa_status status = try_kernel(s, *kernel, &reason);
            if (status != OA_OK) {
                return OA_FAIL(error, status, "kernel %s cannot run this plan: %s", name,
                               reason.message);
            }
            return OA_OK;
        }
        oa_append(known, sizeof known, "%s%s", known[0] == '\0' ? "" : ", ", (*kernel)->name);
        pass_over(s, *kernel, forced);
    }
    const bool is_forward = s->kernels == backend->kernels;
    return OA_UNSUPPORTED(error, "kernel is \"%s\", but the %s kernels%s are: %s%s", name,
                          oa_backend_name(backend->id), is_forward ? "" : " for backward", known,
                          is_forward && oa_backend_decodes(backend) ? ", " OA_DECODE_KERNEL : "");
}

static oa_status choose_fastest(const search *s, oa_error *error) {
    oa_status status = OA_ERROR_UNSUPPORTED;
    for (const oa_kernel *const *kernel = s->kernels; *kernel != NULL; kernel++) {
        oa_error reason = {0};
        if ((*kernel)->opt_in_reason != NULL) {
            if ((*kernel)->available == NULL || (*kernel)->available(s->device, NULL) == OA_OK) {
                pass_over(s, *kernel, (*kernel)->opt_in_reason);
            }
            continue;
        }
        status = try_kernel(s, *kernel, &reason);
        if (status == OA_OK) {
            return OA_OK;
        }
        if (status != OA_ERROR_UNSUPPORTED && status != OA_ERROR_COMPILE &&
            status != OA_ERROR_NOT_CACHED) {
            return OA_FAIL(error, status, "kernel %s: %s", (*kernel)->name, reason.message);
        }
        if (status == OA_ERROR_COMPILE) {
            oa_log(s->device, OA_LOG_WARNING, "kernel %s failed to compile: %s", (*kernel)->name,
                   reason.message);
        }
        pass_over(s, *kernel, reason.message);
    }
    const oa_structure *structure = &s->problem.structure;
    const char *pass = structure->backward != OA_NO_GRADIENTS ? "'s backward pass" : "";
    return OA_FAIL(error, status, "no kernel can run this plan%s:\n%s",
                   structure->decode ? "'s decode pass" : pass, s->choice->passed_over);
}

static oa_problem problem_of_pass(const oa_plan *plan, bool decode) {
    oa_problem problem = plan->problem;
    problem.structure.decode = decode;
    const bool leaves_few_rows_to_decode = !decode && (plan->passes & OA_PASS_DECODE) != 0;
    if (leaves_few_rows_to_decode && problem.typical_q_len <= OA_MAX_DECODE_ROWS) {
        problem.typical_q_len = 0;
    }
    return problem;
}

static oa_status choose(oa_plan *plan, const oa_plan_desc *desc, search s, const char *prefix,
                        oa_error *error) {
    char settings[1024];
    OA_TRY(oa_settings_select(desc->kernel_settings, prefix, settings, sizeof settings, error));
    s.settings = settings;
    s.device = plan->device;
    OA_TRY(oa_score_from_desc(desc, s.problem.structure.backward, &s.device->desc.allocator,
                              &s.score, &plan->score_names, error));
    oa_mutex_lock(&s.device->compile_lock);
    const oa_status status = s.name != NULL ? choose_named(&s, error) : choose_fastest(&s, error);
    oa_mutex_unlock(&s.device->compile_lock);
    if (status != OA_OK || s.choice->program->score != s.score) { /* a new program has taken it */
        oa_score_destroy(s.score);
    }
    return status;
}

oa_status oa_choose_forward(oa_plan *plan, const oa_plan_desc *desc, bool decode, oa_error *error) {
    const bool is_any =
        decode && desc->kernel != NULL && strcmp(desc->kernel, OA_DECODE_KERNEL) == 0;
    const search s = {.problem = problem_of_pass(plan, decode),
                      .kernels = plan->device->backend->kernels,
                      .name = is_any ? NULL : desc->kernel,
                      .choice = decode ? &plan->decode : &plan->prefill};
    return choose(plan, desc, s, (plan->passes & OA_PASS_BACKWARD) != 0 ? "" : NULL, error);
}

static void report_settings(oa_plan *plan, const char *prefix, const char *text) {
    while (*text != '\0') {
        const int length = (int)strcspn(text, ",");
        oa_append(plan->backward_settings, sizeof plan->backward_settings, "%s%s%.*s",
                  plan->backward_settings[0] != '\0' ? "," : "", prefix, length, text);
        text += length + (text[length] == ',');
    }
}

oa_status oa_choose_backward(oa_plan *plan, const oa_plan_desc *desc, oa_error *error) {
    search s = {.problem = plan->problem,
                .kernels = plan->device->backend->backward_kernels,
                .name = desc->kernel,
                .choice = &plan->queries};
    oa_structure *structure = &s.problem.structure;
    structure->backward = OA_QUERY_GRADIENTS;
    structure->grad_dtype = desc->grad_dtype;
    structure->bias_gradient = desc->bias_gradient;
    OA_TRY(choose(plan, desc, s, "dq.", error));
    structure->backward = OA_KEY_GRADIENTS;
    structure->bias_gradient = false;
    s.choice = &plan->keys;
    OA_TRY(choose(plan, desc, s, "dkv.", error));
    report_settings(plan, "dq.", plan->queries.settings_text);
    report_settings(plan, "dkv.", plan->keys.settings_text);
    return OA_OK;
}
