// From dot products to softmax weights, with no arithmetic on Inf or NaN.
//
// A `level` is a score divided by `unit`, which is not negative, so levels order keys as scores do.
// With nothing but a scale, the level is the dot product itself: the scale's size is applied after
// the row's peak is subtracted, and its sign goes into Q. A kernel keeps, for each row,
//   peak   the largest level of a visible key, starting from NO_PEAK
//   sum    of weight(level, peak) over visible keys; hidden keys get 0 by a select

const float LOG2_E = 1.4426950408889634;
// The lowest f32, and so the identity of max. It is never used as a score: `sum` tells an empty
// row.
const float NO_PEAK = -3.4028234663852886e38;
const uint MINUS_INFINITY_BITS = 0xff800000u;

struct Scoring {
    float query_sign;  // 1 or -1: the kernel multiplies Q, or else each dot product, by it
    float scale;       // without its sign
    float unit;
    float unit_log2;
    float cap;
    float inverse_cap;
};

Scoring start_scoring() {
    Scoring scoring;
    scoring.query_sign = ARG(scale) < 0 ? -1.0 : 1.0;
    scoring.scale = abs(ARG(scale));
    scoring.unit = SOFTCAP != 0 ? 1.0 : scoring.scale;
    // These clamps keep products and reciprocals finite and normal.
    scoring.unit_log2 = min(scoring.unit, 2.35e38) * LOG2_E;
    scoring.cap = SOFTCAP != 0 ? clamp(ARG(softcap), 1e-30, 3e37) : 1.0;
    scoring.inverse_cap = 1.0 / scoring.cap;
    return scoring;
}

// cap * tanh(score / cap). The built-in tanh may overflow, and cancels near 0, where a large cap
// magnifies the loss; there a polynomial for tanh(x) / x multiplies the score itself.
float soft_cap(Scoring scoring, float score) {
    float x = min(abs(score), 10.0 * scoring.cap) * scoring.inverse_cap;
    float square = x * x;
    float ratio = -0.00570404252;
    ratio = fma(ratio, square, 0.0206378615);
    ratio = fma(ratio, square, -0.0537391565);
    ratio = fma(ratio, square, 0.133314318);
    ratio = fma(ratio, square, -0.333332813);
    ratio = fma(ratio, square, 1.0);
    float far = 1.0 - 2.0 / (exp2(x * (2.0 * LOG2_E)) + 1.0);
    bool is_near = x < 0.625;
    float signed_cap = score < 0 ? -scoring.cap : scoring.cap;
    return (is_near ? score : signed_cap) * (is_near ? ratio : far);
}

// `product` is query_sign * dot(q, k).
float level_of(Scoring scoring, float product) {
    return SOFTCAP != 0 ? soft_cap(scoring, product * scoring.scale) : product;
}

// exp(score - the peak's score): exactly 1 at the peak, however large the scores are.
float weight(Scoring scoring, float level, float peak) {
    precise float gap = level - peak;
    return exp2(gap * scoring.unit_log2);
}

// What a row's sum and output are multiplied by when its peak rises.
float shrink_factor(Scoring scoring, float old_peak, float new_peak) {
    return weight(scoring, old_peak == NO_PEAK ? new_peak : old_peak, new_peak);
}

// What a row's finished output is multiplied by.
float normaliser(float sum) { return sum == 0 ? 0.0 : 1.0 / sum; }

// Writes the LSE and the row maximum, where the call asks for them. `row` is below item.rows.
void store_statistics(WorkItem item, Scoring scoring, int row, float peak, float sum) {
    uint maximum_bits = MINUS_INFINITY_BITS;
    uint lse_bits = MINUS_INFINITY_BITS;
    if (sum != 0) {
        precise float maximum = (peak * scoring.unit) * LOG2_E;
        maximum_bits = floatBitsToUint(maximum);
        lse_bits = floatBitsToUint(maximum + log2(sum));
    }
    if (is_given(ARG(lse_base))) {
        Bytes4(ROW_ADDRESS(lse, item, row)).value = lse_bits;
    }
    if (is_given(ARG(row_max_base))) {
        Bytes4(ROW_ADDRESS(row_max, item, row)).value = maximum_bits;
    }
}
