/* What a value can be, given what its operands can be. An interval may be wider than the truth,
 * and is never narrower. */
#ifndef OA_EXPR_INTERVAL_H
#define OA_EXPR_INTERVAL_H

#include "expr/arithmetic.h"

/* The ends are included, and are values of the node's type. They do not tell 0 from -0. */
typedef struct oa_interval {
    double low;
    double high;
    bool may_be_nan;
    bool is_constant; /* the value is always `word` */
    int32_t word;
} oa_interval;

static inline oa_interval oa_interval_of_ints(int32_t low, int32_t high) {
    return (oa_interval){low, high, .is_constant = low == high, .word = low};
}

static inline oa_interval oa_interval_any_float(void) {
    return (oa_interval){-INFINITY, INFINITY, .may_be_nan = true};
}

/* Any f32 if an end is NaN. */
oa_interval oa_interval_of_floats(float low, float high, bool may_be_nan);

oa_interval oa_interval_constant(oa_expr_type type, int32_t word);

/* For an operation of ops.def. Operands that it lacks are ignored. */
oa_interval oa_interval_apply(const oa_expr_node *node, const oa_interval *x, const oa_interval *y,
                              const oa_interval *z);

/* Its parts: arithmetic on integers and bools, and on f32. */
oa_interval oa_interval_apply_int(oa_expr_op op, const oa_interval *x, const oa_interval *y);
oa_interval oa_interval_apply_float(oa_expr_op op, const oa_interval *x, const oa_interval *y);

#endif
