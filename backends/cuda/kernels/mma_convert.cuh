// Turns a tile as it was copied into the compute type. Neighbouring lanes take neighbouring keys,
// whose rows start in different banks.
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

template <typename Tensor, typename Operand>
DEVICE void convert_block(const Operand &to, const RawTile<Tensor> &raw, u32 key, u32 block) {
    constexpr int BYTES = BLOCK_BYTES<Tensor::DTYPE>;
    const u32 start = raw.leads[key] + block * BYTES;
    const u32 *words = reinterpret_cast<const u32 *>(raw.bytes[key]) + start / 4;
    const u32 shift = start % 4 * 8;
    const u16 scale = words[0] >> shift;
    u32 integers[BYTES / 4];
    UNROLL for (int i = 0; i < BYTES / 4; i++) {
        integers[i] = __funnelshift_rc(words[i], words[i + 1], shift + 16);
    }
    const auto four_from = [&](int word) {
        if constexpr (Tensor::DTYPE == Q8_0) {
            return scale_bytes(integers[word] ^ 0x80808080u, 128, scale);
        } else {
            return scale_bytes(integers[word % 4] >> word / 4 * 4 & 0x0f0f0f0fu, 8, scale);
        }
    };
    UNROLL for (int chunk = 0; chunk < 4; chunk++) {
        const uint2 low = four_from(2 * chunk);
        const uint2 high = four_from(2 * chunk + 1);
        store_shared(to.address(key, 4 * block + chunk), {low.x, low.y, high.x, high.y});
    }
}

template <typename Tensor, typename Operand>
DEVICE void convert_sixteen(const Operand &to, const RawTile<Tensor> &raw, u32 key, u32 index,
                            bool has_scales) {
    constexpr int DTYPE = Tensor::DTYPE;
    constexpr int CHUNKS = ELEMENT_BYTES<DTYPE>;
    u32 words[4 * CHUNKS];
    UNROLL for (int i = 0; i < CHUNKS; i++) {
        const uint4 chunk = reinterpret_cast<const uint4 *>(raw.bytes[key])[index * CHUNKS + i];
        words[4 * i] = chunk.x;
        words[4 * i + 1] = chunk.y;
        words[4 * i + 2] = chunk.z;
        words[4 * i + 3] = chunk.w;
    }
    const f32 scale = has_scales ? raw.scales[key] : 1;
    const auto pair = [&](int i) {
        if constexpr (DTYPE == E4M3) {
            return scale_and_round<F16>(widen_e4m3_pair(words[i / 2] >> i % 2 * 16), scale);
        } else if constexpr (DTYPE == F32) {
            return narrow_pair<OA_COMPUTE_DTYPE>(__uint_as_float(words[2 * i]),
                                                 __uint_as_float(words[2 * i + 1]));
        } else {
            return scale_and_round<DTYPE>(words[i], 1);
        }
    };
    store_shared(to.address(key, 2 * index), {pair(0), pair(1), pair(2), pair(3)});
    store_shared(to.address(key, 2 * index + 1), {pair(4), pair(5), pair(6), pair(7)});
}

// The whole team calls it.
template <typename Tensor, int COLUMNS, bool IS_RAW>
DEVICE void convert_tile(Buffers<Tensor, COLUMNS, IS_RAW> &buffers, u32 stage,
                         const Arguments &args) {
    if constexpr (IS_RAW) {
        constexpr bool BLOCKS = HAS_BLOCKS<Tensor::DTYPE>;
        constexpr int PIECES = TILE_KV * divide_up(Tensor::DIM, BLOCKS ? BLOCK_ELEMENTS : 16);
        constexpr int AT_ONCE = BANDS > 1 ? 1 : 2;  // for registers
#pragma unroll AT_ONCE
        for (int pass = 0; pass < divide_up(PIECES, TEAM_THREADS); pass++) {
            const u32 piece = pass * TEAM_THREADS + thread_in_team();
            if (PIECES % TEAM_THREADS != 0 && piece >= PIECES) {
                break;
            }
            if constexpr (BLOCKS) {
                convert_block(buffers.converted, buffers.stages[stage], piece % TILE_KV,
                              piece / TILE_KV);
            } else {
                convert_sixteen(buffers.converted, buffers.stages[stage], piece % TILE_KV,
                                piece / TILE_KV, Tensor::has_scales(args));
            }
        }
    }
}
