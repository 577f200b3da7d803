// The key tiles of a work item, and which of their elements are visible.
#pragma once

#include "work_item.cuh"

constexpr bool BY_POSITION = OA_MASK_BY_POSITION;
constexpr int BLOCK_Q = MASKED ? OA_MASK_BLOCK_Q : TILE_Q;
constexpr int BLOCK_KV = MASKED ? OA_MASK_BLOCK_KV : TILE_KV;
constexpr int BIT_ROW_BYTES = 4 * divide_up(BLOCK_KV, 32);
constexpr int TILE_WORDS = divide_up(TILE_KV, 32);
static_assert(BLOCK_Q % TILE_Q == 0 && BLOCK_KV % TILE_KV == 0, "tiles divide the mask's blocks");

DEVICE u32 bits_from(i32 first) { return __funnelshift_lc(0, ~0u, max(first, 0)); }

// The part of one block that a tile shows, when the mask is addressed by position. It is less than
// the tile at a sequence's first row and key, and at the mask's last.
struct BlockPart {
    u16 first_row;  // in the block
    u16 first_column;
    u16 rows;
    u16 columns;

    DEVICE bool is_whole_tile() const { return rows == TILE_Q && columns == TILE_KV; }

    // Rows and words wrap round the bit tile, whose surplus the caller has hidden.
    template <int WORDS>
    DEVICE void apply(u64 bit_tile, int row, u32 (&words)[WORDS]) const {
        const u64 line = bit_tile + u32(first_row + row) % BLOCK_Q * BIT_ROW_BYTES;
        const auto word_at = [&](u32 word) {
            return read_global<u32>(line + 4 * (first_column / 32u + word) % BIT_ROW_BYTES);
        };
        u32 low = word_at(0);
        UNROLL for (int word = 0; word < WORDS; word++) {
            const u32 high = word_at(word + 1);
            words[word] &= __funnelshift_r(low, high, first_column);  // shifts modulo 32
            low = high;
        }
    }
};

// Token r of the tile sees column c if lowest + r <= c <= highest + r, overwritten <= c < columns,
// and its bit is set.
struct KeyTile {
    i32 first_key;
    i32 columns;
    i32 lowest;
    i32 highest;
    // The word of the tile's first row and key, or 0 if all count as set. By position it is the
    // block's first word.
    u64 bits;
#if OA_MASK_BY_POSITION
    BlockPart part;
#endif
#if OA_RING
    i32 overwritten;  // the columns whose slots hold newer keys
#else
    static constexpr i32 overwritten = 0;
#endif

    DEVICE bool hides_any() const {
#if OA_MASK_BY_POSITION
        if (!part.is_whole_tile()) {
            return true;
        }
#endif
        return bits != 0 || overwritten > 0 || columns < TILE_KV || lowest + TILE_Q - 1 > 0 ||
               highest < TILE_KV - 1;
    }

    // Bit c % 32 of word c / 32 tells whether the tile's token `row` sees column c.
    template <int WORDS>
    DEVICE void visible_columns(int row, u32 (&words)[WORDS]) const {
        const i32 begin = OA_RING ? max(lowest + row, overwritten) : lowest + row;
        const i32 end = min(highest + row + 1, shown_columns(row));
        UNROLL for (int word = 0; word < WORDS; word++) {
            words[word] = bits_from(begin - 32 * word) & ~bits_from(end - 32 * word);
        }
        if (MASKED && bits != 0) {
            apply_bits(row, words);
        }
    }

#if OA_MASK_BY_POSITION
    DEVICE i32 shown_columns(int row) const { return row < part.rows ? part.columns : 0; }

    template <int WORDS>
    DEVICE void apply_bits(int row, u32 (&words)[WORDS]) const {
        part.apply(bits, row, words);
    }
#else
    DEVICE i32 shown_columns(int) const { return columns; }

    template <int WORDS>
    DEVICE void apply_bits(int row, u32 (&words)[WORDS]) const {
        UNROLL for (int word = 0; word < WORDS; word++) {
            const u32 set = read_global<u32>(bits + row * BIT_ROW_BYTES + 4 * word);
            words[word] &= TILE_KV < 32 ? set >> first_key % BLOCK_KV % 32 : set;
        }
    }
#endif
};

// A stretch of one of the mask's lists.
struct Entries {
    u32 next;
    u32 end;

    DEVICE static Entries clipped(u32 first, u32 count, u32 available) {
        first = min(first, available);
        return {first, first + min(count, available - first)};
    }
};

// Visits the item's key range; with a mask, where it meets the full runs and then the partial
// blocks. The lists may come from an application's kernel, so every index in them is checked.
class KeyWalk {
public:
    DEVICE void start(const Arguments &args, const WorkItem &item) {
        key_ = MASKED ? item.key_begin : item.first_tile_key();
        span_end_ = MASKED ? key_ : item.key_end;
        span_bits_ = 0;
        if (BY_POSITION && item.key_begin >= item.key_end) {  // the mask may lack its block row
            runs_ = partials_ = {};
        } else if constexpr (MASKED) {
            const u32 block_row = item.rows.sequence * args.mask_batch_step +
                                  item.rows.head / args.heads_per_mask_head * args.mask_head_step +
                                  u32(item.mask_row) / BLOCK_Q;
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
        const i32 key = BY_POSITION ? max(key_, 0) : key_;
        tile.first_key = key;
        tile.columns = item.kv_len - key;
        tile.lowest = item.rows.first - key + item.lowest_shift;
        tile.highest = item.rows.first - key + item.highest_shift;
#if OA_MASK_BY_POSITION
        tile.bits = span_bits_;
        tile.part = {u16(u32(item.mask_row) % BLOCK_Q), u16(u32(key - item.mask_origin) % BLOCK_KV),
                     u16(min(args.mask_q_len - item.mask_row, TILE_Q)),
                     u16(min(key_ + TILE_KV, span_end_) - key)};
#else
        tile.bits = span_bits_ != 0 ? span_bits_ + u32(key) % BLOCK_KV / 32 * 4 : 0;
#endif
#if OA_RING
        tile.overwritten = tile.columns - args.kv_slots;
#endif
        key_ += TILE_KV;
        return true;
    }

    // Passes over this many tiles, or all that are left.
    DEVICE void skip(const Arguments &args, const WorkItem &item, int count) {
        if constexpr (MASKED) {
            KeyTile unused;
            NO_UNROLL while (count > 0 && next(args, item, unused)) { count--; }
        } else {
            key_ += count * TILE_KV;
        }
    }

private:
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
                         (BY_POSITION ? 0 : u32(item.mask_row) % BLOCK_Q * BIT_ROW_BYTES);
            return true;
        }
        return false;
    }

    DEVICE void set_span(const WorkItem &item, u32 first_column, u32 column_count) {
        constexpr u32 MOST_COLUMNS = OA_MAX_LENGTH / BLOCK_KV;
        const i32 begin = min(first_column, MOST_COLUMNS) * BLOCK_KV;
        const i32 end = begin + min(column_count, MOST_COLUMNS) * BLOCK_KV;
        const i32 origin = item.mask_origin;
        key_ = origin + max(begin, item.first_tile_key() - origin);
        span_end_ = min(origin + end, item.key_end);
    }

    i32 key_;
    i32 span_end_;
    u64 span_bits_;
    Entries runs_;
    Entries partials_;
};
