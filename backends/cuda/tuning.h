/* Tables of a kernel's default settings, fastest first, and the choice of a row. */
#ifndef OA_CUDA_TUNING_H
#define OA_CUDA_TUNING_H

#include "kernel.h"

typedef struct oa_cuda_tuning {
    oa_gradients gradients;
    int32_t most_qk_dim;
    int32_t most_v_dim;
    int needs; /* what else it asks of a problem, in the table's own terms */
    oa_settings settings;
} oa_cuda_tuning;

typedef struct oa_cuda_tuning_table {
    const oa_cuda_tuning *rows;
    size_t row_count;
    int setting_count;
    bool (*suits)(const oa_cuda_tuning *row, const oa_problem *problem); /* besides head sizes */
    oa_status (*check)(const oa_device *device, const oa_structure *structure,
                       const oa_settings *settings, oa_error *reason);
} oa_cuda_tuning_table;

/* Fills the unset settings from the first row that suits the problem and passes the check. Some row
 * must suit every problem: the last that does gives the reason for a refusal. */
oa_status oa_cuda_tune(const oa_cuda_tuning_table *table, const oa_device *device,
                       const oa_problem *problem, oa_settings *settings, oa_error *reason);

/* In backward, the setting with the tile of the side whose gradients an item makes, and that of the
 * other. */
static inline bool oa_cuda_owns_keys(const oa_structure *structure) {
    return structure->backward == OA_KEY_GRADIENTS;
}

static inline int oa_cuda_resident_side(const oa_structure *structure) {
    return oa_cuda_owns_keys(structure) ? OA_TILE_KV : OA_TILE_Q;
}

static inline int oa_cuda_streamed_side(const oa_structure *structure) {
    return oa_cuda_owns_keys(structure) ? OA_TILE_Q : OA_TILE_KV;
}

static inline const char *oa_cuda_side_name(int side) {
    return side == OA_TILE_Q ? "tile_q" : "tile_kv";
}

#endif
