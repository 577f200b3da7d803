/* omniattn run: files become a problem on the host, which a device turns into results. */
#ifndef CLI_RUN_H
#define CLI_RUN_H

#include "device.h"
#include "expr_inputs.h"
#include "mask_options.h"
#include "output_files.h"

enum {
    RUN_Q,
    RUN_K,
    RUN_V,
    RUN_ALIBI,
    RUN_BIAS,
    RUN_SINKS,
    RUN_K_SCALE,
    RUN_V_SCALE,
    RUN_DOUT,
    RUN_DLSE,
    RUN_KV_LENS,
    RUN_Q_STARTS,
    RUN_KV_STARTS,
    RUN_MASK,
    RUN_INPUTS
};
enum { RUN_FILES = RUN_INPUTS + CLI_MAX_REPEATS }; /* those of --tensor come last */
enum { RUN_OUT, RUN_LSE, RUN_ROW_MAX, RUN_DQ, RUN_DK, RUN_DV, RUN_FIXED_OUTPUTS };
enum { RUN_MAX_NAMED_GRADIENTS = 2 + OA_MAX_SCORE_GRADIENTS }; /* with the bias and the sinks */
enum { RUN_OUTPUTS = RUN_FIXED_OUTPUTS + RUN_MAX_NAMED_GRADIENTS }; /* those of --grad come last */
enum { RUN_OPERANDS = RUN_V + 1, RUN_CONVERTED = RUN_DLSE + 1 };

/* The axes of Q, K, V and the output. A mask has keys in place of dim. */
enum { RUN_BATCH, RUN_HEADS, RUN_TOKENS, RUN_DIM };

typedef struct run_window {
    bool given;
    oa_optional_i32 left;
    oa_optional_i32 right;
} run_window;

typedef struct run_seed {
    bool given;
    uint64_t value;
} run_seed;

typedef struct run_kv_dtypes {
    oa_dtype k;
    oa_dtype v;
} run_kv_dtypes;

typedef struct run_options {
    const char *inputs[RUN_INPUTS];
    const char *outputs[RUN_FIXED_OUTPUTS];
    cli_text_list gradients; /* NAME=F */
    cli_device_choice device;
    const char *kernel;
    const char *cache;
    uint32_t pass; /* 0 for those that the rows need */
    oa_dtype dtype;
    run_kv_dtypes kv_dtypes;
    int32_t page_size;
    int32_t kv_splits;
    bool ring;
    bool batch_invariant;
    oa_optional_f32 scale;
    oa_optional_f32 softcap;
    oa_optional_f32 dropout;
    run_seed seed;
    oa_optional_i32 q_offset;
    bool causal;
    run_window window;
    const char *score;
    cli_expr_options named;
    cli_mask_options mask;
    bool mask_by_position;
    bool json;
} run_options;

/* An input of floats, contiguous and rounded. An absent one has no dtype. */
typedef struct run_operand {
    oa_dtype dtype;
    int64_t shape[NPY_MAX_RANK];
    void *data;
    size_t bytes;
} run_operand;

typedef struct run_integers {
    int32_t *values; /* NULL if not given */
    int64_t count;
} run_integers;

typedef struct run_problem {
    run_operand operands[RUN_CONVERTED];
    /* The batch, the query heads, and the most rows and keys that a sequence may have. */
    int64_t scores[NPY_MAX_RANK];
    int64_t slots;        /* the tokens of K's file */
    run_integers kv_lens; /* for each sequence, or one that all share */
    run_integers q_starts;
    run_integers kv_starts;
    run_integers page_table; /* with which K, V and their scales are pools */
    cli_expr_inputs *named;
    oa_mask *mask; /* NULL if not given or empty */
    /* For each output from RUN_DQ on, the file whose gradient it is. Forward alone has none. */
    int gradient_files[RUN_OUTPUTS - RUN_DQ];
    int gradient_count;
} run_problem;

oa_status run_check_backward_options(const run_options *options, oa_error *error);

/* Checks the files against each other and converts them, releasing each one's data when done.
 * Destroy the problem after a failure too. */
oa_status run_problem_load(run_problem *problem, const run_options *options, cli_input_file *files,
                           oa_error *error);
void run_problem_destroy(run_problem *problem);

/* Steps of loading, in their order. */
oa_status run_load_sequences(run_problem *problem, const run_options *options,
                             const cli_input_file *files, oa_error *error);
oa_status run_load_modifiers(run_problem *problem, cli_input_file *files, oa_error *error);
oa_status run_load_mask(run_problem *problem, const run_options *options,
                        const cli_input_file *files, oa_error *error);
oa_status run_load_gradients(run_problem *problem, const run_options *options,
                             const cli_input_file *files, oa_error *error);
oa_status run_load_operands(run_problem *problem, const run_options *options, cli_input_file *files,
                            oa_error *error);
oa_status run_divide_into_pages(run_problem *problem, int32_t page_size, oa_error *error);

/* The rows and keys of one sequence. */
int32_t run_q_len(const run_problem *problem, int64_t sequence);
int32_t run_kv_len(const run_problem *problem, int64_t sequence);

/* What ran. It outlasts the plan. */
typedef struct run_summary {
    char kernel[64];
    char decode_base[64];
    int32_t kv_splits;
    char settings[1024];
    char passed_over[4096];
    uint64_t dispatches;
    cli_block plan_block;
    double plan_seconds;
    double seconds;
} run_summary;

typedef struct run_summaries {
    run_summary forward;
    run_summary backward;
} run_summaries;

/* Fills the values of the outputs that have a path, whose shapes must be set. */
oa_status run_compute(oa_device *device, const run_options *options, const run_problem *problem,
                      cli_output_file *outputs, run_summaries *summaries, oa_error *error);

void run_report(const run_options *options, const cli_device *device, const run_problem *problem,
                const run_summaries *summaries);

#endif
