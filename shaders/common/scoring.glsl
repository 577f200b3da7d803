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
    scoring.unit = SOFTCAP != 0 || MODIFIED ? 1.0 : scoring.scale;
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

// `product` is query_sign * dot(q, k). modifiers.glsl follows.
float level_of(Scoring scoring, float product) {
    float score = product * scoring.scale;
    return SOFTCAP != 0 ? soft_cap(scoring, score) : SCALES_LEVELS ? score : product;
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

// A finished row's softmax, with its sink.
struct RowTotal {
    float base;    // a score
    float sum;     // of exp(score - base); 0 if there is no key and no sink
    float factor;  // that the output is multiplied by
};

RowTotal row_total(WorkItem item, Scoring scoring, int row, float peak, float sum) {
    RowTotal total = RowTotal(sum != 0 ? peak * scoring.unit : 0.0, sum,
                              DROPOUT != 0 ? ARG(dropout_scale) : 1.0);
    uint sink_bits = MINUS_INFINITY_BITS;
    if (SINKS != 0 && (DECODE == 0 || item.part == 0)) {
        sink_bits = Bytes4(advance(ARG(sinks), head_of(item, row), ARG(sinks_stride))).value;
    }
    if (sink_bits != MINUS_INFINITY_BITS) {
        float sink = clamp(uintBitsToFloat(sink_bits), -2.35e38, 2.35e38);
        float ratio = exp2(-min(abs(sink - total.base), 200.0) * LOG2_E);
        bool sink_leads = sum == 0 || sink > total.base;
        total.base = sink_leads ? sink : total.base;
        total.sum = sink_leads ? fma(sum, ratio, 1.0) : sum + ratio;
        total.factor *= sink_leads ? ratio : 1.0;
    }
    total.factor = sum == 0 ? 0.0 : total.factor / total.sum;
    return total;
}

// Writes the LSE and the row maximum, where the call or a merge asks for them. `row` is below
// item.rows.
void store_statistics(WorkItem item, Scoring scoring, int row, float peak, float sum) {
    RowTotal total = row_total(item, scoring, row, peak, sum);
    precise float lse = total.base * LOG2_E + log2(total.sum != 0 ? total.sum : 1.0);
    precise float maximum = ((sum != 0 ? peak : 0.0) * scoring.unit) * LOG2_E;
    uvec2 bits = uvec2(total.sum != 0 ? floatBitsToUint(lse) : MINUS_INFINITY_BITS,
                       sum != 0 ? floatBitsToUint(maximum) : MINUS_INFINITY_BITS);
    if (is_partial(item)) {
        Bytes8(add_bytes(part_address(item, row), 4 * PART_OUTPUTS)).value = bits;
        return;
    }
    if (is_given(ARG(lse_base))) {
        Bytes4(ROW_ADDRESS(lse, item, row, item.q_first)).value = bits.x;
    }
    if (is_given(ARG(row_max_base))) {
        Bytes4(ROW_ADDRESS(row_max, item, row, item.q_first)).value = bits.y;
    }
}
