#include "matrix_tuning.h"

static int32_t larger(int32_t a, int32_t b) { return a > b ? a : b; }

static oa_matrix_tuning find(const oa_matrix_tuning *row, const oa_structure *structure) {
    while (row->max_dim < larger(structure->qk_dim, structure->v_dim)) {
        row++;
    }
    return *row;
}

/* Short calls keep four subgroups, since every one of them helps to load K and V. */
static oa_matrix_tuning for_prefill(oa_matrix_tuning tuned, int64_t typical_q_len,
                                    int32_t queries) {
    while (typical_q_len != 0 && tuned.tile_q / 2 >= typical_q_len &&
           tuned.tile_q / 2 >= 4 * queries) {
        tuned.tile_q /= 2;
    }
    return tuned;
}

oa_matrix_tuning oa_matrix_tuning_for(const oa_vk_capabilities *capabilities,
                                      const oa_problem *problem, int32_t queries, bool streams) {
    const oa_structure *structure = &problem->structure;
    const oa_matrix_tiles *tiles = capabilities->architecture->matrix;
    const oa_matrix_tuning wide = find(tiles->prefill, structure);
    if (!structure->decode && !streams) {
        return for_prefill(wide, problem->typical_q_len, queries);
    }
    /* The smallest tile that holds the rows. Subgroups that take rows no longer split the rest. */
    oa_matrix_tuning tuned = find(streams ? tiles->streamed : tiles->decode, structure);
    const int32_t most_rows = tuned.tile_q;
    for (tuned.tile_q = queries;
         tuned.tile_q < most_rows && tuned.tile_q < oa_problem_decode_rows(problem);
         tuned.tile_q *= 2) {
        if (tuned.v_splits > wide.v_splits) {
            tuned.v_splits /= 2;
        } else if (tuned.key_splits > 1) {
            tuned.key_splits /= 2;
        }
    }
    while (tuned.v_splits > 1 && tuned.v_splits / 2 * OA_MATRIX_DIM_STEP >= structure->v_dim) {
        tuned.v_splits /= 2;
    }
    return tuned;
}

/* A lane has room for a tile of K and of V only if they are this small. */
bool oa_matrix_prefers_streaming(const oa_vk_capabilities *capabilities,
                                 const oa_structure *structure) {
    return structure->decode && oa_vk_has_quirk(capabilities, OA_VK_LITTLE_SHARED_MEMORY) &&
           larger(structure->qk_dim, structure->v_dim) <= 256 && structure->k_dtype != OA_F32 &&
           structure->v_dtype != OA_F32;
}
