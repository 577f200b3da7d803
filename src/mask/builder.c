#include "mask/builder.h"

#include <inttypes.h>
#include <string.h>

#include "error.h"
#include "mask/tile.h"

/* An entry of the open-addressed table of stored tiles, none of which is empty. */
typedef struct tile_slot {
    uint32_t hash;
    uint32_t tile;
    uint32_t visible; /* 0 in a free slot */
} tile_slot;

struct oa_mask_builder {
    oa_mask *mask;
    uint32_t row;
    uint32_t *drawn;
    size_t run_capacity;
    size_t partial_capacity;
    size_t tile_capacity;
    tile_slot *slots;
    size_t slot_count; /* a power of two, at least twice the tiles */
    uint32_t column;   /* after the row's last added block */
    uint64_t drawings;
    bool has_wanted_forecast;
};

enum { FIRST_SLOT_COUNT = 16, DRAWINGS_BEFORE_FORECAST = 4096 };

oa_status oa_mask_builder_create(const oa_mask_shape *shape, oa_mask_builder **builder,
                                 oa_error *error) {
    OA_TRY(oa_mask_check_budget(shape, (oa_mask_counts){0}, error));
    oa_mask_builder *made = oa_allocate(&shape->allocator, 1, sizeof *made);
    if (made == NULL) {
        return OA_NO_MEMORY(error, "a mask");
    }
    made->drawn = oa_allocate(&shape->allocator, shape->tile_words, sizeof(uint32_t));
    made->slots = oa_allocate(&shape->allocator, FIRST_SLOT_COUNT, sizeof(tile_slot));
    made->slot_count = FIRST_SLOT_COUNT;
    made->mask = oa_allocate(&shape->allocator, 1, sizeof(oa_mask));
    if (made->mask != NULL) {
        made->mask->shape = *shape;
        made->mask->rows = oa_allocate(&shape->allocator, (size_t)oa_mask_max(shape->row_count, 1),
                                       sizeof(oa_mask_row));
    }
    if (made->drawn == NULL || made->slots == NULL || made->mask == NULL ||
        made->mask->rows == NULL) {
        oa_mask_builder_destroy(made);
        return OA_NO_MEMORY(error, "a mask's block rows");
    }
    *builder = made;
    return OA_OK;
}

void oa_mask_builder_destroy(oa_mask_builder *builder) {
    if (builder == NULL) {
        return;
    }
    oa_mask_destroy(builder->mask);
    oa_release(builder->drawn);
    oa_release(builder->slots);
    oa_release(builder);
}

/* Makes room for `needed` entries. A failure leaves the list as it was. */
static oa_status reserve(const oa_mask *mask, void **list, size_t *capacity, uint64_t needed,
                         size_t entry_bytes, const char *what, oa_error *error) {
    if (needed <= *capacity) {
        return OA_OK;
    }
    if (needed > UINT32_MAX) {
        return OA_INVALID(error, "%s number more than %" PRIu32 "; use larger blocks", what,
                          UINT32_MAX);
    }
    const uint64_t wanted = (uint64_t)oa_mask_min((int64_t)(needed + needed / 2 + 2), UINT32_MAX);
    void *grown = oa_resize(&mask->shape.allocator, *list, (size_t)wanted, entry_bytes);
    if (grown == NULL) {
        return OA_NO_MEMORY(error, what);
    }
    *list = grown;
    *capacity = (size_t)wanted;
    return OA_OK;
}

static oa_status check_growth(const oa_mask *mask, oa_mask_counts more, oa_error *error) {
    more.runs += mask->run_count;
    more.partials += mask->partial_count;
    more.tiles += mask->tile_count;
    return oa_mask_check_budget(&mask->shape, more, error);
}

static oa_status count_visible(oa_mask *mask, uint64_t elements, oa_error *error) {
    if (elements > UINT64_MAX - mask->visible) {
        return OA_INVALID(error, "the mask has more than %" PRIu64 " visible elements", UINT64_MAX);
    }
    mask->visible += elements;
    return OA_OK;
}

/* ---- Equal tiles are stored once ---- */

/* The slot of the stored tile that equals the drawn one, or else the free slot for it. */
static tile_slot *find_slot(const oa_mask_builder *builder, uint32_t hash) {
    const size_t tile_bytes = builder->mask->shape.tile_words * sizeof(uint32_t);
    for (size_t probe = hash;; probe++) {
        tile_slot *slot = &builder->slots[probe & (builder->slot_count - 1)];
        if (slot->visible == 0) {
            return slot;
        }
        if (slot->hash == hash &&
            memcmp(oa_mask_tile(builder->mask, slot->tile), builder->drawn, tile_bytes) == 0) {
            return slot;
        }
    }
}

static oa_status grow_slots(oa_mask_builder *builder, oa_error *error) {
    const size_t count = builder->slot_count * 2;
    tile_slot *slots = oa_allocate(&builder->mask->shape.allocator, count, sizeof *slots);
    if (slots == NULL) {
        return OA_NO_MEMORY(error, "the index of the mask's tiles");
    }
    for (size_t i = 0; i < builder->slot_count; i++) {
        const tile_slot old = builder->slots[i];
        if (old.visible != 0) {
            size_t probe = old.hash & (count - 1);
            while (slots[probe].visible != 0) {
                probe = (probe + 1) & (count - 1);
            }
            slots[probe] = old;
        }
    }
    oa_release(builder->slots);
    builder->slots = slots;
    builder->slot_count = count;
    return OA_OK;
}

static oa_status store_drawn(oa_mask_builder *builder, tile_slot *stored, oa_error *error) {
    oa_mask *mask = builder->mask;
    const size_t words = mask->shape.tile_words;
    if (mask->tile_count >= builder->slot_count / 2) {
        OA_TRY(grow_slots(builder, error));
    }
    const uint32_t hash = oa_tile_hash(&mask->shape, builder->drawn);
    tile_slot *slot = find_slot(builder, hash);
    if (slot->visible == 0) {
        OA_TRY(check_growth(mask, (oa_mask_counts){.tiles = 1}, error));
        void *tiles = mask->tiles;
        OA_TRY(reserve(builder->mask, &tiles, &builder->tile_capacity,
                       (uint64_t)mask->tile_count + 1, words * sizeof(uint32_t), "the mask's tiles",
                       error));
        mask->tiles = tiles;
        memcpy(mask->tiles + mask->tile_count * words, builder->drawn, words * sizeof(uint32_t));
        *slot = (tile_slot){.hash = hash, .tile = mask->tile_count++};
        slot->visible = oa_tile_count(&mask->shape, builder->drawn);
    }
    *stored = *slot;
    return OA_OK;
}

/* ---- The two lists ---- */

static oa_status append_run(oa_mask_builder *builder, uint32_t first_column, uint32_t count,
                            oa_error *error) {
    oa_mask *mask = builder->mask;
    oa_mask_row *row = &mask->rows[builder->row];
    const uint64_t block_elements = (uint64_t)mask->shape.block_q * (uint64_t)mask->shape.block_kv;
    OA_TRY(count_visible(mask, count * block_elements, error));
    mask->full_blocks += count;
    if (row->run_count > 0) {
        oa_mask_run *last = &mask->runs[mask->run_count - 1];
        if (last->first_column + last->column_count == first_column) {
            last->column_count += count;
            return OA_OK;
        }
    }
    OA_TRY(check_growth(mask, (oa_mask_counts){.runs = 1}, error));
    void *runs = mask->runs;
    OA_TRY(reserve(builder->mask, &runs, &builder->run_capacity, (uint64_t)mask->run_count + 1,
                   sizeof(oa_mask_run), "the mask's runs of full blocks", error));
    mask->runs = runs;
    mask->runs[mask->run_count++] = (oa_mask_run){first_column, count};
    row->run_count++;
    return OA_OK;
}

static oa_status append_partials(oa_mask_builder *builder, uint32_t first_column, uint32_t count,
                                 oa_error *error) {
    oa_mask *mask = builder->mask;
    tile_slot stored;
    OA_TRY(store_drawn(builder, &stored, error));
    OA_TRY(count_visible(mask, (uint64_t)count * stored.visible, error));
    OA_TRY(check_growth(mask, (oa_mask_counts){.partials = count}, error));
    void *partials = mask->partials;
    OA_TRY(reserve(builder->mask, &partials, &builder->partial_capacity,
                   (uint64_t)mask->partial_count + count, sizeof(oa_mask_partial),
                   "the mask's partial blocks", error));
    mask->partials = partials;
    for (uint32_t i = 0; i < count; i++) {
        mask->partials[mask->partial_count++] = (oa_mask_partial){first_column + i, stored.tile};
    }
    mask->rows[builder->row].partial_count += count;
    return OA_OK;
}

/* ---- Drawn tiles ---- */

static int64_t queries_in_row(const oa_mask_builder *builder) {
    const oa_mask_shape *shape = &builder->mask->shape;
    const int64_t first_q = (int64_t)(builder->row % shape->rows_per_head) * shape->block_q;
    return oa_mask_min(shape->block_q, shape->q_len - first_q);
}

static oa_status add_cropped(oa_mask_builder *builder, uint32_t first_column, uint32_t count,
                             int64_t keys, oa_error *error) {
    const oa_mask_shape *shape = &builder->mask->shape;
    switch (oa_tile_crop(shape, builder->drawn, queries_in_row(builder), keys)) {
        case OA_TILE_FULL:
            return append_run(builder, first_column, count, error);
        case OA_TILE_PARTIAL:
            return append_partials(builder, first_column, count, error);
        default:
            return OA_OK;
    }
}

uint32_t *oa_mask_builder_blank_tile(oa_mask_builder *builder) {
    return memset(builder->drawn, 0, builder->mask->shape.tile_words * sizeof(uint32_t));
}

oa_status oa_mask_builder_add_drawn(oa_mask_builder *builder, uint32_t first_column, uint32_t count,
                                    oa_error *error) {
    const oa_mask_shape *shape = &builder->mask->shape;
    const uint32_t last_column = first_column + count - 1;
    const int64_t keys_left = shape->kv_len - (int64_t)last_column * shape->block_kv;
    builder->column = first_column + count;
    builder->drawings++;
    if (keys_left >= shape->block_kv) {
        return add_cropped(builder, first_column, count, shape->block_kv, error);
    }
    if (count > 1) {
        OA_TRY(add_cropped(builder, first_column, count - 1, shape->block_kv, error));
    }
    return add_cropped(builder, last_column, 1, keys_left, error);
}

oa_status oa_mask_builder_add_full(oa_mask_builder *builder, uint32_t first_column, uint32_t count,
                                   oa_error *error) {
    const oa_mask_shape *shape = &builder->mask->shape;
    const int64_t end_kv = ((int64_t)first_column + count) * shape->block_kv;
    if (end_kv <= shape->kv_len && queries_in_row(builder) == shape->block_q) {
        builder->column = first_column + count;
        return append_run(builder, first_column, count, error);
    }
    memset(builder->drawn, 0xFF, shape->tile_words * sizeof(uint32_t));
    return oa_mask_builder_add_drawn(builder, first_column, count, error);
}

bool oa_mask_builder_wants_forecast(oa_mask_builder *builder) {
    if (builder->has_wanted_forecast || builder->drawings < DRAWINGS_BEFORE_FORECAST) {
        return false;
    }
    const oa_mask_shape *shape = &builder->mask->shape;
    const uint64_t fixed = oa_mask_packed_bytes(shape, (oa_mask_counts){0});
    const uint64_t added = oa_mask_packed_bytes(shape, oa_mask_counts_of(builder->mask)) - fixed;
    const double share =
        (builder->row + (double)builder->column / shape->columns) / shape->row_count;
    builder->has_wanted_forecast = (double)added > share * (double)(shape->max_bytes - fixed);
    return builder->has_wanted_forecast;
}

void oa_mask_builder_end_row(oa_mask_builder *builder) {
    const oa_mask *mask = builder->mask;
    builder->column = 0;
    oa_mask_row *row = &mask->rows[builder->row++];
    row->first_run = mask->run_count - row->run_count;
    row->first_partial = mask->partial_count - row->partial_count;
}

static void *shrink(const oa_mask *mask, void *list, size_t bytes) {
    void *shrunk = bytes > 0 ? oa_resize(&mask->shape.allocator, list, 1, bytes) : NULL;
    return shrunk != NULL ? shrunk : list;
}

oa_mask *oa_mask_builder_finish(oa_mask_builder *builder) {
    oa_mask *mask = builder->mask;
    builder->mask = NULL;
    mask->runs = shrink(mask, mask->runs, mask->run_count * sizeof(oa_mask_run));
    mask->partials = shrink(mask, mask->partials, mask->partial_count * sizeof(oa_mask_partial));
    mask->tiles =
        shrink(mask, mask->tiles, mask->tile_count * mask->shape.tile_words * sizeof(uint32_t));
    return mask;
}
