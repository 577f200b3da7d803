/* The options and the steps of `omniattn run`. */
#include "run.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cache_file.h"
#include "commands.h"

enum { UNBOUNDED = -1 };

static oa_status parse_window(const char *text, void *field, oa_error *error) {
    int32_t sides[2];
    CLI_TRY(cli_read_integers(text, 2, UNBOUNDED, INT32_MAX, sides, NULL, error));
    run_window *window = field;
    window->given = true;
    if (sides[0] != UNBOUNDED) {
        window->left = (oa_optional_i32)OA_GIVEN(sides[0]);
    }
    if (sides[1] != UNBOUNDED) {
        window->right = (oa_optional_i32)OA_GIVEN(sides[1]);
    }
    return OA_OK;
}

static oa_status parse_softcap(const char *text, void *field, oa_error *error) {
    const oa_optional_f32 *cap = field;
    CLI_TRY(cli_parse_f32(text, field, error));
    return cap->value > 0 ? OA_OK : CLI_BAD_INPUT(error, "the soft cap must be positive");
}

static oa_status parse_dropout(const char *text, void *field, oa_error *error) {
    const oa_optional_f32 *share = field;
    CLI_TRY(cli_parse_f32(text, field, error));
    if (share->value < 0 || share->value >= 1) {
        return CLI_BAD_INPUT(error, "the share must be at least 0 and less than 1");
    }
    return OA_OK;
}

static oa_status parse_seed(const char *text, void *field, oa_error *error) {
    char *end = NULL;
    errno = 0;
    *(run_seed *)field = (run_seed){true, strtoull(text, &end, 10)};
    if (!isdigit((unsigned char)*text) || *end != '\0' || errno == ERANGE) {
        return CLI_BAD_INPUT(error, "expected an integer from 0 to 2^64 - 1");
    }
    return OA_OK;
}

static oa_status parse_kv_dtypes(const char *text, void *field, oa_error *error) {
    run_kv_dtypes *dtypes = field;
    const char *comma = strchr(text, ',');
    char first[16];
    snprintf(first, sizeof first, "%.*s", (int)strcspn(text, ","), text);
    CLI_TRY(cli_parse_kv_dtype(first, &dtypes->k, error));
    return cli_parse_kv_dtype(comma ? comma + 1 : first, &dtypes->v, error);
}

static oa_status parse_kv_splits(const char *text, void *field, oa_error *error) {
    return cli_read_integers(text, 1, 1, OA_MAX_KV_SPLITS, field, NULL, error);
}

#define FIELD(name) offsetof(run_options, name)
static const cli_option option_table[] = {
    {"--q", "F", cli_parse_text, FIELD(inputs[RUN_Q]), "queries [batch, heads, tokens, dim]",
     CLI_REQUIRED},
    {"--k", "F", cli_parse_text, FIELD(inputs[RUN_K]), "keys, whose heads divide the queries'",
     CLI_REQUIRED},
    {"--v", "F", cli_parse_text, FIELD(inputs[RUN_V]), "values, whose dim may differ",
     CLI_REQUIRED},
    {"--out", "F", cli_parse_text, FIELD(outputs[RUN_OUT]), "the output, written as f32",
     CLI_REQUIRED},
    {"--lse", "F", cli_parse_text, FIELD(outputs[RUN_LSE]), "also write log2(sum(exp(score)))"},
    {"--row-max", "F", cli_parse_text, FIELD(outputs[RUN_ROW_MAX]),
     "also write max(score) * log2(e)"},
    {"--device", "DEVICE", cli_parse_device, FIELD(device), CLI_DEVICE_HELP},
    {"--kernel", "NAME", cli_parse_text, FIELD(kernel), "use this kernel or fail"},
    {CLI_CACHE_OPTION, "FILE", cli_parse_text, FIELD(cache), CLI_CACHE_HELP},
    {"--pass", "PASS", cli_parse_pass, FIELD(pass),
     "prefill or decode; by default decode for up to 16 rows"},
    {"--dtype", "TYPE", cli_parse_dtype, FIELD(dtype),
     "f32, f16 or bf16; by default f16 for an f16 Q file, or else f32"},
    {"--kv-dtype", "TYPE[,TYPE]", parse_kv_dtypes, FIELD(kv_dtypes),
     "for K and V, or for each; also f8_e4m3, q8_0 or q4_0"},
    {"--k-scale", "F", cli_parse_text, FIELD(inputs[RUN_K_SCALE]),
     "of f8_e4m3 keys [batch, heads, tokens]; any axis may be 1"},
    {"--v-scale", "F", cli_parse_text, FIELD(inputs[RUN_V_SCALE]), "likewise for values"},
    {"--scale", "X", cli_parse_f32, FIELD(scale), "by default 1 / sqrt(dim)"},
    {"--causal", NULL, cli_parse_switch, FIELD(causal), "hide keys after the row's position"},
    {"--q-offset", "N", cli_parse_i32, FIELD(q_offset),
     "the first row's position; by default the last row meets the last key"},
    {"--window", "LEFT,RIGHT", parse_window, FIELD(window),
     "keys seen either side of the row's position; -1 is unbounded"},
    {"--kv-lens", "F", cli_parse_text, FIELD(inputs[RUN_KV_LENS]), "keys in use [batch]"},
    {"--q-starts", "F", cli_parse_text, FIELD(inputs[RUN_Q_STARTS]),
     "offsets [batch + 1] of sequences packed on the token axis"},
    {"--kv-starts", "F", cli_parse_text, FIELD(inputs[RUN_KV_STARTS]),
     "likewise for keys and values"},
    {"--page-size", "N", cli_parse_page_size, FIELD(page_size),
     "put keys and values in pages of N, a power of two"},
    {"--ring", NULL, cli_parse_switch, FIELD(ring),
     "key j is token j modulo the tokens of --k; needs --kv-lens"},
    {"--kv-splits", "N", parse_kv_splits, FIELD(kv_splits),
     "the parts into which decode divides the keys"},
    {"--batch-invariant", NULL, cli_parse_switch, FIELD(batch_invariant),
     "a sequence's bits do not depend on the others"},
    {"--softcap", "X", parse_softcap, FIELD(softcap), "score = X * tanh(score / X)"},
    {"--alibi", "F", cli_parse_text, FIELD(inputs[RUN_ALIBI]),
     "slopes [heads]: score -= slope * distance"},
    {"--bias", "F", cli_parse_text, FIELD(inputs[RUN_BIAS]),
     "added to scores [batch, heads, queries, keys]; any axis may be 1"},
    {"--score", "EXPR", cli_parse_text, FIELD(score), "an expression that replaces each score"},
    {"--sinks", "F", cli_parse_text, FIELD(inputs[RUN_SINKS]),
     "one more score in each sum [heads]"},
    {"--dropout", "P", parse_dropout, FIELD(dropout), "the share of probabilities to zero"},
    {"--seed", "N", parse_seed, FIELD(seed), "of dropout's pattern; 0 by default"},
    {"--mask", "EXPR", cli_parse_text, FIELD(mask.text), "an expression, true where visible"},
    {"--mask-file", "F", cli_parse_text, FIELD(inputs[RUN_MASK]),
     "a saved mask, or booleans [batch, heads, queries, keys]"},
    {"--mask-by-position", NULL, cli_parse_switch, FIELD(mask_by_position),
     "index --mask-file, of any lengths, by q_pos and kv_pos"},
    CLI_EXPR_OPTION_ROWS(FIELD(named)),
    CLI_MASK_OPTION_ROWS(FIELD(mask)),
    {"--dout", "F", cli_parse_text, FIELD(inputs[RUN_DOUT]),
     "the output's gradient: also run backward; needs --dq, --dk and --dv"},
    {"--dlse", "F", cli_parse_text, FIELD(inputs[RUN_DLSE]), "the gradient of the base-2 LSE"},
    {"--dq", "F", cli_parse_text, FIELD(outputs[RUN_DQ]), "the queries' gradient, written as f32"},
    {"--dk", "F", cli_parse_text, FIELD(outputs[RUN_DK]), "likewise the keys'"},
    {"--dv", "F", cli_parse_text, FIELD(outputs[RUN_DV]), "likewise the values'"},
    {"--grad", "NAME=F", cli_parse_named, FIELD(gradients),
     "likewise that of bias, sinks or a --tensor of --score", CLI_REPEATED},
    {"--json", NULL, cli_parse_switch, FIELD(json), "print the report as JSON"},
    {"--verbose", NULL, cli_parse_switch, FIELD(device.verbose), CLI_VERBOSE_HELP},
    {0},
};
_Static_assert(CLI_COUNT(option_table) <= CLI_MAX_OPTIONS, "raise CLI_MAX_OPTIONS");

static const char *const input_options[RUN_INPUTS] = {
    "--q",       "--k",    "--v",    "--alibi",   "--bias",     "--sinks",     "--k-scale",
    "--v-scale", "--dout", "--dlse", "--kv-lens", "--q-starts", "--kv-starts", "--mask-file"};
static const char *const output_options[RUN_FIXED_OUTPUTS] = {"--out", "--lse", "--row-max",
                                                              "--dq",  "--dk",  "--dv"};

typedef struct run_state {
    run_options options;
    cli_input_file inputs[RUN_FILES + 1]; /* the last only keeps outputs off the cache */
    cli_output_file outputs[RUN_OUTPUTS];
    run_problem problem;
    cli_device device;
} run_state;

static oa_status open_files(run_state *state, oa_error *error) {
    const run_options *options = &state->options;
    for (int i = 0; i < RUN_MASK; i++) {
        CLI_TRY(cli_input_read(&state->inputs[i], input_options[i], options->inputs[i], error));
    }
    CLI_TRY(cli_input_read_mask(&state->inputs[RUN_MASK], input_options[RUN_MASK],
                                options->inputs[RUN_MASK], error));
    state->inputs[RUN_FILES] = (cli_input_file){CLI_CACHE_OPTION, options->cache};
    CLI_TRY(cli_expr_read_tensors(&options->named, &state->inputs[RUN_INPUTS], error));
    for (int i = 0; i < RUN_FIXED_OUTPUTS; i++) {
        state->outputs[i] = (cli_output_file){output_options[i], options->outputs[i]};
    }
    for (size_t i = 0; i < options->gradients.count; i++) {
        state->outputs[RUN_FIXED_OUTPUTS + i] =
            (cli_output_file){"--grad", cli_named_value(options->gradients.items[i])};
    }
    return cli_outputs_prepare(state->outputs, RUN_OUTPUTS, state->inputs, RUN_FILES + 1, error);
}

/* Results lack the leading axes that Q's file lacks, and a gradient has its own file's shape. */
static void shape_outputs(run_state *state) {
    const npy_array *q = &state->inputs[RUN_Q].array;
    for (int i = 0; i < RUN_DQ; i++) {
        cli_output_file *output = &state->outputs[i];
        const int missing_dim = i != RUN_OUT;
        output->rank = (q->rank > 0 ? q->rank : 1) - missing_dim;
        output->shape[0] = 1;
        output->shape[RUN_DIM] = state->inputs[RUN_V].array.shape[RUN_DIM];
        for (int axis = RUN_BATCH; axis < RUN_DIM; axis++) {
            output->shape[axis + missing_dim] = q->shape[axis];
        }
    }
    for (int i = 0; i < state->problem.gradient_count; i++) {
        const npy_array *input = &state->inputs[state->problem.gradient_files[i]].array;
        cli_output_file *output = &state->outputs[RUN_DQ + i];
        output->rank = input->rank;
        memcpy(output->shape, input->shape, sizeof output->shape);
    }
}

static oa_status check_cache_options(const run_options *options, oa_error *error) {
    const char *const *inputs = options->inputs;
    if (inputs[RUN_KV_STARTS] && !inputs[RUN_Q_STARTS]) {
        return CLI_BAD_INPUT(error, "--kv-starts needs --q-starts");
    }
    if (inputs[RUN_KV_STARTS] && (inputs[RUN_KV_LENS] || options->page_size > 0 || options->ring)) {
        return CLI_BAD_INPUT(error,
                             "--kv-starts excludes --kv-lens, --page-size and --ring, which are "
                             "for keys with a batch axis");
    }
    if (options->ring && !inputs[RUN_KV_LENS]) {
        return CLI_BAD_INPUT(error, "--ring needs --kv-lens: the keys that each sequence has had");
    }
    if (options->batch_invariant && options->dropout.given) {
        return CLI_BAD_INPUT(error,
                             "--batch-invariant excludes --dropout, whose pattern depends on a "
                             "sequence's place in the batch");
    }
    return OA_OK;
}

static oa_status check_combinations(const run_options *options, oa_error *error) {
    const cli_mask_options *mask = &options->mask;
    const cli_expr_options *named = &options->named;
    if (options->seed.given && !options->dropout.given) {
        return CLI_BAD_INPUT(error, "--seed is for --dropout, which is not given");
    }
    if (mask->text && options->inputs[RUN_MASK]) {
        return CLI_BAD_INPUT(error, "--mask and --mask-file exclude each other");
    }
    if (options->mask_by_position && !options->inputs[RUN_MASK]) {
        return CLI_BAD_INPUT(error,
                             "--mask-by-position is for --mask-file, which is not given; "
                             "an expression names q_pos and kv_pos itself");
    }
    if (!mask->text && !options->score && named->tensors.count + named->scalars.count > 0) {
        return CLI_BAD_INPUT(error,
                             "%s is for an expression, but neither --mask nor --score is given",
                             named->tensors.count > 0 ? "--tensor" : "--scalar");
    }
    return OA_OK;
}

static void note_idle_options(const run_options *options) {
    const cli_mask_options *mask = &options->mask;
    if ((mask->block.q > 0 || mask->max_bytes > 0) && !mask->text && !options->inputs[RUN_MASK]) {
        fprintf(stderr, "omniattn: note: %s has no effect without a mask\n",
                mask->block.q > 0 ? "--block" : CLI_BUDGET_OPTION);
    }
    const bool uses_positions =
        options->causal || options->window.given || options->inputs[RUN_ALIBI] ||
        options->dropout.given || options->mask_by_position ||
        cli_expr_mentions(mask->text, "q_pos") || cli_expr_mentions(options->score, "q_pos");
    if (options->q_offset.given && !uses_positions) {
        fputs(
            "omniattn: note: --q-offset has no effect without --causal, --window, --alibi, "
            "--dropout, --mask-by-position or q_pos\n",
            stderr);
    }
}

static oa_status run_steps(run_state *state, char **arguments, oa_error *error) {
    run_options *options = &state->options;
    CLI_TRY(cli_parse_options(option_table, arguments, options, error));
    CLI_TRY(check_combinations(options, error));
    CLI_TRY(run_check_backward_options(options, error));
    CLI_TRY(check_cache_options(options, error));
    CLI_TRY(open_files(state, error));
    CLI_TRY(run_problem_load(&state->problem, options, state->inputs, error));
    shape_outputs(state);
    note_idle_options(options);

    run_summaries summaries = {0};
    CLI_TRY(cli_device_open(&options->device, &state->device, error));
    cli_device_note_software(&state->device);
    CLI_TRY(cli_cache_import(&state->device, options->cache, error));
    CLI_TRY(run_compute(state->device.handle, options, &state->problem, state->outputs, &summaries,
                        error));
    CLI_TRY(cli_outputs_write(state->outputs, RUN_OUTPUTS, error));
    run_report(options, &state->device, &state->problem, &summaries);
    return OA_OK;
}

static oa_status run_attention(char **arguments, oa_error *error) {
    run_state state = {0};
    const oa_status status = run_steps(&state, arguments, error);
    oa_device_close(state.device.handle);
    run_problem_destroy(&state.problem);
    cli_outputs_release(state.outputs, RUN_OUTPUTS);
    for (int i = 0; i < RUN_FILES; i++) {
        cli_input_release(&state.inputs[i]);
    }
    return status;
}

const cli_command cli_run_command = {"run", "--q F --k F --v F --out F [OPTION]...",
                                     "Compute attention from .npy files.", option_table,
                                     run_attention};
