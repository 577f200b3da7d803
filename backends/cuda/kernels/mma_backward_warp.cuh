// One warp's arithmetic in mma's backward. A lone warp is both the first and the second of a pair.
#pragma once

#include "mma_backward_loader.cuh"

struct StripPlace {
    u32 tile;
    int first;  // its first token in the tile
    bool hides_keys;
};

// The left operands of the gradients' products.
struct Factors {
    PackedStrip weights;
    PackedStrip score_gradients;
};

template <bool IS_FIRST, bool IS_SECOND>
class Warp {
public:
    DEVICE Warp(Shared &shared, const Arguments &args)
        : shared_(shared),
          args_(args),
          scoring_(args),
          scored_(shared.parked_scored),
          weighed_(shared.parked_weighed) {}

    // Only the scores read the resident scored tensor, so it can take the scale's sign.
    DEVICE void load_resident(const TilePair &at) {
        const Span span = resident_span(args_, at);
        if constexpr (!OWNS_KEYS) {
            UNROLL for (int row = 0; row < 2 * BANDS; row++) {
                own_terms_[row] = load_terms(args_, span, token(0) + 8 * row);
            }
        }
        if constexpr (IS_FIRST) {
            scored_.load(args_, span, token(0), query_sign(args_));
        }
        if constexpr (MAKES_DOTS) {
            weighed_.load(args_, span, token(0), 1);
        }
    }

    DEVICE void multiply_scored(Strip &levels, const StripPlace &at) const {
        const auto operands = [this](int depth) { return scored_.at(depth); };
        add_dots(levels, operands, stage(at).scored, at.first, lane(at));
    }

    // It calls `near_end` with a quarter of the products left.
    template <typename NearEnd>
    DEVICE void multiply_weighed(Strip &dots, const StripPlace &at, NearEnd near_end) const {
        const auto operands = [this, near_end](int depth) {
            if (depth == 3 * DEPTHS<ResidentWeighed> / 4) {
                near_end();
            }
            return weighed_.at(depth);
        };
        add_dots(dots, operands, stage(at).weighed, at.first, lane(at));
    }

    // Leaves weights, or with work on scores levels.
    DEVICE void finish_scores(Strip &levels, const StripPlace &at) const {
        UNROLL for (int band = 0; band < BANDS; band++) { scoring_.apply(levels[band]); }
        if (RARELY(at.hides_keys)) {
            UNROLL for (int band = 0; band < BANDS; band++) {
                hide_in_pair(levels[band], args_, shared_.step(at.tile).pair, token(band),
                             at.first);
            }
        }
        UNROLL for (int band = 0; band < BANDS; band++) {
            weigh_plain(levels[band], scoring_, terms(band, at));
        }
    }

    // Unpacks the partner's weights. It clears hidden dots first, while those take few registers.
    DEVICE static void take_weights(Strip &levels, Strip &dots, const PackedStrip &weights,
                                    const StripPlace &at) {
        if (OA_COMPUTE_DTYPE == BF16 && RARELY(at.hides_keys)) {
            UNROLL for (int i = 0; i < BANDS * STRIP_ELEMENTS; i++) {
                f32 &dot = dots[i % BANDS][i / BANDS];
                const u32 magnitude = 0x7fffu << i / BANDS % 2 * 16;
                dot = (weights[i % BANDS][i / BANDS / 2] & magnitude) == 0 ? 0 : dot;
            }
        }
        UNROLL for (int band = 0; band < BANDS; band++) { unpack(levels[band], weights[band]); }
    }

    // Without MAKES_DOTS, the dots are zeros and only the weights mean anything.
    DEVICE Factors finish_dots(Strip &levels, Strip &dots, const StripPlace &at) const {
        if (MAKES_DOTS && !(BY_TENSOR && HANDS_WEIGHTS) && OA_COMPUTE_DTYPE == BF16 &&
            RARELY(at.hides_keys)) {
            UNROLL for (int band = 0; band < BANDS; band++) {
                clear_hidden_dots(dots[band], levels[band]);
            }
        }
        Factors factors;
        UNROLL for (int band = 0; band < BANDS; band++) {
            differentiate(levels[band], dots[band], args_, scoring_, shared_.step(at.tile).pair,
                          WORKS_ON_SCORES ? token(band) : 0, terms(band, at));
            pack(factors.weights[band], levels[band]);
            pack(factors.score_gradients[band], dots[band]);
        }
        return factors;
    }

    DEVICE void add_gradients(const Factors &factors, const StripPlace &at) {
        if constexpr (SUMS_VALUES) {
            add_weighted_rows(value_sums_, factors.weights, stage(at).weighed, at.first, 0,
                              lane(at));
        }
        if constexpr (IS_SECOND) {
            add_weighted_rows(scored_sums_, factors.score_gradients, stage(at).scored, at.first, 0,
                              lane(at));
        }
    }

    DEVICE void store_results(const TilePair &at) {
        if constexpr (IS_SECOND) {
            store<ScoredGradients>(scored_sums_, args_.scale, at);
        }
        if constexpr (SUMS_VALUES) {
            store<ValueGradients>(value_sums_, value_gradient_factor(args_), at);
        }
    }

private:
    static constexpr bool MAKES_DOTS = BY_PHASE ? IS_FIRST : IS_SECOND;
    static constexpr bool SUMS_VALUES = OWNS_KEYS && (BY_PHASE ? IS_SECOND : IS_FIRST);

    // No item has 2^31 tiles. Not knowing that, the compiler works out addresses afresh for each,
    // and holds no registers for them.
    DEVICE static u32 lane(const StripPlace &at) { return (threadIdx.x ^ at.tile >> 31) % WARP; }

    // The first of this thread's two resident tokens of a band, within the tile.
    DEVICE static int token(int band) {
        const u32 thread = thread_index_here() % ROLE_THREADS;
        return thread / WARP * OA_WARP_TOKENS + band * BAND_ROWS + thread % WARP / 4;
    }

    // Choosing zeros during the stores would hold registers for them throughout the main loop.
    template <typename Tensor, int COUNT>
    DEVICE void store(f32 (&sums)[BANDS][COUNT], f32 factor, const TilePair &at) const {
        UNROLL for (int band = 0; band < BANDS; band++) {
            const int keys_left = at.tile.columns - token(band);
            UNROLL for (int i = 0; i < COUNT; i++) {
                const u32 kept = OWNS_KEYS && keys_left <= 8 * half_of(i) ? 0 : ~0u;
                sums[band][i] = __uint_as_float(__float_as_uint(sums[band][i]) & kept);
            }
            store_gradients<Tensor, true>(sums[band], factor, args_, at, token(band));
        }
    }

    DEVICE const Stage &stage(const StripPlace &at) const {
        return shared_.stages[at.tile % STAGES];
    }

    DEVICE auto terms(int band, const StripPlace &at) const {
        return [this, band, at](int first, int i) {
            if constexpr (OWNS_KEYS) {
                const RowTerms held = shared_.terms[at.tile % STAGES].of(at.first / 2 + first, i);
                return boosted_terms(held.offset, held.delta);
            } else {
                return own_terms_[2 * band + half_of(i)];
            }
        };
    }

    Shared &shared_;
    const Arguments &args_;
    const Scoring scoring_;
    ResidentSlice<ResidentScored> scored_;
    ResidentSlice<ResidentWeighed> weighed_;
    RowTerms own_terms_[2 * BANDS];
    f32 scored_sums_[BANDS][8 * DEPTHS<Queries>] = {};
    f32 value_sums_[BANDS][8 * DEPTHS<Values>] = {};
};
