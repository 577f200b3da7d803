/* A block mask on the host. docs/masks.md gives the meaning of its lists. */
#ifndef OA_MASK_MASK_H
#define OA_MASK_MASK_H

#include "omniattn/omniattn.h"

enum { OA_MASK_DEFAULT_BLOCK = 128, OA_MASK_MAX_BLOCK = 1024 };

/* A checked descriptor, and the counts that follow from it. */
typedef struct oa_mask_shape {
    int64_t batch;
    int64_t heads;
    int64_t q_len;
    int64_t kv_len;
    int32_t block_q;
    int32_t block_kv;
    uint32_t rows_per_head; /* of blocks, like the next two */
    uint32_t row_count;
    uint32_t columns;
    size_t row_words; /* in one row of a tile */
    size_t tile_words;
} oa_mask_shape;

/* Within a row, both lists are sorted by column, and no two runs touch. */
struct oa_mask {
    oa_mask_shape shape;
    oa_mask_row *rows;
    oa_mask_run *runs;
    oa_mask_partial *partials;
    uint32_t *tiles;
    uint32_t run_count;
    uint32_t partial_count;
    uint32_t tile_count;
    uint64_t full_blocks;
    uint64_t visible;
};

static inline int64_t oa_mask_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t oa_mask_max(int64_t a, int64_t b) { return a > b ? a : b; }

/* Reads a caller's descriptor, applies its defaults and checks it. */
oa_status oa_mask_shape_read(const oa_mask_desc *desc, oa_mask_shape *shape, oa_error *error);

/* Checks a host tensor [batch, heads, q_len, width] that describes a mask of this shape. */
oa_status oa_mask_check_input(const oa_mask_shape *shape, const oa_tensor *tensor, const char *name,
                              oa_dtype dtype, int64_t width, oa_error *error);

/* The first byte of one query's entries in such a tensor. */
const unsigned char *oa_mask_input_row(const oa_tensor *tensor, int64_t batch, int64_t head,
                                       int64_t q);

/* A view with the shape's sizes and no ranges. */
oa_mask_view oa_mask_empty_view(const oa_mask_shape *shape);

/* The block row that holds query `q`. */
const oa_mask_row *oa_mask_row_at(const oa_mask *mask, int64_t batch, int64_t head, int64_t q);

static inline const uint32_t *oa_mask_tile(const oa_mask *mask, uint32_t tile) {
    return mask->tiles + tile * mask->shape.tile_words;
}

/* A new mask with the same elements in blocks of another size. */
oa_status oa_mask_reblock(const oa_mask *mask, int32_t block_q, int32_t block_kv, oa_mask **result,
                          oa_error *error);

uint64_t oa_mask_packed_bytes(const oa_mask *mask);

#endif
