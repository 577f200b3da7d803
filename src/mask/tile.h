/* Questions about one bit tile of a mask. */
#ifndef OA_MASK_TILE_H
#define OA_MASK_TILE_H

#include "mask/mask.h"

typedef enum oa_tile_kind { OA_TILE_EMPTY, OA_TILE_PARTIAL, OA_TILE_FULL } oa_tile_kind;

/* Clears what lies outside the first `queries` and `keys`, and classifies the whole block. */
oa_tile_kind oa_tile_crop(const oa_mask_shape *shape, uint32_t *tile, int64_t queries,
                          int64_t keys);

uint32_t oa_tile_hash(const oa_mask_shape *shape, const uint32_t *tile);

/* Of its set bits. */
uint32_t oa_tile_count(const oa_mask_shape *shape, const uint32_t *tile);

#endif
