/* Rounds or quantises the Q, K, V and dO of `omniattn run`, and refuses what does not survive. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "blocks.h"
#include "run.h"

/* Half of f16's range, since rounding never doubles a value. */
static const double safe_in_every_type = 3e4;
/* Halfway from e4m3's largest value to the next, if it had one. Beyond, it saturates. */
static const double e4m3_limit = 464;

/* One row of a file, on its way to its stored form. */
typedef struct operand_row {
    const cli_input_file *file;
    uint64_t index;
    size_t count;
    double values[OA_MAX_HEAD_DIM];
    double scale;
    void *stored;
} operand_row;

static oa_status overflow(const operand_row *row, size_t column, oa_dtype dtype, oa_error *error) {
    const char *advice = "";
    if (dtype == OA_F16) {
        advice = " (65504 at most); use bf16 or f32";
    } else if (dtype == OA_F8_E4M3) {
        advice = " (448 times its scale at most); see --k-scale and --v-scale";
    }
    return CLI_BAD_FILE(error, row->file, "element %s is %g, which overflows %s%s",
                        npy_format_index(&row->file->array, row->index, (int64_t)column).text,
                        row->values[column], oa_dtype_name(dtype), advice);
}

static bool is_finite_in(oa_dtype dtype, double value) {
    unsigned char narrow[sizeof(float)];
    oa_convert(narrow, dtype, &value, OA_F64, 1, NULL);
    oa_convert(&value, OA_F64, narrow, dtype, 1, NULL);
    return isfinite(value);
}

/* One infinity would turn whole rows of the result into NaN, even from a hidden key. */
static oa_status check_row(const operand_row *row, oa_dtype stored, oa_dtype computed,
                           oa_error *error) {
    size_t largest = 0;
    for (size_t i = 0; i < row->count; i++) {
        if (!isfinite(row->values[i])) {
            return CLI_BAD_FILE(
                error, row->file, "element %s is %g; only keys past --kv-lens need not be finite",
                npy_format_index(&row->file->array, row->index, (int64_t)i).text, row->values[i]);
        }
        largest = fabs(row->values[i]) > fabs(row->values[largest]) ? i : largest;
    }
    const double magnitude = fabs(row->values[largest]);
    if (stored == OA_F8_E4M3 && magnitude / row->scale > e4m3_limit) {
        return overflow(row, largest, stored, error);
    }
    if (magnitude < safe_in_every_type) {
        return OA_OK;
    }
    double read_back[OA_MAX_HEAD_DIM];
    CLI_TRY(oa_convert(read_back, OA_F64, row->stored, stored, row->count, error));
    for (size_t i = 0; i < row->count; i++) {
        if (!is_finite_in(computed, read_back[i] * row->scale)) {
            return overflow(row, largest, isfinite(read_back[i]) ? computed : stored, error);
        }
    }
    return OA_OK;
}

static bool is_past_length(const run_problem *problem, const npy_array *array, uint64_t row) {
    const int64_t token = (int64_t)row % array->shape[RUN_TOKENS];
    const int64_t batch = (int64_t)row / array->shape[RUN_TOKENS] / array->shape[RUN_HEADS];
    return problem->kv_lens.values && token >= run_kv_len(problem, batch);
}

static oa_status allocate_rows(run_operand *operand, const npy_array *array, int64_t columns,
                               oa_error *error) {
    const uint64_t rows = array->count / (uint64_t)array->shape[RUN_DIM];
    const size_t row_bytes = (size_t)oa_dtype_bytes(operand->dtype, (uint64_t)columns);
    memcpy(operand->shape, array->shape, sizeof operand->shape);
    operand->shape[RUN_DIM] = columns;
    operand->data = cli_allocate(rows, row_bytes, error);
    operand->bytes = (size_t)rows * row_bytes;
    return operand->data ? OA_OK : OA_ERROR_OUT_OF_HOST_MEMORY;
}

/* `scales` has one for each row, or is NULL. */
static oa_status load_operand(run_problem *problem, int which, const cli_input_file *file,
                              const float *scales, oa_error *error) {
    run_operand *operand = &problem->operands[which];
    const npy_array *array = &file->array;
    operand_row row = {.file = file, .count = (size_t)array->shape[RUN_DIM]};
    if (cli_has_blocks(operand->dtype) && row.count % CLI_BLOCK_ELEMENTS != 0) {
        return CLI_BAD_FILE(error, file, "the head size %zu is not a multiple of %d, as %s needs",
                            row.count, CLI_BLOCK_ELEMENTS, oa_dtype_name(operand->dtype));
    }
    CLI_TRY(allocate_rows(operand, array, array->shape[RUN_DIM], error));
    for (; row.index * row.count < array->count; row.index++) {
        npy_read_row(array, row.index, row.values);
        row.scale = scales ? scales[row.index] : 1;
        row.stored = (char *)operand->data + oa_dtype_bytes(operand->dtype, row.index * row.count);
        double quotients[OA_MAX_HEAD_DIM];
        for (size_t i = 0; i < row.count && scales; i++) {
            quotients[i] = row.values[i] / row.scale;
        }
        CLI_TRY(oa_convert(row.stored, operand->dtype, scales ? quotients : row.values, OA_F64,
                           row.count, error));
        if (which == RUN_Q || which == RUN_DOUT || !is_past_length(problem, array, row.index)) {
            CLI_TRY(check_row(&row, operand->dtype, problem->operands[RUN_Q].dtype, error));
        }
    }
    return OA_OK;
}

static oa_status check_scales(const cli_input_file *file, const cli_input_file *scaled,
                              oa_dtype dtype, oa_error *error) {
    const npy_array *array = &file->array;
    if (dtype != OA_F8_E4M3) {
        return CLI_BAD_FILE(error, file,
                            "only f8_e4m3 has scales, but %s is stored as %s; see --kv-dtype",
                            scaled->option, oa_dtype_name(dtype));
    }
    const int64_t *shape = scaled->array.shape;
    const int64_t rows[NPY_MAX_RANK] = {1, shape[RUN_BATCH], shape[RUN_HEADS], shape[RUN_TOKENS]};
    for (int axis = 0; axis < NPY_MAX_RANK; axis++) {
        if (array->shape[axis] != 1 && array->shape[axis] != rows[axis]) {
            return CLI_BAD_FILE(error, file,
                                "the shape %s does not broadcast to the rows of %s, %s",
                                npy_format_shape(array->shape, array->rank).text, scaled->option,
                                npy_format_shape(rows, RUN_DIM).text);
        }
    }
    return OA_OK;
}

/* Gives each row of `scaled` its own scale, so that scales divide into pages as their rows do. */
static oa_status spread_scales(const run_problem *problem, const cli_input_file *file,
                               const npy_array *scaled, double *line, float *to, oa_error *error) {
    const int64_t *given = file->array.shape + 1; /* it has no axis for the columns */
    const int64_t heads = scaled->shape[RUN_HEADS];
    const int64_t tokens = scaled->shape[RUN_TOKENS];
    for (uint64_t row = 0; row < scaled->count / (uint64_t)scaled->shape[RUN_DIM]; row++) {
        const int64_t head = (int64_t)row / tokens;
        const int64_t token = (int64_t)row % tokens % given[RUN_TOKENS];
        const uint64_t source = (uint64_t)(head / heads % given[RUN_BATCH] * given[RUN_HEADS] +
                                           head % given[RUN_HEADS]);
        if ((int64_t)row % tokens == 0) {
            npy_read_row(&file->array, source, line);
        }
        CLI_TRY(oa_convert(&to[row], OA_F32, &line[token], OA_F64, 1, error));
        if (!(to[row] >= FLT_MIN && to[row] <= FLT_MAX) && !is_past_length(problem, scaled, row)) {
            return CLI_BAD_FILE(error, file, "element %s is %g; a scale is from %g to %g",
                                npy_format_index(&file->array, source, token).text, line[token],
                                FLT_MIN, FLT_MAX);
        }
    }
    return OA_OK;
}

static oa_status load_scales(const run_problem *problem, const cli_input_file *file,
                             const cli_input_file *scaled, run_operand *scales, oa_error *error) {
    scales->dtype = OA_F32;
    CLI_TRY(allocate_rows(scales, &scaled->array, 1, error));
    double *line = cli_allocate((uint64_t)file->array.shape[RUN_DIM], sizeof *line, error);
    const oa_status status =
        line ? spread_scales(problem, file, &scaled->array, line, scales->data, error)
             : OA_ERROR_OUT_OF_HOST_MEMORY;
    free(line);
    return status;
}

/* dO has the output's type, f32, and so it is widened again once it has been rounded. */
static oa_status load_dout(run_problem *problem, cli_input_file *file, oa_error *error) {
    run_operand *dout = &problem->operands[RUN_DOUT];
    dout->dtype = problem->operands[RUN_Q].dtype;
    CLI_TRY(load_operand(problem, RUN_DOUT, file, NULL, error));
    cli_input_release(file);
    const run_operand rounded = *dout;
    dout->dtype = OA_F32;
    oa_status status = allocate_rows(dout, &file->array, rounded.shape[RUN_DIM], error);
    if (status == OA_OK) {
        status = oa_convert(dout->data, OA_F32, rounded.data, rounded.dtype,
                            (size_t)file->array.count, error);
    }
    free(rounded.data);
    return status;
}

static oa_dtype given_or(oa_dtype given, oa_dtype otherwise) {
    return given != OA_DTYPE_NONE ? given : otherwise;
}

oa_status run_load_operands(run_problem *problem, const run_options *options, cli_input_file *files,
                            oa_error *error) {
    run_operand *operands = problem->operands;
    const npy_array *q = &files[RUN_Q].array;
    const oa_dtype natural = q->kind == NPY_FLOAT && q->element_bytes == 2 ? OA_F16 : OA_F32;
    operands[RUN_Q].dtype = given_or(options->dtype, natural);
    operands[RUN_K].dtype = given_or(options->kv_dtypes.k, operands[RUN_Q].dtype);
    operands[RUN_V].dtype = given_or(options->kv_dtypes.v, operands[RUN_Q].dtype);
    CLI_TRY(load_operand(problem, RUN_Q, &files[RUN_Q], NULL, error));
    cli_input_release(&files[RUN_Q]);
    for (int i = RUN_K; i <= RUN_V; i++) {
        const int scale = i == RUN_K ? RUN_K_SCALE : RUN_V_SCALE;
        if (files[scale].path) {
            CLI_TRY(check_scales(&files[scale], &files[i], operands[i].dtype, error));
            CLI_TRY(load_scales(problem, &files[scale], &files[i], &operands[scale], error));
            cli_input_release(&files[scale]);
        }
        CLI_TRY(load_operand(problem, i, &files[i], operands[scale].data, error));
        cli_input_release(&files[i]);
    }
    return files[RUN_DOUT].path ? load_dout(problem, &files[RUN_DOUT], error) : OA_OK;
}
