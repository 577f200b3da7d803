/* Compiles the CUDA kernels with NVRTC, which needs no GPU, and reads the assembler's report: a
 * tuned kernel must not spill or have its matrix products serialised.
 *
 * usage: cuda_compile_test              compiles the cases below
 *        cuda_compile_test CASE CUBIN   compiles one, and saves it for a disassembler
 *        cuda_compile_test --table      compiles only the rows of hopper's built-in table
 *        cuda_compile_test --mma        compiles all of mma's tiles that fill the registers */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../backends/cuda/device.h"
#include "../backends/cuda/kernel.h"
#include "problem.h"
#include "score_inputs.h"
#include "settings.h"
#include "tune/built_in.h"

enum { SKIPPED = 77, NEWEST_DRIVER = 13 };

typedef struct test_case {
    const char *name;
    const oa_cuda_kernel *kernel;
    int architecture;
    oa_plan_desc desc;
    oa_settings utility; /* in place of desc */
    oa_gradients backward;
} test_case;

/* clang-format off */
#define HOPPER(name, ...) {name, &oa_cuda_hopper, 90, {.q_heads = 1, __VA_ARGS__}}
#define BLACKWELL(name, ...) {"blackwell-" name, &oa_cuda_blackwell, 100, {.q_heads = 1, __VA_ARGS__}}
#define MMA(name, sm, ...) {name, &oa_cuda_mma, sm, {.q_heads = 1, __VA_ARGS__}}
#define PORTABLE(name, sm, ...) {name, &oa_cuda_portable, sm, {.q_heads = 1, __VA_ARGS__}}
#define UTILITY(name, sm, ...) {name, &oa_cuda_utility, sm, {0}, {{__VA_ARGS__}}}
#define BACKWARD(name, gradients, kernel, sm, ...) \
    {name, &oa_cuda_##kernel##_backward, sm, {.q_heads = 1, .passes = OA_PASS_BACKWARD, __VA_ARGS__}, {{0}}, gradients}
#define DQ(name, ...) BACKWARD("dq-" name, OA_QUERY_GRADIENTS, __VA_ARGS__)
#define DKV(name, ...) BACKWARD("dkv-" name, OA_KEY_GRADIENTS, __VA_ARGS__)
#define F32_QUERIES .dtype = OA_F32, .k_dtype = OA_F16, .v_dtype = OA_F16, .compute_dtype = OA_F16
#define DECODE .passes = OA_PASS_DECODE
#define CACHE(k, v) .k_dtype = (k), .v_dtype = (v)
#define BY_POSITION .mask = true, .mask_by_position = true
#define SCORE(text) .score = (text), .score_inputs = inputs, .score_input_count = sizeof inputs / sizeof *inputs
/* clang-format on */

static const oa_expr_input inputs[] = {
    {.name = "cap", .scalar_dtype = OA_F32},
    {.name = "n", .scalar_dtype = OA_I32},
    {.name = "on", .scalar_dtype = OA_BOOL},
    {.name = "slopes", .tensor = {.dtype = OA_F32, .rank = 1}},
    {.name = "table", .tensor = {.dtype = OA_F16, .rank = 2}},
    {.name = "flags", .tensor = {.dtype = OA_BOOL, .rank = 1}},
    {.name = "bytes", .tensor = {.dtype = OA_I8, .rank = 1}},
    {.name = "tiny", .tensor = {.dtype = OA_F8_E4M3, .rank = 1}},
    {.name = "wide", .tensor = {.dtype = OA_F64, .rank = 4}},
};

static const char every_operation[] =
    "i = (q * kv // n % 7 << n >> kv) ^ ~bytes[kv] | -abs(q_pos) & min(b, kv_pos);"
    "x = exp(score) + exp2(score) + log(score) + log2(score) + sqrt(score) + tanh(score);"
    "y = sigmoid(x) + erf(x) + pow(x, cap) + sin(x) / cos(x) + x // cap + x % cap + floor(x);"
    "on && !flags[int(y)] || y <= 1 ? max(tiny[i], wide[b, h, q, i]) / sqrt(score) : -inf";

/* Each row of hopper's tuning table, and each feature at the head sizes that leave least room. */
static const test_case cases[] = {
    HOPPER("d64", .dtype = OA_F16, .qk_dim = 64),
    HOPPER("d64-causal", .dtype = OA_BF16, .qk_dim = 64, .causal = true),
    HOPPER("d128", .dtype = OA_F16, .qk_dim = 128),
    HOPPER("d128-long", .dtype = OA_F16, .qk_dim = 128, .typical_q_len = 4096),
    HOPPER("d128-long-f32", F32_QUERIES, .qk_dim = 128, .sinks = true, .typical_q_len = 4096),
    HOPPER("d256", .dtype = OA_BF16, .qk_dim = 256),
    HOPPER("d192-v128", .dtype = OA_BF16, .qk_dim = 192, .v_dim = 128),
    HOPPER("d40-mask", .dtype = OA_F16, .qk_dim = 40, .mask = true),
    HOPPER("d128-mask", .dtype = OA_F16, .qk_dim = 128, .mask = true),
    HOPPER("d128-softcap", .dtype = OA_F16, .qk_dim = 128, .softcap = true),
    HOPPER("d128-one-row", .dtype = OA_F16, .qk_dim = 128, .typical_q_len = 1),
    HOPPER("d64-f32", F32_QUERIES, .qk_dim = 64),
    HOPPER("d128-f32", F32_QUERIES, .qk_dim = 128),
    HOPPER("d256-f32", F32_QUERIES, .qk_dim = 256),
    HOPPER("d256-f32-softcap", F32_QUERIES, .qk_dim = 256, .softcap = true),
    HOPPER("d256-mask-softcap", .dtype = OA_F16, .qk_dim = 256, .softcap = true, .mask = true),
    HOPPER("d128-alibi-sinks", .dtype = OA_F16, .qk_dim = 128, .alibi = true, .sinks = true),
    HOPPER("d128-bias", .dtype = OA_F16, .bias_dtype = OA_F32, .qk_dim = 128),
    HOPPER("d256-everything", .dtype = OA_BF16, .bias_dtype = OA_BF16, .qk_dim = 256,
           .softcap = true, .alibi = true, .sinks = true, .dropout = true, .mask = true),
    HOPPER("d128-alibi-expr", .dtype = OA_F16, .qk_dim = 128,
           SCORE("score - slopes[h] * abs(q_pos - kv_pos)")),
    HOPPER("d128-softcap-expr", .dtype = OA_F16, .qk_dim = 128, SCORE("cap * tanh(score / cap)")),
    HOPPER("d256-buckets-expr", .dtype = OA_BF16, .qk_dim = 256, .mask = true,
           SCORE("score + table[h, int(log2(abs(q_pos - kv_pos) / n) * cap)]")),
    PORTABLE("every-operation", 75, .dtype = OA_F32, .bias_dtype = OA_F32, .qk_dim = 8,
             .mask = true, .mask_block_q = 16, .mask_block_kv = 16, SCORE(every_operation)),
    HOPPER("d256-mask64", .dtype = OA_F16, .qk_dim = 256, .mask = true, .mask_block_q = 64),
    HOPPER("d128-position", .dtype = OA_F16, .qk_dim = 128, BY_POSITION),
    HOPPER("d256-position-softcap", .dtype = OA_F16, .qk_dim = 256, .softcap = true, BY_POSITION),
    HOPPER("d128-long-paged", .dtype = OA_F16, .qk_dim = 128, .page_size = 16,
           .typical_q_len = 4096),
    HOPPER("d128-packed-paged", .dtype = OA_F16, .qk_dim = 128, .page_size = 16, .packed = true),
    BLACKWELL("d128", .dtype = OA_BF16, .qk_dim = 128),
    BLACKWELL("d64-position-expr", F32_QUERIES, .qk_dim = 64, BY_POSITION, .packed = true,
              SCORE("cap * tanh(score / cap) - slopes[h] * abs(q_pos - kv_pos)")),
    BLACKWELL("d128-everything", .dtype = OA_F16, .bias_dtype = OA_F16, .qk_dim = 128,
              .softcap = true, .alibi = true, .sinks = true, .dropout = true, .mask = true),
    MMA("mma-d64", 80, .dtype = OA_F16, .qk_dim = 64),
    MMA("mma-d64-mask", 120, .dtype = OA_BF16, .qk_dim = 64, .mask = true),
    MMA("mma-d128", 120, .dtype = OA_BF16, .qk_dim = 128),
    MMA("mma-d128-mask", 100, .dtype = OA_F16, .qk_dim = 128, .mask = true),
    MMA("mma-d256-everything", 120, .dtype = OA_F16, .bias_dtype = OA_F16, .qk_dim = 256,
        .softcap = true, .alibi = true, .sinks = true, .dropout = true, BY_POSITION, .ring = true),
    MMA("mma-d128-quantised", 89, .dtype = OA_F16, CACHE(OA_Q8_0, OA_F8_E4M3), .qk_dim = 128,
        .page_size = 1, .packed = true),
    MMA("decode-d128-paged", 100, DECODE, .dtype = OA_F16, .qk_dim = 128, .page_size = 16),
    MMA("decode-d128-q8", 90, DECODE, .dtype = OA_F16, CACHE(OA_Q8_0, OA_Q8_0), .qk_dim = 128),
    MMA("decode-d128-quantised", 80, DECODE, .dtype = OA_BF16, CACHE(OA_F8_E4M3, OA_Q4_0),
        .qk_dim = 128, .sinks = true, .ring = true),
    MMA("decode-latent", 120, DECODE, .dtype = OA_BF16, .qk_dim = 576, .v_dim = 512,
        .packed = true),
    PORTABLE("decode-d32-everywhere", 75, DECODE, .dtype = OA_F32, CACHE(OA_F8_E4M3, OA_Q4_0),
             .qk_dim = 32, .page_size = 4, .packed = true, .ring = true, BY_POSITION),
    PORTABLE("d64-position16", 80, .dtype = OA_F16, .qk_dim = 64, BY_POSITION, .mask_block_kv = 16),
    PORTABLE("f32-d128-modifiers", 90, .dtype = OA_F32, .bias_dtype = OA_F16, .qk_dim = 128,
             .alibi = true, .sinks = true, .dropout = true),
    PORTABLE("bf16-d576-softcap", 120, .dtype = OA_BF16, .qk_dim = 576, .softcap = true),
    PORTABLE("mixed-d5-mask16", 75, .dtype = OA_F32, .k_dtype = OA_F16, .compute_dtype = OA_BF16,
             .qk_dim = 5, .mask = true, .mask_block_q = 16, .mask_block_kv = 16, .alignment = 2),
    DQ("d128-mask", hopper, 90, .dtype = OA_F16, .qk_dim = 128, .mask = true),
    DKV("d128-mask", hopper, 90, .dtype = OA_F16, .qk_dim = 128, .mask = true),
    DKV("d128-long", hopper, 90, .dtype = OA_F16, .qk_dim = 128, .typical_q_len = 4096),
    DQ("d64-long", hopper, 90, .dtype = OA_F16, .qk_dim = 64, .typical_q_len = 4096),
    DKV("d64", hopper, 90, .dtype = OA_BF16, .qk_dim = 64),
    DKV("d64-atomics", hopper, 90, .dtype = OA_F16, .qk_dim = 64, .atomics = true),
    DKV("d128-atomics", hopper, 90, .dtype = OA_F16, .qk_dim = 128, .atomics = true),
    DKV("d128-mask-atomics", hopper, 90, .dtype = OA_F16, .qk_dim = 128, .atomics = true,
        .mask = true, .kernel_settings = "sums_dq=1"),
    DKV("d64-ordered", hopper, 90, .dtype = OA_F16, .qk_dim = 64, .kernel_settings = "sums_dq=2"),
    DKV("d128-ordered", hopper, 90, .dtype = OA_F16, .qk_dim = 128, .kernel_settings = "sums_dq=2"),
    DKV("d128-packed-ordered", hopper, 90, .dtype = OA_BF16, .qk_dim = 128, .packed = true,
        .kernel_settings = "sums_dq=2"),
    DKV("d128-packed-atomics", hopper, 90, .dtype = OA_BF16, .qk_dim = 128, .atomics = true,
        .packed = true),
    DKV("d256", hopper, 90, .dtype = OA_BF16, .qk_dim = 256),
    DQ("d256-everything", hopper, 90, F32_QUERIES, .bias_dtype = OA_F32, .qk_dim = 256,
       .softcap = true, .alibi = true, .dropout = true, .bias_gradient = true),
    DQ("mma-d128", mma, 100, .dtype = OA_BF16, .qk_dim = 128),
    DQ("mma-d128-mask", mma, 120, .dtype = OA_F16, .qk_dim = 128, .mask = true),
    DKV("mma-d128", mma, 100, .dtype = OA_F16, .qk_dim = 128),
    DKV("mma-d128-bf16", mma, 80, .dtype = OA_BF16, .qk_dim = 128),
    DKV("mma-d128-bf16-sm120", mma, 120, .dtype = OA_BF16, .qk_dim = 128),
    DKV("mma-d128-mask", mma, 89, .dtype = OA_F16, .qk_dim = 128, .mask = true),
    DKV("mma-d128-bf16-mask", mma, 120, .dtype = OA_BF16, .qk_dim = 128, .mask = true),
    DKV("mma-d64", mma, 80, .dtype = OA_F16, .qk_dim = 64),
    DKV("mma-d64-bf16", mma, 89, .dtype = OA_BF16, .qk_dim = 64),
    DKV("mma-d64-sm120", mma, 120, .dtype = OA_F16, .qk_dim = 64),
    DKV("mma-d64-mask", mma, 100, .dtype = OA_BF16, .qk_dim = 64, .mask = true),
    DQ("mma-d64-mask", mma, 89, .dtype = OA_F16, .qk_dim = 64, .mask = true),
    DQ("mma-d64", mma, 120, .dtype = OA_F16, .qk_dim = 64),
    DQ("mma-d256-everything", mma, 80, F32_QUERIES, .bias_dtype = OA_F32, .qk_dim = 256,
       .softcap = true, .alibi = true, .dropout = true, .bias_gradient = true),
    DKV("mma-d128-softcap-position", mma, 80, .dtype = OA_F16, .qk_dim = 128, .softcap = true,
        BY_POSITION, .packed = true),
    DKV("mma-d256", mma, 89, .dtype = OA_BF16, .qk_dim = 256),
    DQ("d5-everything", portable, 75, .dtype = OA_F32, .bias_dtype = OA_F16, .qk_dim = 5,
       .alignment = 4, .bias_gradient = true, .mask = true, .mask_block_q = 16,
       SCORE("score * table[h, q - kv]")),
    DKV("d40-position", portable, 120, .dtype = OA_BF16, .qk_dim = 40, BY_POSITION, .packed = true,
        .mask_block_kv = 16),
    UTILITY("dense-f16", 90, 128, 128, OA_MASK_FROM_DENSE, OA_F16),
    UTILITY("dense-f32", 120, 1024, 64, OA_MASK_FROM_DENSE, OA_F32),
    UTILITY("dense-bool", 75, 16, 16, OA_MASK_FROM_DENSE, OA_BOOL),
    UTILITY("kinds", 90, 128, 128, OA_MASK_FROM_KINDS, OA_DTYPE_NONE),
    UTILITY("ranges", 90, 128, 128, OA_MASK_FROM_RANGES, OA_I32),
    UTILITY("schedule", 90, 0, 0, OA_SCHEDULE),
    UTILITY("merge-splits", 90, 0, 0, OA_MERGE_SPLITS),
    UTILITY("kv-append", 75, 0, 0, OA_KV_APPEND),
    UTILITY("merge", 120, 0, 0, OA_MERGE),
    UTILITY("row-terms", 90, 0, 0, OA_ROW_TERMS),
    UTILITY("sink-gradients", 90, 0, 0, OA_SINK_GRADIENTS),
    UTILITY("query-gradients", 90, 0, 0, OA_QUERY_GRADIENTS_OF_SUMS),
    UTILITY("zero", 90, 0, 0, OA_ZERO),
    UTILITY("columns", 90, 0, 0, OA_MASK_COLUMNS),
};

static uint32_t shared_bytes_of(int architecture) {
    const uint32_t kilobytes = architecture == 90 || architecture == 100 ? 227
                               : architecture == 80                      ? 163
                               : architecture == 75                      ? 64
                                                                         : 99;
    return kilobytes << 10;
}

static oa_status choose_program(const test_case *test, oa_program *program, oa_error *error) {
    if (test->kernel == &oa_cuda_utility) {
        *program = (oa_program){.kernel = &test->kernel->base, .settings = test->utility};
        return OA_OK;
    }
    oa_cuda_device cuda = {.architecture = test->architecture};
    const oa_device device = {.native = &cuda, .shared_bytes = shared_bytes_of(test->architecture)};
    oa_problem problem;
    oa_status status = oa_problem_from_desc(&test->desc, &problem, error);
    problem.structure.decode = test->desc.passes == OA_PASS_DECODE;
    problem.structure.backward = test->backward;
    problem.structure.bias_gradient = test->desc.bias_gradient;
    *program = (oa_program){.kernel = &test->kernel->base, .structure = problem.structure};
    oa_score_names names;
    if (status == OA_OK) {
        status =
            oa_score_from_desc(&test->desc, test->backward, NULL, &program->score, &names, error);
    }
    if (status == OA_OK) {
        status = oa_settings_parse(program->kernel, test->desc.kernel_settings, &program->settings,
                                   error);
    }
    if (status == OA_OK) {
        status = program->kernel->configure(&device, &problem, &program->settings, error);
    }
    return status;
}

static int occurrences(const char *text, const char *part) {
    int found = 0;
    for (text = strstr(text, part); text != NULL; text = strstr(text + 1, part)) {
        found++;
    }
    return found;
}

/* NULL if there is none. */
static const char *fault_in_report(const char *log) {
    const int functions = occurrences(log, "bytes stack frame");
    if (functions == 0 ||
        occurrences(log, " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads") !=
            functions) {
        return "it spills";
    }
    if (strstr(log, "serialized") != NULL) {
        return "its products are serialised";
    }
    if (strstr(log, "Performance Loss") != NULL || strstr(log, "warning") != NULL) {
        return "the compiler warns";
    }
    return NULL;
}

static bool save(const oa_cubin *cubin, const char *path) {
    FILE *file = fopen(path, "wb");
    if (file == NULL) {
        return false;
    }
    const bool written = fwrite(cubin->code, 1, cubin->bytes, file) == cubin->bytes;
    return fclose(file) == 0 && written;
}

static bool passes(const oa_nvrtc *nvrtc, const test_case *test, const char *cubin_path) {
    oa_error error = {0};
    oa_program program;
    oa_cubin cubin = {0};
    const char *fault = NULL;
    if (choose_program(test, &program, &error) != OA_OK ||
        oa_nvrtc_compile(nvrtc, &program, test->architecture, &cubin, &error) != OA_OK) {
        fault = error.message;
    } else if (cubin_path != NULL && !save(&cubin, cubin_path)) {
        fault = "the cubin cannot be saved";
    } else if (strcmp(test->kernel->base.name, "portable") != 0) {
        fault = fault_in_report(cubin.log);
    }
    printf("%s %s, sm_%d: %s\n", test->kernel->base.name, test->name, test->architecture,
           fault != NULL ? fault : "ok");
    if (cubin.log != NULL && (fault != NULL || cubin_path != NULL)) {
        puts(cubin.log);
    }
    oa_cubin_free(&cubin);
    oa_score_destroy(program.score);
    return fault == NULL;
}

typedef struct tally {
    int passed;
    int failed;
} tally;

static void count(tally *results, bool has_passed) {
    results->passed += has_passed;
    results->failed += !has_passed;
}

static void survey_mma_chips(const oa_nvrtc *nvrtc, oa_plan_desc desc, tally *results) {
    static const int architectures[] = {80, 89, 90, 100, 120};
    static const char *const prefixes[] = {"", "dq-", "dkv-"};
    for (int gradients = OA_NO_GRADIENTS; gradients <= OA_KEY_GRADIENTS; gradients++) {
        char name[64];
        snprintf(name, sizeof name, "%sd%d-%s%s", prefixes[gradients], desc.qk_dim,
                 oa_dtype_name(desc.dtype), desc.mask ? "-mask" : "");
        const bool is_forward = gradients == OA_NO_GRADIENTS;
        desc.passes = is_forward ? OA_PASS_PREFILL : OA_PASS_BACKWARD;
        for (size_t i = 0; i < sizeof architectures / sizeof *architectures; i++) {
            const test_case test = {.name = name,
                                    .kernel = is_forward ? &oa_cuda_mma : &oa_cuda_mma_backward,
                                    .architecture = architectures[i],
                                    .desc = desc,
                                    .backward = (oa_gradients)gradients};
            count(results, passes(nvrtc, &test, NULL));
        }
    }
}

static bool has_same_code(const oa_built_in_row *a, const oa_built_in_row *b) {
    return a->dim == b->dim && (a->pattern == OA_MASKED) == (b->pattern == OA_MASKED) &&
           strcmp(a->settings, b->settings) == 0;
}

/* The cases above take the rules' settings, which a built-in table overrides. */
static void survey_rows(const oa_nvrtc *nvrtc, const oa_built_in_row *rows, tally *results) {
    for (const oa_built_in_row *row = rows; row->settings != NULL; row++) {
        const oa_built_in_row *first = rows;
        while (!has_same_code(first, row)) {
            first++;
        }
        const test_case test = HOPPER(
            row->settings, .dtype = OA_BF16, .qk_dim = row->dim, .mask = row->pattern == OA_MASKED,
            .kernel_settings = row->settings, .causal = row->pattern == OA_CAUSAL,
            .typical_q_len = row->extent == OA_LONG ? 4096 : 1024);
        if (first == row) {
            count(results, passes(nvrtc, &test, NULL));
        }
    }
}

static void survey_mma(const oa_nvrtc *nvrtc, tally *results) {
    for (int variant = 0; variant < 8; variant++) {
        const oa_plan_desc desc = {.q_heads = 1,
                                   .qk_dim = variant & 4 ? 128 : 64,
                                   .dtype = variant & 2 ? OA_BF16 : OA_F16,
                                   .mask = variant & 1};
        survey_mma_chips(nvrtc, desc, results);
    }
}

int main(int argc, char **argv) {
    oa_error error = {0};
    oa_nvrtc nvrtc = {0};
    if (oa_nvrtc_open(&nvrtc, NEWEST_DRIVER, &error) != OA_OK) {
        const char *required = getenv("OMNIATTN_REQUIRE");
        puts(error.message);
        return required != NULL && strstr(required, "nvrtc") != NULL ? EXIT_FAILURE : SKIPPED;
    }
    tally results = {0};
    if (argc == 2 && strcmp(argv[1], "--mma") == 0) {
        survey_mma(&nvrtc, &results);
    } else if (argc != 2) {
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
            if (argc != 3 || strcmp(argv[1], cases[i].name) == 0) {
                count(&results, passes(&nvrtc, &cases[i], argc == 3 ? argv[2] : NULL));
            }
        }
    }
    for (const oa_built_in_table *table = oa_built_in_tables; table->chip != NULL; table++) {
        if (strcmp(table->kernel, "hopper") == 0 &&
            (argc == 1 || strcmp(argv[1], "--table") == 0)) {
            survey_rows(&nvrtc, table->rows, &results);
        }
    }
    oa_nvrtc_close(&nvrtc);
    printf("%d passed, %d failed\n", results.passed, results.failed);
    return results.passed > 0 && results.failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
