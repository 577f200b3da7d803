/* The files of --alibi, --bias, --sinks and --dlse, which all become f32. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "run.h"

/* Any one axis may hold the heads, so that PyTorch's (heads, 1, 1) works as well as (heads,). */
static oa_status check_per_head(const cli_input_file *file, int64_t heads, oa_error *error) {
    const npy_array *array = &file->array;
    bool has_one_axis = false;
    for (int axis = 0; axis < NPY_MAX_RANK; axis++) {
        has_one_axis = has_one_axis || (uint64_t)array->shape[axis] == array->count;
    }
    if (!has_one_axis || (array->count != 1 && array->count != (uint64_t)heads)) {
        return CLI_BAD_FILE(error, file,
                            "the shape %s is neither one value nor one for each of the %" PRId64
                            " query heads",
                            npy_format_shape(array->shape, array->rank).text, heads);
    }
    return OA_OK;
}

static oa_status check_bias(const cli_input_file *file, const int64_t *scores, oa_error *error) {
    const npy_array *array = &file->array;
    if (array->kind == NPY_BOOL) {
        return CLI_BAD_FILE(error, file,
                            "a bias is added to the scores; give booleans to --mask-file");
    }
    for (int axis = 0; axis < NPY_MAX_RANK; axis++) {
        if (array->shape[axis] != 1 && array->shape[axis] != scores[axis]) {
            return CLI_BAD_FILE(error, file, "the shape %s does not broadcast to the scores' %s",
                                npy_format_shape(array->shape, array->rank).text,
                                npy_format_shape(scores, NPY_MAX_RANK).text);
        }
    }
    return OA_OK;
}

/* How many of a bias row's keys some sequence reads. */
static int64_t keys_in_use(const run_problem *problem, const npy_array *bias, uint64_t row) {
    const int64_t *shape = bias->shape;
    if (!problem->kv_lens.values && !problem->kv_starts.values) {
        return shape[RUN_DIM];
    }
    const bool is_shared = shape[RUN_BATCH] == 1;
    const int64_t first = (int64_t)row / shape[RUN_TOKENS] / shape[RUN_HEADS];
    const int64_t end = is_shared ? problem->scores[RUN_BATCH] : first + 1;
    int64_t longest = 0;
    for (int64_t i = first; i < end; i++) {
        longest = run_kv_len(problem, i) > longest ? run_kv_len(problem, i) : longest;
    }
    return longest < shape[RUN_DIM] ? longest : shape[RUN_DIM];
}

/* -inf has a meaning in a bias and in a sink, and none elsewhere. */
static oa_status narrow_rows(const run_problem *problem, int which, const cli_input_file *file,
                             double *values, float *to, oa_error *error) {
    const npy_array *array = &file->array;
    const uint64_t width = (uint64_t)array->shape[RUN_DIM];
    const bool may_hide = which == RUN_BIAS || which == RUN_SINKS;
    for (uint64_t row = 0; row * width < array->count; row++, to += width) {
        npy_read_row(array, row, values);
        CLI_TRY(oa_convert(to, OA_F32, values, OA_F64, (size_t)width, error));
        const int64_t used = which == RUN_BIAS ? keys_in_use(problem, array, row) : (int64_t)width;
        for (int64_t i = 0; i < used; i++) {
            if (!isfinite(to[i]) && !(may_hide && to[i] < 0)) {
                return CLI_BAD_FILE(error, file, "element %s is %g; it must be finite in f32%s",
                                    npy_format_index(array, row, i).text, values[i],
                                    may_hide ? ", or -inf" : "");
            }
        }
    }
    return OA_OK;
}

static oa_status load_modifier(run_problem *problem, int which, const cli_input_file *file,
                               oa_error *error) {
    const npy_array *array = &file->array;
    run_operand *operand = &problem->operands[which];
    operand->dtype = OA_F32;
    for (int axis = 0; axis < NPY_MAX_RANK; axis++) {
        operand->shape[axis] = array->shape[axis];
    }
    operand->data = cli_allocate(array->count, sizeof(float), error);
    operand->bytes = (size_t)array->count * sizeof(float);
    const uint64_t width = array->count > 0 ? (uint64_t)array->shape[RUN_DIM] : 0;
    double *values = cli_allocate(width, sizeof *values, error);
    const oa_status status = operand->data && values
                                 ? narrow_rows(problem, which, file, values, operand->data, error)
                                 : OA_ERROR_OUT_OF_HOST_MEMORY;
    free(values);
    return status;
}

oa_status run_load_modifiers(run_problem *problem, cli_input_file *files, oa_error *error) {
    for (int i = RUN_ALIBI; i <= RUN_SINKS; i++) {
        if (files[i].path) {
            CLI_TRY(i == RUN_BIAS ? check_bias(&files[i], problem->scores, error)
                                  : check_per_head(&files[i], problem->scores[RUN_HEADS], error));
            CLI_TRY(load_modifier(problem, i, &files[i], error));
            cli_input_release(&files[i]);
        }
    }
    return files[RUN_DLSE].path ? load_modifier(problem, RUN_DLSE, &files[RUN_DLSE], error) : OA_OK;
}
