// From dot products to scores.
//
// Kernels hold a score as a level: score = level * unit, with a positive unit. The largest level is
// then the largest score, and the scale costs nothing until it joins log2(e) in the exponent. The
// scale's sign, which may be 0, goes into Q.
#pragma once

#include "prelude.cuh"

DEVICE f32 query_sign(const Arguments &args) {
    return args.scale > 0 ? 1 : args.scale < 0 ? -1 : 0;
}

// Modifiers add to the score itself, so with them the unit is 1.
constexpr bool MODIFIED = OA_ALIBI || OA_BIAS_DTYPE != 0;

class Scoring {
public:
    f32 unit;
    f32 exp2_unit;  // exp(score) = exp2(level * exp2_unit)

    DEVICE explicit Scoring(const Arguments &args) {
        scale_ = args.scale != 0 ? fabsf(args.scale) : 1;
        unit = MODIFIED ? 1 : scale_;
        exp2_unit = fminf(unit * LOG2_E, LARGEST_F32);
        if constexpr (OA_SOFTCAP) {
            per_cap_ = fminf(unit / args.softcap, LARGEST_F32);
            cap_level_ = args.softcap / unit;
        }
    }

    // Turns dot products into levels, but for modifiers.cuh. The whole warp calls it.
    template <int COUNT>
    DEVICE void apply(f32 (&levels)[COUNT]) const {
        if constexpr (MODIFIED) {
            UNROLL for (int i = 0; i < COUNT; i++) { levels[i] *= scale_; }
        }
        if constexpr (OA_SOFTCAP) {
            cap(levels);
        }
    }

private:
    // The hardware's tanh has 11 good bits, too few once multiplied by the cap. Near 0, where the
    // exponential form cancels, a polynomial is exact to f32 and spares the special-function unit.
    static constexpr f32 POLYNOMIAL_LIMIT = 0.625f;

    DEVICE f32 cap_small(f32 level) const {
        const f32 x = level * per_cap_;
        const f32 square = x * x;
        f32 tanh_over_x = -0.00570498476f;
        tanh_over_x = fmaf(tanh_over_x, square, 0.0206390853f);
        tanh_over_x = fmaf(tanh_over_x, square, -0.0537397145f);
        tanh_over_x = fmaf(tanh_over_x, square, 0.133314422f);
        tanh_over_x = fmaf(tanh_over_x, square, -0.333332819f);
        return level * fmaf(tanh_over_x, square, 1);
    }

    DEVICE f32 cap_large(f32 level) const {
        const f32 exp_2x = fast_exp2(level * per_cap_ * (2 * LOG2_E));
        return cap_level_ * fmaf(-2, fast_reciprocal(exp_2x + 1), 1);
    }

    // Either branch gives a small level the same bits, so hidden elements cannot affect others.
    template <int COUNT>
    DEVICE void cap(f32 (&levels)[COUNT]) const {
        f32 largest = 0;
        UNROLL for (int i = 0; i < COUNT; i++) { largest = fmaxf(largest, fabsf(levels[i])); }
        if (__all_sync(ALL_LANES, largest * per_cap_ <= POLYNOMIAL_LIMIT)) {
            UNROLL for (int i = 0; i < COUNT; i++) { levels[i] = cap_small(levels[i]); }
        } else {
            UNROLL for (int i = 0; i < COUNT; i++) {
                const f32 small = cap_small(levels[i]);
                const f32 large = cap_large(levels[i]);
                levels[i] = fabsf(levels[i] * per_cap_) <= POLYNOMIAL_LIMIT ? small : large;
            }
        }
    }

    f32 scale_;
    f32 per_cap_;
    f32 cap_level_;
};
