/* The mask of `omniattn run`: from an array, a saved mask or an expression. */
#include <inttypes.h>
#include <stdlib.h>

#include "run.h"

static oa_status check_mask_shape(const run_problem *problem, const run_options *options,
                                  const cli_input_file *files, const int64_t *shape, int rank,
                                  oa_error *error) {
    const cli_input_file *file = &files[RUN_MASK];
    const int64_t *scores = problem->scores;
    const int64_t kv_heads = files[RUN_K].array.shape[RUN_HEADS];
    const npy_shape_text name = npy_format_shape(shape, rank);
    const int64_t heads = shape[RUN_HEADS];
    const bool fits = shape[RUN_TOKENS] == scores[RUN_TOKENS] && shape[RUN_DIM] == scores[RUN_DIM];
    if (!fits && !options->mask_by_position) {
        return CLI_BAD_FILE(error, file,
                            "the shape %s is a mask for %" PRId64 " queries and %" PRId64
                            " keys, but the tensors' lengths are %" PRId64 " and %" PRId64
                            "; for a mask of positions, add --mask-by-position",
                            name.text, shape[RUN_TOKENS], shape[RUN_DIM], scores[RUN_TOKENS],
                            scores[RUN_DIM]);
    }
    if (shape[RUN_BATCH] != 1 && shape[RUN_BATCH] != scores[RUN_BATCH]) {
        return CLI_BAD_FILE(error, file,
                            "the shape %s has a batch size of %" PRId64 ", not 1 or %" PRId64,
                            name.text, shape[RUN_BATCH], scores[RUN_BATCH]);
    }
    if (heads != 1 && heads != kv_heads && heads != scores[RUN_HEADS]) {
        return CLI_BAD_FILE(error, file,
                            "the shape %s has %" PRId64 " heads, not 1, the %" PRId64
                            " KV heads or the %" PRId64 " query heads",
                            name.text, heads, kv_heads, scores[RUN_HEADS]);
    }
    return OA_OK;
}

static oa_status narrow_flags(const cli_input_file *file, double *values, unsigned char *flags,
                              oa_error *error) {
    const npy_array *array = &file->array;
    const int64_t keys = array->shape[RUN_DIM];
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

static oa_status load_array(run_problem *problem, const run_options *options,
                            const cli_input_file *files, oa_error *error) {
    const cli_input_file *file = &files[RUN_MASK];
    const npy_array *array = &file->array;
    if (array->kind == NPY_FLOAT) {
        /* In an additive mask 0 means visible, so any guess could invert it. */
        return CLI_BAD_FILE(error, file,
                            "the array holds floats, but a mask is boolean, true where a key is "
                            "visible; for an additive mask, save `mask == 0`");
    }
    CLI_TRY(check_mask_shape(problem, options, files, array->shape, array->rank, error));
    if (array->count == 0 && options->mask_by_position) {
        return CLI_BAD_FILE(error, file, "the array is empty, so it holds no position");
    }
    if (array->count == 0) {
        return OA_OK;
    }
    oa_mask_desc desc =
        cli_mask_desc(&options->mask, array->shape[RUN_TOKENS], array->shape[RUN_DIM]);
    desc.batch = array->shape[RUN_BATCH];
    desc.heads = array->shape[RUN_HEADS];
    if (array->kind != NPY_BOOL) {
        return mask_from_integers(&desc, file, &problem->mask, error);
    }
    oa_tensor visible = dense_flags(array, array->data);
    for (int axis = 0; axis < NPY_MAX_RANK; axis++) {
        visible.strides[axis] = array->strides[axis];
    }
    return oa_mask_from_dense(&desc, &visible, &problem->mask, error);
}

static oa_status load_saved(run_problem *problem, const run_options *options,
                            const cli_input_file *files, oa_error *error) {
    const cli_input_file *file = &files[RUN_MASK];
    const oa_mask_options wanted =
        OA_MASK_OPTIONS(.block_q = options->mask.block.q, .block_kv = options->mask.block.kv,
                        .max_bytes = options->mask.max_bytes);
    if (oa_mask_load(file->bytes, file->size, &wanted, &problem->mask, error) != OA_OK) {
        return cli_add_context(error, "%s %s", file->option, file->path);
    }
    const oa_mask_info info = cli_mask_info(problem->mask);
    const int64_t shape[NPY_MAX_RANK] = {info.batch, info.heads, info.q_len, info.kv_len};
    return check_mask_shape(problem, options, files, shape, NPY_MAX_RANK, error);
}

/* Puts each sequence's last row on its last key in use, as the call will. */
static oa_status align_with_lengths(const run_problem *problem, oa_mask_desc *desc,
                                    int32_t **offsets, oa_error *error) {
    const size_t count = (size_t)problem->scores[RUN_BATCH];
    *offsets = cli_allocate(count, sizeof **offsets, error);
    if (!*offsets) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    bool differ = false;
    for (size_t i = 0; i < count; i++) {
        (*offsets)[i] = run_kv_len(problem, (int64_t)i) - run_q_len(problem, (int64_t)i);
        differ = differ || (*offsets)[i] != (*offsets)[0];
    }
    if (differ) {
        desc->batch = problem->scores[RUN_BATCH];
        desc->q_offsets =
            oa_tensor_1d(oa_host_range(*offsets, count * sizeof **offsets), OA_I32, desc->batch);
    } else {
        desc->q_offset = (oa_optional_i32)OA_GIVEN((*offsets)[0]);
    }
    return OA_OK;
}

static oa_status evaluate(run_problem *problem, const run_options *options, oa_error *error) {
    const cli_mask_options *mask = &options->mask;
    const int64_t *scores = problem->scores;
    oa_mask_desc desc = cli_mask_desc(mask, scores[RUN_TOKENS], scores[RUN_DIM]);
    desc.batch = cli_expr_mentions(mask->text, "b") ? scores[RUN_BATCH] : 1;
    desc.heads = cli_expr_mentions(mask->text, "h") ? scores[RUN_HEADS] : 1;
    desc.q_offset = options->q_offset;
    int32_t *offsets = NULL;
    const bool has_lengths = problem->kv_lens.values || problem->q_starts.values;
    if (!desc.q_offset.given && has_lengths && scores[RUN_BATCH] > 0 &&
        cli_expr_mentions(mask->text, "q_pos")) {
        CLI_TRY(align_with_lengths(problem, &desc, &offsets, error));
    }
    const oa_status status = oa_mask_from_expr(&desc, mask->text, problem->named->inputs,
                                               problem->named->count, &problem->mask, error);
    free(offsets);
    return status == OA_OK ? OA_OK : cli_add_context(error, "--mask");
}

oa_status run_load_mask(run_problem *problem, const run_options *options,
                        const cli_input_file *files, oa_error *error) {
    if (options->mask.text) {
        return evaluate(problem, options, error);
    }
    if (files[RUN_MASK].is_saved_mask) {
        return load_saved(problem, options, files, error);
    }
    return files[RUN_MASK].path ? load_array(problem, options, files, error) : OA_OK;
}
