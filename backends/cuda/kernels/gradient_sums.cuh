// Adding to the gradients that many elements share: those of a bias and of an expression's tensors.
#pragma once

#include "prelude.cuh"

// With a value of 0, the address may be anything.
DEVICE void add_atomically(u64 address, f32 value) {
    asm volatile(
        "{\n"
        ".reg .pred adds;\n"
        "setp.neu.f32 adds, %1, 0f00000000;\n"
        "@adds red.global.add.f32 [%0], %1;\n"
        "}" ::"l"(address),
        "f"(value));
}

// Whole tiles often read one entry of a table, such as the last of a relative bias, and atomics on
// one address run one at a time. So a lane adds up a run of equal addresses first.
class GradientSum {
public:
    DEVICE void add(u64 address, f32 value) {
        const bool continues = address == address_;
        add_atomically(address_, continues ? 0 : value_);
        value_ = continues ? value_ + value : value;
        address_ = address;
    }

    // The whole warp calls it, once.
    DEVICE void finish() {
        const u64 first_address = __shfl_sync(ALL_LANES, address_, 0);
        if (__all_sync(ALL_LANES, address_ == first_address)) {
            UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
                value_ += __shfl_xor_sync(ALL_LANES, value_, distance);
            }
            value_ = threadIdx.x % WARP == 0 ? value_ : 0;
        }
        add_atomically(address_, value_);
    }

private:
    u64 address_ = 0;
    f32 value_ = 0;
};

// For an expression's first reads. Each takes three registers.
constexpr int GRADIENT_SUMS = 4;
using GradientSums = GradientSum[GRADIENT_SUMS];

DEVICE void add_to_gradient(GradientSums &sums, bool is_visible, int read, u64 address, f32 value) {
    value = is_visible ? value : 0;
    if (read < GRADIENT_SUMS) {
        sums[read].add(address, value);
    } else {
        add_atomically(address, value);
    }
}
