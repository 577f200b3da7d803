// Loads, stores and rounding of f32, f16 and bf16 elements.
#pragma once

#include "prelude.cuh"

template <int DTYPE>
constexpr int ELEMENT_BYTES = DTYPE == F32    ? 4
                              : DTYPE == E4M3 ? 1
                                              : 2;

template <int DTYPE>
DEVICE f32 widen(u16 bits) {
    if constexpr (DTYPE == F16) {
        f32 value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    } else {
        return __uint_as_float(u32(bits) << 16);
    }
}

template <int DTYPE>
DEVICE u16 narrow(f32 value) {
    if constexpr (DTYPE == F16) {
        u16 bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
    } else {  // in integers, since chips before sm_80 have no such conversion
        const u32 bits = __float_as_uint(value);
        return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
}

// Needs sm_80.
template <int DTYPE>
DEVICE u32 narrow_pair(f32 low, f32 high) {
    u32 bits;
    if constexpr (DTYPE == F16) {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    } else {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    }
    return bits;
}

template <int DTYPE>
DEVICE f32 load_exact(u64 address) {
    if constexpr (DTYPE == F32) {
        return read_global<f32>(address);
    } else {
        return widen<DTYPE>(read_global<u16>(address));
    }
}

DEVICE f32 round_to_compute(f32 value) {
    return OA_COMPUTE_DTYPE == F32 ? value
                                   : widen<OA_COMPUTE_DTYPE>(narrow<OA_COMPUTE_DTYPE>(value));
}

// Element `index` of a row, rounded to the compute type.
template <int DTYPE>
DEVICE f32 load_element(u64 row, int index) {
    const f32 value = load_exact<DTYPE>(row + ELEMENT_BYTES<DTYPE> * index);
    return DTYPE == OA_COMPUTE_DTYPE ? value : round_to_compute(value);
}

template <int DTYPE>
DEVICE void store_element(u64 row, int index, f32 value) {
    if constexpr (DTYPE == F32) {
        write_global(row + 4 * index, value);
    } else {
        write_global(row + 2 * index, narrow<DTYPE>(value));
    }
}

// Eight elements at a 16-byte aligned address, times a sign, packed in a 16-bit compute type.
template <int DTYPE>
DEVICE uint4 load_eight_packed(u64 address, f32 sign) {
    const auto pack = [sign](f32 low, f32 high) {
        return narrow_pair<OA_COMPUTE_DTYPE>(low * sign, high * sign);
    };
    if constexpr (DTYPE == F32) {
        const float4 low = read_global<float4>(address);
        const float4 high = read_global<float4>(address + 16);
        return {pack(low.x, low.y), pack(low.z, low.w), pack(high.x, high.y), pack(high.z, high.w)};
    } else {
        const auto repack = [pack](u32 pair) {
            return pack(widen<DTYPE>(u16(pair)), widen<DTYPE>(u16(pair >> 16)));
        };
        const uint4 pairs = read_global<uint4>(address);
        return {repack(pairs.x), repack(pairs.y), repack(pairs.z), repack(pairs.w)};
    }
}
