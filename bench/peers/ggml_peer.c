/* Times the flash attention of an installed ggml's Vulkan backend. Its workloads, masks, data,
 * check and JSON are those of omniattn bench. */
#include <ggml-vulkan.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "ggml_problem.h"
#include "json.h"
#include "request.h"
#include "timing.h"
#include "turns.h"

enum { JSON_FORMAT = 1, RUNS = 12, LEAST_RUNS = 4 };
enum { NODES_PER_STRIP = 8 }; /* attention, and its operands' views */

/* The wall clock also counts recording and submitting. ggml submits as it records, so in a long
 * graph both overlap the device's work. */
enum { DECODE_CALLS_PER_RUN = 500 };

/* Slow paths get fewer calls a run and fewer runs. */
static const double longest_run_seconds = 0.05;
static const double budget_seconds = 0.3;

/* This shows only that ggml got the right problem: it need not meet omniattn's bounds. */
static const double out_bound = 2e-2;

typedef struct peer_state {
    bench_request request;
    const char *lock;
    int32_t strip_rows;
    bench_turns turns;
    ggml_backend_t backend;
    char matrix_path[32];
    bench_samples expected;
} peer_state;

static const cli_option option_table[] = {
    BENCH_REQUEST_OPTION_ROWS(offsetof(peer_state, request), "one is required"),
    {"--lock", "FILE", cli_parse_text, offsetof(peer_state, lock), BENCH_LOCK_HELP},
    {"--strip-rows", "N", cli_parse_count, offsetof(peer_state, strip_rows),
     "give ggml this many rows at a time; by default all, if one mask can hold them"},
    {0},
};

/* Only its log tells which path ggml took. */
static void read_log(enum ggml_log_level level, const char *text, void *user) {
    static const char label[] = "matrix cores: ";
    peer_state *peer = user;
    const char *found = strstr(text, label);
    if (found && peer->matrix_path[0] == '\0') {
        found += strlen(label);
        snprintf(peer->matrix_path, sizeof peer->matrix_path, "%.*s", (int)strcspn(found, "\n"),
                 found);
    }
    if (level == GGML_LOG_LEVEL_WARN || level == GGML_LOG_LEVEL_ERROR) {
        fputs(text, stderr);
    }
}

/* One graph holds all the calls of a run, so that ggml pays for one wait. */
static struct ggml_cgraph *build_graph(const peer_problem *problem, int calls) {
    const int caches = bench_cache_count(&problem->workload);
    const size_t nodes = (size_t)problem->strip_count * (size_t)(calls + caches * NODES_PER_STRIP);
    struct ggml_cgraph *graph =
        ggml_new_graph_custom(problem->context, GGML_DEFAULT_GRAPH_SIZE + nodes, false);
    for (int call = 0; call < calls; call++) {
        for (int32_t i = 0; i < problem->strip_count; i++) {
            struct ggml_tensor *out = problem->strips[i].out[call % caches];
            if (call < caches) {
                ggml_build_forward_expand(graph, out);
            } else {
                ggml_graph_add_node(graph, out);
            }
        }
    }
    return graph;
}

static oa_status time_graph(const peer_state *peer, struct ggml_cgraph *graph, double *seconds,
                            oa_error *error) {
    const int64_t start = ggml_time_us();
    if (ggml_backend_graph_compute(peer->backend, graph) != GGML_STATUS_SUCCESS) {
        return CLI_OTHER_FAILURE(error, "ggml could not compute the graph");
    }
    *seconds = (double)(ggml_time_us() - start) * 1e-6;
    return OA_OK;
}

static double output_error(const peer_state *peer, const peer_problem *problem) {
    const bench_workload *workload = &problem->workload;
    bench_samples got = peer->expected;
    for (bench_sample *sample = got.samples; sample < got.samples + got.count; sample++) {
        const peer_strip *strip = &problem->strips[sample->row / problem->strip_rows];
        const struct ggml_tensor *out = strip->out[0];
        const size_t offset = (size_t)(sample->head / workload->q_heads) * out->nb[3] +
                              (size_t)(sample->row - strip->first_row) * out->nb[2] +
                              (size_t)(sample->head % workload->q_heads) * out->nb[1];
        ggml_backend_tensor_get(out, sample->out, offset, out->nb[1]);
    }
    return bench_out_error(workload, &got, &peer->expected);
}

static oa_status time_call(const peer_state *peer, const peer_problem *problem, double estimate,
                           bench_timing *timing, oa_error *error) {
    const bench_workload *workload = &problem->workload;
    const int most_calls = bench_passes(workload) == OA_PASS_DECODE ? DECODE_CALLS_PER_RUN
                                                                    : bench_calls_per_run(workload);
    const int calls = (int)fmax(1, fmin(most_calls, longest_run_seconds / estimate));
    struct ggml_cgraph *graph = build_graph(problem, calls);
    double seconds[RUNS] = {0};
    double elapsed = 0;
    int runs = 0;
    for (; runs < RUNS && (runs < LEAST_RUNS || elapsed < budget_seconds); runs++) {
        CLI_TRY(time_graph(peer, graph, &seconds[runs], error));
        elapsed += seconds[runs];
        seconds[runs] /= calls;
    }
    *timing = bench_summarise(seconds, runs, calls);
    return OA_OK;
}

static oa_status measure(peer_state *peer, peer_problem *problem, cli_json *json, bool *is_wrong,
                         oa_error *error) {
    CLI_TRY(bench_turns_take(&peer->turns, BENCH_USE_NONE, error));
    CLI_TRY(peer_problem_describe(problem, peer->backend, error));
    cli_json_integer(json, "strip_rows", problem->strip_rows);
    CLI_TRY(bench_compute_expected(&problem->inputs, &peer->expected, error));
    CLI_TRY(bench_turns_take(&peer->turns, BENCH_USE_SHARED, error));
    CLI_TRY(peer_problem_upload(problem, peer->backend, error));
    struct ggml_cgraph *one_call = build_graph(problem, 1);
    double first_seconds = 0;
    CLI_TRY(time_graph(peer, one_call, &first_seconds, error)); /* compiles the pipeline */
    const double out_error = output_error(peer, problem);
    cli_json_number(json, "out_error", out_error);
    *is_wrong = isnan(out_error) || out_error > out_bound;
    if (*is_wrong) {
        return CLI_OTHER_FAILURE(error, "output error %.2e is above %.0e", out_error, out_bound);
    }
    double estimate = 0;
    bench_timing timing;
    CLI_TRY(bench_turns_take(&peer->turns, BENCH_USE_ALONE, error));
    CLI_TRY(time_graph(peer, one_call, &estimate, error));
    CLI_TRY(time_call(peer, problem, estimate, &timing, error));
    cli_json_number(json, "seconds", timing.median);
    cli_json_number(json, "min_seconds", timing.least);
    cli_json_number(json, "max_seconds", timing.most);
    cli_json_number(json, "first_result_seconds", first_seconds);
    return OA_OK;
}

static bool report_workload(peer_state *peer, const bench_workload *workload, cli_json *json) {
    peer_problem problem = {*workload, peer->strip_rows};
    oa_error error = {0};
    bool is_wrong = false;
    cli_json_begin_object(json, NULL);
    cli_json_text(json, "workload", workload->name);
    cli_json_text(json, "settings", peer->matrix_path);
    const oa_status status = measure(peer, &problem, json, &is_wrong, &error);
    if (status == OA_OK) {
        cli_json_text(json, "status", "ok");
    } else {
        const char *failure = is_wrong ? "wrong" : "failed";
        cli_json_text(json, "status", status == OA_ERROR_UNSUPPORTED ? "refused" : failure);
        cli_json_text(json, "message", error.message);
    }
    cli_json_end_object(json);
    fflush(stdout);
    peer_problem_destroy(&problem);
    return status == OA_OK;
}

static oa_status report_workloads(peer_state *peer, oa_error *error) {
    ggml_time_init();
    ggml_log_set(read_log, peer);
    if (ggml_backend_vk_get_device_count() == 0) {
        return CLI_OTHER_FAILURE(error, "ggml finds no GPU; GGML_VK_VISIBLE_DEVICES chooses one");
    }
    peer->backend = ggml_backend_vk_init(0);
    char device[256];
    ggml_backend_vk_get_device_description(0, device, sizeof device);

    cli_json json = cli_json_begin_report(JSON_FORMAT);
    cli_json_begin_object(&json, "device");
    cli_json_text(&json, "name", device);
    cli_json_text(&json, "ggml", ggml_version());
    cli_json_end_object(&json);
    cli_json_begin_array(&json, "results");
    bool all_measured = true;
    for (size_t i = 0; i < peer->request.count; i++) {
        all_measured = report_workload(peer, &peer->request.workloads[i], &json) && all_measured;
    }
    cli_json_end_array(&json);
    cli_json_end_object(&json);
    ggml_backend_free(peer->backend);
    return all_measured ? OA_OK : CLI_OTHER_FAILURE(error, "some workloads have no time");
}

static oa_status parse_and_run(peer_state *peer, char **arguments, oa_error *error) {
    peer->turns.file = -1;
    CLI_TRY(cli_parse_options(option_table, arguments, peer, error));
    if (peer->request.count == 0) {
        return CLI_BAD_INPUT(error, "name a workload or a --shape");
    }
    CLI_TRY(bench_request_complete(&peer->request, false, error));
    CLI_TRY(bench_turns_open(&peer->turns, peer->lock, error));
    return report_workloads(peer, error);
}

int main(int argc, char **argv) {
    if (argc < 2 || strcmp(argv[1], "--help") == 0) {
        puts("usage: omniattn-ggml-peer WORKLOAD... [OPTION]...\n");
        cli_print_options(option_table);
        return cli_exit_code(argc < 2 ? OA_ERROR_INVALID_ARGUMENT : OA_OK);
    }
    oa_error error = {0};
    peer_state *peer = cli_allocate(1, sizeof *peer, &error);
    const oa_status status = peer ? parse_and_run(peer, argv + 1, &error) : error.status;
    if (peer) {
        bench_turns_close(&peer->turns);
        bench_request_destroy(&peer->request);
    }
    if (status != OA_OK) {
        fprintf(stderr, "omniattn-ggml-peer: %s\n", error.message);
    }
    ggml_log_set(NULL, NULL);
    free(peer);
    return cli_exit_code(status);
}
