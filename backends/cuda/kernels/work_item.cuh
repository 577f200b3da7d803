// What a work item covers. arguments.def gives the order of items.
#pragma once

#include "rows.cuh"

// Beyond any difference of a row and a key, and small enough to add to either.
constexpr i32 UNBOUNDED = 1 << 30;

constexpr bool MASKED = OA_MASK_BLOCK_Q != 0;
constexpr bool PAGED = OA_PAGE_SIZE != 0;

struct WorkItem {
    Rows rows;
    i32 kv_len;
    // Token i may see the keys from i + lowest_shift to i + highest_shift.
    i32 lowest_shift;
    i32 highest_shift;
    // The keys that some row may see.
    i32 key_begin;
    i32 key_end;
    // Where the mask lies: its row for rows.first, and the key of its first column.
    i32 mask_row;
    i32 mask_origin;

    // Key tiles keep step with the mask's blocks, or else with the pages.
    DEVICE i32 first_tile_key() const {
        return MASKED || PAGED ? mask_origin + i32(u32(key_begin - mask_origin) / TILE_KV * TILE_KV)
                               : key_begin;
    }
};

DEVICE i32 per_sequence(u64 values, u64 stride, u32 sequence, i32 otherwise) {
    return values != 0 ? read_global<i32>(values + sequence * stride) : otherwise;
}

// The positions of a sequence's first row and first key.
struct Offsets {
    i64 q;
    i64 kv;
};

DEVICE Offsets sequence_offsets(const Arguments &args, const Rows &rows, i32 kv_len) {
    const u32 sequence = rows.sequence;
    const i64 kv = per_sequence(args.kv_offsets, args.kv_offsets_stride, sequence, args.kv_offset);
    if (args.bottom_right) {
        return {kv + (kv_len - rows.q_len(args)), kv};
    }
    return {per_sequence(args.q_offsets, args.q_offsets_stride, sequence, args.q_offset), kv};
}

DEVICE i32 bounded_shift(i64 shift) {
    return i32(max(min(shift, i64(UNBOUNDED)), i64(-UNBOUNDED)));
}

DEVICE bool is_listed(const Arguments &args) {
    return OA_PACKED || (OA_DECODE && args.item_list != 0);
}

DEVICE u32 listed_count(const Arguments &args) { return read_global<u32>(args.item_list); }

// With a list, the dispatch's own end is only a bound.
DEVICE u32 end_of_items(const Arguments &args) {
    return is_listed(args) ? min(args.end_item, args.head_tiles * listed_count(args))
                           : args.end_item;
}

DEVICE bool items_read_memory(const Arguments &args) {
    return is_listed(args) || (args.kv_lens | args.q_offsets | args.kv_offsets) != 0;
}

DEVICE bool is_surplus_block(const Arguments &args) {
    return is_listed(args) && args.first_item + blockIdx.x >= end_of_items(args);
}

// An oa_listed_tile, whether or not a list holds it, and which of its head tiles.
struct ItemPlace {
    u32 sequence;
    u32 row_tile;
    i32 q_first;
    i32 q_len;
    i32 kv_first;
    i32 kv_len;
    u32 part_and_parts;
    u32 first_slot;
    u32 head_tile;
};

struct LaneTile {
    u32 lane;
    u32 row_tile;
};

// The lanes whose items alternate with each other.
struct LaneGroup {
    u32 first_lane;
    u32 width;
};

DEVICE LaneGroup group_of_item(const Arguments &args, u32 index, u32 lanes, u32 row_tiles) {
    const u32 first_lane = index / (args.group_lanes * row_tiles) * args.group_lanes;
    return {first_lane, min(args.group_lanes, lanes - first_lane)};
}

DEVICE LaneTile in_order(const Arguments &args, u32 index, u32 lanes, u32 row_tiles) {
    const auto [first_lane, width] = group_of_item(args, index, lanes, row_tiles);
    const u32 rest = index - first_lane * row_tiles;
    return {first_lane + rest % width, OWNS_KEYS ? rest / width : row_tiles - 1 - rest / width};
}

// How far the item of a lane's previous tile lies before this one.
DEVICE u32 items_between_tiles(const Arguments &args, u32 index) {
    const u32 row_tiles = is_listed(args) ? listed_count(args) : args.row_tiles;
    return group_of_item(args, index, args.lanes, row_tiles).width;
}

DEVICE ItemPlace listed_place(const Arguments &args, u32 index) {
    constexpr int ENTRY_BYTES = 32;  // the count takes the room of one
    const LaneTile at = in_order(args, index, args.head_tiles, listed_count(args));
    const u64 entry = args.item_list + (u64(at.row_tile) + 1) * ENTRY_BYTES;
    const uint4 low = read_global<uint4>(entry);
    const uint4 high = read_global<uint4>(entry + 16);
    return {low.x,       low.y,  i32(low.z), i32(low.w), i32(high.x),
            i32(high.y), high.z, high.w,     at.lane};
}

DEVICE ItemPlace regular_place(const Arguments &args, u32 index) {
    const u32 part_items = args.lanes * args.row_tiles;
    const u32 part = OA_DECODE ? index / part_items : 0;
    const LaneTile at = in_order(args, index - part * part_items, args.lanes, args.row_tiles);
    const u32 head_tiles = OA_DECODE || OWNS_KEYS ? args.head_tiles : args.q_heads;
    const u32 sequence = at.lane / head_tiles;
    const i32 length = per_sequence(args.kv_lens, args.kv_lens_stride, sequence, args.kv_len);
    return {sequence,
            at.row_tile,
            0,
            args.q_len,
            0,
            max(0, min(length, args.kv_len)),
            part | args.parts << 16,
            sequence * args.q_len * args.parts,
            at.lane % head_tiles};
}

DEVICE Rows rows_at(const Arguments &args, const ItemPlace &place) {
    Rows rows = {place.sequence, place.head_tile, i32(place.row_tile * tile_tokens(args))};
#if MAY_BE_LISTED
    rows.own_q_len = place.q_len;
#endif
#if OA_PACKED
    rows.q_first = place.q_first;
    rows.kv_first = place.kv_first;
#endif
#if OA_DECODE
    const u32 group_tiles = (args.group_heads + args.tile_heads - 1) / args.tile_heads;
    const u32 head_in_group = place.head_tile % group_tiles * args.tile_heads;
    rows.head = place.head_tile / group_tiles * args.group_heads + head_in_group;
    rows.heads = min(args.tile_heads, args.group_heads - head_in_group);
    rows.per_head = 0xffff / rows.heads + 1;
    rows.part = place.part_and_parts & 0xffff;
    rows.parts = place.part_and_parts >> 16;
    rows.first_slot = place.first_slot;
#endif
    return rows;
}

#if OA_MASK_BY_POSITION
DEVICE void align_rows(const Arguments &args, const Offsets &offsets, WorkItem &item) {
    const i32 aligned = item.rows.first - i32(u32(offsets.q) % u32(tile_tokens(args)));
    item.rows.first = max(aligned, 0);
    item.rows.own_end = min(aligned + tile_tokens(args), item.rows.q_len(args));
    item.mask_row = bounded_shift(offsets.q + item.rows.first);
    item.mask_origin = i32(max(min(-offsets.kv, i64(OA_MAX_LENGTH)), -i64(OA_MAX_LENGTH)));
}

DEVICE void keep_keys_in_mask(const Arguments &args, WorkItem &item) {
    const bool has_rows =
        item.rows.first < item.rows.own_end && u32(item.mask_row) < u32(args.mask_q_len);
    item.key_begin = max(item.key_begin, item.mask_origin);
    item.key_end = has_rows ? min(item.key_end, item.mask_origin + args.mask_kv_len) : 0;
}
#endif

// An empty part ends at key 0, so that rounding its start down finds no tile.
DEVICE void keep_own_part(WorkItem &item) {
    const i32 start = item.first_tile_key();
    const u32 tiles = item.key_begin < item.key_end ? divide_up(item.key_end - start, TILE_KV) : 0;
    const u32 each = tiles / item.rows.parts;
    const u32 longer_parts = tiles % item.rows.parts;
    const u32 count = each + (item.rows.part < longer_parts);
    const i32 begin = start + (item.rows.part * each + min(item.rows.part, longer_parts)) * TILE_KV;
    item.key_begin = max(item.key_begin, begin);
    item.key_end = count != 0 ? min(item.key_end, begin + i32(count * TILE_KV)) : 0;
}

DEVICE ItemPlace item_place(const Arguments &args, u32 index) {
    return is_listed(args) ? listed_place(args, index) : regular_place(args, index);
}

DEVICE WorkItem work_item(const Arguments &args, const ItemPlace &place) {
    WorkItem item;
    item.rows = rows_at(args, place);
    item.kv_len = place.kv_len;

    const Offsets offsets = sequence_offsets(args, item.rows, item.kv_len);
    const i64 diagonal = offsets.q - offsets.kv;  // the key at the position of token 0
    item.lowest_shift =
        args.window_left < 0 ? -UNBOUNDED : bounded_shift(diagonal - args.window_left);
    item.highest_shift =
        args.window_right < 0 ? UNBOUNDED : bounded_shift(diagonal + args.window_right);

    item.mask_row = item.rows.first;
    item.mask_origin = 0;
#if OA_MASK_BY_POSITION
    align_rows(args, offsets, item);
#endif
    const i32 row_end = min(item.rows.first + TILE_Q, item.rows.end(args));
    item.key_begin = max(item.rows.first + item.lowest_shift, 0);
    item.key_end = min(row_end + item.highest_shift, item.kv_len);
    if constexpr (OA_RING) {
        item.key_begin = max(item.key_begin, item.kv_len - args.kv_slots);
    }
#if OA_MASK_BY_POSITION
    keep_keys_in_mask(args, item);
#endif
    if constexpr (OA_DECODE) {
        keep_own_part(item);
    }
    return item;
}

DEVICE WorkItem work_item(const Arguments &args, u32 index) {
    return work_item(args, item_place(args, index));
}
