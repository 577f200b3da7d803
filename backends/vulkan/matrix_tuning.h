/* The matrix kernel's default settings, before they shrink to a mask's blocks and a device's
 * limits. */
#ifndef OA_MATRIX_TUNING_H
#define OA_MATRIX_TUNING_H

#include "matrix_settings.h"

/* Head sizes are padded to a multiple. */
enum { OA_MATRIX_DIM_STEP = 16 };

/* `queries` is the rows of a tile of scores. */
oa_matrix_tuning oa_matrix_tuning_for(const oa_vk_capabilities *capabilities,
                                      const oa_problem *problem, int32_t queries, bool streams);

/* Whether streaming is the default, once the device has confirmed it, for few enough rows. */
bool oa_matrix_prefers_streaming(const oa_vk_capabilities *capabilities,
                                 const oa_structure *structure);
enum { OA_MATRIX_MOST_STREAMED_ROWS = 32 };

#endif
