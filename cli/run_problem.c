/* Turns the files of `omniattn run` into a checked problem. */
#include <inttypes.h>
#include <stdlib.h>

#include "run.h"

static const char *const axis_names[] = {"batch size", "head count", "token count", "head size"};

static npy_shape_text shape_of(const cli_input_file *file) {
    return npy_format_shape(file->array.shape, file->array.rank);
}

static oa_status check_range(const cli_input_file *file, int axis, int64_t least, int64_t most,
                             oa_error *error) {
    const int64_t extent = file->array.shape[axis];
    if (extent < least || extent > most) {
        return CLI_BAD_FILE(
            error, file,
            "the shape %s, read as [batch, heads, tokens, dim], has a %s of %" PRId64
            ", outside %" PRId64 " to %" PRId64,
            shape_of(file).text, axis_names[axis], extent, least, most);
    }
    return OA_OK;
}

static oa_status check_equal(const cli_input_file *file, const cli_input_file *other, int axis,
                             oa_error *error) {
    if (file->array.shape[axis] != other->array.shape[axis]) {
        return CLI_BAD_FILE(error, file,
                            "the shape %s has a %s of %" PRId64
                            ", but the shape %s of %s has %" PRId64,
                            shape_of(file).text, axis_names[axis], file->array.shape[axis],
                            shape_of(other).text, other->option, other->array.shape[axis]);
    }
    return OA_OK;
}

static oa_status check_shapes(const cli_input_file *files, oa_error *error) {
    const cli_input_file *q = &files[RUN_Q];
    const cli_input_file *k = &files[RUN_K];
    const cli_input_file *v = &files[RUN_V];
    for (int i = 0; i < RUN_OPERANDS; i++) {
        CLI_TRY(check_range(&files[i], RUN_BATCH, 0, INT32_MAX, error));
        CLI_TRY(check_range(&files[i], RUN_HEADS, 1, INT32_MAX, error));
        CLI_TRY(check_range(&files[i], RUN_TOKENS, 0, OA_MAX_LENGTH, error));
        CLI_TRY(check_range(&files[i], RUN_DIM, 1, OA_MAX_HEAD_DIM, error));
    }
    if (!files[RUN_Q_STARTS].path) {
        CLI_TRY(check_equal(k, q, RUN_BATCH, error));
    }
    CLI_TRY(check_equal(k, q, RUN_DIM, error));
    for (int axis = RUN_BATCH; axis < RUN_DIM; axis++) {
        CLI_TRY(check_equal(v, k, axis, error));
    }
    if (q->array.shape[RUN_HEADS] % k->array.shape[RUN_HEADS] != 0) {
        return CLI_BAD_FILE(error, q,
                            "%" PRId64 " query heads are not a multiple of the %" PRId64
                            " KV heads of --k; the axes are [batch, heads, tokens, dim]",
                            q->array.shape[RUN_HEADS], k->array.shape[RUN_HEADS]);
    }
    return OA_OK;
}

oa_status run_problem_load(run_problem *problem, const run_options *options, cli_input_file *files,
                           oa_error *error) {
    *problem = (run_problem){0};
    CLI_TRY(check_shapes(files, error));
    CLI_TRY(run_load_sequences(problem, options, files, error));
    CLI_TRY(run_load_modifiers(problem, files, error));
    CLI_TRY(cli_expr_inputs_create(&options->named, &files[RUN_INPUTS], &problem->named, error));
    CLI_TRY(run_load_mask(problem, options, files, error));
    CLI_TRY(run_load_gradients(problem, options, files, error));
    for (int i = RUN_MASK; i < RUN_FILES; i++) {
        cli_input_release(&files[i]);
    }
    CLI_TRY(run_load_operands(problem, options, files, error));
    return options->page_size > 0 ? run_divide_into_pages(problem, options->page_size, error)
                                  : OA_OK;
}

void run_problem_destroy(run_problem *problem) {
    for (int i = 0; i < RUN_CONVERTED; i++) {
        free(problem->operands[i].data);
    }
    free(problem->kv_lens.values);
    free(problem->q_starts.values);
    free(problem->kv_starts.values);
    free(problem->page_table.values);
    cli_expr_inputs_destroy(problem->named);
    oa_mask_destroy(problem->mask);
}
