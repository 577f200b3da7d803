/* The workloads that a command line names, and the user's own mask for them. */
#ifndef BENCH_REQUEST_H
#define BENCH_REQUEST_H

#include "expr_inputs.h"
#include "workload.h"

/* It starts as all zero. */
typedef struct bench_request {
    bench_workload workloads[CLI_MAX_REPEATS];
    size_t count;
    oa_dtype dtype;
    const char *mask_text;
    const char *mask_path;
    cli_expr_options named;
    bool allow_slow;
    /* The mask's, and then those of --tensor. */
    cli_input_file files[1 + CLI_MAX_REPEATS];
    cli_expr_inputs *inputs;
} bench_request;

/* A cli_parse_fn for a bench_request. */
oa_status bench_request_add(const char *text, void *field, oa_error *error);

/* Rows of an option table, for a bench_request at offset `at`. */
/* clang-format off */
#define BENCH_REQUEST_OPTION_ROWS(at, without_any)                                                \
    {"WORKLOAD", NULL, bench_request_add, (at),                                                   \
     "NAME[,VARIANT]... with a name from `bench --list`; " without_any, CLI_REPEATED},            \
    {"--shape", "SHAPE", bench_request_add, (at),                                                 \
     "B,HQ,HKV,LQ,LKV,D[,VARIANT]..., such as causal, kv=q8_0 or backward", CLI_REPEATED},        \
    {"--dtype", "TYPE", cli_parse_dtype, (at) + offsetof(bench_request, dtype),                   \
     "f16 (the default), bf16 or f32, for workloads that name none"},                             \
    {"--mask", "EXPR", cli_parse_text, (at) + offsetof(bench_request, mask_text),                 \
     "a mask for every workload: an expression, true where visible"},                             \
    {"--mask-file", "F", cli_parse_text, (at) + offsetof(bench_request, mask_path),               \
     "likewise a saved mask, or booleans [batch, heads, queries, keys]"},                         \
    CLI_EXPR_OPTION_ROWS((at) + offsetof(bench_request, named)),                                  \
    {"--allow-slow", NULL, cli_parse_switch, (at) + offsetof(bench_request, allow_slow),          \
     "run large workloads even on a software device"}
/* clang-format on */

/* After parsing: adds the default workloads if none is named, gives each its dtype and the user's
 * mask, and refuses what a software device would take too long for. */
oa_status bench_request_complete(bench_request *request, bool is_software, oa_error *error);
void bench_request_destroy(bench_request *request);

#endif
