/* Masks that are given element by element: as an array or as a function. */
#include <string.h>

#include "error.h"
#include "mask/source.h"

/* Bit i of the result tells whether byte i is true. */
static uint32_t gather_eight(const unsigned char *bytes) {
    const uint64_t low_sevens = UINT64_C(0x7F7F7F7F7F7F7F7F);
    const uint64_t eight = (uint64_t)bytes[0] | (uint64_t)bytes[1] << 8 | (uint64_t)bytes[2] << 16 |
                           (uint64_t)bytes[3] << 24 | (uint64_t)bytes[4] << 32 |
                           (uint64_t)bytes[5] << 40 | (uint64_t)bytes[6] << 48 |
                           (uint64_t)bytes[7] << 56;
    const uint64_t top_bits = (((eight & low_sevens) + low_sevens) | eight) & ~low_sevens;
    return (uint32_t)((top_bits * UINT64_C(0x0002040810204081)) >> 56);
}

static void gather_row(uint32_t *bits, const unsigned char *bytes, int64_t stride, int64_t count) {
    int64_t key = 0;
    for (; stride == 1 && key + 8 <= count; key += 8) {
        bits[key >> 5] |= gather_eight(bytes + key) << (key & 31);
    }
    for (; key < count; key++) {
        bits[key >> 5] |= (uint32_t)(bytes[key * stride] != 0) << (key & 31);
    }
}

static int64_t draw_dense(void *state, const oa_mask_block *block, uint32_t *tile) {
    const oa_tensor *visible = state;
    const int64_t key_stride = visible->strides[3];
    for (int64_t q = block->first_q; q < block->end_q; q++) {
        uint32_t *bits = oa_mask_block_bits(block, tile, q);
        if (q > block->first_q && visible->strides[2] == 0) {
            memcpy(bits, tile, block->row_words * sizeof *bits);
        } else {
            const unsigned char *row = oa_mask_input_row(visible, block->batch, block->head, q);
            gather_row(bits, row + block->first_kv * key_stride, key_stride,
                       block->end_kv - block->first_kv);
        }
    }
    return key_stride == 0 ? visible->shape[3] : block->first_kv;
}

oa_status oa_mask_from_dense(const oa_mask_desc *desc, const oa_tensor *visible, oa_mask **mask,
                             oa_error *error) {
    OA_REQUIRE(mask);
    *mask = NULL;
    OA_REQUIRE(visible);
    oa_mask_shape shape;
    OA_TRY(oa_mask_shape_read_unplaced(desc, &shape, error));
    OA_TRY(oa_mask_check_input(&shape, visible, "visible", OA_BOOL, shape.kv_len, error));
    oa_tensor tensor = *visible;
    const oa_mask_source source = {.state = &tensor, .draw = draw_dense};
    return oa_mask_from_source(&shape, &source, mask, error);
}

typedef struct callback {
    oa_mask_fn visible;
    void *user;
} callback;

void oa_mask_draw_elements(oa_mask_fn visible, void *user, const oa_mask_block *block,
                           uint32_t *tile) {
    for (int64_t q = block->first_q; q < block->end_q; q++) {
        uint32_t *bits = oa_mask_block_bits(block, tile, q);
        for (int64_t kv = block->first_kv; kv < block->end_kv; kv++) {
            const int64_t key = kv - block->first_kv;
            const bool is_visible =
                visible(user, block->batch, block->head, (int32_t)q, (int32_t)kv);
            bits[key >> 5] |= (uint32_t)is_visible << (key & 31);
        }
    }
}

static int64_t draw_callback(void *state, const oa_mask_block *block, uint32_t *tile) {
    const callback *ask = state;
    oa_mask_draw_elements(ask->visible, ask->user, block, tile);
    return block->first_kv;
}

oa_status oa_mask_from_callback(const oa_mask_desc *desc, oa_mask_fn visible, void *user,
                                oa_mask **mask, oa_error *error) {
    OA_REQUIRE(mask);
    *mask = NULL;
    OA_REQUIRE(visible);
    oa_mask_shape shape;
    OA_TRY(oa_mask_shape_read_unplaced(desc, &shape, error));
    callback ask = {visible, user};
    const oa_mask_source source = {.state = &ask, .draw = draw_callback, .draws_once = true};
    return oa_mask_from_source(&shape, &source, mask, error);
}
