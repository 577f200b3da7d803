/* After each kernel's default, the search always tries the candidate most like the best so far. So
 * it starts as a descent, and becomes exhaustive if time allows. */
#include "tune/search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "program.h"
#include "settings.h"
#include "tune/built_in.h"
#include "tune/candidates.h"
#include "tune/results.h"

/* Clocks drift with heat and power, so two candidates are only ever compared round by round. */
enum { FIRST_ROUNDS = 4, MOST_ROUNDS = 15, MOST_REPEATS = 256 };
static const double sample_seconds = 4e-3;
static const double hopeless_ratio = 1.3;
static const double close_ratio = 1.02;
static const double least_gain = 1.01; /* for leaving the default */

typedef struct search {
    oa_tuner *tuner;
    oa_plan plan; /* whose program for the pass changes */
    oa_kernel_pass pass;
    oa_problem problem;
    oa_program planned;
    oa_candidates candidates; /* the default is the first */
    size_t best;
    double best_seconds;
    int repeats;
} search;

static const oa_plan *plan_with(search *s, const oa_program *program) {
    oa_choice_of(&s->plan, s->pass)->program = program;
    return &s->plan;
}

/* A program that the device lacks is compiled apart from it, so that losers leave nothing behind.
 */
static oa_status compile(oa_device *device, oa_candidate *candidate, oa_error *error) {
    oa_program *program = &candidate->program;
    oa_status status = OA_OK;
    oa_mutex_lock(&device->compile_lock);
    const oa_program *known = oa_program_find(device, program);
    if (known != NULL) {
        *program = *known;
    } else {
        program->is_trial = true;
        status = program->kernel->compile(device, program, error);
        candidate->is_compiled = status == OA_OK;
    }
    oa_mutex_unlock(&device->compile_lock);
    return status;
}

static void release(oa_device *device, oa_candidates *candidates) {
    for (size_t i = 0; i < candidates->count; i++) {
        if (candidates->list[i].is_compiled) {
            device->backend->release_program(device, &candidates->list[i].program);
        }
    }
    oa_release(candidates->list);
}

/* ---- Timing ---- */

static oa_status time_of(search *s, size_t index, double *seconds, oa_error *error) {
    const oa_plan *plan = plan_with(s, &s->candidates.list[index].program);
    OA_TRY(oa_trial_time(&s->tuner->trial, plan, s->repeats, seconds, error));
    *seconds = fmax(*seconds, 1e-9);
    return OA_OK;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return values[count / 2];
}

/* The time of a candidate over the best one's. It gets fewer rounds only if it clearly lost
 * them all, since the first are the noisiest. */
static oa_status duel(search *s, size_t index, bool may_stop, double *ratio, oa_error *error) {
    double ratios[MOST_ROUNDS];
    double bests[MOST_ROUNDS];
    OA_TRY(oa_trial_take_turn(&s->tuner->trial, OA_USE_ALONE, error));
    for (int round = 0; round < MOST_ROUNDS; round++) {
        const size_t order[2] = {index, s->best};
        double seconds[2];
        OA_TRY(time_of(s, order[round % 2], &seconds[round % 2], error));
        OA_TRY(time_of(s, order[1 - round % 2], &seconds[1 - round % 2], error));
        ratios[round] = seconds[0] / seconds[1];
        bests[round] = seconds[1];
        *ratio = median(ratios, round + 1);
        s->best_seconds = median(bests, round + 1);
        const bool has_first_rounds = round + 1 >= FIRST_ROUNDS;
        const double least_ratio = ratios[0]; /* they are sorted */
        if ((may_stop && round > 0 && least_ratio > hopeless_ratio) ||
            (may_stop && has_first_rounds && least_ratio > close_ratio) ||
            (has_first_rounds && oa_host_seconds() > s->tuner->deadline + 1)) {
            break;
        }
    }
    return oa_trial_take_turn(&s->tuner->trial, OA_USE_NONE, error);
}

/* ---- Trying candidates ---- */

/* The result points into `text`. */
static oa_tune_progress describe(const search *s, size_t index, oa_tuning *text) {
    const oa_candidate *candidate = &s->candidates.list[index];
    const oa_program *program = &candidate->program;
    oa_settings_format(program->kernel, &program->settings, text->settings, sizeof text->settings);
    return (oa_tune_progress){
        .size = sizeof(oa_tune_progress),
        .pass = oa_kernel_pass_name(s->pass),
        .kernel = program->kernel->name,
        .kernel_settings = text->settings,
        .seconds = candidate->seconds,
        .best_seconds = s->best_seconds,
        .elapsed_seconds = oa_host_seconds() - s->tuner->start,
    };
}

static void report(search *s, size_t index, const char *rejection, double seconds) {
    oa_tuner *tuner = s->tuner;
    s->candidates.list[index].seconds = seconds;
    tuner->info.timed += rejection == NULL;
    tuner->info.rejected += rejection != NULL;
    oa_tuning text;
    oa_tune_progress progress = describe(s, index, &text);
    progress.rejection = rejection;
    if (tuner->args.progress != NULL && !tuner->args.progress(tuner->args.user, &progress)) {
        tuner->is_stopped = true;
    }
}

static oa_status compile_and_check(search *s, size_t index, oa_error *error) {
    oa_candidate *candidate = &s->candidates.list[index];
    candidate->is_tried = true;
    OA_TRY(compile(s->plan.device, candidate, error));
    return oa_trial_check(&s->tuner->trial, plan_with(s, &candidate->program), error);
}

static oa_status challenge(search *s, size_t index, oa_error *error) {
    oa_error reason = {0};
    const oa_status status = compile_and_check(s, index, &reason);
    if (oa_is_decline(status)) {
        report(s, index, reason.message, 0);
        return OA_OK;
    }
    if (status != OA_OK) {
        return OA_FAIL(error, status, "%s", reason.message);
    }
    double ratio = 1;
    OA_TRY(duel(s, index, true, &ratio, error));
    const double seconds = ratio * s->best_seconds;
    if (ratio < 1) {
        s->best = index;
        s->best_seconds = seconds;
    }
    report(s, index, NULL, seconds);
    return OA_OK;
}

static oa_program default_of(const search *s, const oa_kernel *kernel) {
    oa_program program = {
        .kernel = kernel, .structure = s->planned.structure, .score = s->planned.score};
    (void)oa_settings_parse(kernel, NULL, &program.settings, NULL);
    return program;
}

/* From the last kernel of the list, which is the plainest. */
static oa_status find_expected_results(search *s, oa_error *error) {
    oa_device *device = s->plan.device;
    const oa_kernel *const *plainest = oa_kernels_of(device, s->pass);
    while (plainest[1] != NULL) {
        plainest++;
    }
    oa_candidates own = {0};
    oa_status status =
        oa_candidates_add(&own, device, &s->problem, default_of(s, *plainest), error);
    if (status == OA_OK && own.count == 0) {
        status = OA_UNSUPPORTED(error, "tuning checks results against %s, which declines this plan",
                                (*plainest)->name);
    }
    if (status == OA_OK) {
        status = compile(device, own.list, error);
    }
    if (status == OA_OK) {
        status = oa_trial_expect(&s->tuner->trial, plan_with(s, &own.list->program), error);
    }
    release(device, &own);
    return status;
}

/* Its row of a built-in table, if it has one, and then what its rules give. */
static oa_status add_defaults(search *s, const oa_kernel *kernel, oa_error *error) {
    oa_device *device = s->plan.device;
    const char *built_in = oa_built_in_settings(oa_built_in_tables, device, kernel, &s->problem);
    oa_program program = default_of(s, kernel);
    OA_TRY(oa_settings_parse(kernel, built_in, &program.settings, error));
    OA_TRY(oa_candidates_add(&s->candidates, device, &s->problem, program, error));
    return oa_candidates_add(&s->candidates, device, &s->problem, default_of(s, kernel), error);
}

/* Each kernel's defaults, and what an earlier tuning chose. */
static oa_status add_first_candidates(search *s, oa_error *error) {
    oa_device *device = s->plan.device;
    const char *forced = oa_forced_kernel(&s->tuner->desc, s->pass);
    for (const oa_kernel *const *kernel = oa_kernels_of(device, s->pass); *kernel != NULL;
         kernel++) {
        if (forced != NULL ? strcmp((*kernel)->name, forced) == 0
                           : (*kernel)->opt_in_reason == NULL) {
            OA_TRY(add_defaults(s, *kernel, error));
        }
    }
    oa_program earlier = default_of(s, s->planned.kernel);
    earlier.settings = s->planned.settings;
    OA_TRY(oa_candidates_add(&s->candidates, device, &s->problem, earlier, error));
    return s->candidates.count != 0 ? OA_OK : OA_UNSUPPORTED(error, "no kernel can run this plan");
}

static oa_status start_from_the_default(search *s, oa_error *error) {
    oa_error reason = {0};
    const oa_status status = compile_and_check(s, 0, &reason);
    if (status != OA_OK) {
        return OA_FAIL(error, status, "the default, %s, fails its check on this call's inputs: %s",
                       s->candidates.list[0].program.kernel->name, reason.message);
    }
    s->repeats = 1;
    OA_TRY(oa_trial_take_turn(&s->tuner->trial, OA_USE_ALONE, error));
    OA_TRY(time_of(s, 0, &s->best_seconds, error));
    s->repeats = (int)fmin(ceil(sample_seconds / s->best_seconds), MOST_REPEATS);
    OA_TRY(time_of(s, 0, &s->best_seconds, error));
    report(s, 0, NULL, s->best_seconds);
    return oa_trial_take_turn(&s->tuner->trial, OA_USE_NONE, error);
}

static bool may_go_on(const search *s) {
    return !s->tuner->is_stopped && oa_host_seconds() < s->tuner->deadline;
}

static oa_status explore(search *s, oa_error *error) {
    const size_t first_count = s->candidates.count;
    for (size_t i = 1; i < first_count; i++) {
        /* An earlier result is never dropped untried. */
        const oa_program *program = &s->candidates.list[i].program;
        if (may_go_on(s) ||
            (program->kernel == s->planned.kernel &&
             memcmp(&program->settings, &s->planned.settings, sizeof program->settings) == 0)) {
            OA_TRY(challenge(s, i, error));
        }
    }
    const oa_kernel *kernel = s->candidates.list[s->best].program.kernel;
    OA_TRY(oa_candidates_add_all(&s->candidates, s->plan.device, &s->problem, default_of(s, kernel),
                                 error));
    while (may_go_on(s)) {
        const size_t next =
            oa_candidates_nearest(&s->candidates, &s->candidates.list[s->best].program);
        if (next == s->candidates.count) {
            break;
        }
        OA_TRY(challenge(s, next, error));
    }
    for (size_t i = 0; i < s->candidates.count; i++) {
        s->tuner->info.untried += !s->candidates.list[i].is_tried;
    }
    return OA_OK;
}

/* A run of narrow wins can be noise, so the winner meets the default once more. */
static oa_status conclude(search *s, oa_error *error) {
    oa_tuner *tuner = s->tuner;
    double gain = 1;
    if (s->best != 0) {
        OA_TRY(duel(s, 0, false, &gain, error));
    }
    if (gain < least_gain) {
        s->best = 0;
        s->best_seconds *= gain;
        gain = 1;
    }
    tuner->gain *= gain;
    tuner->info.tuned_seconds = s->best_seconds;
    tuner->info.default_seconds = s->best_seconds * tuner->gain;
    oa_device *device = s->plan.device;
    const oa_tuned_pass key = {&s->problem, s->planned.score,
                               oa_forced_kernel(&tuner->desc, s->pass)};
    oa_mutex_lock(&device->compile_lock);
    const oa_status status =
        oa_tuning_store(device, key, &s->candidates.list[s->best].program, error);
    oa_mutex_unlock(&device->compile_lock);
    return status;
}

static oa_status list_candidates(const search *s, oa_error *error) {
    const oa_trial *trial = &s->tuner->trial;
    for (size_t i = 0; trial->hooks.list_candidate != NULL && i < s->candidates.count; i++) {
        oa_tuning text;
        const oa_tune_progress candidate = describe(s, i, &text);
        OA_TRY(trial->hooks.list_candidate(trial->user, &candidate, error));
    }
    return OA_OK;
}

static oa_status run(search *s, oa_error *error) {
    OA_TRY(find_expected_results(s, error));
    OA_TRY(add_first_candidates(s, error));
    OA_TRY(start_from_the_default(s, error));
    OA_TRY(explore(s, error));
    OA_TRY(list_candidates(s, error));
    return conclude(s, error);
}

oa_status oa_search_pass(oa_tuner *tuner, const oa_plan *plan, oa_kernel_pass pass,
                         oa_error *error) {
    search s = {.tuner = tuner, .plan = *plan, .pass = pass};
    s.problem = oa_problem_of_pass(plan, &tuner->desc, pass);
    s.planned = *oa_choice_of(&s.plan, pass)->program;
    const oa_status status = run(&s, error);
    release(plan->device, &s.candidates);
    return status;
}
