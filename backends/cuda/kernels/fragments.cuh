// Masking, softmax and output for accumulators in the layout that wgmma and mma.sync share.
//
// A warp holds 16 rows, and a quad of lanes two of them, 8 apart. Element i of a lane lies in the
// quad's row i / 2 % 2, at column 8 * (i / 4) + 2 * (lane % 4) + i % 2.
#pragma once

#include "elements.cuh"
#include "key_tiles.cuh"
#include "modifiers.cuh"
#include "softmax.cuh"

constexpr int SCORES = TILE_KV / 2;  // in each lane

__device__ constexpr int half_of(int element) { return element / 2 % 2; }

DEVICE int lane_in_quad() { return thread_index_here() % 4; }

// `row` is the quad's first, within the tile.
DEVICE void hide_invisible(f32 (&levels)[SCORES], const Arguments &args, const Rows &rows,
                           const KeyTile &tile, int row) {
    UNROLL for (int half = 0; half < 2; half++) {
        u32 words[TILE_WORDS];
        tile.visible_columns(rows.token_in_tile(args, row + 8 * half), words);
        UNROLL for (int i = 0; i < SCORES; i++) {
            const int column = 8 * (i / 4) + i % 2;
            const u32 own_word = words[column / 32] >> 2 * lane_in_quad();
            if (half_of(i) == half && (own_word & 1u << column % 32) == 0) {
                levels[i] = minus_infinity();
            }
        }
    }
}

// hide_invisible in two steps, for a kernel that has time before its scores arrive. A lane's bits
// of four words fill one, from which a single instruction sets several predicates.
class VisibleElements {
public:
    DEVICE void find(const KeyTile &tile, int row) {
        UNROLL for (int half = 0; half < 2; half++) {
            u32 words[TILE_WORDS];
            tile.visible_columns(row + 8 * half, words);
            UNROLL for (int word = 0; word < TILE_WORDS; word++) {
                const u32 own = (words[word] >> 2 * lane_in_quad() & 0x03030303) << word % 4 * 2;
                bits_[half][word / 4] = word % 4 == 0 ? own : bits_[half][word / 4] | own;
            }
        }
    }

    DEVICE void hide_others(f32 (&levels)[SCORES]) const {
        UNROLL for (int half = 0; half < 2; half++) {
            UNROLL for (int bit = 0; bit < 32 * WORDS; bit++) {
                const int octet = bit / 32 * 16 + bit % 8 / 2 * 4 + bit % 32 / 8;
                if (octet < TILE_KV / 8 && (bits_[half][bit / 32] & 1u << bit % 32) == 0) {
                    levels[4 * octet + 2 * half + bit % 2] = minus_infinity();
                }
            }
        }
    }

    DEVICE bool are_none(int half) const { return (bits_[half][0] | bits_[half][WORDS - 1]) == 0; }

private:
    static constexpr int WORDS = divide_up(TILE_WORDS, 4);
    static_assert(WORDS <= 2, "a tile has up to 256 keys");
    u32 bits_[2][2] = {{~0u, ~0u}, {~0u, ~0u}};
};

DEVICE int column_of(int element) { return 8 * (element / 4) + 2 * lane_in_quad() + element % 2; }

// A lane's elements, from its first.
struct FragmentLayout {
    __device__ static constexpr int row(int half) { return 8 * half; }
    __device__ static constexpr int column(int index) { return 8 * (index / 2) + index % 2; }
};

template <Pace PACE>
DEVICE void modify_scores(f32 (&scores)[SCORES], const Arguments &args, const Rows &rows,
                          const KeyTile &tile, int row) {
    f32 by_row[2][SCORES / 2];
    UNROLL for (int i = 0; i < SCORES; i++) { by_row[half_of(i)][i / 4 * 2 + i % 2] = scores[i]; }
    modify_rows<FragmentLayout, PACE>(by_row, args, rows, tile, row, column_of(0));
    UNROLL for (int i = 0; i < SCORES; i++) { scores[i] = by_row[half_of(i)][i / 4 * 2 + i % 2]; }
}

DEVICE void drop_weights(u32 (&weights)[SCORES / 2], const Arguments &args, const Rows &rows,
                         const KeyTile &tile, int row) {
    UNROLL for (int half = 0; half < 2; half++) {
        const RowDropout dropout(args, rows, tile, row + 8 * half);
        UNROLL for (int i = 2 * half; i < SCORES; i += 4) {
            weights[i / 2] &= (dropout.keeps(column_of(i)) ? 0xffffu : 0) |
                              (dropout.keeps(column_of(i + 1)) ? 0xffff0000u : 0);
        }
    }
}

// The softmax of a quad's two rows. Weights come out as a left operand: that has the accumulator's
// layout, two elements to a register.
class FragmentSoftmax {
public:
    // Most tiles need not look for their maximum, since the base that the rows have will do. False,
    // with nothing added, if they have none or if it makes a weight too large. `has_row` tells
    // whether a half of the quad's is one of the item's rows. With `visible`, a row that sees
    // nothing in this tile needs no base.
    template <typename HasRow>
    DEVICE bool try_weigh(u32 (&weights)[SCORES / 2], const f32 (&levels)[SCORES],
                          const Arguments &args, const Scoring &scoring, HasRow has_row,
                          const VisibleElements *visible = nullptr) {
        if (OA_DECODE || RARELY(args.row_max_base != 0)) {
            track_maxima(levels);
        }
        const float2 offsets = {rows_[0].base * scoring.exp2_unit,
                                rows_[1].base * scoring.exp2_unit};
        float2 sums = exponentiate(weights, levels, offsets, scoring);
        const bool fits =
            is_fused(offsets.x) && is_fused(offsets.y) && fmaxf(sums.x, sums.y) <= LARGEST_WEIGHT;
        if (!__all_sync(ALL_LANES, fits)) {
            const auto is_blind = [&](int half) {
                return visible != nullptr && visible->are_none(half);
            };
            // In a packed batch, surplus rows may be a neighbour's, which must change no bit here.
            const auto objects = [&](int half, f32 offset, f32 sum) {
                return has_row(half) && !is_blind(half) &&
                       (!is_fused(offset) || sum > LARGEST_WEIGHT);
            };
            if ((!MAY_BE_LISTED && visible == nullptr) ||
                __any_sync(ALL_LANES,
                           objects(0, offsets.x, sums.x) || objects(1, offsets.y, sums.y))) {
                return false;
            }
            UNROLL for (int i = 0; i < SCORES / 2; i++) {
                weights[i] = is_blind(i % 2) ? 0 : weights[i];
            }
            sums = {is_blind(0) ? 0 : sums.x, is_blind(1) ? 0 : sums.y};
        }
        add(sums);
        return true;
    }

    // Gives rows with no sums yet the base that suits this tile.
    DEVICE void start(const f32 (&levels)[SCORES], const Scoring &scoring) {
        const float2 maxima = track_maxima(levels);
        rows_[0].follow(quad_maximum(maxima.x), scoring);
        rows_[1].follow(quad_maximum(maxima.y), scoring);
    }

    // Moves the base to suit this tile, and the output of earlier tiles with it.
    template <int COUNT>
    DEVICE void rebase_and_weigh(u32 (&weights)[SCORES / 2], f32 (&levels)[SCORES],
                                 f32 (&output)[COUNT], const Scoring &scoring) {
        // Only this tile's maximum counts, so that asking for the row's changes no other result.
        const float2 maxima = track_maxima(levels);
        const f32 factors[2] = {rows_[0].follow(quad_maximum(maxima.x), scoring),
                                rows_[1].follow(quad_maximum(maxima.y), scoring)};
        UNROLL for (int i = 0; i < COUNT; i++) { output[i] *= factors[half_of(i)]; }

        f32 offsets[2];
        f32 subtracted[2];
        UNROLL for (int half = 0; half < 2; half++) {
            const f32 base = rows_[half].finite_base();
            const f32 offset = base * scoring.exp2_unit;
            offsets[half] = is_fused(offset) ? offset : 0;
            subtracted[half] = is_fused(offset) ? 0 : base;
        }
        if (RARELY(__any_sync(ALL_LANES, subtracted[0] != 0 || subtracted[1] != 0))) {
            UNROLL for (int i = 0; i < SCORES; i++) { levels[i] -= subtracted[half_of(i)]; }
        }
        add(exponentiate(weights, levels, {offsets[0], offsets[1]}, scoring));
    }

    // Stores LSE and the maximum, and starts afresh. `row` is the quad's first, within the tile.
    DEVICE void finish(f32 (&normalisers)[2], const Arguments &args, const Scoring &scoring,
                       const Rows &rows, int row) {
        const int half = lane_in_quad() % 2;  // each lane finishes one row
        const RowSoftmax given = row_of(1 - half);
        RowSoftmax own = row_of(half);
        own.sum += __shfl_xor_sync(ALL_LANES, given.sum, 1);
        own.sum += __shfl_xor_sync(ALL_LANES, own.sum, 2);
        own.top = fmaxf(own.top, __shfl_xor_sync(ALL_LANES, given.top, 1));
        own.top = fmaxf(own.top, __shfl_xor_sync(ALL_LANES, own.top, 2));
        const bool stores = lane_in_quad() < 2 && rows.has(args, row + 8 * half);
        const f32 normaliser = own.finish(args, scoring, rows, row + 8 * half, stores);
        normalisers[0] = __shfl_sync(ALL_LANES, normaliser, 0, 4);
        normalisers[1] = __shfl_sync(ALL_LANES, normaliser, 1, 4);
        rows_[0] = rows_[1] = RowSoftmax();
    }

    // Takes in the same lane of a warp that had other keys; see RowSoftmax.
    DEVICE float2 absorb(const FragmentSoftmax &other, int half, const Scoring &scoring) {
        return rows_[half].absorb(other.rows_[half], scoring);
    }

private:
    static constexpr f32 LARGEST_WEIGHT = 32768;  // within f16

    // Up to here, the rounding of base * exp2_unit is too small to disturb the weights, and one
    // fused multiply-add makes each exponent. Beyond it the base is subtracted first, which is
    // exact.
    DEVICE static bool is_fused(f32 offset) { return fabsf(offset) <= 1024; }

    DEVICE static f32 quad_maximum(f32 value) {
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, 1));
        return fmaxf(value, __shfl_xor_sync(ALL_LANES, value, 2));
    }

    // Of this lane's elements of the tile.
    DEVICE float2 track_maxima(const f32 (&levels)[SCORES]) {
        f32 chains[4] = {levels[0], levels[1], levels[2], levels[3]};
        UNROLL for (int i = 4; i < SCORES; i++) { chains[i % 4] = fmaxf(chains[i % 4], levels[i]); }
        const float2 maxima = {fmaxf(chains[0], chains[1]), fmaxf(chains[2], chains[3])};
        rows_[0].top = fmaxf(rows_[0].top, maxima.x);
        rows_[1].top = fmaxf(rows_[1].top, maxima.y);
        return maxima;
    }

    DEVICE static float2 exponentiate(u32 (&weights)[SCORES / 2], const f32 (&levels)[SCORES],
                                      float2 offsets, const Scoring &scoring) {
        f32 sums[2] = {-0.0f, -0.0f};  // adding to -0 needs no instruction
        UNROLL for (int i = 0; i < SCORES; i += 2) {
            const f32 offset = half_of(i) == 0 ? offsets.x : offsets.y;
            const f32 low = fast_exp2(fmaf(levels[i], scoring.exp2_unit, -offset));
            const f32 high = fast_exp2(fmaf(levels[i + 1], scoring.exp2_unit, -offset));
            sums[half_of(i)] += low + high;
            weights[i / 2] = narrow_pair<OA_COMPUTE_DTYPE>(low, high);
        }
        return {sums[0], sums[1]};
    }

    // Registers have no indices.
    DEVICE RowSoftmax row_of(int half) const {
        const RowSoftmax first = rows_[0];
        const RowSoftmax second = rows_[1];
        return {half == 0 ? first.top : second.top, half == 0 ? first.base : second.base,
                half == 0 ? first.sum : second.sum};
    }

    DEVICE void add(float2 sums) {
        rows_[0].sum += sums.x;
        rows_[1].sum += sums.y;
    }

    RowSoftmax rows_[2];
};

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

// A quad's two rows, from the column 8 * first_octet. Every store fills whole 32-byte sectors.
// V_DIM is a multiple of 8, and rows are 16-byte aligned.
template <int COUNT>
DEVICE void store_output(const f32 (&output)[COUNT], const f32 (&normalisers)[2],
                         const Arguments &args, const Rows &rows, int row, int first_octet = 0) {
    constexpr int OCTETS = COUNT / 4 < V_DIM / 8 ? COUNT / 4 : V_DIM / 8;
    const int octets = min(OCTETS, V_DIM / 8 - first_octet);
    UNROLL for (int half = 0; half < 2; half++) {
        const bool exists = rows.has(args, row + 8 * half);
        const u64 address = rows.is_split() ? rows.part_row(args, row + 8 * half)
                                            : TILE_ROW_ADDRESS(args, out, rows, row + 8 * half);
        const auto pair_of = [&](int octet) {
            const int i = 4 * (octet < OCTETS ? octet : 0) + 2 * half;
            return float2{output[i] * normalisers[half], output[i + 1] * normalisers[half]};
        };
        if (OA_OUT_DTYPE == F32 || rows.is_split()) {
            UNROLL for (int octet = 0; octet < OCTETS; octet++) {
                if (exists && octet < octets) {
                    write_global(address + 32 * first_octet + 8 * lane_in_quad() + 32 * octet,
                                 pair_of(octet));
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
                if (exists && first + lane_in_quad() < octets) {
                    write_global(address + 16 * first_octet + 16 * lane_in_quad() + 16 * first,
                                 uint4{words[0], words[1], words[2], words[3]});
                }
            }
        }
    }
}
