/* Makes a mask one block row at a time, in the order [batch][head][row], and each row from left to
 * right. The result depends on the elements alone: the builder crops tiles to the lengths, turns
 * them into full or absent blocks where it can, merges runs and stores equal tiles once. It
 * refuses whatever would pass the shape's budget before allocating for it. */
#ifndef OA_MASK_BUILDER_H
#define OA_MASK_BUILDER_H

#include "mask/mask.h"

typedef struct oa_mask_builder oa_mask_builder;

oa_status oa_mask_builder_create(const oa_mask_shape *shape, oa_mask_builder **builder,
                                 oa_error *error);

/* After a failure, this is the only call left to make. */
void oa_mask_builder_destroy(oa_mask_builder *builder);

/* A cleared tile to draw on. The next add overwrites it. */
uint32_t *oa_mask_builder_blank_tile(oa_mask_builder *builder);

/* Adds `count` adjacent blocks, at least one, that each look like the drawn tile. Columns that are
 * never added are absent. */
oa_status oa_mask_builder_add_drawn(oa_mask_builder *builder, uint32_t first_column, uint32_t count,
                                    oa_error *error);

/* The same for blocks in which everything is visible. It may overwrite the drawn tile. */
oa_status oa_mask_builder_add_full(oa_mask_builder *builder, uint32_t first_column, uint32_t count,
                                   oa_error *error);

/* True at most once: when much has been drawn, and going on at this rate would pass the budget. */
bool oa_mask_builder_wants_forecast(oa_mask_builder *builder);

void oa_mask_builder_end_row(oa_mask_builder *builder);

/* Hands over the mask once every row has ended. The builder must still be destroyed. */
oa_mask *oa_mask_builder_finish(oa_mask_builder *builder);

#endif
