#include "choice.h"

#include <string.h>

#include "error.h"
#include "program.h"
#include "settings.h"
#include "tune/built_in.h"
#include "tune/results.h"

typedef struct search {
    oa_device *device;
    oa_problem problem;
    oa_score *score;
    const oa_kernel *const *kernels;
    const char *name; /* NULL for the fastest */
    const char *settings;
    oa_choice *choice;
} search;

static const char forced_by_the_plan[] = "the plan's kernel is";

bool oa_backend_decodes(const oa_backend_table *backend) {
    for (const oa_kernel *const *kernel = backend->kernels; *kernel != NULL; kernel++) {
        if ((*kernel)->decodes) {
            return true;
        }
    }
    return false;
}

const char *oa_kernel_pass_name(oa_kernel_pass pass) {
    static const char *const names[OA_KERNEL_PASSES] = {"prefill", "decode", "dq", "dkv"};
    return names[pass];
}

oa_choice *oa_choice_of(oa_plan *plan, oa_kernel_pass pass) {
    oa_choice *const choices[OA_KERNEL_PASSES] = {&plan->prefill, &plan->decode, &plan->queries,
                                                  &plan->keys};
    return choices[pass];
}

const oa_kernel *const *oa_kernels_of(const oa_device *device, oa_kernel_pass pass) {
    return pass < OA_QUERIES ? device->backend->kernels : device->backend->backward_kernels;
}

oa_problem oa_problem_of_pass(const oa_plan *plan, const oa_plan_desc *desc, oa_kernel_pass pass) {
    oa_problem problem = plan->problem;
    oa_structure *structure = &problem.structure;
    structure->decode = pass == OA_DECODE;
    const bool leaves_few_rows_to_decode =
        pass == OA_PREFILL && (plan->passes & OA_PASS_DECODE) != 0;
    if (leaves_few_rows_to_decode && problem.typical_q_len <= OA_MAX_DECODE_ROWS) {
        problem.typical_q_len = 0;
    }
    if (pass >= OA_QUERIES) {
        structure->backward = pass == OA_QUERIES ? OA_QUERY_GRADIENTS : OA_KEY_GRADIENTS;
        structure->grad_dtype = desc->grad_dtype;
        structure->bias_gradient = pass == OA_QUERIES && desc->bias_gradient;
    }
    return problem;
}

const char *oa_forced_kernel(const oa_plan_desc *desc, oa_kernel_pass pass) {
    const bool is_any =
        pass == OA_DECODE && desc->kernel != NULL && strcmp(desc->kernel, OA_DECODE_KERNEL) == 0;
    return is_any ? NULL : desc->kernel;
}

static oa_status check_runs_pass(const oa_device *device, const oa_problem *problem,
                                 const oa_kernel *kernel, oa_error *error) {
    if (problem->structure.decode && !kernel->decodes) {
        return OA_UNSUPPORTED(error, "passes has OA_PASS_DECODE, and it runs only prefill");
    }
    return oa_kernel_available(kernel, device, error);
}

oa_status oa_configure(oa_device *device, const oa_problem *problem, const oa_kernel *kernel,
                       oa_settings *settings, oa_error *error) {
    OA_TRY(check_runs_pass(device, problem, kernel, error));
    if (kernel->prepare != NULL) {
        OA_TRY(kernel->prepare(device, &problem->structure, error));
    }
    return kernel->configure(device, problem, settings, error);
}

static oa_status try_settings(const search *s, const oa_kernel *kernel, const char *settings,
                              oa_error *error) {
    oa_choice *choice = s->choice;
    oa_program wanted = {.kernel = kernel, .structure = s->problem.structure, .score = s->score};
    /* First, since the settings are then meant for a later kernel. */
    OA_TRY(check_runs_pass(s->device, &s->problem, kernel, error));
    OA_TRY(oa_settings_parse(kernel, settings, &wanted.settings, error));
    OA_TRY(oa_configure(s->device, &s->problem, kernel, &wanted.settings, error));
    oa_settings_format(kernel, &wanted.settings, choice->settings_text,
                       sizeof choice->settings_text);
    return oa_program_find_or_compile(s->device, &wanted, &choice->program, error);
}

static oa_status try_kernel(const search *s, const oa_kernel *kernel, oa_error *error) {
    const char *built_in = oa_built_in_settings(oa_built_in_tables, s->device, kernel, &s->problem);
    if (built_in != NULL && s->settings[0] == '\0') {
        const oa_status status = try_settings(s, kernel, built_in, error);
        if (!oa_is_decline(status)) {
            return status;
        }
    }
    return try_settings(s, kernel, s->settings, error);
}

static void pass_over(const search *s, const oa_kernel *kernel, const char *reason) {
    if (!s->problem.structure.decode || kernel->decodes) {
        oa_append(s->choice->passed_over, sizeof s->choice->passed_over, "%s: %.*s\n", kernel->name,
                  (int)strcspn(reason, "\n"), reason);
    }
}

static oa_status choose_named(const search *s, const char *why, oa_error *error) {
    const char *name = s->name;
    const oa_backend_table *backend = s->device->backend;
    char known[256] = "";
    char forced[96] = "";
    oa_append(forced, sizeof forced, "%s %s", why, name);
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
            if (oa_kernel_available(*kernel, s->device, NULL) == OA_OK) {
                pass_over(s, *kernel, (*kernel)->opt_in_reason);
            }
            continue;
        }
        status = try_kernel(s, *kernel, &reason);
        if (status == OA_OK) {
            return OA_OK;
        }
        if (!oa_is_decline(status)) {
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

/* Leaves the choice empty if the pass was never tuned, or if that result no longer runs. */
static oa_status choose_tuned(search s, oa_error *error) {
    oa_tuning tuning;
    OA_TRY(oa_tuning_find(s.device, (oa_tuned_pass){&s.problem, s.score, s.name}, &tuning, error));
    if (tuning.kernel[0] == '\0') {
        return OA_OK;
    }
    const char *why = s.name != NULL ? forced_by_the_plan : "tuning chose";
    s.name = tuning.kernel;
    s.settings = tuning.settings;
    oa_error reason = {0};
    const oa_status status = choose_named(&s, why, &reason);
    if (oa_is_decline(status) || status == OA_ERROR_INVALID_ARGUMENT) {
        oa_log(s.device, OA_LOG_WARNING, "a result of tuning is not used: %s", reason.message);
        *s.choice = (oa_choice){0};
        return OA_OK;
    }
    return status == OA_OK ? OA_OK : OA_FAIL(error, status, "%s", reason.message);
}

static oa_status choose_kernel(const search *s, oa_error *error) {
    if (s->settings[0] == '\0') {
        OA_TRY(choose_tuned(*s, error));
    }
    if (s->choice->program != NULL) {
        return OA_OK;
    }
    return s->name != NULL ? choose_named(s, forced_by_the_plan, error) : choose_fastest(s, error);
}

static oa_status choose(oa_plan *plan, const oa_plan_desc *desc, oa_kernel_pass pass,
                        const char *prefix, oa_error *error) {
    char settings[1024];
    OA_TRY(oa_settings_select(desc->kernel_settings, prefix, settings, sizeof settings, error));
    search s = {.device = plan->device,
                .problem = oa_problem_of_pass(plan, desc, pass),
                .kernels = oa_kernels_of(plan->device, pass),
                .name = oa_forced_kernel(desc, pass),
                .settings = settings,
                .choice = oa_choice_of(plan, pass)};
    OA_TRY(oa_score_from_desc(desc, s.problem.structure.backward, &s.device->desc.allocator,
                              &s.score, &plan->score_names, error));
    oa_mutex_lock(&s.device->compile_lock);
    const oa_status status = choose_kernel(&s, error);
    oa_mutex_unlock(&s.device->compile_lock);
    if (status != OA_OK || s.choice->program->score != s.score) { /* a new program has taken it */
        oa_score_destroy(s.score);
    }
    return status;
}

oa_status oa_choose_forward(oa_plan *plan, const oa_plan_desc *desc, bool decode, oa_error *error) {
    const char *prefix = (plan->passes & OA_PASS_BACKWARD) != 0 ? "" : NULL;
    return choose(plan, desc, decode ? OA_DECODE : OA_PREFILL, prefix, error);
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
    OA_TRY(choose(plan, desc, OA_QUERIES, "dq.", error));
    OA_TRY(choose(plan, desc, OA_KEYS, "dkv.", error));
    report_settings(plan, "dq.", plan->queries.settings_text);
    report_settings(plan, "dkv.", plan->keys.settings_text);
    return OA_OK;
}
