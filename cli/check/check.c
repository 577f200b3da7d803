/* omniattn check */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "commands.h"
#include "report.h"
#include "verdict.h"

enum { DEFAULT_SECONDS = 60 };

typedef struct check_options {
    cli_text_list cases;
    cli_device_choice device;
    cli_text_list kernels;
    int32_t seconds;
    bool list;
    bool json;
} check_options;

typedef struct check_state {
    check_options options;
    check_report report;
    cli_device device;
    cli_device reference;
    double start;
    bool device_is_lost;
} check_state;

/* One pass of a case. Its scenes are made when the first kernel needs them. */
typedef struct check_step {
    const check_case *test;
    oa_pass pass;
    check_scene scene;
    check_scene expected;
    bool is_prepared;
    oa_status preparation;
    oa_error cause; /* if that failed */
    bool was_taken; /* by some kernel */
} check_step;

static bool contains(const char *const *names, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++) {
        if (strcmp(names[i], name) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_chosen(const cli_text_list *chosen, const char *name) {
    return chosen->count == 0 || contains(chosen->items, chosen->count, name);
}

static oa_status add_case(const char *text, void *field, oa_error *error) {
    for (const check_case *test = check_cases; test->name; test++) {
        if (strcmp(test->name, text) == 0) {
            return cli_parse_text_list(text, field, error);
        }
    }
    return CLI_BAD_INPUT(error, "there is no such case; --list names them");
}

#define FIELD(name) offsetof(check_options, name)
static const cli_option option_table[] = {
    {"CASE", NULL, add_case, FIELD(cases), "a name from --list; by default all", CLI_REPEATED},
    {"--device", "DEVICE", cli_parse_device, FIELD(device), CLI_DEVICE_HELP},
    {"--kernel", "NAME", cli_parse_text_list, FIELD(kernels),
     "by default every kernel that the device lists", CLI_REPEATED},
    {"--seconds", "N", cli_parse_count, FIELD(seconds),
     "start nothing after this long; 60 by default"},
    {"--list", NULL, cli_parse_switch, FIELD(list), "name the cases and run nothing"},
    {"--json", NULL, cli_parse_switch, FIELD(json), "print JSON"},
    {"--verbose", NULL, cli_parse_switch, FIELD(device.verbose),
     "add the device's whole log, and why each kernel declines"},
    {0},
};

/* ---- One run ---- */

/* Backward reads the reference's output and LSE, so that it is judged apart from forward. */
static void hand_over_forward(const check_step *step) {
    double values[CHECK_MAX_COLUMNS];
    for (check_role role = CHECK_OUT; role <= CHECK_LSE; role++) {
        check_row from = {{role}};
        check_row to = {{role}};
        while (check_next_row(&step->expected, &from) && check_next_row(&step->scene, &to)) {
            check_read_row(&step->expected, step->expected.bytes, &from, values);
            check_write_row(&step->scene, &to, values);
        }
    }
}

static oa_status prepare(const check_state *state, check_step *step, oa_error *error) {
    CLI_TRY(check_scene_create(&step->scene, step->test, step->pass, false, error));
    CLI_TRY(check_scene_create(&step->expected, step->test, step->pass, true, error));
    check_trial trial;
    oa_status status =
        check_trial_create(&trial, &step->expected, state->reference.handle, NULL, error);
    if (status == OA_OK) {
        status = check_trial_run(&trial, error);
    }
    if (status == OA_OK) {
        memcpy(step->expected.bytes, trial.first, step->expected.size);
    }
    check_trial_destroy(&trial);
    if (status != OA_OK) {
        return cli_add_context(error, "the reference");
    }
    if (step->pass == OA_PASS_BACKWARD) {
        hand_over_forward(step);
    }
    return OA_OK;
}

static oa_status run_and_judge(const check_state *state, const check_step *step, check_trial *trial,
                               check_run *run) {
    oa_error *error = &run->cause;
    const char *settings = trial->info.kernel_settings;
    snprintf(run->settings, sizeof run->settings, "%s", settings ? settings : "");
    CLI_TRY(check_trial_run(trial, error));
    CLI_TRY(check_accuracy(trial, &step->expected, &run->error_share, error));
    CLI_TRY(check_no_strays(trial, error));
    if (step->test->repeat == CHECK_NEVER) {
        return OA_OK;
    }
    CLI_TRY(check_trial_repeat(trial, state->device.handle, error));
    return check_same_bits(trial, error);
}

static check_outcome try_kernel(check_state *state, check_step *step, check_run *run) {
    if (step->test->needs_gpu && state->device.info.is_software) {
        cli_set_error(&run->cause, OA_ERROR_UNSUPPORTED, "it is too large for a software device");
        return CHECK_DECLINED;
    }
    if (!step->is_prepared) {
        step->is_prepared = true;
        step->preparation = prepare(state, step, &step->cause);
    }
    if (step->preparation != OA_OK) {
        run->cause = step->cause;
        return CHECK_FAILED;
    }
    const size_t warnings = state->report.warnings;
    check_trial trial;
    oa_status status =
        check_trial_create(&trial, &step->scene, state->device.handle, run->kernel, &run->cause);
    const bool declined = status == OA_ERROR_UNSUPPORTED && !trial.plan;
    if (status == OA_OK) {
        status = run_and_judge(state, step, &trial, run);
    }
    check_trial_destroy(&trial);
    state->device_is_lost = status == OA_ERROR_DEVICE_LOST;
    /* The library warns when a kernel fails its own test, and then declines or works round it. */
    if (state->report.warnings > warnings && (status == OA_OK || declined)) {
        cli_set_error(&run->cause, OA_ERROR_DRIVER, "the library logged a warning");
        return CHECK_FAILED;
    }
    if (status == OA_OK) {
        return CHECK_PASSED;
    }
    return declined ? CHECK_DECLINED : CHECK_FAILED;
}

static void run_kernel(check_state *state, check_step *step, const char *kernel, bool is_last) {
    check_run run = {step->test, step->pass, kernel, CHECK_NOT_RUN};
    const double start = cli_wall_seconds();
    if (state->device_is_lost || start - state->start >= state->options.seconds) {
        cli_set_error(&run.cause, OA_OK, "%s",
                      state->device_is_lost ? "the device was lost" : "time ran out");
        check_report_not_run(&state->report, &run);
        return;
    }
    check_report_start(&state->report, &run);
    run.outcome = try_kernel(state, step, &run);
    run.seconds = cli_wall_seconds() - start;
    step->was_taken |= run.outcome != CHECK_DECLINED;
    const bool none_took_it = is_last && !step->was_taken && state->options.kernels.count == 0;
    check_report_outcome(&state->report, &run, none_took_it);
}

/* ---- All of them ---- */

static void run_step(check_state *state, const check_case *test, oa_pass pass) {
    const oa_device_info *info = &state->device.info;
    const char *kernels[CLI_MAX_REPEATS] = {NULL};
    size_t count = pass == OA_PASS_MERGE;
    for (int32_t i = 0; pass != OA_PASS_MERGE && i < info->kernel_count; i++) {
        const char *name = info->kernels[i];
        const bool has_pass = pass == OA_PASS_DECODE || strcmp(name, "decode") != 0;
        if (has_pass && is_chosen(&state->options.kernels, name)) {
            kernels[count++] = name;
        }
    }
    check_step step = {test, pass};
    for (size_t i = 0; i < count; i++) {
        run_kernel(state, &step, kernels[i], i + 1 == count);
    }
    free(step.scene.bytes);
    free(step.expected.bytes);
}

static void run_cases(check_state *state) {
    static const oa_pass passes[] = {OA_PASS_PREFILL, OA_PASS_DECODE, OA_PASS_BACKWARD,
                                     OA_PASS_MERGE};
    for (const check_case *test = check_cases; test->name; test++) {
        for (size_t i = 0; i < CLI_COUNT(passes); i++) {
            if ((test->passes & passes[i]) && is_chosen(&state->options.cases, test->name)) {
                run_step(state, test, passes[i]);
            }
        }
    }
}

static oa_status open_devices(check_state *state, oa_error *error) {
    const cli_device_choice reference = {.backend = OA_BACKEND_REFERENCE};
    cli_device_choice choice = state->options.device;
    choice.log = check_report_log;
    choice.log_user = &state->report;
    const oa_status status = cli_device_open(&choice, &state->device, error);
    check_report_device(&state->report, status == OA_OK ? &state->device : NULL);
    CLI_TRY(status);
    const oa_device_info *info = &state->device.info;
    for (size_t i = 0; i < state->options.kernels.count; i++) {
        const char *name = state->options.kernels.items[i];
        if (!contains(info->kernels, (size_t)info->kernel_count, name)) {
            return CLI_BAD_INPUT(error, "--kernel '%s': %s lists no such kernel", name,
                                 state->device.id);
        }
    }
    return cli_device_open(&reference, &state->reference, error);
}

static oa_status conclude(const check_report *report, oa_error *error) {
    if (report->counts[CHECK_FAILED] > 0) {
        return CLI_OTHER_FAILURE(error,
                                 "the check failed; please report it with all of this output");
    }
    if (report->warnings > 0) {
        return CLI_OTHER_FAILURE(error, "the library logged a warning as the device opened");
    }
    return report->counts[CHECK_PASSED] > 0 ? OA_OK
                                            : CLI_OTHER_FAILURE(error, "nothing was checked");
}

static oa_status check(char **arguments, oa_error *error) {
    check_state state = {.options.seconds = DEFAULT_SECONDS, .start = cli_wall_seconds()};
    CLI_TRY(cli_parse_options(option_table, arguments, &state.options, error));
    if (state.options.list) {
        check_report_list(state.options.json);
        return OA_OK;
    }
    state.report.as_json = state.options.json;
    state.report.verbose = state.options.device.verbose;
    check_report_begin(&state.report);
    const oa_status status = open_devices(&state, error);
    if (status == OA_OK) {
        run_cases(&state);
    }
    check_report_end(&state.report, cli_wall_seconds() - state.start);
    oa_device_close(state.device.handle);
    oa_device_close(state.reference.handle);
    return status == OA_OK ? conclude(&state.report, error) : status;
}

const cli_command cli_check_command = {"check", "[CASE]... [OPTION]...",
                                       "Test every kernel of a device against the reference.",
                                       option_table, check};
