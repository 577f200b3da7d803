// The tiles of a backward item. One side of them, rows or keys, is resident: the item makes its
// gradients. The other is streamed. Either way a tile is described as forward would describe it, so
// masks and modifiers need to know of only one orientation.
#pragma once

#include "key_tiles.cuh"

constexpr int RESIDENT_TOKENS = OWNS_KEYS ? TILE_KV : TILE_Q;
constexpr int STREAMED_TOKENS = OWNS_KEYS ? TILE_Q : TILE_KV;

// Of an item without tiles, only the resident side is set.
struct TilePair {
    Rows rows;
    KeyTile tile;
    i32 results;  // the resident tokens that get a gradient; it may pass the tile's end
};

// The key tiles of a tile of rows.
class QueryGradientWalk {
public:
    TilePair at;

    DEVICE void start(const Arguments &args, u32 index) {
        item_ = work_item(args, index);
        keys_.start(args, item_);
        at = {item_.rows, {}, item_.rows.end(args) - item_.rows.first};
    }

    DEVICE bool next(const Arguments &args) { return keys_.next(args, item_, at.tile); }

    // As `count` calls of next, up to the first that fails. `count` is at least 1.
    DEVICE bool advance(const Arguments &args, u32 count) {
        keys_.skip(args, item_, count - 1);
        return next(args);
    }

private:
    WorkItem item_;
    KeyWalk keys_;
};

// The row tiles of a tile of keys, for all query heads of its KV head. Rows are visited from the
// last, and heads innermost: under a causal mask, items that start together then read the same rows
// at the same time. Every index in the mask's lists is checked.
class KeyGradientWalk {
public:
    TilePair at;

    DEVICE void start(const Arguments &args, u32 index) {
        const ItemPlace place = item_place(args, index);
        const WorkItem item = work_item(args, place);
        const Offsets offsets = sequence_offsets(args, item.rows, item.kv_len);
        const i32 room = OA_PACKED ? i32(place.first_slot) : args.kv_slots;
        const i32 aligned =
            i32(place.row_tile * TILE_KV) - (BY_POSITION ? i32(u32(offsets.kv) % TILE_KV) : 0);
        const i32 key = max(aligned, 0);
        at = {item.rows, {key, item.kv_len - key}, min(aligned + TILE_KV, room) - key};
        lowest_ = item.lowest_shift - key;
        highest_ = item.highest_shift - key;

        i32 keys = min(at.results, at.tile.columns);
        row_begin_ = 0;
        row_end_ = item.rows.q_len(args);
#if OA_MASK_BY_POSITION
        mask_origin_ = i32(max(min(-offsets.q, i64(OA_MAX_LENGTH)), -i64(OA_MAX_LENGTH)));
        mask_column_ = bounded_shift(offsets.kv + key);
        keys = mask_column_ >= 0 ? min(keys, args.mask_kv_len - mask_column_) : 0;
        at.tile.part = {0, u16(u32(mask_column_) % BLOCK_KV), 0, u16(keys)};
        row_begin_ = max(row_begin_, mask_origin_);
        row_end_ = min(row_end_, mask_origin_ + args.mask_q_len);
#endif
        row_begin_ = max(row_begin_, -highest_);
        row_end_ = keys > 0 ? min(row_end_, keys - lowest_) : 0;

        at.rows.head = place.head_tile * args.heads_per_kv_head + heads_together(args) - 1;
        last_head_ = at.rows.head;
        if constexpr (MASKED) {
            row_ = span_begin_ = 0;
            open_lists(args);
        } else {
            // Sums come in blocks of 8 rows, and can be put in order only if items share tiles.
            constexpr u32 ALIGNMENT = SUMS_IN_ORDER ? TILE_Q : SUMS_DQ ? 8 : 1;
            span_begin_ = i32(u32(row_begin_) / ALIGNMENT * ALIGNMENT);
            start_span(row_end_);
        }
    }

    DEVICE bool next(const Arguments &args) {
        if (at.rows.head != last_head_) {
            at.rows.head++;
            return true;
        }
        while (row_ <= span_begin_) {
            if (!MASKED || !next_span(args)) {
                return false;
            }
        }
        row_ -= TILE_Q;
        const i32 row = BY_POSITION ? max(row_, 0) : row_;
        at.rows.head = last_head_ + 1 - heads_together(args);
        at.rows.first = row;
        at.tile.lowest = row + lowest_;
        at.tile.highest = row + highest_;
#if OA_MASK_BY_POSITION
        at.rows.own_end = min(row_ + TILE_Q, at.rows.q_len(args));
        at.tile.bits = span_bits_;
        at.tile.part.first_row = u32(row - mask_origin_) % BLOCK_Q;
        at.tile.part.rows = min(row_ + TILE_Q, row_end_) - row;
#else
        const u32 word = u32(row) % BLOCK_Q * BIT_ROW_BYTES + mask_column() % BLOCK_KV / 32 * 4;
        at.tile.bits = MASKED && span_bits_ != 0 ? span_bits_ + word : 0;
#endif
        return true;
    }

    // As `count` calls of next, up to the first that fails. `count` is at least 1.
    DEVICE bool advance(const Arguments &args, u32 count) {
        if constexpr (MASKED) {
            NO_UNROLL while (count > 0 && next(args)) { count--; }
            return count == 0;
        }
        const u32 heads = heads_together(args);
        const u32 heads_left = last_head_ - at.rows.head;
        if (count <= heads_left) {
            at.rows.head += count;
            return true;
        }
        const u32 passed = count - heads_left - 1;
        row_ -= i32(passed / heads) * TILE_Q;
        at.rows.head = last_head_;
        const bool exists = next(args);
        at.rows.head += passed % heads;
        return exists;
    }

private:
    // Those that share the mask's lists.
    DEVICE static u32 heads_together(const Arguments &args) {
        return MASKED && args.heads_per_mask_head == 1 ? 1 : args.heads_per_kv_head;
    }

    DEVICE u32 mask_column() const { return BY_POSITION ? mask_column_ : at.tile.first_key; }

    DEVICE void open_lists(const Arguments &args) {
        runs_ = partials_ = {};
        if (row_begin_ < row_end_) {  // otherwise the mask may lack the block column
            const u32 block_column = at.rows.sequence * args.mask_batch_step +
                                     last_head_ / args.heads_per_mask_head * args.mask_head_step +
                                     mask_column() / BLOCK_KV;
            const uint4 lists = read_global<uint4>(args.mask_rows + u64(block_column) * 16);
            runs_ = Entries::clipped(lists.x, lists.y, args.mask_run_count);
            partials_ = Entries::clipped(lists.z, lists.w, args.mask_partial_count);
        }
    }

    DEVICE bool next_span(const Arguments &args) {
        if (runs_.next < runs_.end) {
            const uint2 run = read_global<uint2>(args.mask_runs + u64(runs_.next++) * 8);
            set_span(run.x, run.y);
            span_bits_ = 0;
            return true;
        }
        if (partials_.next < partials_.end) {
            const uint2 partial =
                read_global<uint2>(args.mask_partials + u64(partials_.next++) * 8);
            set_span(partial.x, partial.y < args.mask_tile_count ? 1 : 0);
            span_bits_ = args.mask_tiles + u64(partial.y) * (BLOCK_Q * BIT_ROW_BYTES);
            return true;
        }
        if ((last_head_ + 1) % args.heads_per_kv_head != 0) {
            last_head_++;
            open_lists(args);
            return true;
        }
        return false;
    }

    // Row tiles keep step with the mask's blocks.
    DEVICE void set_span(u32 first_block, u32 blocks) {
        constexpr u32 MOST_BLOCKS = OA_MAX_LENGTH / BLOCK_Q;
        const i32 origin = BY_POSITION ? mask_origin_ : 0;
        const i32 begin = min(first_block, MOST_BLOCKS) * BLOCK_Q;
        const i32 end = min(origin + begin + i32(min(blocks, MOST_BLOCKS) * BLOCK_Q), row_end_);
        span_begin_ = origin + max(begin, i32(u32(row_begin_ - origin) / TILE_Q * TILE_Q));
        start_span(end > row_begin_ ? end : span_begin_);
    }

    DEVICE void start_span(i32 end) {
        row_ =
            span_begin_ + (end > span_begin_ ? divide_up(end - span_begin_, TILE_Q) * TILE_Q : 0);
    }

    i32 lowest_;  // the KeyTile's, for a tile that starts at row 0
    i32 highest_;
    i32 row_begin_;  // the rows that may see some key
    i32 row_end_;
    i32 mask_origin_ = 0;  // by position, the token of the mask's first row
    i32 mask_column_ = 0;
    u32 last_head_;
    i32 row_;
    i32 span_begin_;
    u64 span_bits_ = 0;
    Entries runs_;
    Entries partials_;
};

#if OWNS_KEYS
using GradientWalk = KeyGradientWalk;
#else
using GradientWalk = QueryGradientWalk;
#endif
