#include "choice.h"

#include <string.h>

#include "error.h"
#include "program.h"
#include "settings.h"

typedef struct search {
    oa_device *device;
    oa_problem problem;
    oa_score *score;
    const char *settings; /* may be NULL */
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

static oa_status choose_named(const search *s, const char *name, oa_error *error) {
    const oa_backend_table *backend = s->device->backend;
    char known[256] = "";
    char forced[96] = "";
    oa_append(forced, sizeof forced, "the plan's kernel is %s", name);
    for (const oa_kernel *const *kernel = backend->kernels; *kernel != NULL; kernel++) {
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
    return OA_UNSUPPORTED(error, "kernel is \"%s\", but the %s kernels are: %s%s", name,
                          oa_backend_name(backend->id), known,
                          oa_backend_decodes(backend) ? ", " OA_DECODE_KERNEL : "");
}

static oa_status choose_fastest(const search *s, oa_error *error) {
    oa_status status = OA_ERROR_UNSUPPORTED;
    for (const oa_kernel *const *kernel = s->device->backend->kernels; *kernel != NULL; kernel++) {
        oa_error reason = {0};
        status = try_kernel(s, *kernel, &reason);
        if (status == OA_OK) {
            return OA_OK;
        }
        if (status != OA_ERROR_UNSUPPORTED && status != OA_ERROR_COMPILE) {
            return OA_FAIL(error, status, "kernel %s: %s", (*kernel)->name, reason.message);
        }
        if (status == OA_ERROR_COMPILE) {
            oa_log(s->device, OA_LOG_WARNING, "kernel %s failed to compile: %s", (*kernel)->name,
                   reason.message);
        }
        pass_over(s, *kernel, reason.message);
    }
    return OA_FAIL(error, status, "no kernel can run this plan%s:\n%s",
                   s->problem.structure.decode ? "'s decode pass" : "", s->choice->passed_over);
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

oa_status oa_choose_kernel(oa_plan *plan, const oa_plan_desc *desc, bool decode, oa_error *error) {
    search s = {.device = plan->device,
                .problem = problem_of_pass(plan, decode),
                .settings = desc->kernel_settings,
                .choice = decode ? &plan->decode : &plan->prefill};
    OA_TRY(oa_score_from_desc(desc, &s.score, &plan->score_names, error));
    const bool is_named =
        desc->kernel != NULL && !(decode && strcmp(desc->kernel, OA_DECODE_KERNEL) == 0);

    oa_mutex_lock(&s.device->compile_lock);
    const oa_status status =
        is_named ? choose_named(&s, desc->kernel, error) : choose_fastest(&s, error);
    oa_mutex_unlock(&s.device->compile_lock);
    if (status != OA_OK || s.choice->program->score != s.score) { /* a new program has taken it */
        oa_score_destroy(s.score);
    }
    return status;
}
