/* A block mask on the host. docs/masks.md gives the meaning of its lists. */
#ifndef OA_MASK_MASK_H
#define OA_MASK_MASK_H

#include "allocator.h"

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
    uint64_t max_bytes;
    oa_allocator allocator;
    /* As the caller gave them, and valid only while the mask is being built. */
    oa_optional_i32 q_offset;
    oa_optional_i32 kv_offset;
    oa_tensor q_offsets;
    oa_tensor kv_offsets;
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

/* The same for a builder that has no use for positions, and so refuses offsets. */
oa_status oa_mask_shape_read_unplaced(const oa_mask_desc *desc, oa_mask_shape *shape,
                                      oa_error *error);

/* The positions of a sequence's first row and first key. */
int64_t oa_mask_q_offset(const oa_mask_shape *shape, int64_t batch);
int64_t oa_mask_kv_offset(const oa_mask_shape *shape, int64_t batch);
bool oa_mask_has_kv_offset(const oa_mask_shape *shape);

/* Fails unless low <= value <= high. */
oa_status oa_mask_check_field(const char *name, int64_t value, int64_t low, int64_t high,
                              oa_error *error);

/* Checks a host OA_I32 tensor [batch]. */
oa_status oa_mask_check_per_sequence(const oa_mask_shape *shape, const oa_tensor *tensor,
                                     const char *name, oa_error *error);

/* An element of a checked host OA_I32 tensor, by its offset in bytes. */
int32_t oa_mask_input_i32(const oa_tensor *tensor, int64_t offset);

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

/* ---- Sizes and the budget ---- */

typedef struct oa_mask_counts {
    uint64_t runs;
    uint64_t partials;
    uint64_t tiles;
} oa_mask_counts;

static inline oa_mask_counts oa_mask_counts_of(const oa_mask *mask) {
    return (oa_mask_counts){mask->run_count, mask->partial_count, mask->tile_count};
}

/* Counts must be below 2^40. */
uint64_t oa_mask_packed_bytes(const oa_mask_shape *shape, oa_mask_counts counts);

/* Refuses a mask that has these counts or more, if they pass the shape's budget. */
oa_status oa_mask_check_budget(const oa_mask_shape *shape, oa_mask_counts counts, oa_error *error);

/* Refuses working memory that passes both the budget and 1 MiB. */
oa_status oa_mask_check_scratch(const oa_mask_shape *shape, uint64_t bytes, const char *what,
                                oa_error *error);

#endif
