/* omniattn tune */
#include <signal.h>
#include <stdlib.h>

#include "cache_file.h"
#include "commands.h"
#include "measure.h"
#include "request.h"
#include "tune_report.h"

typedef struct tune_options {
    bench_request request;
    cli_device_choice device;
    const char *kernel;
    const char *cache;
    double budget; /* 0 for the library's default */
    const char *lock;
    bool json;
} tune_options;

typedef struct tune_state {
    tune_options options;
    cli_device device;
    bench_turns turns;
    cli_output_file cache;
    bench_expected expected;
    size_t tuned;
    size_t failures;
    oa_error first_failure;
} tune_state;

static oa_status parse_budget(const char *text, void *field, oa_error *error) {
    oa_optional_f32 seconds = {0};
    CLI_TRY(cli_parse_f32(text, &seconds, error));
    *(double *)field = seconds.value;
    return seconds.value > 0 ? OA_OK : CLI_BAD_INPUT(error, "the budget must be positive");
}

#define FIELD(name) offsetof(tune_options, name)
static const cli_option option_table[] = {
    BENCH_REQUEST_OPTION_ROWS(FIELD(request), "one is required"),
    {CLI_CACHE_OPTION, "FILE", cli_parse_text, FIELD(cache),
     "add the results to this file, which is created if it is missing"},
    {"--budget", "SECONDS", parse_budget, FIELD(budget),
     "for each workload, after which no candidate starts; 30 by default"},
    {"--device", "DEVICE", cli_parse_device, FIELD(device), CLI_DEVICE_HELP},
    {"--kernel", "NAME", cli_parse_text, FIELD(kernel),
     "tune only this kernel, for plans that name it"},
    {"--lock", "FILE", cli_parse_text, FIELD(lock), BENCH_LOCK_HELP},
    {"--json", NULL, cli_parse_switch, FIELD(json), "print JSON"},
    {"--verbose", NULL, cli_parse_switch, FIELD(device.verbose), CLI_VERBOSE_HELP},
    {0},
};

static volatile sig_atomic_t is_interrupted;

/* The first interrupt keeps the best so far, and a second ends the process. */
static void interrupt(int number) {
    is_interrupted = 1;
    signal(number, SIG_DFL);
}

static bool on_progress(void *user, const oa_tune_progress *progress) {
    bench_tuning_add(user, progress);
    return !is_interrupted;
}

static oa_status search(const tune_state *state, const bench_call *call,
                        const bench_configuration *configuration, bench_tuning *tuning,
                        oa_error *error) {
    const oa_plan_desc desc = bench_describe_plan(call->tensors, configuration);
    const oa_forward_args forward = bench_call_arguments(call, 0);
    oa_backward_args backward;
    oa_tune_args args =
        OA_TUNE_ARGS(.max_seconds = state->options.budget, .progress = on_progress, .user = tuning);
    if (call->is_backward) {
        backward = bench_backward_arguments(call->tensors, &forward);
        args.backward = &backward;
    } else {
        args.forward = &forward;
    }
    CLI_TRY(bench_turns_take(&state->turns, BENCH_USE_ALONE, error));
    return oa_tune(state->device.handle, &desc, &args, &tuning->info, error);
}

/* The winner is read from a new plan, which shows that plans find it, and is checked as `bench`
 * checks. */
static oa_status tune_tensors(const tune_state *state, const bench_tensors *tensors,
                              bench_tuning *tuning, oa_error *error) {
    const bench_configuration configuration = {state->options.kernel};
    bench_call call = {0};
    CLI_TRY(bench_turns_take(&state->turns, BENCH_USE_NONE, error));
    oa_status status = bench_call_create(&call, tensors, &configuration, error);
    if (status == OA_OK) {
        status = search(state, &call, &configuration, tuning, error);
    }
    bench_call_destroy(&call);
    CLI_TRY(status);
    const bench_result winner =
        bench_measure(tensors, &state->expected, &configuration, &state->turns);
    if (winner.outcome != BENCH_OK) {
        *error = winner.cause;
        tuning->is_unsound = true;
        return cli_add_context(error, "the winner, %s with %s", winner.kernel, winner.settings);
    }
    snprintf(tuning->winner.kernel, sizeof tuning->winner.kernel, "%s",
             bench_passes(tensors->workload) == OA_PASS_DECODE && winner.decode_base[0]
                 ? winner.decode_base
                 : winner.kernel);
    snprintf(tuning->winner.settings, sizeof tuning->winner.settings, "%s", winner.settings);
    return OA_OK;
}

static void tune_workload(tune_state *state, bench_tuning *tuning) {
    bench_inputs inputs = {0};
    bench_tensors tensors = {0};
    oa_status status = bench_prepare(tuning->workload, state->device.handle, &state->turns, &inputs,
                                     &tensors, &state->expected, &tuning->cause);
    if (status == OA_OK) {
        status = tune_tensors(state, &tensors, tuning, &tuning->cause);
    }
    bench_tensors_destroy(&tensors);
    bench_inputs_destroy(&inputs);
    tuning->is_done = status == OA_OK;
    state->tuned += tuning->is_done;
    if (!tuning->is_done && state->failures++ == 0) {
        state->first_failure = tuning->cause;
        cli_add_context(&state->first_failure, "%s", tuning->workload->name);
    }
}

/* Returns false if the device's cache must not be saved. */
static bool tune_workloads(tune_state *state) {
    const bench_request *request = &state->options.request;
    bench_report report = bench_report_create(state->options.json, request->dtype,
                                              request->workloads, request->count);
    bench_report_device(&report, &state->device);
    bool is_sound = true;
    for (size_t i = 0; i < request->count && is_sound && !is_interrupted; i++) {
        bench_tuning tuning = {&request->workloads[i], .info = OA_TUNE_INFO()};
        tune_workload(state, &tuning);
        bench_tuning_report(&report, &tuning);
        is_sound = !tuning.is_unsound && tuning.cause.status != OA_ERROR_DEVICE_LOST;
    }
    bench_report_end(&report);
    return is_sound;
}

/* Before any work, so that no search is lost to a file that cannot be written. */
static oa_status open_cache(tune_state *state, oa_error *error) {
    const bench_request *request = &state->options.request;
    cli_output_file *cache = &state->cache;
    *cache = (cli_output_file){CLI_CACHE_OPTION, state->options.cache};
    if (!cache->path) {
        fputs("omniattn: note: without " CLI_CACHE_OPTION " the results are only printed\n",
              stderr);
        return OA_OK;
    }
    CLI_TRY(cli_outputs_prepare(cache, 1, request->files, CLI_COUNT(request->files), error));
    if (cli_path_inspect(cache->path).kind == CLI_PATH_FILE &&
        cli_cache_import(&state->device, cache->path, error) != OA_OK) {
        return cli_add_context(error, "the file is left as it is; remove it, or name another");
    }
    return OA_OK;
}

static oa_status parse_and_run(tune_state *state, char **arguments, oa_error *error) {
    tune_options *options = &state->options;
    CLI_TRY(cli_parse_options(option_table, arguments, options, error));
    if (options->request.count == 0) {
        return CLI_BAD_INPUT(error, "name a workload or a --shape to tune");
    }
    CLI_TRY(bench_turns_open(&state->turns, options->lock, error));
    CLI_TRY(cli_device_open(&options->device, &state->device, error));
    cli_device_note_software(&state->device);
    CLI_TRY(bench_request_complete(&options->request, state->device.info.is_software, error));
    CLI_TRY(open_cache(state, error));
    signal(SIGINT, interrupt);
    if (!tune_workloads(state)) {
        return CLI_OTHER_FAILURE(error, "nothing is saved, after %s", state->first_failure.message);
    }
    if (state->cache.path && state->tuned > 0) {
        CLI_TRY(cli_cache_export(&state->device, &state->cache, error));
    }
    if (state->failures > 0) {
        return CLI_FAIL(error, state->first_failure.status,
                        "%zu of %zu workloads are not tuned. The first is %s", state->failures,
                        options->request.count, state->first_failure.message);
    }
    return is_interrupted ? CLI_OTHER_FAILURE(error, "interrupted; the results so far stand")
                          : OA_OK;
}

static oa_status run_tune(char **arguments, oa_error *error) {
    tune_state *state = cli_allocate(1, sizeof *state, error);
    if (!state) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    state->turns.file = -1;
    const oa_status status = parse_and_run(state, arguments, error);
    oa_device_close(state->device.handle);
    bench_turns_close(&state->turns);
    cli_outputs_release(&state->cache, 1);
    bench_request_destroy(&state->options.request);
    free(state);
    return status;
}

const cli_command cli_tune_command = {
    "tune", "WORKLOAD... [OPTION]...",
    "Find the fastest settings for your shapes and masks, and save them.", option_table, run_tune};
