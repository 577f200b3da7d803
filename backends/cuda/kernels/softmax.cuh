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

    // The rest need the sum of the whole row.
    DEVICE f32 normaliser() const {
        const f32 estimate = fast_reciprocal(sum);
        return sum == 0 ? 0 : fmaf(fmaf(-sum, estimate, 1), estimate, estimate);
    }

    DEVICE void store_statistics(const Arguments &args, const Scoring &scoring, const Rows &rows,
                                 i32 row) const {
        if (args.lse_base != 0) {
            write_global(ROW_ADDRESS(args, lse, rows.sequence, rows.head, row),
                         fmaf(base * scoring.unit, LOG2_E, __log2f(sum)));
        }
        if (args.row_max_base != 0) {
            write_global(ROW_ADDRESS(args, row_max, rows.sequence, rows.head, row),
                         top * scoring.unit * LOG2_E);
        }
    }
};
