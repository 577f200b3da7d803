/* Rounding keeps order, so the ends of an f32 interval come from the evaluator's own arithmetic.
 * The C library's functions need not keep order in their last bits, and get a margin. */
#include <float.h>

#include "expr/interval.h"

#define MARGIN 0x1p-18F /* relative: 32 units in the last place or more */

static float at(oa_expr_op op, double x, double y) {
    return oa_expr_float(oa_expr_apply(op, oa_expr_word((float)x), oa_expr_word((float)y), 0));
}

static bool holds_zero(const oa_interval *x) { return x->low <= 0 && x->high >= 0; }
static bool holds_infinity(const oa_interval *x) { return isinf(x->low) || isinf(x->high); }

/* For a function that is monotonic in each operand, and makes NaN only at a corner. */
static oa_interval corners(oa_expr_op op, const oa_interval *x, const oa_interval *y) {
    float low = INFINITY;
    float high = -INFINITY;
    for (int corner = 0; corner < 4; corner++) {
        const float value = at(op, corner < 2 ? x->low : x->high, corner % 2 ? y->low : y->high);
        if (isnan(value)) {
            return oa_interval_any_float();
        }
        low = value < low ? value : low;
        high = value > high ? value : high;
    }
    return oa_interval_of_floats(low, high, x->may_be_nan || y->may_be_nan);
}

static float just_below(float x) {
    const float finite = fminf(x, FLT_MAX);
    return finite - fabsf(finite) * MARGIN - FLT_MIN;
}

/* Adds the margin, but not past the ends of the function's range. */
static oa_interval widen(oa_interval x, float least, float most) {
    return oa_interval_of_floats(fmaxf(just_below((float)x.low), least),
                                 fminf(-just_below((float)-x.high), most), x.may_be_nan);
}

static oa_interval rising(oa_expr_op op, const oa_interval *x) {
    return oa_interval_of_floats(at(op, x->low, 0), at(op, x->high, 0), x->may_be_nan);
}

/* The same, for one that is NaN below zero. */
static oa_interval rising_from_zero(oa_expr_op op, const oa_interval *x) {
    return oa_interval_of_floats(at(op, fmax(x->low, 0), 0), at(op, x->high, 0),
                                 x->may_be_nan || x->low < 0);
}

static oa_interval multiply(const oa_interval *x, const oa_interval *y) {
    if ((holds_zero(x) && holds_infinity(y)) || (holds_zero(y) && holds_infinity(x))) {
        return oa_interval_any_float();
    }
    return corners(OA_OP_FMULTIPLY, x, y);
}

static oa_interval modulo(const oa_interval *x, const oa_interval *y) {
    const bool may_be_nan = x->may_be_nan || y->may_be_nan || holds_infinity(x) || holds_zero(y);
    /* Within one period of a fixed divisor it rises. Below 2^24, quotients are exact. */
    if (!may_be_nan && y->is_constant && !holds_infinity(y)) {
        const oa_interval quotient = corners(OA_OP_FFLOOR_DIVIDE, x, y);
        if (quotient.low == quotient.high && fabs(quotient.low) < 0x1p24) {
            return corners(OA_OP_FMODULO, x, y);
        }
    }
    return oa_interval_of_floats((float)fmin(y->low, 0), (float)fmax(y->high, 0), may_be_nan);
}

static oa_interval absolute(const oa_interval *x) {
    return oa_interval_of_floats((float)fmax(fmax(x->low, -x->high), 0),
                                 (float)fmax(-x->low, x->high), x->may_be_nan);
}

static oa_interval negate(const oa_interval *x) {
    return oa_interval_of_floats((float)-x->high, (float)-x->low, x->may_be_nan);
}

/* Where one operand is NaN, the result is the other. */
static oa_interval minimum(oa_interval x, oa_interval y) {
    const double high = fmin(x.may_be_nan ? INFINITY : x.high, y.may_be_nan ? INFINITY : y.high);
    return oa_interval_of_floats((float)fmin(x.low, y.low), (float)high,
                                 x.may_be_nan && y.may_be_nan);
}

static oa_interval maximum(const oa_interval *x, const oa_interval *y) {
    const oa_interval negated = minimum(negate(x), negate(y));
    return negate(&negated);
}

static oa_interval power(const oa_interval *x, const oa_interval *y) {
    if (x->may_be_nan || y->may_be_nan) {
        return oa_interval_any_float();
    }
    if (x->low > 0 || (x->low == 0 && y->low > 0)) {
        return widen(corners(OA_OP_POW, x, y), 0, INFINITY);
    }
    if (y->is_constant && y->low > 0 && fmod(y->low, 2) == 0) {
        const oa_interval size = absolute(x);
        return widen(corners(OA_OP_POW, &size, y), 0, INFINITY);
    }
    if (y->is_constant && fmod(y->low, 2) == 1) {
        return widen(corners(OA_OP_POW, x, y), -INFINITY, INFINITY);
    }
    return oa_interval_any_float();
}

/* Neither sine nor cosine changes faster than its operand. */
static oa_interval wave(oa_expr_op op, const oa_interval *x) {
    if (holds_infinity(x)) {
        return oa_interval_of_floats(-1, 1, true);
    }
    const double mean = ((double)at(op, x->low, 0) + at(op, x->high, 0)) / 2;
    const double reach = (x->high - x->low) / 2 + MARGIN;
    return oa_interval_of_floats((float)fmax(mean - reach, -1), (float)fmin(mean + reach, 1),
                                 x->may_be_nan);
}

oa_interval oa_interval_apply_float(oa_expr_op op, const oa_interval *x, const oa_interval *y) {
    switch (op) {
        case OA_OP_FADD:
        case OA_OP_FSUBTRACT:
            return corners(op, x, y);
        case OA_OP_FMULTIPLY:
            return multiply(x, y);
        case OA_OP_FDIVIDE:
        case OA_OP_FFLOOR_DIVIDE:
            return holds_zero(y) ? oa_interval_any_float() : corners(op, x, y);
        case OA_OP_FMODULO:
            return modulo(x, y);
        case OA_OP_FNEGATE:
            return negate(x);
        case OA_OP_FABS:
            return absolute(x);
        case OA_OP_FMIN:
            return minimum(*x, *y);
        case OA_OP_FMAX:
            return maximum(x, y);
        case OA_OP_FLOOR:
            return rising(op, x);
        case OA_OP_SQRT:
            return rising_from_zero(op, x);
        case OA_OP_EXP:
        case OA_OP_EXP2:
            return widen(rising(op, x), 0, INFINITY);
        case OA_OP_LOG:
        case OA_OP_LOG2:
            return widen(rising_from_zero(op, x), -INFINITY, INFINITY);
        case OA_OP_TANH:
        case OA_OP_ERF:
            return widen(rising(op, x), -1, 1);
        case OA_OP_SIGMOID:
            return widen(rising(op, x), 0, 1);
        case OA_OP_POW:
            return power(x, y);
        case OA_OP_SIN:
        case OA_OP_COS:
            return wave(op, x);
        default:
            return oa_interval_any_float();
    }
}
