/* The options of `omniattn run` that ask for gradients, and the files that they name. */
#include <string.h>

#include "blocks.h"
#include "run.h"

static bool is_quantised(oa_dtype dtype) { return dtype == OA_F8_E4M3 || cli_has_blocks(dtype); }

static oa_status check_cache(const run_options *options, oa_error *error) {
    const run_kv_dtypes *dtypes = &options->kv_dtypes;
    if (options->page_size > 0) {
        return CLI_BAD_INPUT(error, "--dout excludes --page-size: backward takes no paged cache");
    }
    if (options->ring) {
        return CLI_BAD_INPUT(error, "--dout excludes --ring: backward takes no ring cache");
    }
    if (is_quantised(dtypes->k) || is_quantised(dtypes->v)) {
        return CLI_BAD_INPUT(error,
                             "--dout excludes --kv-dtype %s: backward takes no quantised cache",
                             oa_dtype_name(is_quantised(dtypes->k) ? dtypes->k : dtypes->v));
    }
    return OA_OK;
}

oa_status run_check_backward_options(const run_options *options, oa_error *error) {
    const struct {
        const char *name;
        bool is_given;
        bool is_required;
    } companions[] = {{"--dq", options->outputs[RUN_DQ] != NULL, true},
                      {"--dk", options->outputs[RUN_DK] != NULL, true},
                      {"--dv", options->outputs[RUN_DV] != NULL, true},
                      {"--dlse", options->inputs[RUN_DLSE] != NULL, false},
                      {"--grad", options->gradients.count > 0, false}};
    const bool is_backward = options->inputs[RUN_DOUT] != NULL;
    for (size_t i = 0; i < CLI_COUNT(companions); i++) {
        if (companions[i].is_given && !is_backward) {
            return CLI_BAD_INPUT(error, "%s needs --dout, the gradient of the output",
                                 companions[i].name);
        }
        if (companions[i].is_required && !companions[i].is_given && is_backward) {
            return CLI_BAD_INPUT(error,
                                 "--dout needs a file for each gradient, but %s is not given; "
                                 "/dev/null discards one",
                                 companions[i].name);
        }
    }
    if (options->gradients.count > RUN_MAX_NAMED_GRADIENTS) {
        return CLI_BAD_INPUT(error,
                             "--grad is given %zu times; the limit is bias, sinks and %d tensors",
                             options->gradients.count, OA_MAX_SCORE_GRADIENTS);
    }
    return is_backward ? check_cache(options, error) : OA_OK;
}

/* Whether NAME=F has this name. */
static bool is_named(const char *text, const char *name) {
    return strncmp(text, name, strlen(name)) == 0 && text[strlen(name)] == '=';
}

static oa_status check_differentiable(const oa_expr_input *input, const char *score,
                                      oa_error *error) {
    if (input->scalar_dtype != OA_DTYPE_NONE) {
        return CLI_BAD_INPUT(error, "a --scalar has no gradient; give it as a --tensor of rank 0");
    }
    if (input->tensor.dtype != OA_F32) {
        return CLI_BAD_INPUT(error, "the tensor holds %s, and only floats have a gradient",
                             input->tensor.dtype == OA_BOOL ? "booleans" : "integers");
    }
    if (!cli_expr_mentions(score, input->name)) {
        return CLI_BAD_INPUT(error, "the tensor has no gradient, since --score does not use it");
    }
    return OA_OK;
}

/* `file` gets the index of the input that a --grad names. */
static oa_status find_file(const run_problem *problem, const run_options *options, const char *text,
                           int *file, oa_error *error) {
    const cli_expr_inputs *named = problem->named;
    const bool is_bias = is_named(text, "bias");
    const bool is_modifier = is_bias || is_named(text, "sinks");
    const char *option = is_bias ? "--bias" : "--sinks";
    *file = is_bias ? RUN_BIAS : RUN_SINKS;
    const bool has_modifier = is_modifier && options->inputs[*file];
    for (size_t i = 0; i < named->count; i++) {
        if (!is_named(text, named->names[i])) {
            continue;
        }
        if (has_modifier) {
            return CLI_BAD_INPUT(error, "this names both %s and an expression's input; rename that",
                                 option);
        }
        *file = RUN_INPUTS + (int)i; /* tensors come first, in the order of their files */
        return check_differentiable(&named->inputs[i], options->score, error);
    }
    if (!is_modifier) {
        return CLI_BAD_INPUT(error, "the name must be bias, sinks or that of a --tensor");
    }
    return has_modifier ? OA_OK : CLI_BAD_INPUT(error, "%s is not given", option);
}

static oa_status add_named_gradient(run_problem *problem, const run_options *options,
                                    const char *text, oa_error *error) {
    int file = 0;
    CLI_TRY(find_file(problem, options, text, &file, error));
    int tensors = file >= RUN_INPUTS;
    for (int i = 0; i < problem->gradient_count; i++) {
        if (problem->gradient_files[i] == file) {
            return CLI_BAD_INPUT(error, "the name is given twice");
        }
        tensors += problem->gradient_files[i] >= RUN_INPUTS;
    }
    if (tensors > OA_MAX_SCORE_GRADIENTS) {
        return CLI_BAD_INPUT(error, "at most %d tensors get a gradient", OA_MAX_SCORE_GRADIENTS);
    }
    problem->gradient_files[problem->gradient_count++] = file;
    return OA_OK;
}

static oa_status check_shape(const cli_input_file *file, const int64_t *shape, int rank,
                             const char *result, oa_error *error) {
    if (file->path && memcmp(file->array.shape, shape, sizeof file->array.shape) != 0) {
        return CLI_BAD_FILE(error, file, "the shape %s is not that of %s, %s",
                            npy_format_shape(file->array.shape, file->array.rank).text, result,
                            npy_format_shape(shape, rank).text);
    }
    return OA_OK;
}

oa_status run_load_gradients(run_problem *problem, const run_options *options,
                             const cli_input_file *files, oa_error *error) {
    if (!files[RUN_DOUT].path) {
        return OA_OK;
    }
    const int64_t *q = files[RUN_Q].array.shape;
    const int64_t v_dim = files[RUN_V].array.shape[RUN_DIM];
    const int64_t out[NPY_MAX_RANK] = {q[RUN_BATCH], q[RUN_HEADS], q[RUN_TOKENS], v_dim};
    const int64_t lse[NPY_MAX_RANK] = {1, q[RUN_BATCH], q[RUN_HEADS], q[RUN_TOKENS]};
    CLI_TRY(check_shape(&files[RUN_DOUT], out, NPY_MAX_RANK, "the output", error));
    CLI_TRY(check_shape(&files[RUN_DLSE], lse, NPY_MAX_RANK - 1, "the LSE", error));
    for (int file = RUN_Q; file <= RUN_V; file++) {
        problem->gradient_files[problem->gradient_count++] = file;
    }
    for (size_t i = 0; i < options->gradients.count; i++) {
        const char *text = options->gradients.items[i];
        if (add_named_gradient(problem, options, text, error) != OA_OK) {
            return cli_add_context(error, "--grad '%s'", text);
        }
    }
    return OA_OK;
}
