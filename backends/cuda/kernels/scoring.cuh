// From dot products to scores.
//
// Kernels hold a score as a level: score = level * unit, with a positive unit. The largest level is
// then the largest score, and the scale costs nothing until it joins log2(e) in the exponent. The
// scale's sign, which may be 0, goes into Q.
#pragma once

#include "prelude.cuh"
#include "tanh.def"

constexpr bool IS_COARSE = OA_COMPUTE_DTYPE != F32;

DEVICE f32 query_sign(const Arguments &args) {
    return args.scale > 0 ? 1 : args.scale < 0 ? -1 : 0;
}

// Modifiers add to the score itself, so with them the unit is 1.
constexpr bool MODIFIED = OA_ALIBI || OA_BIAS_DTYPE != 0 || OA_SCORE;
// An expression that comes first applies the scale itself, together with its own factors.
constexpr bool SCALES_LEVELS = MODIFIED && (OA_SOFTCAP || OA_ALIBI || OA_BIAS_DTYPE != 0);

class Scoring {
public:
    f32 unit;
    f32 exp2_unit;  // exp(score) = exp2(level * exp2_unit)

    DEVICE explicit Scoring(const Arguments &args) {
        scale_ = args.scale != 0 ? fabsf(args.scale) : 1;
        unit = MODIFIED ? 1 : scale_;
        exp2_unit = fminf(unit * LOG2_E, LARGEST_F32);
        if constexpr (OA_SOFTCAP) {
            per_quarter_cap_ = fminf(4 * (unit / args.softcap), LARGEST_F32);
            cap_level_ = args.softcap / unit;
        }
    }

    // Turns dot products into levels, but for modifiers.cuh. The whole warp calls it.
    template <int COUNT>
    DEVICE void apply(f32 (&levels)[COUNT]) const {
        if constexpr (SCALES_LEVELS) {
            UNROLL for (int i = 0; i < COUNT; i++) { levels[i] *= scale_; }
        }
        if constexpr (OA_SOFTCAP) {
            cap(levels);
        }
    }

    // What a capped level is multiplied by to give tanh's value.
    DEVICE f32 per_cap() const { return 0.25f * per_quarter_cap_; }

private:
    // Either branch gives a small level the same bits, so hidden elements cannot affect others.
    template <int COUNT>
    DEVICE void cap(f32 (&levels)[COUNT]) const {
        constexpr int GROUP = COUNT % 2 == 0 && COUNT > 32 ? COUNT / 2 : COUNT;  // for registers
        UNROLL for (int first = 0; first < COUNT; first += GROUP) {
            u32 bits = 0;
            UNROLL for (int i = first; i < first + GROUP; i++) {
                bits |= __float_as_uint(levels[i] * per_quarter_cap_);
            }
            if (__all_sync(ALL_LANES, tanh_is_small(bits))) {
                UNROLL for (int i = first; i < first + GROUP; i++) {
                    levels[i] = cap_small(levels[i]);
                }
            } else {
                UNROLL for (int i = first; i < first + GROUP; i++) {
                    levels[i] = cap_any(levels[i]);
                }
            }
        }
    }

    DEVICE f32 cap_small(f32 level) const {
        return __fmul_rn(level, tanh_ratio(level * per_quarter_cap_, 1, IS_COARSE));
    }

    DEVICE f32 cap_any(f32 level) const {
        const f32 x = level * per_quarter_cap_;
        const f32 small = cap_small(level);
        const f32 large = far_tanh(x, cap_level_);
        return has_tanh_ratio(x, IS_COARSE) ? small : large;
    }

    f32 scale_;
    f32 per_quarter_cap_;
    f32 cap_level_;
};
