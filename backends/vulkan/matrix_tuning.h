/* The matrix kernel's default settings, before they shrink to a mask's blocks and a device's
 * limits. */
#ifndef OA_MATRIX_TUNING_H
#define OA_MATRIX_TUNING_H

#include "matrix_settings.h"

/* Head sizes are padded to a multiple. */
enum { OA_MATRIX_DIM_STEP = 16 };

typedef struct oa_matrix_tuning {
    uint32_t vendor;
    int32_t max_dim; /* of K and V */
    int32_t tile_q;
    int32_t tile_kv;
    int32_t subgroup_rows; /* 0 for one tile of scores */
    int32_t key_splits;
    int32_t v_splits;
    int32_t switches; /* a bit for each setting from OA_MATRIX_SHARED_Q */
} oa_matrix_tuning;

/* `queries` is the rows of a tile of scores. */
oa_matrix_tuning oa_matrix_tuning_for(const oa_vk_capabilities *capabilities,
                                      const oa_problem *problem, int32_t queries, bool streams);

/* Whether streaming is the default, once the device has confirmed it, for few enough rows. */
bool oa_matrix_prefers_streaming(const oa_vk_capabilities *capabilities,
                                 const oa_structure *structure);
enum { OA_MATRIX_MOST_STREAMED_ROWS = 32 };

#endif
