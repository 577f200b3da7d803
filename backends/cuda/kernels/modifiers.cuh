// ALiBi, bias, the score expression and dropout, for one row of one key tile.
#pragma once

#include "elements.cuh"
#include "key_tiles.cuh"
#include "score_expression.cuh"

struct DropoutKey {
    u32 low;
    u32 high;
};
#include "dropout.def"

DEVICE Offsets tile_offsets(const Arguments &args, const Rows &rows, const KeyTile &tile) {
    return sequence_offsets(args, rows, tile.first_key + tile.columns);
}

// Scores rise towards the diagonal, so a row's maximum moves in most tiles.
constexpr bool SCORES_CLIMB = OA_ALIBI || EXPRESSION_CLIMBS;

// Columns count from a lane's first, so that they are constants.
class RowModifier {
public:
    DEVICE RowModifier(const Arguments &args, const Rows &rows, const KeyTile &tile,
                       const Offsets &offsets, int row, int first_column) {
        const i32 token = rows.token_of(args, row);
        const u32 head = rows.head_of(row);
        const i32 key = tile.first_key + first_column;
        if constexpr (OA_ALIBI) {
            slope_ = read_global<f32>(args.alibi_slopes + head * args.alibi_slopes_stride);
            distance_ = f32(offsets.q + token - offsets.kv - key);
        }
        if constexpr (OA_BIAS_DTYPE != 0) {
            key_stride_ = args.bias_key_stride;
            bias_ = ROW_ADDRESS(args, bias, rows.sequence, head, token) + key * key_stride_;
            columns_ = rows.has(args, row) ? tile.columns - first_column : 0;
        }
    }

    // -inf if the bias hides the key.
    DEVICE f32 apply(f32 score, int column) const {
        if constexpr (OA_ALIBI) {
            score = fmaf(-slope_, fabsf(distance_ - f32(column)), score);
        }
        if constexpr (OA_BIAS_DTYPE != 0) {
            const f32 bias = column < columns_
                                 ? load_exact<OA_BIAS_DTYPE>(bias_ + u32(column) * key_stride_)
                                 : 0;
            score = bias > HIDING_BIAS ? score + bias : minus_infinity();
        }
        return score;
    }

private:
    static constexpr f32 HIDING_BIAS = -1e9f;

    f32 slope_;
    f32 distance_;  // q_pos - kv_pos at column 0
    u64 bias_;
    u64 key_stride_;
    i32 columns_;
};

// scores[r][i] is at row first_row + Layout::row(r) and column first_column + Layout::column(i).
// The whole warp calls it.
template <typename Layout, Pace PACE = Pace::FAST, int ROWS, int COUNT>
DEVICE void modify_rows(f32 (&scores)[ROWS][COUNT], const Arguments &args, const Rows &rows,
                        const KeyTile &tile, int first_row, int first_column) {
    if (OA_SCORE && tile.columns <= 0) {  // with no keys at all, its tensors may be empty
        return;
    }
    const Offsets offsets = tile_offsets(args, rows, tile);
    UNROLL for (int r = 0; r < ROWS; r++) {
        const RowModifier modifier(args, rows, tile, offsets, first_row + Layout::row(r),
                                   first_column);
        UNROLL for (int i = 0; i < COUNT; i++) {
            scores[r][i] = modifier.apply(scores[r][i], Layout::column(i));
        }
    }
#if OA_SCORE
    const i32 key = tile.first_key + first_column;
    ScoreRow shared[ROWS];  // all first, so that their loads overlap
    UNROLL for (int r = 0; r < ROWS; r++) {
        const int row = first_row + Layout::row(r);
        const i32 token = rows.token_of(args, row);
        shared[r] = start_score_row(
            args, {i32(rows.sequence), i32(rows.head_of(row)), token, key, i32(offsets.q + token),
                   i32(offsets.kv + key), rows.q_first + token, rows.kv_first + key});
    }
    UNROLL for (int r = 0; r < ROWS; r++) {
        apply_expression<Layout, PACE>(scores[r], shared[r],
                                       rows.has(args, first_row + Layout::row(r)));
    }
#endif
}

class RowDropout {
public:
    DEVICE RowDropout(const Arguments &args, const Rows &rows, const KeyTile &tile, int row)
        : threshold_(args.dropout_threshold) {
        const Offsets offsets = tile_offsets(args, rows, tile);
        const u64 seed = args.seed_address != 0 ? read_global<u64>(args.seed_address) : args.seed;
        key_ = dropout_absorb({u32(seed), u32(seed >> 32)}, args.batch_base + rows.sequence);
        key_ = dropout_absorb(key_, args.head_base + rows.head_of(row));
        key_ = dropout_absorb(key_, u32(offsets.q + rows.token_of(args, row)));
        first_position_ = u32(offsets.kv + tile.first_key);
    }

    DEVICE bool keeps(int column) const {
        return dropout_draw(key_, first_position_ + column) >= threshold_;
    }

private:
    u32 threshold_;
    DropoutKey key_;
    u32 first_position_;
};
