// What a work item covers. arguments.def gives the order of items.
#pragma once

#include "prelude.cuh"

// Beyond any difference of a row and a key, and small enough to add to either.
constexpr i32 UNBOUNDED = 1 << 30;

// With a mask addressed by position, tiles of rows start at multiples of TILE_Q in q_pos. A
// sequence's first tile may then be short, and its last empty.
struct Rows {
    u32 sequence;
    u32 head;
    i32 first;
#if OA_MASK_BY_POSITION
    i32 own_end;
#endif

    // The item's results are for the rows of its tile before this one.
    DEVICE i32 end([[maybe_unused]] const Arguments &args) const {
#if OA_MASK_BY_POSITION
        return own_end;
#else
        return args.q_len;
#endif
    }
};

struct WorkItem {
    Rows rows;
    i32 kv_len;
    // Row i may see the keys from i + lowest_shift to i + highest_shift.
    i32 lowest_shift;
    i32 highest_shift;
    // The keys that some row may see.
    i32 key_begin;
    i32 key_end;
    // Where the mask lies: its row for rows.first, and the key of its first column.
    i32 mask_row;
    i32 mask_origin;
};

// The address of a row of the tensor `name`.
#define ROW_ADDRESS(args, name, sequence, head, token)              \
    ((args).name##_base + (sequence) * (args).name##_batch_stride + \
     (head) * (args).name##_head_stride + u32(token) * (args).name##_token_stride)

DEVICE i32 per_sequence(u64 values, u64 stride, u32 sequence, i32 otherwise) {
    return values != 0 ? read_global<i32>(values + sequence * stride) : otherwise;
}

// The positions of a sequence's first row and first key.
struct Offsets {
    i64 q;
    i64 kv;
};

DEVICE Offsets sequence_offsets(const Arguments &args, u32 sequence, i32 kv_len) {
    const i64 kv = per_sequence(args.kv_offsets, args.kv_offsets_stride, sequence, args.kv_offset);
    if (args.bottom_right) {
        return {kv + (kv_len - args.q_len), kv};
    }
    return {per_sequence(args.q_offsets, args.q_offsets_stride, sequence, args.q_offset), kv};
}

DEVICE i32 bounded_shift(i64 shift) {
    return i32(max(min(shift, i64(UNBOUNDED)), i64(-UNBOUNDED)));
}

DEVICE Rows item_rows(const Arguments &args, u32 index) {
    const u32 first_lane = index / (args.group_lanes * args.row_tiles) * args.group_lanes;
    const u32 width = min(args.group_lanes, args.lanes - first_lane);
    const u32 rest = index - first_lane * args.row_tiles;
    const u32 lane = first_lane + rest % width;
    const u32 row_tile = args.row_tiles - 1 - rest / width;
    return {lane / args.q_heads, lane % args.q_heads, i32(row_tile * TILE_Q)};
}

#if OA_MASK_BY_POSITION
DEVICE void align_rows(const Arguments &args, const Offsets &offsets, WorkItem &item) {
    const i32 aligned = item.rows.first - i32(u32(offsets.q) % TILE_Q);
    item.rows.first = max(aligned, 0);
    item.rows.own_end = min(aligned + TILE_Q, args.q_len);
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

DEVICE WorkItem work_item(const Arguments &args, u32 index) {
    WorkItem item;
    item.rows = item_rows(args, index);
    const u32 sequence = item.rows.sequence;
    const i32 length = per_sequence(args.kv_lens, args.kv_lens_stride, sequence, args.kv_len);
    item.kv_len = max(0, min(length, args.kv_len));

    const Offsets offsets = sequence_offsets(args, sequence, item.kv_len);
    const i64 diagonal = offsets.q - offsets.kv;  // the key at the position of row 0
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
#if OA_MASK_BY_POSITION
    keep_keys_in_mask(args, item);
#endif
    return item;
}
