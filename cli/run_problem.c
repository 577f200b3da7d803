/* Turns the files of `omniattn run` into a checked problem. */
#include <inttypes.h>
#include <math.h>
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
    CLI_TRY(check_equal(k, q, RUN_BATCH, error));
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

/* ---- Lengths ---- */

static oa_status narrow_lengths(const cli_input_file *file, const double *values, int64_t capacity,
                                int32_t *lengths, oa_error *error) {
    for (uint64_t i = 0; i < file->array.count; i++) {
        if (!(values[i] >= 0 && values[i] <= (double)capacity && values[i] == floor(values[i]))) {
            return CLI_BAD_FILE(error, file,
                                "length %" PRIu64
                                " is %.17g, not a whole number from 0 to the "
                                "%" PRId64 " tokens of --k",
                                i, values[i], capacity);
        }
        lengths[i] = (int32_t)values[i];
    }
    return OA_OK;
}

static oa_status load_kv_lens(run_problem *problem, const cli_input_file *file,
                              const int64_t *k_shape, oa_error *error) {
    const npy_array *array = &file->array;
    const int64_t count = array->shape[NPY_MAX_RANK - 1];
    if (array->count != (uint64_t)count || (count != 1 && count != k_shape[RUN_BATCH])) {
        return CLI_BAD_FILE(error, file,
                            "the shape %s is neither one length nor one for each of the %" PRId64
                            " sequences",
                            shape_of(file).text, k_shape[RUN_BATCH]);
    }
    problem->kv_len_count = count;
    problem->kv_lens = cli_allocate(array->count, sizeof *problem->kv_lens, error);
    double *values = cli_allocate(array->count, sizeof *values, error);
    oa_status status = values && problem->kv_lens ? OA_OK : OA_ERROR_OUT_OF_HOST_MEMORY;
    if (status == OA_OK && count > 0) {
        npy_read_row(array, 0, values);
        status = narrow_lengths(file, values, k_shape[RUN_TOKENS], problem->kv_lens, error);
    }
    free(values);
    return status;
}

/* ---- Q, K and V ---- */

/* Whether `value` is still finite once stored as `stored` and then read as `computed`. */
static bool stays_finite(double value, oa_dtype stored, oa_dtype computed) {
    const double safe_in_every_type = 6e4;
    if (fabs(value) < safe_in_every_type) {
        return true;
    }
    unsigned char first[sizeof(float)];
    unsigned char second[sizeof(float)];
    oa_convert(first, stored, &value, OA_F64, 1, NULL);
    oa_convert(second, computed, first, stored, 1, NULL);
    oa_convert(&value, OA_F64, second, computed, 1, NULL);
    return isfinite(value);
}

/* One infinity would turn whole rows of the result into NaN, even from a hidden key. */
static oa_status check_row(const cli_input_file *file, uint64_t row, const double *values,
                           oa_dtype stored, oa_dtype computed, oa_error *error) {
    for (int64_t i = 0; i < file->array.shape[RUN_DIM]; i++) {
        if (!isfinite(values[i])) {
            return CLI_BAD_FILE(error, file,
                                "element %s is %g; only keys past --kv-lens need not be finite",
                                npy_format_index(&file->array, row, i).text, values[i]);
        }
        if (!stays_finite(values[i], stored, computed)) {
            const oa_dtype narrow = stays_finite(values[i], stored, stored) ? computed : stored;
            return CLI_BAD_FILE(error, file, "element %s is %g, which overflows %s%s",
                                npy_format_index(&file->array, row, i).text, values[i],
                                oa_dtype_name(narrow),
                                narrow == OA_F16 ? " (65504 at most); use bf16 or f32" : "");
        }
    }
    return OA_OK;
}

static bool is_past_length(const run_problem *problem, const npy_array *array, uint64_t row) {
    if (!problem->kv_lens) {
        return false;
    }
    const int64_t token = (int64_t)row % array->shape[RUN_TOKENS];
    const int64_t batch = (int64_t)row / array->shape[RUN_TOKENS] / array->shape[RUN_HEADS];
    return token >= problem->kv_lens[problem->kv_len_count == 1 ? 0 : batch];
}

static oa_status load_operand(run_problem *problem, int which, const cli_input_file *file,
                              oa_error *error) {
    run_operand *operand = &problem->operands[which];
    const npy_array *array = &file->array;
    const oa_dtype computed = problem->operands[RUN_Q].dtype;
    const size_t dim = (size_t)array->shape[RUN_DIM];
    const size_t row_bytes = (size_t)oa_dtype_bytes(operand->dtype, dim);
    const uint64_t rows = array->count / dim;
    for (int axis = 0; axis < NPY_MAX_RANK; axis++) {
        operand->shape[axis] = array->shape[axis];
    }
    operand->data = cli_allocate(rows, row_bytes, error);
    if (!operand->data) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    operand->bytes = (size_t)rows * row_bytes;
    for (uint64_t row = 0; row < rows; row++) {
        double values[OA_MAX_HEAD_DIM];
        npy_read_row(array, row, values);
        if (which == RUN_Q || !is_past_length(problem, array, row)) {
            CLI_TRY(check_row(file, row, values, operand->dtype, computed, error));
        }
        void *to = (unsigned char *)operand->data + row * row_bytes;
        CLI_TRY(oa_convert(to, operand->dtype, values, OA_F64, dim, error));
    }
    return OA_OK;
}

static void choose_dtypes(run_problem *problem, const run_options *options, const npy_array *q) {
    const oa_dtype natural = q->kind == NPY_FLOAT && q->element_bytes == 2 ? OA_F16 : OA_F32;
    const oa_dtype dtype = options->dtype != OA_DTYPE_NONE ? options->dtype : natural;
    const oa_dtype kv_dtype = options->kv_dtype != OA_DTYPE_NONE ? options->kv_dtype : dtype;
    problem->operands[RUN_Q].dtype = dtype;
    problem->operands[RUN_K].dtype = kv_dtype;
    problem->operands[RUN_V].dtype = kv_dtype;
}

oa_status run_problem_load(run_problem *problem, const run_options *options, cli_input_file *files,
                           oa_error *error) {
    *problem = (run_problem){0};
    CLI_TRY(check_shapes(files, error));
    choose_dtypes(problem, options, &files[RUN_Q].array);
    if (files[RUN_KV_LENS].path) {
        CLI_TRY(load_kv_lens(problem, &files[RUN_KV_LENS], files[RUN_K].array.shape, error));
    }
    CLI_TRY(run_load_modifiers(problem, files, error));
    CLI_TRY(cli_expr_inputs_create(&options->named, &files[RUN_INPUTS], &problem->named, error));
    CLI_TRY(run_load_mask(problem, options, files, error));
    for (int i = RUN_MASK; i < RUN_FILES; i++) {
        cli_input_release(&files[i]);
    }
    for (int i = 0; i < RUN_OPERANDS; i++) {
        CLI_TRY(load_operand(problem, i, &files[i], error));
        cli_input_release(&files[i]);
    }
    return OA_OK;
}

void run_problem_destroy(run_problem *problem) {
    for (int i = 0; i < RUN_CONVERTED; i++) {
        free(problem->operands[i].data);
    }
    free(problem->kv_lens);
    cli_expr_inputs_destroy(problem->named);
    oa_mask_destroy(problem->mask);
}
