/* omniattn tune */
#include <signal.h>

#include "../src/tune/hooks.h"
#include "commands.h"
#include "session.h"
#include "tune_report.h"

typedef struct tune_state {
    bench_session session;
    const char *kernel;
    double budget; /* 0 for the library's default */
    bool lists_candidates;
    cli_output_file cache;
    bench_tuning tuning; /* of the present workload */
    size_t tuned;
} tune_state;

static oa_status parse_budget(const char *text, void *field, oa_error *error) {
    oa_optional_f32 seconds = {0};
    CLI_TRY(cli_parse_f32(text, &seconds, error));
    *(double *)field = seconds.value;
    return seconds.value > 0 ? OA_OK : CLI_BAD_INPUT(error, "the budget must be positive");
}

#define FIELD(name) offsetof(tune_state, name)
static const cli_option option_table[] = {
    BENCH_SESSION_OPTION_ROWS("one is required",
                              "add the results to this file, which is created if it is missing"),
    {"--budget", "SECONDS", parse_budget, FIELD(budget),
     "for each workload, after which no candidate starts; 30 by default"},
    {"--kernel", "NAME", cli_parse_text, FIELD(kernel),
     "tune only this kernel, for plans that name it"},
    {"--candidates", NULL, cli_parse_switch, FIELD(lists_candidates),
     "also list all that the search could choose, whether tried or not"},
    {0},
};

static volatile sig_atomic_t is_interrupted;

/* The first interrupt keeps the best so far, and a second ends the process. */
static void interrupt(int number) {
    is_interrupted = 1;
    signal(number, SIG_DFL);
}

static bool on_progress(void *user, const oa_tune_progress *progress) {
    bench_tuning_add(&((tune_state *)user)->tuning, progress);
    return !is_interrupted;
}

static oa_status take_turn(void *user, oa_device_use use, oa_error *error) {
    static const bench_use uses[] = {[OA_USE_NONE] = BENCH_USE_NONE,
                                     [OA_USE_SHARED] = BENCH_USE_SHARED,
                                     [OA_USE_ALONE] = BENCH_USE_ALONE};
    return bench_turns_take(&((tune_state *)user)->session.turns, uses[use], error);
}

static oa_status list_candidate(void *user, const oa_tune_progress *candidate, oa_error *error) {
    return bench_tuning_list(&((tune_state *)user)->tuning, candidate, error);
}

static oa_status search(tune_state *state, const bench_call *call,
                        const bench_configuration *configuration, oa_error *error) {
    const oa_plan_desc desc = bench_describe_plan(call->tensors, configuration);
    const oa_forward_args forward = bench_call_arguments(call, 0);
    oa_backward_args backward;
    oa_tune_args args =
        OA_TUNE_ARGS(.max_seconds = state->budget, .progress = on_progress, .user = state);
    if (call->is_backward) {
        backward = bench_backward_arguments(call->tensors, &forward);
        args.backward = &backward;
    } else {
        args.forward = &forward;
    }
    const oa_tune_hooks hooks = {take_turn, state->lists_candidates ? list_candidate : NULL};
    return oa_tune_with_hooks(state->session.device.handle, &desc, &args, hooks,
                              &state->tuning.info, error);
}

/* The winner is read from a new plan, which shows that plans find it, and is checked as `bench`
 * checks. */
static oa_status tune_tensors(tune_state *state, const bench_tensors *tensors, oa_error *error) {
    const bench_session *session = &state->session;
    bench_tuning *tuning = &state->tuning;
    const bench_configuration configuration = {state->kernel, .is_brief = true};
    bench_call call = {0};
    CLI_TRY(bench_turns_take(&session->turns, BENCH_USE_NONE, error));
    oa_status status = bench_call_create(&call, tensors, &configuration, error);
    if (status == OA_OK) {
        status = search(state, &call, &configuration, error);
    }
    bench_call_destroy(&call);
    CLI_TRY(status);
    const bench_result winner =
        bench_measure(tensors, &session->expected, &configuration, &session->turns);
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
    return bench_turns_take(&session->turns, BENCH_USE_SHARED, error);
}

static void tune_workload(tune_state *state, const bench_workload *workload) {
    bench_session *session = &state->session;
    bench_tuning *tuning = &state->tuning;
    *tuning = (bench_tuning){workload, .info = OA_TUNE_INFO()};
    bench_inputs inputs = {0};
    bench_tensors tensors = {0};
    oa_status status = bench_prepare(workload, session->device.handle, &session->turns, &inputs,
                                     &tensors, &session->expected, &tuning->cause);
    if (status == OA_OK) {
        status = tune_tensors(state, &tensors, &tuning->cause);
    }
    bench_tensors_destroy(&tensors);
    bench_inputs_destroy(&inputs);
    tuning->is_done = status == OA_OK;
    state->tuned += tuning->is_done;
    if (!tuning->is_done) {
        bench_session_add_failure(session, workload, &tuning->cause);
    }
}

/* Returns false if the device's cache must not be saved. */
static bool tune_workloads(tune_state *state) {
    const bench_request *request = &state->session.request;
    bench_tuning *tuning = &state->tuning;
    bench_report report = bench_session_report(&state->session);
    bench_report_device(&report, &state->session.device);
    bool is_sound = true;
    for (size_t i = 0; i < request->count && is_sound && !is_interrupted; i++) {
        tune_workload(state, &request->workloads[i]);
        bench_tuning_report(&report, tuning);
        is_sound = !tuning->is_unsound && tuning->cause.status != OA_ERROR_DEVICE_LOST;
        bench_tuning_destroy(tuning);
    }
    bench_report_end(&report);
    return is_sound;
}

/* Before any work, so that no search is lost to a file that cannot be written. */
static oa_status open_cache(tune_state *state, oa_error *error) {
    const bench_request *request = &state->session.request;
    cli_output_file *cache = &state->cache;
    *cache = (cli_output_file){CLI_CACHE_OPTION, state->session.cache};
    if (!cache->path) {
        fputs("omniattn: note: without " CLI_CACHE_OPTION " the results are only printed\n",
              stderr);
        return OA_OK;
    }
    CLI_TRY(cli_outputs_prepare(cache, 1, request->files, CLI_COUNT(request->files), error));
    if (cli_path_inspect(cache->path).kind == CLI_PATH_FILE &&
        cli_cache_import(&state->session.device, cache->path, error) != OA_OK) {
        return cli_add_context(error, "the file is left as it is; remove it, or name another");
    }
    return OA_OK;
}

static oa_status tune_and_save(tune_state *state, oa_error *error) {
    const bench_session *session = &state->session;
    CLI_TRY(open_cache(state, error));
    signal(SIGINT, interrupt);
    if (!tune_workloads(state)) {
        return CLI_OTHER_FAILURE(error, "nothing is saved, after %s",
                                 session->first_failure.message);
    }
    if (state->cache.path && state->tuned > 0) {
        CLI_TRY(cli_cache_export(&session->device, &state->cache, error));
    }
    if (session->failures > 0) {
        return CLI_FAIL(error, session->first_failure.status,
                        "%zu of %zu workloads are not tuned. The first is %s", session->failures,
                        session->request.count, session->first_failure.message);
    }
    return is_interrupted ? CLI_OTHER_FAILURE(error, "interrupted; the results so far stand")
                          : OA_OK;
}

static oa_status tune(void *parsed, oa_error *error) {
    tune_state *state = parsed;
    if (state->session.request.count == 0) {
        return CLI_BAD_INPUT(error, "name a workload or a --shape to tune");
    }
    CLI_TRY(bench_session_open(&state->session, error));
    const oa_status status = tune_and_save(state, error);
    cli_outputs_release(&state->cache, 1);
    return status;
}

static oa_status run_tune(char **arguments, oa_error *error) {
    return bench_session_run(sizeof(tune_state), option_table, arguments, tune, error);
}

const cli_command cli_tune_command = {
    "tune", "WORKLOAD... [OPTION]...",
    "Find the fastest settings for your shapes and masks, and save them.", option_table, run_tune};
