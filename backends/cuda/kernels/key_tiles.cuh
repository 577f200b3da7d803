// The key tiles of a work item, and which of their elements are visible.
#pragma once

#include "work_item.cuh"

constexpr bool MASKED = OA_MASK_BLOCK_Q != 0;
constexpr int BLOCK_Q = MASKED ? OA_MASK_BLOCK_Q : TILE_Q;
constexpr int BLOCK_KV = MASKED ? OA_MASK_BLOCK_KV : TILE_KV;
constexpr int BIT_ROW_BYTES = 4 * divide_up(BLOCK_KV, 32);
constexpr int TILE_WORDS = divide_up(TILE_KV, 32);
static_assert(BLOCK_Q % TILE_Q == 0 && BLOCK_KV % TILE_KV == 0, "tiles divide the mask's blocks");

// Row r of the tile sees column c if lowest + r <= c <= highest + r, c < columns, and its bit is
// set.
struct KeyTile {
    i32 first_key;
    i32 columns;
    i32 lowest;
    i32 highest;
    u64 bits;  // the word of the tile's first row and key, or 0 if all count as set

    DEVICE bool hides_any() const {
        return bits != 0 || columns < TILE_KV || lowest + TILE_Q - 1 > 0 || highest < TILE_KV - 1;
    }

    // Bit c % 32 of word c / 32 tells whether the row sees column c.
    DEVICE void visible_columns(int row, u32 (&words)[TILE_WORDS]) const {
        const i32 begin = lowest + row;
        const i32 end = min(highest + row + 1, columns);
        UNROLL for (int word = 0; word < TILE_WORDS; word++) {
            words[word] = bits_from(begin - 32 * word) & ~bits_from(end - 32 * word);
        }
        if (MASKED && bits != 0) {
            UNROLL for (int word = 0; word < TILE_WORDS; word++) {
                const u32 set = read_global<u32>(bits + row * BIT_ROW_BYTES + 4 * word);
                words[word] &= TILE_KV < 32 ? set >> first_key % BLOCK_KV % 32 : set;
            }
        }
    }

    DEVICE static u32 bits_from(i32 first) { return __funnelshift_lc(0, ~0u, max(first, 0)); }
};

// Visits the item's key range; with a mask, where it meets the full runs and then the partial
// blocks. The lists may come from an application's kernel, so every index in them is checked.
class KeyWalk {
public:
    DEVICE void start(const Arguments &args, const WorkItem &item) {
        key_ = item.key_begin;
        span_end_ = MASKED ? key_ : item.key_end;
        span_bits_ = 0;
        if constexpr (MASKED) {
            const u32 block_row = item.rows.sequence * args.mask_batch_step +
                                  item.rows.head / args.heads_per_mask_head * args.mask_head_step +
                                  u32(item.rows.first) / BLOCK_Q;
            const uint4 lists = read_global<uint4>(args.mask_rows + u64(block_row) * 16);
            runs_ = Entries::clipped(lists.x, lists.y, args.mask_run_count);
            partials_ = Entries::clipped(lists.z, lists.w, args.mask_partial_count);
        }
    }

    DEVICE bool next(const Arguments &args, const WorkItem &item, KeyTile &tile) {
        while (key_ >= span_end_) {
            if (!MASKED || !next_span(args, item)) {
                return false;
            }
        }
        tile.first_key = key_;
        tile.columns = item.kv_len - key_;
        tile.lowest = item.rows.first - key_ + item.lowest_shift;
        tile.highest = item.rows.first - key_ + item.highest_shift;
        tile.bits = span_bits_ != 0 ? span_bits_ + u32(key_) % BLOCK_KV / 32 * 4 : 0;
        key_ += TILE_KV;
        return true;
    }

private:
    struct Entries {
        u32 next;
        u32 end;

        DEVICE static Entries clipped(u32 first, u32 count, u32 available) {
            first = min(first, available);
            return {first, first + min(count, available - first)};
        }
    };

    DEVICE bool next_span(const Arguments &args, const WorkItem &item) {
        if (runs_.next < runs_.end) {
            const uint2 run = read_global<uint2>(args.mask_runs + u64(runs_.next++) * 8);
            set_span(item, run.x, run.y);
            return true;
        }
        if (partials_.next < partials_.end) {
            const uint2 partial =
                read_global<uint2>(args.mask_partials + u64(partials_.next++) * 8);
            set_span(item, partial.x, partial.y < args.mask_tile_count ? 1 : 0);
            span_bits_ = args.mask_tiles + u64(partial.y) * (BLOCK_Q * BIT_ROW_BYTES) +
                         u32(item.rows.first) % BLOCK_Q * BIT_ROW_BYTES;
            return true;
        }
        return false;
    }

    DEVICE void set_span(const WorkItem &item, u32 first_column, u32 column_count) {
        constexpr u32 MOST_COLUMNS = OA_MAX_LENGTH / BLOCK_KV;
        const i32 begin = min(first_column, MOST_COLUMNS) * BLOCK_KV;
        const i32 end = begin + min(column_count, MOST_COLUMNS) * BLOCK_KV;
        key_ = max(begin, i32(u32(item.key_begin) / TILE_KV * TILE_KV));
        span_end_ = min(end, item.key_end);
    }

    i32 key_;
    i32 span_end_;
    u64 span_bits_;
    Entries runs_;
    Entries partials_;
};
