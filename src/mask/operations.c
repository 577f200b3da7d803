/* Masks that are made from other masks. */
#include <inttypes.h>
#include <string.h>

#include "descriptor.h"
#include "error.h"
#include "mask/reader.h"

typedef enum operation_kind { COPY, NOT, AND, OR } operation_kind;

typedef struct operation {
    operation_kind kind;
    oa_mask_reader a;
    oa_mask_reader b; /* has no mask unless the kind is AND or OR */
    size_t tile_words;
    uint32_t *b_tile;
} operation;

static void start_row(void *state, const oa_mask_block *block) {
    operation *op = state;
    oa_mask_reader_start_row(&op->a, block);
    if (op->b.mask != NULL) {
        oa_mask_reader_start_row(&op->b, block);
    }
}

static bool is_empty(const uint32_t *tile, size_t words) {
    return tile[0] == 0 && memcmp(tile, tile + 1, (words - 1) * sizeof *tile) == 0;
}

/* A gap in either operand is crossed in one step, whatever the other holds there. */
static int64_t intersect(operation *op, const oa_mask_block *block, uint32_t *tile,
                         int64_t a_change) {
    if (is_empty(tile, op->tile_words)) {
        return a_change;
    }
    memset(op->b_tile, 0, op->tile_words * sizeof *tile);
    const int64_t b_change = oa_mask_reader_draw(&op->b, block, op->b_tile);
    for (size_t i = 0; i < op->tile_words; i++) {
        tile[i] &= op->b_tile[i];
    }
    return is_empty(op->b_tile, op->tile_words) ? b_change : oa_mask_min(a_change, b_change);
}

static int64_t draw(void *state, const oa_mask_block *block, uint32_t *tile) {
    operation *op = state;
    const int64_t change = oa_mask_reader_draw(&op->a, block, tile);
    switch (op->kind) {
        case NOT:
            for (size_t i = 0; i < op->tile_words; i++) {
                tile[i] = ~tile[i];
            }
            return change;
        case AND:
            return intersect(op, block, tile, change);
        case OR:
            return oa_mask_min(change, oa_mask_reader_draw(&op->b, block, tile));
        default:
            return change;
    }
}

static oa_status prepare(operation *op, const oa_mask_shape *shape, oa_error *error) {
    op->tile_words = shape->tile_words;
    OA_TRY(oa_mask_reader_open(&op->a, shape, error));
    if (op->b.mask == NULL) {
        return OA_OK;
    }
    OA_TRY(oa_mask_reader_open(&op->b, shape, error));
    op->b_tile = oa_allocate_unzeroed(&shape->allocator, shape->tile_words * sizeof *op->b_tile);
    return op->b_tile != NULL ? OA_OK : OA_NO_MEMORY(error, "combining masks");
}

/* `desc` holds the result's axes, and the defaults of the options. */
static oa_status apply(operation op, oa_mask_desc desc, const oa_mask_options *options,
                       oa_mask **result, oa_error *error) {
    oa_mask_options own = {0};
    if (options != NULL) {
        OA_TRY(oa_descriptor_read(&own, sizeof own, options, "options", error));
    }
    desc.block_q = own.block_q != 0 ? own.block_q : desc.block_q;
    desc.block_kv = own.block_kv != 0 ? own.block_kv : desc.block_kv;
    desc.max_bytes = own.max_bytes != 0 ? own.max_bytes : desc.max_bytes;
    if (own.allocator.allocate != NULL || own.allocator.release != NULL) {
        desc.allocator = own.allocator;
    }
    oa_mask_shape shape;
    OA_TRY(oa_mask_shape_read(&desc, &shape, error));
    oa_status status = prepare(&op, &shape, error);
    if (status == OA_OK) {
        const oa_mask_source source = {.state = &op, .start_row = start_row, .draw = draw};
        status = oa_mask_from_source(&shape, &source, result, error);
    }
    oa_mask_reader_close(&op.a);
    oa_mask_reader_close(&op.b);
    oa_release(op.b_tile);
    return status;
}

static oa_mask_desc desc_of(const oa_mask *mask) {
    const oa_mask_shape *shape = &mask->shape;
    return (oa_mask_desc)OA_MASK_DESC(.batch = shape->batch, .heads = shape->heads,
                                      .q_len = shape->q_len, .kv_len = shape->kv_len,
                                      .block_q = shape->block_q, .block_kv = shape->block_kv,
                                      .max_bytes = shape->max_bytes, .allocator = shape->allocator);
}

static oa_status check_operands(const oa_mask_shape *a, const oa_mask_shape *b, oa_error *error) {
    if (a->q_len != b->q_len || a->kv_len != b->kv_len) {
        return OA_INVALID(error,
                          "a's q_len and kv_len are %" PRId64 " and %" PRId64
                          ", but b's are %" PRId64 " and %" PRId64,
                          a->q_len, a->kv_len, b->q_len, b->kv_len);
    }
    if (a->batch != b->batch && a->batch != 1 && b->batch != 1) {
        return OA_INVALID(error,
                          "a's batch is %" PRId64 " and b's is %" PRId64
                          "; they must be equal, or one must be 1",
                          a->batch, b->batch);
    }
    if (a->heads % b->heads != 0 && b->heads % a->heads != 0) {
        return OA_INVALID(
            error, "a has %" PRId64 " heads and b has %" PRId64 "; one must divide the other",
            a->heads, b->heads);
    }
    return OA_OK;
}

static oa_status combine(operation_kind kind, const oa_mask *a, const oa_mask *b,
                         const oa_mask_options *options, oa_mask **result, oa_error *error) {
    OA_REQUIRE(result);
    *result = NULL;
    OA_REQUIRE(a);
    OA_REQUIRE(b);
    OA_TRY(check_operands(&a->shape, &b->shape, error));
    oa_mask_desc desc = desc_of(a);
    desc.batch = oa_mask_max(desc.batch, b->shape.batch);
    desc.heads = oa_mask_max(desc.heads, b->shape.heads);
    desc.max_bytes = desc.max_bytes > b->shape.max_bytes ? desc.max_bytes : b->shape.max_bytes;
    const operation op = {.kind = kind, .a = {.mask = a}, .b = {.mask = b}};
    return apply(op, desc, options, result, error);
}

oa_status oa_mask_and(const oa_mask *a, const oa_mask *b, const oa_mask_options *options,
                      oa_mask **result, oa_error *error) {
    return combine(AND, a, b, options, result, error);
}

oa_status oa_mask_or(const oa_mask *a, const oa_mask *b, const oa_mask_options *options,
                     oa_mask **result, oa_error *error) {
    return combine(OR, a, b, options, result, error);
}

static oa_status transform(operation_kind kind, const oa_mask *mask, const oa_mask_options *options,
                           oa_mask **result, oa_error *error) {
    OA_REQUIRE(result);
    *result = NULL;
    OA_REQUIRE(mask);
    const operation op = {.kind = kind, .a = {.mask = mask}};
    return apply(op, desc_of(mask), options, result, error);
}

oa_status oa_mask_not(const oa_mask *mask, const oa_mask_options *options, oa_mask **result,
                      oa_error *error) {
    return transform(NOT, mask, options, result, error);
}

oa_status oa_mask_reblock(const oa_mask *mask, const oa_mask_options *options, oa_mask **result,
                          oa_error *error) {
    return transform(COPY, mask, options, result, error);
}

oa_status oa_mask_crop(const oa_mask *mask, int64_t first_q, int64_t q_len, int64_t first_kv,
                       int64_t kv_len, const oa_mask_options *options, oa_mask **result,
                       oa_error *error) {
    OA_REQUIRE(result);
    *result = NULL;
    OA_REQUIRE(mask);
    oa_mask_desc desc = desc_of(mask);
    OA_TRY(oa_mask_check_field("the crop's first_q", first_q, 0, desc.q_len, error));
    OA_TRY(oa_mask_check_field("the crop's q_len", q_len, 0, desc.q_len - first_q, error));
    OA_TRY(oa_mask_check_field("the crop's first_kv", first_kv, 0, desc.kv_len, error));
    OA_TRY(oa_mask_check_field("the crop's kv_len", kv_len, 0, desc.kv_len - first_kv, error));
    desc.q_len = q_len;
    desc.kv_len = kv_len;
    const operation op = {.kind = COPY,
                          .a = {.mask = mask, .first_q = first_q, .first_kv = first_kv}};
    return apply(op, desc, options, result, error);
}
