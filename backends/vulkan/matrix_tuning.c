/* In each table, the first row that matches gives the defaults. NVIDIA's rows were timed on an
 * H100. Intel's and the last ones were chosen to compile without spills in Mesa. */
#include "matrix_tuning.h"

enum { ANY_VENDOR = 0, SOFTWARE = 1, NVIDIA = OA_VK_VENDOR_NVIDIA, INTEL = OA_VK_VENDOR_INTEL };
enum { SHARED_Q = 1, PREFETCH = 2, LAZY = 4, COMPACT = 8, V_BY_DIM = 16, NATIVE_NARROWING = 32 };

static const oa_matrix_tuning prefill[] = {
    {SOFTWARE, OA_MAX_HEAD_DIM, 32, 8, 0, 1, 1, LAZY | COMPACT},
    {NVIDIA, 64, 128, 64, 32, 1, 1, PREFETCH | NATIVE_NARROWING},
    {NVIDIA, 128, 128, 64, 0, 1, 1, PREFETCH | NATIVE_NARROWING},
    {NVIDIA, 256, 128, 32, 0, 1, 1, PREFETCH | NATIVE_NARROWING},
    {NVIDIA, OA_MAX_HEAD_DIM, 32, 16, 0, 1, 4, NATIVE_NARROWING},
    {INTEL, 64, 64, 16, 0, 1, 2, SHARED_Q | LAZY | V_BY_DIM},
    {INTEL, 128, 64, 16, 0, 1, 4, SHARED_Q | LAZY | V_BY_DIM},
    {INTEL, 256, 32, 16, 0, 1, 8, SHARED_Q | LAZY | V_BY_DIM},
    {INTEL, OA_MAX_HEAD_DIM, 16, 16, 0, 1, 16, SHARED_Q | LAZY | V_BY_DIM},
    {ANY_VENDOR, 64, 128, 64, 0, 1, 1, PREFETCH | LAZY | V_BY_DIM},
    {ANY_VENDOR, 128, 128, 32, 0, 1, 1, PREFETCH | LAZY | V_BY_DIM},
    {ANY_VENDOR, 256, 64, 32, 0, 1, 2, PREFETCH | LAZY | V_BY_DIM},
    {ANY_VENDOR, OA_MAX_HEAD_DIM, 32, 16, 0, 1, 4, SHARED_Q | LAZY | V_BY_DIM},
};

/* From here on, tile_q is the most, and the splits are for one subgroup's rows. */
static const oa_matrix_tuning decode[] = {
    {SOFTWARE, OA_MAX_HEAD_DIM, 32, 8, 0, 1, 1, LAZY | COMPACT},
    {NVIDIA, 64, 64, 64, 0, 4, 1, PREFETCH | NATIVE_NARROWING},
    {NVIDIA, 128, 64, 32, 0, 2, 2, PREFETCH | NATIVE_NARROWING},
    {NVIDIA, 256, 64, 32, 0, 1, 4, PREFETCH | NATIVE_NARROWING},
    {NVIDIA, OA_MAX_HEAD_DIM, 32, 16, 0, 1, 8, PREFETCH | NATIVE_NARROWING},
    {INTEL, 128, 32, 16, 0, 1, 4, SHARED_Q | LAZY | V_BY_DIM},
    {INTEL, 256, 32, 16, 0, 1, 8, SHARED_Q | LAZY | V_BY_DIM},
    {INTEL, OA_MAX_HEAD_DIM, 16, 16, 0, 1, 16, SHARED_Q | LAZY | V_BY_DIM},
    {ANY_VENDOR, 128, 64, 32, 0, 2, 2, PREFETCH | LAZY | V_BY_DIM},
    {ANY_VENDOR, 256, 64, 16, 0, 1, 4, PREFETCH | LAZY | V_BY_DIM},
    {ANY_VENDOR, OA_MAX_HEAD_DIM, 32, 16, 0, 1, 8, SHARED_Q | LAZY | V_BY_DIM},
};

/* Further rows are quicker in workgroups of their own, which find K and V in the cache. */
static const oa_matrix_tuning streamed[] = {
    {SOFTWARE, OA_MAX_HEAD_DIM, 8, 16, 0, 2, 1, LAZY | COMPACT},
    {NVIDIA, 64, 16, 128, 0, 4, 1, NATIVE_NARROWING},
    {NVIDIA, 128, 16, 64, 0, 4, 1, NATIVE_NARROWING},
    {NVIDIA, OA_MAX_HEAD_DIM, 16, 64, 0, 4, 2, SHARED_Q | NATIVE_NARROWING},
    {ANY_VENDOR, OA_MAX_HEAD_DIM, 16, 32, 0, 2, 2, SHARED_Q | LAZY},
};

static int32_t larger(int32_t a, int32_t b) { return a > b ? a : b; }

static oa_matrix_tuning find(const oa_matrix_tuning *row, const oa_vk_capabilities *capabilities,
                             const oa_structure *structure) {
    const uint32_t vendor = capabilities->is_software ? SOFTWARE : capabilities->vendor_id;
    while ((row->vendor != vendor && row->vendor != ANY_VENDOR) ||
           row->max_dim < larger(structure->qk_dim, structure->v_dim)) {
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
    const oa_matrix_tuning wide = find(prefill, capabilities, structure);
    if (!structure->decode && !streams) {
        return for_prefill(wide, problem->typical_q_len, queries);
    }
    /* The smallest tile that holds the rows. Subgroups that take rows no longer split the rest. */
    oa_matrix_tuning tuned = find(streams ? streamed : decode, capabilities, structure);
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
    return structure->decode && !capabilities->is_software && capabilities->vendor_id == NVIDIA &&
           larger(structure->qk_dim, structure->v_dim) <= 256 && structure->k_dtype != OA_F32 &&
           structure->v_dtype != OA_F32;
}
