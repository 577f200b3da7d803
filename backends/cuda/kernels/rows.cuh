// The rows of a work item's tile: their heads and tokens, and where their queries and results lie.
#pragma once

#include "prelude.cuh"

// The address of a row of the tensor `name`.
#define ROW_ADDRESS(args, name, sequence, head, token)              \
    ((args).name##_base + (sequence) * (args).name##_batch_stride + \
     (head) * (args).name##_head_stride + u32(token) * (args).name##_token_stride)

// The same for Q and the results, which a packed batch shifts.
#define TILE_ROW_ADDRESS(args, name, rows, row)                   \
    ROW_ADDRESS(args, name, (rows).sequence, (rows).head_of(row), \
                (rows).q_first + (rows).token_of(args, row))

#define MAY_BE_LISTED (OA_PACKED || OA_DECODE)

DEVICE i32 tile_tokens([[maybe_unused]] const Arguments &args) {
    return OA_DECODE ? args.tile_tokens : TILE_Q;
}

// With a mask addressed by position, tiles start at multiples of their tokens in q_pos. A
// sequence's first tile may then be short, and its last empty.
struct Rows {
    u32 sequence;
    u32 head;   // of row 0
    i32 first;  // its token
#if OA_MASK_BY_POSITION
    i32 own_end;
#endif
#if MAY_BE_LISTED
    i32 own_q_len;
#endif
#if OA_PACKED
    i32 q_first;
    i32 kv_first;
#else
    static constexpr i32 q_first = 0;
    static constexpr i32 kv_first = 0;
#endif
#if OA_DECODE
    u32 heads;
    u32 per_head;  // 2^16 / heads, rounded up, which divides any row exactly
    u32 part;
    u32 parts;
    u32 first_slot;
#else
    static constexpr u32 heads = 1;
    static constexpr u32 part = 0;
    static constexpr u32 parts = 1;
    static constexpr u32 first_slot = 0;
#endif

    DEVICE i32 q_len([[maybe_unused]] const Arguments &args) const {
#if MAY_BE_LISTED
        return own_q_len;
#else
        return args.q_len;
#endif
    }

    // The item's results are for the tokens of its tile before this one.
    DEVICE i32 end([[maybe_unused]] const Arguments &args) const {
#if OA_MASK_BY_POSITION
        return own_end;
#else
        return OA_DECODE ? min(first + tile_tokens(args), q_len(args)) : q_len(args);
#endif
    }

    DEVICE bool has(const Arguments &args, int row) const { return first + step(row) < end(args); }

    DEVICE u32 head_of(int row) const { return head + (row - step(row) * heads); }

    // Surplus rows stay among the tile's tokens, and so within the mask's block.
    DEVICE int token_in_tile(const Arguments &args, int row) const {
        return OA_DECODE ? min(step(row), tile_tokens(args) - 1) : row;
    }

    DEVICE i32 token_of(const Arguments &args, int row) const {
        return first + token_in_tile(args, row);
    }

    DEVICE u32 kv_head(const Arguments &args) const { return head / args.heads_per_kv_head; }

    // If so, results go to part_row and not to the call's tensors.
    DEVICE bool is_split() const { return parts > 1; }

    // LSE and the row maximum follow a part's output.
    static constexpr int PART_OUTPUT_BYTES = divide_up(V_DIM, 8) * 32;

    DEVICE u64 part_row(const Arguments &args, int row) const {
        const u64 slot = first_slot + u64(token_of(args, row)) * parts + part;
        return args.part_rows + (slot * args.q_heads + head_of(row)) * (PART_OUTPUT_BYTES + 32);
    }

private:
    DEVICE int step(int row) const {
#if OA_DECODE
        return row * per_head >> 16;
#else
        return row;
#endif
    }
};
