#include "expr_inputs.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

oa_status cli_parse_named(const char *text, void *field, oa_error *error) {
    const char *equals = strchr(text, '=');
    if (!equals || equals == text || equals[1] == '\0') {
        return CLI_BAD_INPUT(error, "expected a name, '=' and a value");
    }
    return cli_parse_text_list(text, field, error);
}

const char *cli_named_value(const char *named) { return strchr(named, '=') + 1; }

oa_status cli_expr_read_tensors(const cli_expr_options *options, cli_input_file *files,
                                oa_error *error) {
    for (size_t i = 0; i < options->tensors.count; i++) {
        CLI_TRY(cli_input_read(&files[i], "--tensor", cli_named_value(options->tensors.items[i]),
                               error));
    }
    return OA_OK;
}

static oa_status add_input(cli_expr_inputs *list, const char *named, oa_expr_input **input,
                           oa_error *error) {
    const size_t length = strcspn(named, "=");
    char *name = cli_allocate(length + 1, 1, error);
    if (!name) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    memcpy(name, named, length);
    list->names[list->count] = name;
    *input = &list->inputs[list->count++];
    (*input)->name = name;
    return OA_OK;
}

static oa_status read_scalar(const char *text, oa_expr_input *input, oa_error *error) {
    if (strcmp(text, "true") == 0 || strcmp(text, "false") == 0) {
        input->scalar_dtype = OA_BOOL;
        input->scalar = *text == 't';
    } else if (text[strspn(text, "+-0123456789")] == '\0') {
        oa_optional_i32 number;
        CLI_TRY(cli_parse_i32(text, &number, error));
        input->scalar_dtype = OA_I32;
        input->scalar = number.value;
    } else {
        oa_optional_f32 number;
        CLI_TRY(cli_parse_f32(text, &number, error));
        input->scalar_dtype = OA_F32;
        input->scalar = number.value;
    }
    return OA_OK;
}

static oa_status store_row(const cli_input_file *file, uint64_t row, const double *values,
                           oa_dtype dtype, void *to, oa_error *error) {
    const size_t width = (size_t)file->array.shape[NPY_MAX_RANK - 1];
    if (dtype == OA_F32) {
        return oa_convert((float *)to + row * width, OA_F32, values, OA_F64, width, error);
    }
    for (size_t i = 0; i < width; i++) {
        if (dtype == OA_BOOL) {
            ((unsigned char *)to)[row * width + i] = values[i] != 0;
        } else if (values[i] >= INT32_MIN && values[i] <= INT32_MAX) {
            ((int32_t *)to)[row * width + i] = (int32_t)values[i];
        } else {
            return CLI_BAD_FILE(error, file, "element %s is %.17g, which does not fit int32",
                                npy_format_index(&file->array, row, (int64_t)i).text, values[i]);
        }
    }
    return OA_OK;
}

static oa_tensor contiguous_like(const npy_array *array, oa_dtype dtype, const void *values) {
    const oa_range memory = oa_host_range(values, (size_t)oa_dtype_bytes(dtype, array->count));
    const int64_t *shape = array->shape;
    const oa_tensor padded = oa_tensor_4d(memory, dtype, shape[0], shape[1], shape[2], shape[3]);
    oa_tensor tensor = {memory.address, memory.bytes, dtype, array->rank};
    for (int axis = 0; axis < array->rank; axis++) {
        tensor.shape[axis] = padded.shape[NPY_MAX_RANK - array->rank + axis];
        tensor.strides[axis] = padded.strides[NPY_MAX_RANK - array->rank + axis];
    }
    return tensor;
}

static oa_status read_tensor(const cli_input_file *file, void **memory, oa_tensor *tensor,
                             oa_error *error) {
    const npy_array *array = &file->array;
    if (array->count == 0) {
        return CLI_BAD_FILE(error, file, "the shape %s is empty, so no index has a value",
                            npy_format_shape(array->shape, array->rank).text);
    }
    const oa_dtype dtype = array->kind == NPY_BOOL    ? OA_BOOL
                           : array->kind == NPY_FLOAT ? OA_F32
                                                      : OA_I32;
    const uint64_t width = (uint64_t)array->shape[NPY_MAX_RANK - 1];
    double *values = cli_allocate(width, sizeof *values, error);
    *memory = cli_allocate(array->count, (size_t)oa_dtype_bytes(dtype, 1), error);
    oa_status status = values && *memory ? OA_OK : OA_ERROR_OUT_OF_HOST_MEMORY;
    for (uint64_t row = 0; status == OA_OK && row < array->count / width; row++) {
        npy_read_row(array, row, values);
        status = store_row(file, row, values, dtype, *memory, error);
    }
    free(values);
    *tensor = contiguous_like(array, dtype, *memory);
    return status;
}

static oa_status list_inputs(const cli_expr_options *options, const cli_input_file *files,
                             cli_expr_inputs *list, oa_error *error) {
    oa_expr_input *input = NULL;
    for (size_t i = 0; i < options->tensors.count; i++) {
        CLI_TRY(add_input(list, options->tensors.items[i], &input, error));
        CLI_TRY(read_tensor(&files[i], &list->values[i], &input->tensor, error));
    }
    for (size_t i = 0; i < options->scalars.count; i++) {
        const char *named = options->scalars.items[i];
        CLI_TRY(add_input(list, named, &input, error));
        if (read_scalar(cli_named_value(named), input, error) != OA_OK) {
            return cli_add_context(error, "--scalar '%s'", named);
        }
    }
    return OA_OK;
}

oa_status cli_expr_inputs_create(const cli_expr_options *options, const cli_input_file *files,
                                 cli_expr_inputs **list, oa_error *error) {
    *list = cli_allocate(1, sizeof **list, error);
    return *list ? list_inputs(options, files, *list, error) : OA_ERROR_OUT_OF_HOST_MEMORY;
}

void cli_expr_inputs_destroy(cli_expr_inputs *list) {
    for (size_t i = 0; list && i < list->count; i++) {
        free(list->names[i]);
        free(list->values[i]);
    }
    free(list);
}

static bool is_in_name(char letter) { return isalnum((unsigned char)letter) || letter == '_'; }

bool cli_expr_mentions(const char *text, const char *name) {
    for (const char *at = text ? strstr(text, name) : NULL; at; at = strstr(at + 1, name)) {
        if ((at == text || !is_in_name(at[-1])) && !is_in_name(at[strlen(name)])) {
            return true;
        }
    }
    return false;
}
