/* Redraws part of a mask in the blocks of another, skipping along full runs and gaps. */
#ifndef OA_MASK_READER_H
#define OA_MASK_READER_H

#include "mask/source.h"

typedef struct oa_mask_strip oa_mask_strip;

typedef struct oa_mask_reader {
    const oa_mask *mask;
    /* The element of `mask` that becomes the new mask's first. */
    int64_t first_q;
    int64_t first_kv;
    /* Private. */
    int64_t head_ratio;
    oa_mask_strip *strips;
    size_t strip_count;
} oa_mask_reader;

/* Prepares a reader whose first three fields are set to draw a mask of this shape. */
oa_status oa_mask_reader_open(oa_mask_reader *reader, const oa_mask_shape *shape, oa_error *error);
void oa_mask_reader_close(oa_mask_reader *reader);

/* As in oa_mask_source, but bits that the tile already has are kept. */
void oa_mask_reader_start_row(oa_mask_reader *reader, const oa_mask_block *block);
int64_t oa_mask_reader_draw(oa_mask_reader *reader, const oa_mask_block *block, uint32_t *tile);

#endif
