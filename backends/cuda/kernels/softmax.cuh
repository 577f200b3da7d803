// The running softmax of one row.
#pragma once

#include "scoring.cuh"
#include "work_item.cuh"

// Weights are exp2((level - base) * exp2_unit). The base follows the row's maximum only when that
// has grown by this power of two, so most tiles rescale nothing and weights still fit f16.
constexpr f32 BASE_SLACK = 8;

struct RowSoftmax {
    f32 top = minus_infinity();  // the exact maximum
    f32 base = minus_infinity();
    f32 sum = 0;

    // Takes a new tile's maximum. Returns the factor for all that was accumulated before.
    DEVICE f32 follow(f32 maximum, const Scoring &scoring) {
        const f32 growth = (maximum - base) * scoring.exp2_unit;  // NaN while nothing is visible
        const bool moves = growth > BASE_SLACK;
        const f32 factor = moves ? fast_exp2(-growth) : 1;
        base = moves ? maximum : base;
        sum *= factor;
        return factor;
    }

    // Takes in the same row over other keys. Returns the factors for this output and for that one.
    DEVICE float2 absorb(const RowSoftmax &other, const Scoring &scoring) {
        const f32 common = fmaxf(base, other.base);
        const auto factor_for = [&](f32 own) {
            return own == minus_infinity() ? 0 : fast_exp2((own - common) * scoring.exp2_unit);
        };
        const float2 factors = {factor_for(base), factor_for(other.base)};
        top = fmaxf(top, other.top);
        base = common;
        sum = fmaf(sum, factors.x, other.sum * factors.y);
        return factors;
    }

    // Finite, so that hidden levels get the weight 0.
    DEVICE f32 finite_base() const { return base == minus_infinity() ? 0 : base; }

    // Once the sum is the whole row's. Returns what the output must be multiplied by, and with
    // `stores` writes LSE and the maximum.
    DEVICE f32 finish(const Arguments &args, const Scoring &scoring, const Rows &rows, int row,
                      bool stores) const {
        f32 base_score = base * scoring.unit;
        f32 total = sum;
        f32 factor = OA_DROPOUT ? args.dropout_scale : 1;
        if (OA_SINKS && rows.part == 0) {
            const f32 sink = read_global<f32>(args.sinks + rows.head_of(row) * args.sinks_stride);
            const f32 ratio = fast_exp2(-fabsf(sink - base_score) * LOG2_E);
            if (sink > base_score) {
                base_score = sink;
                total = fmaf(sum, ratio, 1);
                factor *= ratio;
            } else if (sink != minus_infinity()) {
                total += ratio;
            }
        }
        const f32 lse = fmaf(base_score, LOG2_E, __log2f(total));
        const f32 maximum = top * scoring.unit * LOG2_E;
        if (stores && rows.is_split()) {
            write_global(rows.part_row(args, row) + Rows::PART_OUTPUT_BYTES, float2{lse, maximum});
        }
        if (stores && !rows.is_split() && args.lse_base != 0) {
            write_global(TILE_ROW_ADDRESS(args, lse, rows, row), lse);
        }
        if (stores && !rows.is_split() && args.row_max_base != 0) {
            write_global(TILE_ROW_ADDRESS(args, row_max, rows, row), maximum);
        }
        const f32 estimate = fast_reciprocal(total);
        return total == 0 ? 0 : factor * fmaf(fmaf(-total, estimate, 1), estimate, estimate);
    }
};
