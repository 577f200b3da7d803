// Turns a tile as it was copied into the compute type.
#pragma once

#include "mma_layout.cuh"

// Every quantised value is exact in f16, so all kinds pass through pairs of those.
DEVICE u32 subtract_pairs(u32 a, u32 b) {
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

DEVICE u32 multiply_pairs(u32 a, u32 b) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

DEVICE u32 twice(u32 half_word) { return half_word * 0x10001u; }

template <int DTYPE>
DEVICE u32 scale_and_round(u32 pair, f32 scale) {
    return narrow_pair<OA_COMPUTE_DTYPE>(widen<DTYPE>(u16(pair)) * scale,
                                         widen<DTYPE>(u16(pair >> 16)) * scale);
}

// Four bytes, each `excess` too large. As the low byte of 1024, a byte adds its value to it.
DEVICE uint2 scale_bytes(u32 bytes, u32 excess, u16 scale) {
    constexpr u32 F16_1024 = 0x6400;
    const auto scaled = [&](u32 selector) {
        const u32 pair =
            subtract_pairs(__byte_perm(bytes, F16_1024, selector), twice(F16_1024 + excess));
        return OA_COMPUTE_DTYPE == F16 ? multiply_pairs(pair, twice(scale))
                                       : scale_and_round<F16>(pair, widen<F16>(scale));
    };
    return {scaled(0x5150), scaled(0x5352)};
}

DEVICE u32 widen_e4m3_pair(u16 bytes) {
#if __CUDA_ARCH__ >= 890
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bytes));
    return pair;
#else  // as widen_e4m3 does, but for NaN, which no key within the length may hold
    constexpr u32 F16_256 = 0x5c00;
    const u32 high_bytes = __byte_perm(bytes, 0, 0x1404);
    return multiply_pairs((high_bytes & twice(0x8000)) | (high_bytes >> 1 & twice(0x3f80)),
                          twice(F16_256));
#endif
}

// PIECE_ELEMENTS of a key, here a block. Reading is a step of its own, so that several reads can go
// ahead of the stores.
template <typename Tensor, bool IS_BLOCK = HAS_BLOCKS<Tensor::DTYPE>>
class Piece {
public:
    DEVICE void read(const RawTile<Tensor> &raw, u32 key, u32 index, const Arguments & /*args*/) {
        const u32 start = raw.leads[key] + index * BYTES;
        shift_ = start % 4 * 8;
        UNROLL for (int i = 0; i < WORDS; i++) {
            words_[i] = reinterpret_cast<const u32 *>(raw.bytes[key])[start / 4 + i];
        }
    }

    DEVICE uint4 chunk(int index) const {
        const uint2 low = four(2 * index);
        const uint2 high = four(2 * index + 1);
        return {low.x, low.y, high.x, high.y};
    }

private:
    static constexpr int BYTES = BLOCK_BYTES<Tensor::DTYPE>;
    static constexpr int WORDS = divide_up(BYTES, 4);

    DEVICE uint2 four(int index) const {
        const u16 scale = words_[0] >> shift_;
        const int word = index % (WORDS - 1);
        const u32 bytes = __funnelshift_rc(words_[word], words_[word + 1], shift_ + 16);
        return Tensor::DTYPE == Q8_0 ? scale_bytes(bytes ^ 0x80808080u, 128, scale)
                                     : scale_bytes(bytes >> index / 4 * 4 & 0x0f0f0f0fu, 8, scale);
    }

    u32 words_[WORDS];
    u32 shift_;  // the bits in front of the block
};

template <typename Tensor>
class Piece<Tensor, false> {
public:
    DEVICE void read(const RawTile<Tensor> &raw, u32 key, u32 index, const Arguments &args) {
        UNROLL for (int i = 0; i < CHUNKS; i++) {
            const uint4 chunk = reinterpret_cast<const uint4 *>(raw.bytes[key])[index * CHUNKS + i];
            words_[4 * i] = chunk.x;
            words_[4 * i + 1] = chunk.y;
            words_[4 * i + 2] = chunk.z;
            words_[4 * i + 3] = chunk.w;
        }
        scale_ = Tensor::has_scales(args) ? raw.scales[key] : 1;
    }

    DEVICE uint4 chunk(int index) const {
        return {pair(4 * index), pair(4 * index + 1), pair(4 * index + 2), pair(4 * index + 3)};
    }

private:
    static constexpr int CHUNKS = ELEMENT_BYTES<Tensor::DTYPE>;

    DEVICE u32 pair(int i) const {
        if constexpr (Tensor::DTYPE == E4M3) {
            return scale_and_round<F16>(widen_e4m3_pair(words_[i / 2] >> i % 2 * 16), scale_);
        } else if constexpr (Tensor::DTYPE == F32) {
            return narrow_pair<OA_COMPUTE_DTYPE>(__uint_as_float(words_[2 * i]),
                                                 __uint_as_float(words_[2 * i + 1]));
        } else {
            return scale_and_round<Tensor::DTYPE>(words_[i], 1);
        }
    }

    u32 words_[4 * CHUNKS];
    f32 scale_;
};

// The whole team calls it. Eight neighbouring lanes take the same piece of eight keys, whose rows
// start in different banks.
template <typename Tensor, typename Operand>
DEVICE void convert_tile(const Operand &to, const RawTile<Tensor> &raw, const Arguments &args) {
    constexpr int IN_KEY = divide_up(Tensor::DIM, PIECE_ELEMENTS<Tensor::DTYPE>);
    constexpr int PIECES = TILE_KV * IN_KEY;
    constexpr int PASSES = divide_up(PIECES, TEAM_THREADS);
    constexpr int MOST_AT_ONCE = BANDS > 1 || OUTPUTS > 64     ? 1
                                 : sizeof(Piece<Tensor>) <= 20 ? 4
                                                               : 2;
    constexpr int AT_ONCE = PIECES % (MOST_AT_ONCE * TEAM_THREADS) == 0 ? MOST_AT_ONCE : 1;
    constexpr int CHUNKS = PIECE_ELEMENTS<Tensor::DTYPE> / 8;
    const auto key_of = [](u32 piece) { return piece / (8 * IN_KEY) * 8 + piece % 8; };
    const auto index_of = [](u32 piece) { return piece / 8 % IN_KEY; };
    NO_UNROLL for (int pass = 0; pass < PASSES; pass += AT_ONCE) {
        Piece<Tensor> pieces[AT_ONCE];
        const u32 first = pass * TEAM_THREADS + thread_in_team();
        if (PIECES % TEAM_THREADS != 0 && first >= PIECES) {
            break;
        }
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            const u32 piece = first + i * TEAM_THREADS;
            pieces[i].read(raw, key_of(piece), index_of(piece), args);
        }
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            const u32 piece = first + i * TEAM_THREADS;
            UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
                store_shared(to.address(key_of(piece), CHUNKS * index_of(piece) + chunk),
                             pieces[i].chunk(chunk));
            }
        }
    }
}
