/* A mask's lists by block column, for backward. */
#ifndef OA_MASK_COLUMNS_H
#define OA_MASK_COLUMNS_H

#include "mask/mask.h"

static inline uint64_t oa_mask_column_count(const oa_mask_shape *shape) {
    return (uint64_t)(shape->batch * shape->heads) * shape->columns;
}

/* There are as many partial blocks by column as by row, but there may be far more runs. */
uint64_t oa_mask_count_column_runs(const oa_mask *mask);

/* The lists have room for those counts, and come out sorted. */
void oa_mask_list_columns(const oa_mask *mask, oa_mask_row *columns, oa_mask_run *runs,
                          oa_mask_partial *partials);

#endif
