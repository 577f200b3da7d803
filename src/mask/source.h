/* Drives the builder from anything that can draw a block. A source also tells how far its picture
 * continues unchanged, so a stretch of any length costs one tile. */
#ifndef OA_MASK_SOURCE_H
#define OA_MASK_SOURCE_H

#include "mask/mask.h"

/* The part of a block that lies within the lengths; never empty. */
typedef struct oa_mask_block {
    int32_t batch;
    int32_t head;
    int64_t first_q;
    int64_t end_q;
    int64_t first_kv;
    int64_t end_kv;
    size_t row_words; /* of its tile */
} oa_mask_block;

typedef struct oa_mask_source {
    void *state;
    /* NULL, or is given a block row, with the keys that will be drawn of it. Rows come in any
     * order. */
    void (*start_row)(void *state, const oa_mask_block *block);
    /* Sets the visible bits of a cleared tile; a row's blocks come from left to right. Returns a
     * key such that no query of the block changes its answer from first_kv up to, but without, that
     * key. first_kv is always a correct result. */
    int64_t (*draw)(void *state, const oa_mask_block *block, uint32_t *tile);
    bool draws_once; /* forbids a forecast, which draws some blocks twice */
} oa_mask_source;

/* Block rows are counted over [batch][head][row]. */
oa_mask_block oa_mask_block_at(const oa_mask_shape *shape, uint32_t row, uint32_t column);

oa_status oa_mask_from_source(const oa_mask_shape *shape, const oa_mask_source *source,
                              oa_mask **mask, oa_error *error);

/* Draws a few thousand blocks from all over the mask, and refuses it if they show that it is far
 * past its budget. The source is left in some other row. */
oa_status oa_mask_forecast(const oa_mask_shape *shape, const oa_mask_source *source,
                           oa_error *error);

/* Draws a block by asking about each of its elements. */
void oa_mask_draw_elements(oa_mask_fn visible, void *user, const oa_mask_block *block,
                           uint32_t *tile);

static inline uint32_t *oa_mask_block_bits(const oa_mask_block *block, uint32_t *tile, int64_t q) {
    return tile + (size_t)(q - block->first_q) * block->row_words;
}

#endif
