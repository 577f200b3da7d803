#include "mask/verify.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "mask/bits.h"
#include "mask/tile.h"

typedef struct tile_facts {
    const uint32_t *words;
    uint32_t bytes;
    uint32_t visible;
    /* The smallest corner of the tile that holds all its bits. */
    int32_t queries;
    int32_t keys;
} tile_facts;

typedef struct verifier {
    oa_mask *mask;
    tile_facts *tiles;
    uint32_t tile_count;
    uint32_t tiles_used;
    uint32_t row;
    int64_t queries; /* in the row */
} verifier;

static tile_facts study_tile(const oa_mask_shape *shape, const uint32_t *tile) {
    tile_facts facts = {tile, (uint32_t)(shape->tile_words * sizeof *tile),
                        oa_tile_count(shape, tile), 0, 0};
    uint32_t seen_keys[OA_MASK_MAX_BLOCK / 32] = {0};
    for (int32_t q = 0; q < shape->block_q; q++) {
        uint32_t any = 0;
        for (size_t word = 0; word < shape->row_words; word++) {
            seen_keys[word] |= *tile;
            any |= *tile++;
        }
        facts.queries = any != 0 ? q + 1 : facts.queries;
    }
    facts.keys = (int32_t)shape->row_words * 32;
    while (facts.keys > 0 && !oa_bits_test(seen_keys, facts.keys - 1)) {
        facts.keys--;
    }
    return facts;
}

static oa_status study_tiles(const verifier *check, oa_error *error) {
    const oa_mask_shape *shape = &check->mask->shape;
    for (uint32_t i = 0; i < check->tile_count; i++) {
        check->tiles[i] = study_tile(shape, oa_mask_tile(check->mask, i));
        const uint32_t visible = check->tiles[i].visible;
        if (visible == 0 || visible >= (uint32_t)(shape->block_q * shape->block_kv)) {
            return OA_MASK_DAMAGED(error, "tile %" PRIu32 " is %s", i,
                                   visible == 0 ? "empty" : "full");
        }
    }
    return OA_OK;
}

static oa_status refuse_column(const verifier *check, uint32_t column, const char *fault,
                               oa_error *error) {
    return OA_MASK_DAMAGED(error, "in block row %" PRIu32 " at column %" PRIu32 ", %s", check->row,
                           column, fault);
}

static oa_status count_visible(oa_mask *mask, uint64_t elements, oa_error *error) {
    if (elements > UINT64_MAX - mask->visible) {
        return OA_MASK_DAMAGED(error, "it has more than %" PRIu64 " visible elements", UINT64_MAX);
    }
    mask->visible += elements;
    return OA_OK;
}

static oa_status check_runs(const verifier *check, const oa_mask_row *row, oa_error *error) {
    oa_mask *mask = check->mask;
    const oa_mask_shape *shape = &mask->shape;
    const int64_t whole_columns =
        check->queries == shape->block_q ? shape->kv_len / shape->block_kv : 0;
    int64_t end = -1;
    for (uint32_t i = 0; i < row->run_count; i++) {
        const oa_mask_run run = mask->runs[row->first_run + i];
        if (run.first_column <= end || run.column_count == 0) {
            return refuse_column(check, run.first_column,
                                 "a run is empty, out of order or touches the one before", error);
        }
        end = (int64_t)run.first_column + run.column_count;
        if (end > whole_columns) {
            return refuse_column(check, run.first_column, "a run passes the lengths", error);
        }
        mask->full_blocks += run.column_count;
        const uint64_t keys = (uint64_t)run.column_count * (uint64_t)shape->block_kv;
        OA_TRY(count_visible(mask, keys * (uint64_t)shape->block_q, error));
    }
    return OA_OK;
}

static oa_status check_tile_use(verifier *check, oa_mask_partial partial, oa_error *error) {
    const oa_mask_shape *shape = &check->mask->shape;
    if (partial.tile >= check->tile_count || partial.tile > check->tiles_used) {
        return refuse_column(check, partial.column,
                             "the tile does not exist or is used before an earlier one", error);
    }
    check->tiles_used += partial.tile == check->tiles_used;
    const tile_facts *tile = &check->tiles[partial.tile];
    const int64_t keys_left = shape->kv_len - (int64_t)partial.column * shape->block_kv;
    if (tile->queries > check->queries || tile->keys > oa_mask_min(keys_left, shape->block_kv)) {
        return refuse_column(check, partial.column, "a tile passes the lengths or its block",
                             error);
    }
    return count_visible(check->mask, tile->visible, error);
}

static oa_status check_partials(verifier *check, const oa_mask_row *row, oa_error *error) {
    const oa_mask *mask = check->mask;
    const uint32_t end_run = row->first_run + row->run_count;
    uint32_t run = row->first_run;
    int64_t previous = -1;
    for (uint32_t i = 0; i < row->partial_count; i++) {
        const oa_mask_partial partial = mask->partials[row->first_partial + i];
        if (partial.column <= previous) {
            return refuse_column(check, partial.column, "partial blocks are out of order", error);
        }
        previous = partial.column;
        while (run < end_run &&
               mask->runs[run].first_column + mask->runs[run].column_count <= partial.column) {
            run++;
        }
        if (run < end_run && mask->runs[run].first_column <= partial.column) {
            return refuse_column(check, partial.column, "a block is both full and partial", error);
        }
        OA_TRY(check_tile_use(check, partial, error));
    }
    return OA_OK;
}

static oa_status place_rows(oa_mask *mask, oa_error *error) {
    uint64_t runs = 0;
    uint64_t partials = 0;
    for (uint32_t i = 0; i < mask->shape.row_count; i++) {
        mask->rows[i].first_run = (uint32_t)runs;
        mask->rows[i].first_partial = (uint32_t)partials;
        runs += mask->rows[i].run_count;
        partials += mask->rows[i].partial_count;
    }
    if (runs != mask->run_count || partials != mask->partial_count) {
        return OA_MASK_DAMAGED(error,
                               "its rows have %" PRIu64 " runs and %" PRIu64
                               " partial blocks, but its header has %" PRIu32 " and %" PRIu32,
                               runs, partials, mask->run_count, mask->partial_count);
    }
    return OA_OK;
}

static int compare_tiles(const void *left, const void *right) {
    const tile_facts *a = left;
    const tile_facts *b = right;
    return memcmp(a->words, b->words, a->bytes);
}

/* Sorts rather than hashes, so that no choice of tiles makes it slow. */
static oa_status check_distinct(const verifier *check, oa_error *error) {
    qsort(check->tiles, check->tile_count, sizeof *check->tiles, compare_tiles);
    for (uint32_t i = 1; i < check->tile_count; i++) {
        if (compare_tiles(&check->tiles[i - 1], &check->tiles[i]) == 0) {
            return OA_MASK_DAMAGED(error, "a tile is stored twice");
        }
    }
    return OA_OK;
}

static oa_status check_all(verifier *check, oa_error *error) {
    const oa_mask *mask = check->mask;
    const oa_mask_shape *shape = &mask->shape;
    OA_TRY(place_rows(check->mask, error));
    OA_TRY(study_tiles(check, error));
    for (check->row = 0; check->row < shape->row_count; check->row++) {
        const int64_t first_q = (int64_t)(check->row % shape->rows_per_head) * shape->block_q;
        check->queries = oa_mask_min(shape->block_q, shape->q_len - first_q);
        OA_TRY(check_runs(check, &mask->rows[check->row], error));
        OA_TRY(check_partials(check, &mask->rows[check->row], error));
    }
    if (check->tiles_used != check->tile_count) {
        return OA_MASK_DAMAGED(error, "tile %" PRIu32 " is never used", check->tiles_used);
    }
    return check_distinct(check, error);
}

oa_status oa_mask_verify(oa_mask *mask, oa_error *error) {
    verifier check = {.mask = mask, .tile_count = mask->tile_count};
    check.tiles = oa_allocate(&mask->shape.allocator, (size_t)oa_mask_max(check.tile_count, 1),
                              sizeof *check.tiles);
    if (check.tiles == NULL) {
        return OA_NO_MEMORY(error, "checking a mask's tiles");
    }
    const oa_status status = check_all(&check, error);
    oa_release(check.tiles);
    return status;
}
