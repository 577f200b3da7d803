// Masking, softmax and output for accumulators in the layout that wgmma and mma.sync share.
//
// A warp holds 16 rows, and a quad of lanes two of them, 8 apart. Element i of a lane lies in the
// quad's row i / 2 % 2, at column 8 * (i / 4) + 2 * (lane % 4) + i % 2.
#pragma once

#include "elements.cuh"
#include "key_tiles.cuh"
#include "softmax.cuh"

constexpr int SCORES = TILE_KV / 2;  // in each lane

__device__ constexpr int half_of(int element) { return element / 2 % 2; }

DEVICE int lane_in_quad() { return threadIdx.x % 4; }

// `row` is the quad's first, within the tile.
DEVICE void hide_invisible(f32 (&levels)[SCORES], const KeyTile &tile, int row) {
    UNROLL for (int half = 0; half < 2; half++) {
        u32 words[TILE_WORDS];
        tile.visible_columns(row + 8 * half, words);
        UNROLL for (int i = 0; i < SCORES; i++) {
            const int column = 8 * (i / 4) + i % 2;
            const u32 own_word = words[column / 32] >> 2 * lane_in_quad();
            if (half_of(i) == half && (own_word & 1u << column % 32) == 0) {
                levels[i] = minus_infinity();
            }
        }
    }
}

// Up to here, the rounding of base * exp2_unit is too small to disturb the weights, and one fused
// multiply-add makes each exponent. Beyond it the base is subtracted first, which is exact.
constexpr f32 LARGEST_FUSED_OFFSET = 1024;

// Turns levels into weights. `factors` gets what earlier output must be multiplied by.
DEVICE void softmax_step(f32 (&levels)[SCORES], RowSoftmax (&rows)[2], f32 (&factors)[2],
                         const Scoring &scoring) {
    f32 tops[4] = {rows[0].top, levels[1], rows[1].top, levels[3]};  // four chains hide latency
    UNROLL for (int i = 0; i < SCORES; i++) { tops[i % 4] = fmaxf(tops[i % 4], levels[i]); }
    f32 offsets[2];
    UNROLL for (int half = 0; half < 2; half++) {
        f32 top = fmaxf(tops[2 * half], tops[2 * half + 1]);
        top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 1));
        top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 2));
        factors[half] = rows[half].raise(top, scoring);
        offsets[half] = rows[half].finite_base() * scoring.exp2_unit;
    }
    if (__any_sync(ALL_LANES, fmaxf(fabsf(offsets[0]), fabsf(offsets[1])) > LARGEST_FUSED_OFFSET)) {
        f32 bases[2];
        UNROLL for (int half = 0; half < 2; half++) {
            const bool huge = fabsf(offsets[half]) > LARGEST_FUSED_OFFSET;
            bases[half] = huge ? rows[half].base : 0;
            offsets[half] = huge ? 0 : offsets[half];
        }
        UNROLL for (int i = 0; i < SCORES; i++) { levels[i] -= bases[half_of(i)]; }
    }
    UNROLL for (int i = 0; i < SCORES; i++) {
        levels[i] = fast_exp2(fmaf(levels[i], scoring.exp2_unit, -offsets[half_of(i)]));
        rows[half_of(i)].sum += levels[i];
    }
}

// The accumulator's layout is also that of a left operand, two elements to a register.
DEVICE void pack_weights(u32 (&packed)[SCORES / 2], const f32 (&weights)[SCORES]) {
    UNROLL for (int i = 0; i < SCORES / 2; i++) {
        packed[i] = narrow_pair<OA_COMPUTE_DTYPE>(weights[2 * i], weights[2 * i + 1]);
    }
}

template <int COUNT>
DEVICE void scale_rows(f32 (&output)[COUNT], const f32 (&factors)[2]) {
    UNROLL for (int i = 0; i < COUNT; i++) { output[i] *= factors[half_of(i)]; }
}

// Stores LSE and the maximum, and leaves `softmax` ready for another item.
DEVICE void finish_rows(RowSoftmax (&softmax)[2], f32 (&normalisers)[2], const Arguments &args,
                        const Scoring &scoring, const Rows &rows, int row) {
    UNROLL for (int half = 0; half < 2; half++) {
        RowSoftmax &own = softmax[half];
        own.sum += __shfl_xor_sync(ALL_LANES, own.sum, 1);
        own.sum += __shfl_xor_sync(ALL_LANES, own.sum, 2);
        normalisers[half] = own.normaliser();
        const i32 token = rows.first + row + 8 * half;
        if (lane_in_quad() == 0 && token < args.q_len) {
            own.store_statistics(args, scoring, rows, token);
        }
        own = RowSoftmax();
    }
}

// Lane l of a quad ends with word l of each of the four lanes.
DEVICE void transpose_in_quad(u32 (&words)[4]) {
    UNROLL for (int distance = 1; distance <= 2; distance *= 2) {
        const bool upper = lane_in_quad() & distance;
        UNROLL for (int low = 0; low < 4; low++) {
            if ((low & distance) == 0) {
                const int high = low + distance;
                const u32 sent = upper ? words[low] : words[high];
                const u32 received = __shfl_xor_sync(ALL_LANES, sent, distance);
                words[low] = upper ? received : words[low];
                words[high] = upper ? words[high] : received;
            }
        }
    }
}

// Every store fills whole 32-byte sectors. V_DIM is a multiple of 8, and rows are 16-byte aligned.
template <int COUNT>
DEVICE void store_output(const f32 (&output)[COUNT], const f32 (&normalisers)[2],
                         const Arguments &args, const Rows &rows, int row) {
    constexpr int OCTETS = V_DIM / 8;
    UNROLL for (int half = 0; half < 2; half++) {
        const i32 token = rows.first + row + 8 * half;
        const bool exists = token < args.q_len;
        const u64 address = ROW_ADDRESS(args, out, rows.sequence, rows.head, token);
        const auto pair_of = [&](int octet) {
            const int i = 4 * (octet < OCTETS ? octet : 0) + 2 * half;
            return float2{output[i] * normalisers[half], output[i + 1] * normalisers[half]};
        };
        if constexpr (OA_OUT_DTYPE == F32) {
            UNROLL for (int octet = 0; octet < OCTETS; octet++) {
                if (exists) {
                    write_global(address + 8 * lane_in_quad() + 32 * octet, pair_of(octet));
                }
            }
        } else {
            UNROLL for (int first = 0; first < OCTETS; first += 4) {
                u32 words[4];
                UNROLL for (int i = 0; i < 4; i++) {
                    const float2 pair = pair_of(first + i);
                    words[i] = narrow_pair<OA_OUT_DTYPE>(pair.x, pair.y);
                }
                transpose_in_quad(words);
                if (exists && first + lane_in_quad() < OCTETS) {
                    write_global(address + 16 * lane_in_quad() + 16 * first,
                                 uint4{words[0], words[1], words[2], words[3]});
                }
            }
        }
    }
}
