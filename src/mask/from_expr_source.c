/* Draws an expression's blocks. Bounds decide stretches of blocks, then the 32 x 32 patches of a
 * block that they leave open, and only the patches that remain are evaluated. */
#include "error.h"
#include "expr/diagonal.h"
#include "expr/evaluate.h"
#include "mask/bits.h"
#include "mask/from_expr.h"
#include "mask/source.h"

enum { PATCH = OA_EXPR_LANES, MAX_CACHE_BYTES = 40 << 20 };

typedef enum verdict { HIDDEN, VISIBLE, OPEN } verdict;

typedef struct cache_key {
    int64_t lane; /* 0 in a free slot */
    int64_t diagonal;
} cache_key;

typedef struct painter {
    const oa_mask_shape *shape;
    oa_expr_bounds bounds;
    oa_expr_evaluator *evaluator;
    oa_expr_region whole; /* of the current batch and head */
    int64_t lane;         /* which these are, counted from 1 */
    /* Where only q - kv matters, a tile serves its whole diagonal. */
    bool is_diagonal;
    int64_t *slopes;
    cache_key *keys;
    uint32_t *tiles;
    size_t slot_count;
} painter;

static oa_expr_extent extent_of(int64_t first, int64_t end) {
    return (oa_expr_extent){(int32_t)first, (int32_t)(end - 1)};
}

static verdict judge(painter *paint, oa_expr_extent q, oa_expr_extent kv) {
    oa_expr_region region = paint->whole;
    region.q = q;
    region.kv = kv;
    const oa_interval result = oa_expr_bound(&paint->bounds, &region);
    return !result.is_constant ? OPEN : result.word != 0 ? VISIBLE : HIDDEN;
}

static void start_row(void *state, const oa_mask_block *block) {
    painter *paint = state;
    const oa_mask_shape *shape = paint->shape;
    const int64_t lane = block->batch * shape->heads + block->head + 1;
    if (lane == paint->lane) {
        return;
    }
    paint->lane = lane;
    paint->whole = (oa_expr_region){
        .batch = block->batch,
        .head = block->head,
        .q_offset = oa_expr_wrap((uint32_t)oa_mask_q_offset(shape, block->batch)),
        .kv_offset = oa_expr_wrap((uint32_t)oa_mask_kv_offset(shape, block->batch)),
        .q = extent_of(0, shape->q_len),
        .kv = extent_of(0, shape->kv_len),
    };
    oa_expr_bound(&paint->bounds, &paint->whole);
    paint->is_diagonal = oa_expr_is_diagonal(&paint->bounds, paint->slopes);
}

/* How far the verdict of the keys before `end` goes on: strides double, and then halve. */
static int64_t extend(painter *paint, oa_expr_extent q, int64_t end, verdict same) {
    const int64_t kv_len = paint->shape->kv_len;
    if (end == kv_len || judge(paint, q, extent_of(end, kv_len)) == same) {
        return kv_len;
    }
    bool is_growing = true;
    for (int64_t blocks = 1; blocks > 0 && end < kv_len;) {
        const int64_t next = oa_mask_min(end + blocks * paint->shape->block_kv, kv_len);
        if (judge(paint, q, extent_of(end, next)) == same) {
            end = next;
        } else {
            is_growing = false;
        }
        blocks = is_growing ? blocks * 2 : blocks / 2;
    }
    return end;
}

static void draw_patches(painter *paint, const oa_mask_block *block, uint32_t *tile) {
    for (int64_t q = block->first_q; q < block->end_q; q += PATCH) {
        const int64_t end_q = oa_mask_min(q + PATCH, block->end_q);
        uint32_t *words = oa_mask_block_bits(block, tile, q);
        for (int64_t kv = block->first_kv; kv < block->end_kv; kv += PATCH, words++) {
            const int64_t end_kv = oa_mask_min(kv + PATCH, block->end_kv);
            const verdict found = judge(paint, extent_of(q, end_q), extent_of(kv, end_kv));
            if (found == OPEN) {
                oa_expr_evaluate(paint->evaluator, &paint->bounds, words, block->row_words);
            }
            for (int64_t row = 0; found == VISIBLE && row < end_q - q; row++) {
                words[(size_t)row * block->row_words] = oa_bits_low(end_kv - kv);
            }
        }
    }
}

static void draw_open(painter *paint, const oa_mask_block *block, uint32_t *tile) {
    const oa_mask_shape *shape = paint->shape;
    const bool is_whole = block->end_q - block->first_q == shape->block_q &&
                          block->end_kv - block->first_kv == shape->block_kv;
    if (!paint->is_diagonal || !is_whole) {
        draw_patches(paint, block, tile);
        return;
    }
    const cache_key key = {paint->lane, block->first_q - block->first_kv + shape->kv_len};
    const size_t slot = (size_t)key.diagonal % paint->slot_count;
    uint32_t *cached = paint->tiles + slot * shape->tile_words;
    if (paint->keys[slot].lane == key.lane && paint->keys[slot].diagonal == key.diagonal) {
        memcpy(tile, cached, shape->tile_words * sizeof *tile);
    } else {
        draw_patches(paint, block, tile);
        memcpy(cached, tile, shape->tile_words * sizeof *tile);
        paint->keys[slot] = key;
    }
}

static int64_t draw(void *state, const oa_mask_block *block, uint32_t *tile) {
    painter *paint = state;
    const oa_expr_extent q = extent_of(block->first_q, block->end_q);
    const verdict found = judge(paint, q, extent_of(block->first_kv, block->end_kv));
    if (found == OPEN) {
        draw_open(paint, block, tile);
        return block->first_kv;
    }
    if (found == VISIBLE) {
        memset(tile, 0xff, paint->shape->tile_words * sizeof *tile); /* the builder crops it */
    }
    return extend(paint, q, block->end_kv, found);
}

static oa_status prepare(painter *paint, const oa_expr_binding *binding, oa_error *error) {
    const oa_mask_shape *shape = paint->shape;
    OA_TRY(oa_expr_bounds_init(&paint->bounds, binding, error));
    OA_TRY(oa_expr_evaluator_create(binding->expr, &paint->evaluator, error));
    /* An odd count spreads diagonals that are a power of two apart over all the slots. Pages of
     * the cache that are never used cost nothing. */
    const size_t tile_bytes = shape->tile_words * sizeof(uint32_t);
    const int64_t room = oa_mask_min((int64_t)(shape->max_bytes / 16), MAX_CACHE_BYTES);
    const int64_t slots = oa_mask_min((int64_t)shape->rows_per_head + shape->columns,
                                      room / (int64_t)(tile_bytes + sizeof(cache_key)));
    paint->slot_count = (size_t)slots | 1;
    paint->keys = oa_allocate(&shape->allocator, paint->slot_count, sizeof *paint->keys);
    paint->tiles = oa_allocate_unzeroed(&shape->allocator, paint->slot_count * tile_bytes);
    paint->slopes = oa_allocate(&shape->allocator, binding->expr->count, sizeof *paint->slopes);
    if (paint->keys == NULL || paint->tiles == NULL || paint->slopes == NULL) {
        return OA_NO_MEMORY(error, "evaluating an expression");
    }
    return OA_OK;
}

oa_status oa_mask_evaluate(const oa_mask_shape *shape, const oa_expr_binding *binding,
                           oa_mask **mask, oa_error *error) {
    painter paint = {.shape = shape};
    /* A mask with no elements reads no tensor, so its tensors may be empty too. */
    const bool has_elements = shape->q_len > 0 && shape->kv_len > 0;
    oa_status status = has_elements ? prepare(&paint, binding, error) : OA_OK;
    if (status == OA_OK) {
        const oa_mask_source source = {.state = &paint, .start_row = start_row, .draw = draw};
        status = oa_mask_from_source(shape, &source, mask, error);
    }
    oa_expr_bounds_free(&paint.bounds);
    oa_expr_evaluator_destroy(paint.evaluator);
    oa_release(paint.keys);
    oa_release(paint.tiles);
    oa_release(paint.slopes);
    return status;
}
