/* The mask of `omniattn run`: from an array, a saved mask or an expression. */
#include <stdlib.h>

#include "mask_file.h"
#include "run.h"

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
    const cli_mask_use use = {problem->scores, files[RUN_K].array.shape[RUN_HEADS],
                              options->mask_by_position,
                              "; for a mask of positions, add --mask-by-position"};
    return files[RUN_MASK].path
               ? cli_mask_from_file(&files[RUN_MASK], &options->mask, &use, &problem->mask, error)
               : OA_OK;
}
