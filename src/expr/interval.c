#include "expr/interval.h"

oa_interval oa_interval_of_floats(float low, float high, bool may_be_nan) {
    if (isnan(low) || isnan(high)) {
        return oa_interval_any_float();
    }
    const bool is_constant = low == high && low != 0 && !may_be_nan;
    return (oa_interval){low, high, may_be_nan, is_constant, oa_expr_word(low)};
}

oa_interval oa_interval_constant(oa_expr_type type, int32_t word) {
    if (type != OA_EXPR_FLOAT) {
        return oa_interval_of_ints(word, word);
    }
    oa_interval result = oa_interval_of_floats(oa_expr_float(word), oa_expr_float(word), false);
    result.is_constant = true;
    result.word = word;
    return result;
}

/* NaN can make a comparison false, and never true. */
static oa_interval compare(const oa_interval *x, const oa_interval *y, bool always, bool ever) {
    return oa_interval_of_ints(always && !x->may_be_nan && !y->may_be_nan, ever);
}

static oa_interval equal(const oa_interval *x, const oa_interval *y) {
    return compare(x, y, x->low == y->high && x->high == y->low,
                   x->low <= y->high && y->low <= x->high);
}

static oa_interval negation(oa_interval x) { return oa_interval_of_ints(x.high == 0, x.low == 0); }

static oa_interval logical(oa_expr_op op, const oa_interval *x, const oa_interval *y) {
    return op == OA_OP_AND
               ? oa_interval_of_ints(x->low != 0 && y->low != 0, x->high != 0 && y->high != 0)
               : oa_interval_of_ints(x->low != 0 || y->low != 0, x->high != 0 || y->high != 0);
}

static oa_interval choose(const oa_interval *x, const oa_interval *y, const oa_interval *z) {
    if (x->is_constant) {
        return x->word != 0 ? *y : *z;
    }
    return (oa_interval){
        .low = y->low < z->low ? y->low : z->low,
        .high = y->high > z->high ? y->high : z->high,
        .may_be_nan = y->may_be_nan || z->may_be_nan,
        .is_constant = y->is_constant && z->is_constant && y->word == z->word,
        .word = y->word,
    };
}

/* Not by casts: GCC 12 vectorises a pair of them from double to float and back into nothing. */
static oa_interval rounded(const oa_interval *x) {
    const int32_t low = oa_expr_apply(OA_OP_INT_TO_FLOAT, (int32_t)x->low, 0, 0);
    const int32_t high = oa_expr_apply(OA_OP_INT_TO_FLOAT, (int32_t)x->high, 0, 0);
    return oa_interval_of_floats(oa_expr_float(low), oa_expr_float(high), false);
}

static oa_interval truncated(const oa_interval *x) {
    const int32_t low = oa_expr_truncate((float)x->low);
    const int32_t high = oa_expr_truncate((float)x->high);
    return oa_interval_of_ints(x->may_be_nan && low > 0 ? 0 : low,
                               x->may_be_nan && high < 0 ? 0 : high);
}

oa_interval oa_interval_apply(const oa_expr_node *node, const oa_interval *x, const oa_interval *y,
                              const oa_interval *z) {
    if (x->is_constant && (node->operand_count < 2 || y->is_constant) &&
        (node->operand_count < 3 || z->is_constant)) {
        return oa_interval_constant(node->type, oa_expr_apply(node->op, x->word, y->word, z->word));
    }
    switch (node->op) {
        case OA_OP_LESS:
        case OA_OP_FLESS:
            return compare(x, y, x->high < y->low, x->low < y->high);
        case OA_OP_LESS_EQUAL:
        case OA_OP_FLESS_EQUAL:
            return compare(x, y, x->high <= y->low, x->low <= y->high);
        case OA_OP_EQUAL:
        case OA_OP_FEQUAL:
            return equal(x, y);
        case OA_OP_NOT_EQUAL:
        case OA_OP_FNOT_EQUAL:
            return negation(equal(x, y));
        case OA_OP_AND:
        case OA_OP_OR:
            return node->type == OA_EXPR_BOOL ? logical(node->op, x, y)
                                              : oa_interval_apply_int(node->op, x, y);
        case OA_OP_NOT:
            return negation(*x);
        case OA_OP_SELECT:
            return choose(x, y, z);
        case OA_OP_BOOL_TO_INT:
            return *x;
        case OA_OP_INT_TO_FLOAT:
            return rounded(x);
        case OA_OP_FLOAT_TO_INT:
            return truncated(x);
        default:
            return node->type == OA_EXPR_FLOAT ? oa_interval_apply_float(node->op, x, y)
                                               : oa_interval_apply_int(node->op, x, y);
    }
}
