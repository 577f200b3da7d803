/* Integer intervals are worked out exactly in 64 bits, and then wrapped. */
#include "expr/interval.h"

typedef struct wide {
    int64_t low;
    int64_t high;
} wide;

static const wide ANY = {INT32_MIN, INT32_MAX};

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static wide join(wide a, wide b) { return (wide){least(a.low, b.low), most(a.high, b.high)}; }

static int64_t product(int64_t x, int64_t y) { return x * y; }

static int64_t floored(int64_t x, int64_t y) { return x / y - (x % y != 0 && (x < 0) != (y < 0)); }

/* For a function that is monotonic in each operand while the other is fixed. */
static inline wide corners(int64_t (*function)(int64_t, int64_t), wide x, wide y) {
    const int64_t a = function(x.low, y.low);
    const int64_t b = function(x.high, y.low);
    const int64_t c = y.low == y.high ? a : function(x.low, y.high);
    const int64_t d = y.low == y.high ? b : function(x.high, y.high);
    return (wide){least(least(a, b), least(c, d)), most(most(a, b), most(c, d))};
}

static wide floor_divide(wide x, wide y) {
    if (y.low > 0 || y.high < 0) {
        return corners(floored, x, y);
    }
    wide result = {0, 0};
    if (y.low < 0) {
        result = join(result, corners(floored, x, (wide){y.low, -1}));
    }
    if (y.high > 0) {
        result = join(result, corners(floored, x, (wide){1, y.high}));
    }
    return result;
}

static wide modulo(wide x, wide y) {
    const wide any = {least(y.low + 1, 0), most(y.high - 1, 0)};
    const wide quotient = floor_divide(x, y);
    if (quotient.low != quotient.high || (y.low <= 0 && y.high >= 0)) {
        return any;
    }
    const wide taken = corners(product, y, quotient);
    return (wide){most(x.low - taken.high, any.low), least(x.high - taken.low, any.high)};
}

static wide absolute(wide x) { return (wide){most(most(x.low, -x.high), 0), most(-x.low, x.high)}; }

static wide powers_of_two(wide count) {
    return (wide){INT64_C(1) << count.low, INT64_C(1) << count.high};
}

static wide shift_left(wide x, wide count) {
    if (count.low < 0 || count.high > 31) {
        return count.high < 0 || count.low > 31 ? (wide){0, 0} : ANY;
    }
    return corners(product, x, powers_of_two(count));
}

static wide shift_right(wide x, wide count) {
    const wide places = {count.high < 0 ? 31 : least(most(count.low, 0), 31),
                         count.low < 0 ? 31 : least(count.high, 31)};
    return corners(floored, x, powers_of_two(places));
}

/* The bits that are set in every value, and those that may be set in some. */
typedef struct bits {
    uint32_t always;
    uint32_t ever;
} bits;

static bits bits_of(wide x) {
    uint32_t varying = (uint32_t)x.low ^ (uint32_t)x.high;
    for (int shift = 1; shift < 32; shift *= 2) {
        varying |= varying >> shift;
    }
    return (bits){(uint32_t)x.low & ~varying, (uint32_t)x.low | varying};
}

static wide bitwise(oa_expr_op op, wide x, wide y) {
    const bits a = bits_of(x);
    const bits b = bits_of(y);
    const bits both = {a.always & b.always, a.ever & b.ever};
    const bits either = {a.always | b.always, a.ever | b.ever};
    const bits one = {either.always & ~both.ever, either.ever & ~both.always};
    const bits result = op == OA_OP_AND ? both : op == OA_OP_OR ? either : one;
    const uint32_t unknown_sign = (result.always ^ result.ever) & 0x80000000U;
    return (wide){oa_expr_wrap(result.always ^ unknown_sign),
                  oa_expr_wrap(result.ever ^ unknown_sign)};
}

static wide before_wrapping(oa_expr_op op, wide x, wide y) {
    switch (op) {
        case OA_OP_ADD:
            return (wide){x.low + y.low, x.high + y.high};
        case OA_OP_SUBTRACT:
            return (wide){x.low - y.high, x.high - y.low};
        case OA_OP_MULTIPLY:
            return corners(product, x, y);
        case OA_OP_FLOOR_DIVIDE:
            return floor_divide(x, y);
        case OA_OP_MODULO:
            return modulo(x, y);
        case OA_OP_NEGATE:
            return (wide){-x.high, -x.low};
        case OA_OP_ABS:
            return absolute(x);
        case OA_OP_MIN:
            return (wide){least(x.low, y.low), least(x.high, y.high)};
        case OA_OP_MAX:
            return (wide){most(x.low, y.low), most(x.high, y.high)};
        case OA_OP_COMPLEMENT:
            return (wide){-x.high - 1, -x.low - 1};
        case OA_OP_SHIFT_LEFT:
            return shift_left(x, y);
        case OA_OP_SHIFT_RIGHT:
            return shift_right(x, y);
        case OA_OP_AND:
        case OA_OP_OR:
        case OA_OP_XOR:
            return bitwise(op, x, y);
        default:
            return ANY;
    }
}

oa_interval oa_interval_apply_int(oa_expr_op op, const oa_interval *x, const oa_interval *y) {
    const wide exact = before_wrapping(op, (wide){(int64_t)x->low, (int64_t)x->high},
                                       (wide){(int64_t)y->low, (int64_t)y->high});
    const int32_t low = oa_expr_wrap((uint32_t)exact.low);
    const int32_t high = oa_expr_wrap((uint32_t)exact.high);
    const bool wraps_as_one = exact.low - low == exact.high - high;
    return wraps_as_one ? oa_interval_of_ints(low, high)
                        : oa_interval_of_ints(INT32_MIN, INT32_MAX);
}
