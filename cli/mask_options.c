#include "mask_options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_BLOCK = 1024 };

oa_status cli_parse_block(const char *text, void *field, oa_error *error) {
    int32_t sizes[2];
    CLI_TRY(cli_read_integers(text, 2, 1, MAX_BLOCK, sizes, NULL, error));
    *(cli_block *)field = (cli_block){sizes[0], sizes[1]};
    return OA_OK;
}

oa_status cli_parse_bytes(const char *text, void *field, oa_error *error) {
    static const char units[] = "KMG";
    char *end = NULL;
    errno = 0;
    const uint64_t count = strtoull(text, &end, 10);
    const char *unit = *end != '\0' ? strchr(units, *end) : NULL;
    const int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    if (!isdigit((unsigned char)*text) || count == 0 || end[unit ? 1 : 0] != '\0') {
        return CLI_BAD_INPUT(error, "expected a positive integer, which may end in K, M or G");
    }
    if (errno == ERANGE || count > UINT64_MAX >> shift) {
        return CLI_BAD_INPUT(error, "this overflows 64 bits");
    }
    *(uint64_t *)field = count << shift;
    return OA_OK;
}

oa_status cli_parse_named(const char *text, void *field, oa_error *error) {
    const char *equals = strchr(text, '=');
    if (!equals || equals == text || equals[1] == '\0') {
        return CLI_BAD_INPUT(error, "expected a name, '=' and a value");
    }
    return cli_parse_text_list(text, field, error);
}

oa_mask_desc cli_mask_desc(const cli_mask_options *options, int64_t q_len, int64_t kv_len) {
    return (oa_mask_desc)OA_MASK_DESC(.q_len = q_len, .kv_len = kv_len, .block_q = options->block.q,
                                      .block_kv = options->block.kv,
                                      .max_bytes = options->max_bytes);
}

/* ---- Named inputs ---- */

static const char *value_of(const char *named) { return strchr(named, '=') + 1; }

oa_status cli_mask_read_tensors(const cli_mask_options *options, cli_input_file *files,
                                oa_error *error) {
    for (size_t i = 0; i < options->tensors.count; i++) {
        CLI_TRY(cli_input_read(&files[i], "--tensor", value_of(options->tensors.items[i]), error));
    }
    return OA_OK;
}

/* The inputs own their names and their tensors' memory. */
typedef struct input_list {
    oa_expr_input inputs[2 * CLI_MAX_REPEATS];
    char *names[2 * CLI_MAX_REPEATS];
    void *values[CLI_MAX_REPEATS];
    size_t count;
} input_list;

static oa_status add_input(input_list *list, const char *named, oa_expr_input **input,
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

static oa_status list_inputs(const cli_mask_options *options, const cli_input_file *files,
                             input_list *list, oa_error *error) {
    oa_expr_input *input = NULL;
    for (size_t i = 0; i < options->tensors.count; i++) {
        CLI_TRY(add_input(list, options->tensors.items[i], &input, error));
        CLI_TRY(read_tensor(&files[i], &list->values[i], &input->tensor, error));
    }
    for (size_t i = 0; i < options->scalars.count; i++) {
        const char *named = options->scalars.items[i];
        CLI_TRY(add_input(list, named, &input, error));
        if (read_scalar(value_of(named), input, error) != OA_OK) {
            return cli_add_context(error, "--scalar '%s'", named);
        }
    }
    return OA_OK;
}

oa_status cli_mask_from_expr(const cli_mask_options *options, const cli_input_file *files,
                             const oa_mask_desc *desc, oa_mask **mask, oa_error *error) {
    input_list *list = cli_allocate(1, sizeof *list, error);
    if (!list) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    oa_status status = list_inputs(options, files, list, error);
    if (status == OA_OK) {
        status = oa_mask_from_expr(desc, options->text, list->inputs, list->count, mask, error);
    }
    for (size_t i = 0; i < list->count; i++) {
        free(list->names[i]);
    }
    for (size_t i = 0; i < options->tensors.count; i++) {
        free(list->values[i]);
    }
    free(list);
    return status;
}

static bool is_in_name(char letter) { return isalnum((unsigned char)letter) || letter == '_'; }

bool cli_mask_mentions(const cli_mask_options *options, const char *name) {
    const char *text = options->text;
    for (const char *at = text ? strstr(text, name) : NULL; at; at = strstr(at + 1, name)) {
        if ((at == text || !is_in_name(at[-1])) && !is_in_name(at[strlen(name)])) {
            return true;
        }
    }
    return false;
}

/* ---- Reports ---- */

oa_mask_info cli_mask_info(const oa_mask *mask) {
    oa_mask_info info = OA_MASK_INFO();
    oa_mask_get_info(mask, &info, NULL);
    return info;
}

void cli_json_block(cli_json *json, const char *key, cli_block block) {
    cli_json_begin_array(json, key);
    cli_json_integer(json, NULL, block.q);
    cli_json_integer(json, NULL, block.kv);
    cli_json_end_array(json);
}
