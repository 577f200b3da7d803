/* omniattn bench */
#include <stdio.h>
#include <stdlib.h>

#include "cache_file.h"
#include "commands.h"
#include "report.h"
#include "request.h"

typedef struct split_list {
    int32_t items[CLI_MAX_REPEATS];
    size_t count;
} split_list;

typedef struct bench_options {
    bench_request request;
    cli_device_choice device;
    cli_text_list kernels;
    cli_text_list settings;
    split_list kv_splits;
    uint32_t passes;
    const char *lock;
    const char *cache;
    bool list;
    bool json;
} bench_options;

typedef struct bench_state {
    bench_options options;
    cli_device device;
    bench_turns turns;
    bench_expected expected;
    bench_report report;
    size_t results;
    size_t failures;
    oa_error first_failure;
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

#define FIELD(name) offsetof(bench_options, name)
static const cli_option option_table[] = {
    BENCH_REQUEST_OPTION_ROWS(FIELD(request), "by default all"),
    {"--device", "DEVICE", cli_parse_device, FIELD(device), CLI_DEVICE_HELP},
    {"--max-shared-bytes", "N", parse_shared_bytes, FIELD(device.max_shared_bytes),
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
    {CLI_CACHE_OPTION, "FILE", cli_parse_text, FIELD(cache), CLI_CACHE_HELP},
    {"--lock", "FILE", cli_parse_text, FIELD(lock), BENCH_LOCK_HELP},
    {"--list", NULL, cli_parse_switch, FIELD(list), "describe the workloads and run nothing"},
    {"--json", NULL, cli_parse_switch, FIELD(json), "print JSON"},
    {"--verbose", NULL, cli_parse_switch, FIELD(device.verbose), CLI_VERBOSE_HELP},
    {0},
};

static bench_report start_report(const bench_options *options) {
    const bench_request *request = &options->request;
    return bench_report_create(options->json, request->dtype, request->workloads, request->count);
}

/* A list that was not given has one choice: the library's. So has empty text. */
static size_t choices(size_t given) { return given > 0 ? given : 1; }

static const char *choice_at(const cli_text_list *list, size_t index) {
    return list->count > 0 && list->items[index][0] != '\0' ? list->items[index] : NULL;
}

static void record_result(bench_state *state, const bench_workload *workload,
                          const bench_result *result) {
    bench_report_result(&state->report, workload, result);
    state->results++;
    if (result->outcome != BENCH_OK && state->failures++ == 0) {
        state->first_failure = result->cause;
        cli_add_context(&state->first_failure, "%s", workload->name);
    }
}

static size_t configuration_count(const bench_options *options) {
    return choices(options->kernels.count) * choices(options->settings.count) *
           choices(options->kv_splits.count);
}

static bench_configuration configuration_at(const bench_options *options, size_t index) {
    const size_t splits = choices(options->kv_splits.count);
    const size_t settings = choices(options->settings.count);
    return (bench_configuration){choice_at(&options->kernels, index / splits / settings),
                                 choice_at(&options->settings, index / splits % settings),
                                 options->passes, options->kv_splits.items[index % splits]};
}

/* Measures every configuration. Returns false once the device is lost. */
static bool sweep_workload(bench_state *state, const bench_workload *workload) {
    bench_inputs inputs = {0};
    bench_tensors tensors = {0};
    oa_error error = {0};
    const bool ready = bench_prepare(workload, state->device.handle, &state->turns, &inputs,
                                     &tensors, &state->expected, &error) == OA_OK;
    bool usable = true;
    for (size_t i = 0; i < configuration_count(&state->options) && usable; i++) {
        const bench_configuration configuration = configuration_at(&state->options, i);
        const bench_result result =
            ready ? bench_measure(&tensors, &state->expected, &configuration, &state->turns)
                  : bench_failed_result(&configuration, &error);
        record_result(state, workload, &result);
        usable = result.cause.status != OA_ERROR_DEVICE_LOST;
    }
    /* If this fails, so does the next workload's turn, which reports it. */
    bench_turns_take(&state->turns, BENCH_USE_SHARED, &error);
    bench_tensors_destroy(&tensors);
    bench_inputs_destroy(&inputs);
    return usable;
}

static oa_status measure_workloads(bench_state *state, oa_error *error) {
    bench_options *options = &state->options;
    bench_request *request = &options->request;
    CLI_TRY(bench_turns_open(&state->turns, options->lock, error));
    CLI_TRY(bench_turns_take(&state->turns, BENCH_USE_SHARED, error));
    CLI_TRY(cli_device_open(&options->device, &state->device, error));
    cli_device_note_software(&state->device);
    CLI_TRY(cli_cache_import(&state->device, options->cache, error));
    CLI_TRY(bench_request_complete(request, state->device.info.is_software, error));

    state->report = start_report(options);
    bench_report_begin(&state->report, &state->device);
    bool usable = true;
    for (size_t i = 0; i < request->count && usable; i++) {
        usable = sweep_workload(state, &request->workloads[i]);
    }
    bench_report_end(&state->report);
    if (state->failures > 0) {
        return CLI_OTHER_FAILURE(error, "%zu of %zu configurations have no time%s. The first is %s",
                                 state->failures, state->results,
                                 usable ? "" : ", and the device was lost",
                                 state->first_failure.message);
    }
    return OA_OK;
}

static oa_status list_workloads(bench_options *options, oa_error *error) {
    bench_request *request = &options->request;
    CLI_TRY(bench_request_complete(request, false, error));
    bench_report report = start_report(options);
    bench_report_workloads(&report, request->workloads, request->count);
    return OA_OK;
}

static oa_status parse_and_run(bench_state *state, char **arguments, oa_error *error) {
    bench_options *options = &state->options;
    CLI_TRY(cli_parse_options(option_table, arguments, options, error));
    if (options->settings.count > 0 && options->kernels.count == 0) {
        return CLI_BAD_INPUT(error, "--settings needs --kernel, since each kernel has its own");
    }
    return options->list ? list_workloads(options, error) : measure_workloads(state, error);
}

static oa_status run_bench(char **arguments, oa_error *error) {
    bench_state *state = cli_allocate(1, sizeof *state, error);
    if (!state) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    state->turns.file = -1;
    const oa_status status = parse_and_run(state, arguments, error);
    oa_device_close(state->device.handle);
    bench_turns_close(&state->turns);
    bench_request_destroy(&state->options.request);
    free(state);
    return status;
}

const cli_command cli_bench_command = {
    "bench", "[WORKLOAD]... [OPTION]...",
    "Check kernels against the reference on standard workloads, then time them.", option_table,
    run_bench};
