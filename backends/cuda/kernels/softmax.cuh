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

    // Finite, so that hidden levels get the weight 0.
    DEVICE f32 finite_base() const { return base == minus_infinity() ? 0 : base; }

    // Once the sum is the whole row's. Returns what the output must be multiplied by, and with
    // `stores` writes LSE and the maximum.
    DEVICE f32 finish(const Arguments &args, const Scoring &scoring, const Rows &rows, i32 token,
                      bool stores) const {
        f32 base_score = base * scoring.unit;
        f32 total = sum;
        f32 factor = OA_DROPOUT ? args.dropout_scale : 1;
        if constexpr (OA_SINKS) {
            const f32 sink = read_global<f32>(args.sinks + rows.head * args.sinks_stride);
            const f32 ratio = fast_exp2(-fabsf(sink - base_score) * LOG2_E);
            if (sink > base_score) {
                base_score = sink;
                total = fmaf(sum, ratio, 1);
                factor *= ratio;
            } else if (sink != minus_infinity()) {
                total += ratio;
            }
        }
        if (stores && args.lse_base != 0) {
            write_global(ROW_ADDRESS(args, lse, rows.sequence, rows.head, token),
                         fmaf(base_score, LOG2_E, __log2f(total)));
        }
        if (stores && args.row_max_base != 0) {
            write_global(ROW_ADDRESS(args, row_max, rows.sequence, rows.head, token),
                         top * scoring.unit * LOG2_E);
        }
        const f32 estimate = fast_reciprocal(total);
        return total == 0 ? 0 : factor * fmaf(fmaf(-total, estimate, 1), estimate, estimate);
    }
};
