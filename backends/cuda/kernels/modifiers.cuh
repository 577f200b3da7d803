// ALiBi, bias and dropout, for one row of one key tile.
#pragma once

#include "elements.cuh"
#include "key_tiles.cuh"

struct DropoutKey {
    u32 low;
    u32 high;
};
#define OA_FUNCTION DEVICE
#include "dropout.def"

DEVICE Offsets tile_offsets(const Arguments &args, const Rows &rows, const KeyTile &tile) {
    return sequence_offsets(args, rows.sequence, tile.first_key + tile.columns);
}

class RowModifier {
public:
    DEVICE RowModifier(const Arguments &args, const Rows &rows, const KeyTile &tile, int row) {
        const i32 token = rows.first + row;
        if constexpr (OA_ALIBI) {
            slope_ = read_global<f32>(args.alibi_slopes + rows.head * args.alibi_slopes_stride);
            const Offsets offsets = tile_offsets(args, rows, tile);
            distance_ = f32(offsets.q + token - offsets.kv - tile.first_key);
        }
        if constexpr (OA_BIAS_DTYPE != 0) {
            key_stride_ = args.bias_key_stride;
            bias_ = ROW_ADDRESS(args, bias, rows.sequence, rows.head, token) +
                    tile.first_key * key_stride_;
            columns_ = token < args.q_len ? tile.columns : 0;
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

class RowDropout {
public:
    DEVICE RowDropout(const Arguments &args, const Rows &rows, const KeyTile &tile, int row)
        : threshold_(args.dropout_threshold) {
        const Offsets offsets = tile_offsets(args, rows, tile);
        const u64 seed = args.seed_address != 0 ? read_global<u64>(args.seed_address) : args.seed;
        key_ = dropout_absorb({u32(seed), u32(seed >> 32)}, args.batch_base + rows.sequence);
        key_ = dropout_absorb(key_, args.head_base + rows.head);
        key_ = dropout_absorb(key_, u32(offsets.q + rows.first + row));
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
