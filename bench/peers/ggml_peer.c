/* Times the flash attention of an installed ggml's Vulkan backend, through its own interface: f32 Q
 * and output, f16, q8_0 or q4_0 K and V, and a dense f16 mask. Data, check and JSON are those of
 * omniattn bench.
 *
 * usage: omniattn-ggml-peer WORKLOAD|SHAPE...
 */
#include <ggml-alloc.h>
#include <ggml-vulkan.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "catalogue.h"
#include "check.h"
#include "json.h"
#include "timing.h"

enum { JSON_FORMAT = 1, RUNS = 12, LEAST_RUNS = 4, CHUNK_ELEMENTS = 1 << 22 };
enum { CONTEXT_BYTES = 1 << 20, MASK_ROW_PADDING = 64, F16_MINUS_INFINITY = 0xFC00 };

/* The wall clock also counts recording and submitting. ggml submits as it records, so in a long
 * graph both overlap the device's work. */
enum { DECODE_CALLS_PER_RUN = 500 };

/* Slow paths get fewer calls a run and fewer runs. */
static const double longest_run_seconds = 0.05;
static const double budget_seconds = 0.3;

/* This shows only that ggml got the right problem: it need not meet omniattn's bounds. */
static const double out_bound = 2e-2;

typedef struct peer_state {
    ggml_backend_t backend;
    char matrix_path[32];
    bench_samples expected;
    ggml_fp16_t halves[CHUNK_ELEMENTS];
    float floats[CHUNK_ELEMENTS];
} peer_state;

typedef struct peer_problem {
    bench_workload workload;
    bench_inputs inputs;
    struct ggml_context *context;
    ggml_backend_buffer_t buffer;
    struct ggml_tensor *q;
    struct ggml_tensor *mask;
    struct ggml_tensor *k[BENCH_MAX_CACHES];
    struct ggml_tensor *v[BENCH_MAX_CACHES];
    struct ggml_tensor *out[BENCH_MAX_CACHES];
} peer_problem;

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

/* GGML_TYPE_COUNT if this program does not offer it. */
static enum ggml_type type_of(oa_dtype dtype) {
    switch (dtype) {
        case OA_F16:
            return GGML_TYPE_F16;
        case OA_Q8_0:
            return GGML_TYPE_Q8_0;
        case OA_Q4_0:
            return GGML_TYPE_Q4_0;
        default:
            return GGML_TYPE_COUNT;
    }
}

static struct ggml_tensor *new_cache(const peer_problem *problem, bench_part part) {
    const bench_workload *workload = &problem->workload;
    return ggml_new_tensor_4d(problem->context, type_of(problem->inputs.parts[part].dtype),
                              problem->inputs.columns[part], workload->kv_len, workload->kv_heads,
                              workload->batch);
}

static void describe_tensors(peer_problem *problem) {
    const bench_workload *workload = &problem->workload;
    struct ggml_context *context = problem->context;
    problem->q = ggml_new_tensor_4d(context, GGML_TYPE_F32, workload->dim, workload->q_len,
                                    workload->q_heads, workload->batch);
    if (workload->mask != BENCH_MASK_NONE) {
        /* Older versions demand the padding. */
        const int64_t rows = GGML_PAD((int64_t)workload->q_len, MASK_ROW_PADDING);
        problem->mask = ggml_new_tensor_2d(context, GGML_TYPE_F16, workload->kv_len, rows);
    }
    for (int cache = 0; cache < bench_cache_count(workload); cache++) {
        struct ggml_tensor *k = new_cache(problem, BENCH_K);
        problem->k[cache] = k;
        problem->v[cache] = workload->latent
                                ? ggml_view_4d(context, k, workload->v_dim, k->ne[1], k->ne[2],
                                               k->ne[3], k->nb[1], k->nb[2], k->nb[3], 0)
                                : new_cache(problem, BENCH_V);
        problem->out[cache] = ggml_flash_attn_ext(
            context, problem->q, problem->k[cache], problem->v[cache], problem->mask,
            1 / sqrtf((float)workload->dim), 0, workload->softcap);
        ggml_flash_attn_ext_set_prec(problem->out[cache], GGML_PREC_F32);
    }
}

static size_t chunk_at(size_t first, size_t total) {
    return total - first < CHUNK_ELEMENTS ? total - first : CHUNK_ELEMENTS;
}

static void upload_q(peer_state *peer, const bench_noise *noise, struct ggml_tensor *q) {
    const size_t total = (size_t)ggml_nelements(q);
    for (size_t first = 0; first < total; first += CHUNK_ELEMENTS) {
        const size_t count = chunk_at(first, total);
        bench_noise_fill(noise, first, count, peer->halves);
        ggml_fp16_to_fp32_row(peer->halves, peer->floats, (int64_t)count);
        ggml_backend_tensor_set(q, peer->floats, first * sizeof(float), count * sizeof(float));
    }
}

static void upload_caches(peer_state *peer, const bench_noise *noise,
                          struct ggml_tensor *const *caches, int cache_count) {
    const size_t total = (size_t)ggml_nelements(caches[0]);
    for (size_t first = 0; first < total; first += CHUNK_ELEMENTS) {
        const size_t count = chunk_at(first, total);
        bench_noise_fill(noise, first, count, peer->halves);
        for (int cache = 0; cache < cache_count; cache++) {
            ggml_backend_tensor_set(caches[cache], peer->halves,
                                    oa_dtype_bytes(noise->dtype, first),
                                    oa_dtype_bytes(noise->dtype, count));
        }
    }
}

static void fill_mask_row(const bench_workload *workload, size_t row, ggml_fp16_t *to) {
    for (int32_t key = 0; key < workload->kv_len; key++) {
        to[key] = F16_MINUS_INFINITY;
    }
    if (row < (size_t)workload->q_len) {
        const bench_keys keys = bench_visible_keys(workload, 0, (int32_t)row);
        memset(to + keys.begin, 0, (size_t)(keys.end - keys.begin) * sizeof *to);
    }
}

static void upload_mask(peer_state *peer, const peer_problem *problem) {
    const size_t kv_len = (size_t)problem->workload.kv_len;
    const size_t rows = (size_t)problem->mask->ne[1];
    for (size_t first = 0; first < rows;) {
        size_t count = 0;
        for (; first + count < rows && (count + 1) * kv_len <= CHUNK_ELEMENTS; count++) {
            fill_mask_row(&problem->workload, first + count, peer->halves + count * kv_len);
        }
        ggml_backend_tensor_set(problem->mask, peer->halves, first * problem->mask->nb[1],
                                count * problem->mask->nb[1]);
        first += count;
    }
}

static oa_status check_expressible(const bench_workload *workload, oa_error *error) {
    if (bench_is_backward(workload)) {
        return CLI_FAIL(error, OA_ERROR_UNSUPPORTED, "this program runs ggml only forward");
    }
    if (workload->alibi) {
        return CLI_FAIL(error, OA_ERROR_UNSUPPORTED, "this program does not give ggml ALiBi");
    }
    if (!bench_is_contiguous(workload)) {
        return CLI_FAIL(error, OA_ERROR_UNSUPPORTED,
                        "this program gives ggml only contiguous sequences of one length");
    }
    if (type_of(bench_k_dtype(workload)) == GGML_TYPE_COUNT ||
        type_of(bench_v_dtype(workload)) == GGML_TYPE_COUNT) {
        return CLI_FAIL(error, OA_ERROR_UNSUPPORTED, "K and V must be f16, q8_0 or q4_0");
    }
    if (workload->kv_len > CHUNK_ELEMENTS) {
        return CLI_BAD_INPUT(error, "%d keys are above %d", workload->kv_len, CHUNK_ELEMENTS);
    }
    return OA_OK;
}

static oa_status create_problem(peer_state *peer, peer_problem *problem, oa_error *error) {
    CLI_TRY(check_expressible(&problem->workload, error));
    CLI_TRY(bench_inputs_create(&problem->inputs, &problem->workload, error));
    problem->context = ggml_init((struct ggml_init_params){CONTEXT_BYTES, NULL, true});
    describe_tensors(problem);
    if (!ggml_backend_supports_op(peer->backend, problem->out[0])) {
        return CLI_FAIL(error, OA_ERROR_UNSUPPORTED, "ggml declines this problem");
    }
    problem->buffer = ggml_backend_alloc_ctx_tensors(problem->context, peer->backend);
    if (!problem->buffer) {
        return CLI_OTHER_FAILURE(error, "ggml could not allocate the tensors");
    }
    const int caches = bench_cache_count(&problem->workload);
    upload_q(peer, &problem->inputs.q, problem->q);
    upload_caches(peer, &problem->inputs.parts[BENCH_K], problem->k, caches);
    if (!problem->workload.latent) {
        upload_caches(peer, &problem->inputs.parts[BENCH_V], problem->v, caches);
    }
    if (problem->mask) {
        upload_mask(peer, problem);
    }
    return OA_OK;
}

/* One graph holds all the calls of a run, so that ggml pays for one wait. */
static struct ggml_cgraph *build_graph(const peer_problem *problem, int calls) {
    const int caches = bench_cache_count(&problem->workload);
    struct ggml_cgraph *graph = ggml_new_graph(problem->context);
    for (int call = 0; call < calls; call++) {
        if (call < caches) {
            ggml_build_forward_expand(graph, problem->out[call]);
        } else {
            ggml_graph_add_node(graph, problem->out[call % caches]);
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

static oa_status check_output(peer_state *peer, const peer_problem *problem, double *out_error,
                              oa_error *error) {
    const bench_workload *workload = &problem->workload;
    const struct ggml_tensor *out = problem->out[0]; /* [batch, token, head, dim] */
    CLI_TRY(bench_compute_expected(&problem->inputs, &peer->expected, error));
    bench_samples got = peer->expected;
    for (bench_sample *sample = got.samples; sample < got.samples + got.count; sample++) {
        const size_t offset = (size_t)(sample->head / workload->q_heads) * out->nb[3] +
                              (size_t)sample->row * out->nb[2] +
                              (size_t)(sample->head % workload->q_heads) * out->nb[1];
        ggml_backend_tensor_get(out, sample->out, offset, out->nb[1]);
    }
    *out_error = bench_out_error(workload, &got, &peer->expected);
    return *out_error <= out_bound
               ? OA_OK
               : CLI_OTHER_FAILURE(error, "output error %.2e is above %.0e", *out_error, out_bound);
}

static oa_status time_call(const peer_state *peer, const peer_problem *problem, double estimate,
                           double *median, oa_error *error) {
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
    *median = bench_summarise(seconds, runs, calls).median;
    return OA_OK;
}

static oa_status measure(peer_state *peer, const char *name, peer_problem *problem, cli_json *json,
                         oa_error *error) {
    CLI_TRY(bench_workload_parse(name, &problem->workload, error));
    CLI_TRY(create_problem(peer, problem, error));
    struct ggml_cgraph *one_call = build_graph(problem, 1);
    double seconds = 0;
    double out_error = 0;
    CLI_TRY(time_graph(peer, one_call, &seconds, error)); /* compiles the pipeline */
    CLI_TRY(check_output(peer, problem, &out_error, error));
    CLI_TRY(time_graph(peer, one_call, &seconds, error));
    CLI_TRY(time_call(peer, problem, seconds, &seconds, error));
    cli_json_number(json, "seconds", seconds);
    cli_json_number(json, "out_error", out_error);
    return OA_OK;
}

static bool report_workload(peer_state *peer, const char *name, cli_json *json) {
    peer_problem problem = {0};
    oa_error error = {0};
    cli_json_begin_object(json, NULL);
    cli_json_text(json, "workload", name);
    cli_json_text(json, "settings", peer->matrix_path);
    const bool measured = measure(peer, name, &problem, json, &error) == OA_OK;
    cli_json_text(json, "status", measured ? "ok" : "failed");
    if (!measured) {
        cli_json_text(json, "message", error.message);
    }
    cli_json_end_object(json);
    fflush(stdout);
    ggml_backend_buffer_free(problem.buffer);
    ggml_free(problem.context);
    bench_inputs_destroy(&problem.inputs);
    return measured;
}

static oa_status report_workloads(peer_state *peer, char **names, oa_error *error) {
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
    for (; *names; names++) {
        all_measured = report_workload(peer, *names, &json) && all_measured;
    }
    cli_json_end_array(&json);
    cli_json_end_object(&json);
    ggml_backend_free(peer->backend);
    return all_measured ? OA_OK : CLI_OTHER_FAILURE(error, "some workloads have no time");
}

int main(int argc, char **argv) {
    if (argc < 2 || argv[1][0] == '-') {
        fputs("usage: omniattn-ggml-peer WORKLOAD|SHAPE...\n", stderr);
        return cli_exit_code(OA_ERROR_INVALID_ARGUMENT);
    }
    oa_error error = {0};
    peer_state *peer = cli_allocate(1, sizeof *peer, &error);
    const oa_status status = peer ? report_workloads(peer, argv + 1, &error) : error.status;
    if (status != OA_OK) {
        fprintf(stderr, "omniattn-ggml-peer: %s\n", error.message);
    }
    ggml_log_set(NULL, NULL);
    free(peer);
    return cli_exit_code(status);
}
