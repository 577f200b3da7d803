/* Refuses masks that pass their memory budget: as they grow, or early, from a sample. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "mask/source.h"
#include "mask/tile.h"

enum { FREE_SCRATCH_BYTES = 1 << 20, SAMPLES = 8192, BATCHES = 8 };

static oa_status refuse(const oa_mask_shape *shape, const char *subject, uint64_t bytes,
                        oa_error *error) {
    return OA_FAIL(error, OA_ERROR_OVER_BUDGET,
                   "%s needs at least %" PRIu64 " bytes, but its memory budget is %" PRIu64
                   "; set max_bytes to allow more",
                   subject, bytes, shape->max_bytes);
}

oa_status oa_mask_check_budget(const oa_mask_shape *shape, oa_mask_counts counts, oa_error *error) {
    const uint64_t bytes = oa_mask_packed_bytes(shape, counts);
    return bytes <= shape->max_bytes ? OA_OK : refuse(shape, "the mask", bytes, error);
}

oa_status oa_mask_check_scratch(const oa_mask_shape *shape, uint64_t bytes, const char *what,
                                oa_error *error) {
    if (bytes > shape->max_bytes && bytes > FREE_SCRATCH_BYTES) {
        return refuse(shape, what, bytes, error);
    }
    return bytes < SIZE_MAX ? OA_OK : OA_NO_MEMORY(error, what);
}

/* ---- The forecast ---- */

typedef struct survey {
    const oa_mask_shape *shape;
    const oa_mask_source *source;
    uint32_t *tile;
    uint32_t *hashes; /* of the partial blocks */
    uint32_t blocks;
    uint32_t partials;
    uint32_t run_ends;
} survey;

/* SplitMix64's output function. */
static uint64_t scramble(uint64_t value) {
    value *= UINT64_C(0x9E3779B97F4A7C15);
    value = (value ^ (value >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    value = (value ^ (value >> 27)) * UINT64_C(0x94D049BB133111EB);
    return value ^ (value >> 31);
}

static oa_tile_kind draw(const survey *seen, uint32_t row, uint32_t column) {
    const oa_mask_block block = oa_mask_block_at(seen->shape, row, column);
    memset(seen->tile, 0, seen->shape->tile_words * sizeof *seen->tile);
    seen->source->draw(seen->source->state, &block, seen->tile);
    return oa_tile_crop(seen->shape, seen->tile, block.end_q - block.first_q,
                        block.end_kv - block.first_kv);
}

static void sample_block(survey *seen) {
    const oa_mask_shape *shape = seen->shape;
    const uint64_t draws = 2 * (uint64_t)++seen->blocks;
    const uint32_t row = (uint32_t)(scramble(draws) % shape->row_count);
    const uint32_t column = (uint32_t)(scramble(draws + 1) % shape->columns);
    if (seen->source->start_row != NULL) {
        oa_mask_block pair = oa_mask_block_at(shape, row, column);
        pair.end_kv = oa_mask_min(pair.end_kv + shape->block_kv, shape->kv_len);
        seen->source->start_row(seen->source->state, &pair);
    }
    const oa_tile_kind kind = draw(seen, row, column);
    if (kind == OA_TILE_PARTIAL) {
        seen->hashes[seen->partials++] = oa_tile_hash(shape, seen->tile);
    } else if (kind == OA_TILE_FULL) {
        seen->run_ends += column + 1 == shape->columns || draw(seen, row, column + 1) != kind;
    }
}

static uint64_t to_count(double value) { return (uint64_t)fmin(fmax(value, 0), 1e12); }

/* Each bound here gives up six standard deviations, and so is wrong about once in 10^9. */
static uint64_t least_total(const survey *seen, uint32_t found) {
    const double blocks = (double)seen->shape->row_count * seen->shape->columns;
    return to_count((found - 6 * sqrt(found)) / seen->blocks * blocks);
}

static int compare_hashes(const void *left, const void *right) {
    const uint32_t a = *(const uint32_t *)left;
    const uint32_t b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

/* The birthday bound: n draws from d >= n distinct tiles, however likely each is, are expected to
 * hold at least n^2 / 3d repeats. */
static uint64_t least_tiles(const survey *seen) {
    qsort(seen->hashes, seen->partials, sizeof *seen->hashes, compare_hashes);
    double repeats = 0;
    for (uint32_t i = 1; i < seen->partials; i++) {
        repeats += seen->hashes[i] == seen->hashes[i - 1];
    }
    const double draws = seen->partials;
    const double most_expected = repeats + 6 * sqrt(repeats) + 21;
    return most_expected <= draws / 3 ? to_count(draws * draws / (3 * most_expected)) : 0;
}

static oa_status sample_until_sure(survey *seen, oa_error *error) {
    for (int batch = 0; batch < BATCHES; batch++) {
        for (int i = 0; i < SAMPLES / BATCHES; i++) {
            sample_block(seen);
        }
        const oa_mask_counts least = {least_total(seen, seen->run_ends),
                                      least_total(seen, seen->partials), least_tiles(seen)};
        const uint64_t bytes = oa_mask_packed_bytes(seen->shape, least);
        if (bytes > seen->shape->max_bytes) {
            return refuse(seen->shape, "by a sample of its blocks, the mask", bytes, error);
        }
    }
    return OA_OK;
}

oa_status oa_mask_forecast(const oa_mask_shape *shape, const oa_mask_source *source,
                           oa_error *error) {
    survey seen = {
        .shape = shape,
        .source = source,
        .tile = oa_allocate_unzeroed(&shape->allocator, shape->tile_words * sizeof(uint32_t)),
        .hashes = oa_allocate_unzeroed(&shape->allocator, SAMPLES * sizeof(uint32_t)),
    };
    oa_status status = OA_OK;
    if (seen.tile == NULL || seen.hashes == NULL) {
        status = OA_NO_MEMORY(error, "a sample of the mask");
    } else {
        status = sample_until_sure(&seen, error);
    }
    oa_release(seen.tile);
    oa_release(seen.hashes);
    return status;
}
