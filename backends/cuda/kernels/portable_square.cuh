// What the portable kernels share.
//
// The threads of a block form a square. Each line of it owns a few rows, and each thread of a line
// a few keys and then a few output columns. Heads pass through shared memory a slice at a time, so
// its size does not depend on theirs.
#pragma once

#include "prelude.cuh"

constexpr int SIDE = 16;
constexpr int THREADS = SIDE * SIDE;
constexpr int OWN_ROWS = TILE_Q / SIDE;
constexpr int OWN_KEYS = TILE_KV / SIDE;
constexpr int SLICE = 32;
constexpr int OWN_COLUMNS = SLICE / SIDE;
constexpr int PADDING = 4;  // spreads rows over the banks and keeps them aligned for float4

// Adds up tiles. Rounding errors over thousands of them would pass the f32 bound, so for that
// compute type it carries them along (Kahan).
struct Total {
    f32 value = 0;
    f32 excess = 0;

    DEVICE void scale_and_add(f32 factor, f32 term) {
        if constexpr (OA_COMPUTE_DTYPE == F32) {
            const f32 scaled = __fmul_rn(value, factor);
            const f32 corrected = term - excess * factor;
            value = scaled + corrected;
            excess = isfinite(value) ? (value - scaled) - corrected : 0;
        } else {
            value = fmaf(value, factor, term);
        }
    }
};

DEVICE int place_in_line() { return threadIdx.x % SIDE; }
DEVICE int own_row(int index) { return threadIdx.x / SIDE * OWN_ROWS + index; }
DEVICE int own_key(int index) { return place_in_line() + index * SIDE; }

struct OwnLayout {
    __device__ static constexpr int row(int index) { return index; }
    __device__ static constexpr int column(int index) { return index * SIDE; }
};

DEVICE float4 four_at(const f32 &first) { return reinterpret_cast<const float4 &>(first); }

// `element(row, index)` gives an element. What lies past the head size becomes 0.
template <int DIM, int ROWS, typename Element>
DEVICE void load_slice(f32 (&to)[ROWS][SLICE + PADDING], int first_dim, Element element) {
    const int column = threadIdx.x % SLICE;
    UNROLL for (int pass = 0; pass < ROWS * SLICE / THREADS; pass++) {
        const int row = pass * (THREADS / SLICE) + threadIdx.x / SLICE;
        to[row][column] = first_dim + column < DIM ? element(row, first_dim + column) : 0;
    }
}
