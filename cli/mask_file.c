#include "mask_file.h"

#include <inttypes.h>
#include <stdlib.h>

enum { BATCH, HEADS, ROWS, KEYS };

static oa_status check_mask_shape(const cli_input_file *file, const cli_mask_use *use,
                                  const int64_t *shape, int rank, oa_error *error) {
    const int64_t *scores = use->scores;
    const int64_t kv_heads = use->kv_heads;
    const npy_shape_text name = npy_format_shape(shape, rank);
    const int64_t heads = shape[HEADS];
    const bool fits = shape[ROWS] == scores[ROWS] && shape[KEYS] == scores[KEYS];
    if (!fits && !use->by_position) {
        return CLI_BAD_FILE(error, file,
                            "the shape %s is a mask for %" PRId64 " queries and %" PRId64
                            " keys, but the tensors' lengths are %" PRId64 " and %" PRId64 "%s",
                            name.text, shape[ROWS], shape[KEYS], scores[ROWS], scores[KEYS],
                            use->length_advice);
    }
    if (shape[BATCH] != 1 && shape[BATCH] != scores[BATCH]) {
        return CLI_BAD_FILE(error, file,
                            "the shape %s has a batch size of %" PRId64 ", not 1 or %" PRId64,
                            name.text, shape[BATCH], scores[BATCH]);
    }
    if (heads != 1 && heads != kv_heads && heads != scores[HEADS]) {
        return CLI_BAD_FILE(error, file,
                            "the shape %s has %" PRId64 " heads, not 1, the %" PRId64
                            " KV heads or the %" PRId64 " query heads",
                            name.text, heads, kv_heads, scores[HEADS]);
    }
    return OA_OK;
}

static oa_status narrow_flags(const cli_input_file *file, double *values, unsigned char *flags,
                              oa_error *error) {
    const npy_array *array = &file->array;
    const int64_t keys = array->shape[KEYS];
    for (uint64_t row = 0; row < array->count / (uint64_t)keys; row++) {
        npy_read_row(array, row, values);
        for (int64_t key = 0; key < keys; key++) {
            if (values[key] != 0 && values[key] != 1) {
                return CLI_BAD_FILE(error, file,
                                    "element %s is %.17g, but a mask is boolean: 0 or 1",
                                    npy_format_index(array, row, key).text, values[key]);
            }
            *flags++ = values[key] == 1;
        }
    }
    return OA_OK;
}

static oa_tensor dense_flags(const npy_array *array, const void *flags) {
    return oa_tensor_4d(oa_host_range(flags, (size_t)array->count), OA_BOOL, array->shape[0],
                        array->shape[1], array->shape[2], array->shape[3]);
}

static oa_status mask_from_integers(const oa_mask_desc *desc, const cli_input_file *file,
                                    oa_mask **mask, oa_error *error) {
    double *values = cli_allocate((uint64_t)desc->kv_len, sizeof *values, error);
    unsigned char *flags = cli_allocate(file->array.count, 1, error);
    oa_status status =
        values && flags ? narrow_flags(file, values, flags, error) : OA_ERROR_OUT_OF_HOST_MEMORY;
    if (status == OA_OK) {
        const oa_tensor visible = dense_flags(&file->array, flags);
        status = oa_mask_from_dense(desc, &visible, mask, error);
    }
    free(flags);
    free(values);
    return status;
}

static oa_status load_array(const cli_input_file *file, const cli_mask_options *options,
                            const cli_mask_use *use, oa_mask **mask, oa_error *error) {
    const npy_array *array = &file->array;
    if (array->kind == NPY_FLOAT) {
        /* In an additive mask 0 means visible, so any guess could invert it. */
        return CLI_BAD_FILE(error, file,
                            "the array holds floats, but a mask is boolean, true where a key is "
                            "visible; for an additive mask, save `mask == 0`");
    }
    CLI_TRY(check_mask_shape(file, use, array->shape, array->rank, error));
    if (array->count == 0 && use->by_position) {
        return CLI_BAD_FILE(error, file, "the array is empty, so it holds no position");
    }
    if (array->count == 0) {
        return OA_OK;
    }
    oa_mask_desc desc = cli_mask_desc(options, array->shape[ROWS], array->shape[KEYS]);
    desc.batch = array->shape[BATCH];
    desc.heads = array->shape[HEADS];
    if (array->kind != NPY_BOOL) {
        return mask_from_integers(&desc, file, mask, error);
    }
    oa_tensor visible = dense_flags(array, array->data);
    for (int axis = 0; axis < NPY_MAX_RANK; axis++) {
        visible.strides[axis] = array->strides[axis];
    }
    return oa_mask_from_dense(&desc, &visible, mask, error);
}

static oa_status load_saved(const cli_input_file *file, const cli_mask_options *options,
                            const cli_mask_use *use, oa_mask **mask, oa_error *error) {
    const oa_mask_options wanted =
        OA_MASK_OPTIONS(.block_q = options->block.q, .block_kv = options->block.kv,
                        .max_bytes = options->max_bytes);
    if (oa_mask_load(file->bytes, file->size, &wanted, mask, error) != OA_OK) {
        return cli_add_context(error, "%s %s", file->option, file->path);
    }
    const oa_mask_info info = cli_mask_info(*mask);
    const int64_t shape[NPY_MAX_RANK] = {info.batch, info.heads, info.q_len, info.kv_len};
    return check_mask_shape(file, use, shape, NPY_MAX_RANK, error);
}

oa_status cli_mask_from_file(const cli_input_file *file, const cli_mask_options *options,
                             const cli_mask_use *use, oa_mask **mask, oa_error *error) {
    return file->is_saved_mask ? load_saved(file, options, use, mask, error)
                               : load_array(file, options, use, mask, error);
}
