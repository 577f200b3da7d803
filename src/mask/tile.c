#include "mask/tile.h"

#include <string.h>

#include "mask/bits.h"

static void clear_outside(const oa_mask_shape *shape, uint32_t *tile, int64_t queries,
                          int64_t keys) {
    const size_t used_words = (size_t)queries * shape->row_words;
    memset(tile + used_words, 0, (shape->tile_words - used_words) * sizeof *tile);
    for (size_t word = (size_t)keys / 32; word < shape->row_words; word++) {
        const uint32_t inside = oa_bits_low(oa_mask_max(keys - (int64_t)word * 32, 0));
        for (size_t i = word; i < used_words; i += shape->row_words) {
            tile[i] &= inside;
        }
    }
}

static bool rows_are_equal(const oa_mask_shape *shape, const uint32_t *tile) {
    const size_t words = shape->tile_words - shape->row_words;
    return memcmp(tile, tile + shape->row_words, words * sizeof *tile) == 0;
}

oa_tile_kind oa_tile_crop(const oa_mask_shape *shape, uint32_t *tile, int64_t queries,
                          int64_t keys) {
    clear_outside(shape, tile, queries, keys);
    if (!rows_are_equal(shape, tile)) {
        return OA_TILE_PARTIAL;
    }
    uint32_t in_row = 0;
    for (size_t word = 0; word < shape->row_words; word++) {
        in_row += oa_bits_count(tile[word]);
    }
    if (in_row == 0) {
        return OA_TILE_EMPTY;
    }
    return in_row == (uint32_t)shape->block_kv ? OA_TILE_FULL : OA_TILE_PARTIAL;
}

static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ (hash >> 32);
}

uint32_t oa_tile_hash(const oa_mask_shape *shape, const uint32_t *tile) {
    /* Separate lanes let the multiplications overlap. */
    enum { LANES = 4, STEP_WORDS = 2 * LANES };
    uint64_t lanes[LANES] = {1, 2, 3, 4};
    size_t word = 0;
    for (; word + STEP_WORDS <= shape->tile_words; word += STEP_WORDS) {
        for (size_t lane = 0; lane < LANES; lane++) {
            uint64_t pair;
            memcpy(&pair, tile + word + 2 * lane, sizeof pair);
            lanes[lane] = mix(lanes[lane], pair);
        }
    }
    uint64_t hash = 0;
    for (size_t lane = 0; lane < LANES; lane++) {
        hash = mix(hash, lanes[lane]);
    }
    for (; word < shape->tile_words; word++) {
        hash = mix(hash, tile[word]);
    }
    return (uint32_t)mix(hash, 0);
}

uint32_t oa_tile_count(const oa_mask_shape *shape, const uint32_t *tile) {
    uint32_t count = 0;
    for (size_t word = 0; word < shape->tile_words; word++) {
        count += oa_bits_count(tile[word]);
    }
    return count;
}
