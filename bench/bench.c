/* omniattn bench */
#include "commands.h"
#include "session.h"

typedef struct split_list {
    int32_t items[CLI_MAX_REPEATS];
    size_t count;
} split_list;

typedef struct bench_state {
    bench_session session;
    cli_text_list kernels;
    cli_text_list settings;
    split_list kv_splits;
    uint32_t passes;
    bool brief;
    bool rest;
    bool list;
    bench_report report;
    size_t results;
} bench_state;

static oa_status add_kv_splits(const char *text, void *field, oa_error *error) {
    split_list *list = field;
    if (list->count == CLI_COUNT(list->items)) {
        return CLI_BAD_INPUT(error, "at most %zu may be given", CLI_COUNT(list->items));
    }
    return cli_read_integers(text, 1, 0, OA_MAX_KV_SPLITS, &list->items[list->count++], NULL,
                             error);
}

static oa_status parse_shared_bytes(const char *text, void *field, oa_error *error) {
    int32_t bytes = 0;
    CLI_TRY(cli_read_integers(text, 1, 0, INT32_MAX, &bytes, NULL, error));
    *(uint32_t *)field = (uint32_t)bytes;
    return OA_OK;
}

#define FIELD(name) offsetof(bench_state, name)
static const cli_option option_table[] = {
    BENCH_SESSION_OPTION_ROWS("by default all", CLI_CACHE_HELP),
    {"--max-shared-bytes", "N", parse_shared_bytes, FIELD(session.choice.max_shared_bytes),
     "choose tiles as for a chip with only this much shared memory"},
    {"--kernel", "NAME", cli_parse_text_list, FIELD(kernels),
     "by default the fastest that accepts the workload", CLI_REPEATED},
    {"--settings", "TEXT", cli_parse_text_list, FIELD(settings),
     "the kernel's settings, such as tile_q=64,tile_kv=128 or for backward dq.tile_q=64",
     CLI_REPEATED},
    {"--kv-splits", "N", add_kv_splits, FIELD(kv_splits),
     "the parts into which decode divides the keys; 0 is the default", CLI_REPEATED},
    {"--pass", "PASS", cli_parse_pass, FIELD(passes),
     "prefill or decode; by default what the workload's rows need"},
    {"--brief", NULL, cli_parse_switch, FIELD(brief),
     "time in four short runs, which is enough to sort a large sweep"},
    {"--rest", NULL, cli_parse_switch, FIELD(rest),
     "let the device idle for 0.1 s before each timing, whatever ran before it"},
    {"--list", NULL, cli_parse_switch, FIELD(list), "describe the workloads and run nothing"},
    {0},
};

/* A list that was not given has one choice: the library's. So has empty text. */
static size_t choices(size_t given) { return given > 0 ? given : 1; }

static const char *choice_at(const cli_text_list *list, size_t index) {
    return list->count > 0 && list->items[index][0] != '\0' ? list->items[index] : NULL;
}

static size_t configuration_count(const bench_state *state) {
    return choices(state->kernels.count) * choices(state->settings.count) *
           choices(state->kv_splits.count);
}

static bench_configuration configuration_at(const bench_state *state, size_t index) {
    const size_t splits = choices(state->kv_splits.count);
    const size_t settings = choices(state->settings.count);
    return (bench_configuration){choice_at(&state->kernels, index / splits / settings),
                                 choice_at(&state->settings, index / splits % settings),
                                 state->passes,
                                 state->kv_splits.items[index % splits],
                                 .rests = state->rest,
                                 .is_brief = state->brief};
}

/* Measures every configuration. Returns false once the device is lost. */
static bool sweep_workload(bench_state *state, const bench_workload *workload) {
    bench_session *session = &state->session;
    bench_inputs inputs = {0};
    bench_tensors tensors = {0};
    oa_error error = {0};
    const bool ready = bench_prepare(workload, session->device.handle, &session->turns, &inputs,
                                     &tensors, &session->expected, &error) == OA_OK;
    bool usable = true;
    for (size_t i = 0; i < configuration_count(state) && usable; i++) {
        const bench_configuration configuration = configuration_at(state, i);
        const bench_result result =
            ready ? bench_measure(&tensors, &session->expected, &configuration, &session->turns)
                  : bench_failed_result(&configuration, &error);
        bench_report_result(&state->report, workload, &result);
        state->results++;
        if (result.outcome != BENCH_OK) {
            bench_session_add_failure(session, workload, &result.cause);
        }
        usable = result.cause.status != OA_ERROR_DEVICE_LOST;
    }
    /* If this fails, so does the next workload's turn, which reports it. */
    bench_turns_take(&session->turns, BENCH_USE_SHARED, &error);
    bench_tensors_destroy(&tensors);
    bench_inputs_destroy(&inputs);
    return usable;
}

static oa_status measure_workloads(bench_state *state, oa_error *error) {
    bench_session *session = &state->session;
    CLI_TRY(bench_session_open(session, error));
    CLI_TRY(cli_cache_import(&session->device, session->cache, error));

    state->report = bench_session_report(session);
    bench_report_begin(&state->report, &session->device);
    bool usable = true;
    for (size_t i = 0; i < session->request.count && usable; i++) {
        usable = sweep_workload(state, &session->request.workloads[i]);
    }
    bench_report_end(&state->report);
    if (session->failures > 0) {
        return CLI_OTHER_FAILURE(error, "%zu of %zu configurations have no time%s. The first is %s",
                                 session->failures, state->results,
                                 usable ? "" : ", and the device was lost",
                                 session->first_failure.message);
    }
    return OA_OK;
}

static oa_status list_workloads(bench_session *session, oa_error *error) {
    bench_request *request = &session->request;
    CLI_TRY(bench_request_complete(request, false, error));
    bench_report report = bench_session_report(session);
    bench_report_workloads(&report, request->workloads, request->count);
    return OA_OK;
}

static oa_status bench(void *parsed, oa_error *error) {
    bench_state *state = parsed;
    if (state->settings.count > 0 && state->kernels.count == 0) {
        return CLI_BAD_INPUT(error, "--settings needs --kernel, since each kernel has its own");
    }
    return state->list ? list_workloads(&state->session, error) : measure_workloads(state, error);
}

static oa_status run_bench(char **arguments, oa_error *error) {
    return bench_session_run(sizeof(bench_state), option_table, arguments, bench, error);
}

const cli_command cli_bench_command = {
    "bench", "[WORKLOAD]... [OPTION]...",
    "Check kernels against the reference on standard workloads, then time them.", option_table,
    run_bench};
