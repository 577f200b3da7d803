/* The language's arithmetic on single values, where C's differs or is undefined. Every value is
 * held in a word: an int32, the bits of an f32, or 0 or 1. */
#ifndef OA_EXPR_ARITHMETIC_H
#define OA_EXPR_ARITHMETIC_H

#include <math.h>
#include <string.h>

#include "expr/ir.h"

static inline int32_t oa_expr_wrap(uint32_t bits) {
    int32_t word;
    memcpy(&word, &bits, sizeof word);
    return word;
}

static inline float oa_expr_float(int32_t word) {
    float value;
    memcpy(&value, &word, sizeof value);
    return value;
}

static inline int32_t oa_expr_word(float value) {
    int32_t word;
    memcpy(&word, &value, sizeof word);
    return word;
}

static inline int32_t oa_expr_negate(int32_t x) { return oa_expr_wrap(0U - (uint32_t)x); }

static inline int32_t oa_expr_floor_divide(int32_t x, int32_t y) {
    if (y == 0 || y == -1) {
        return y == 0 ? 0 : oa_expr_negate(x);
    }
    const int32_t remainder = x % y;
    return x / y - (remainder != 0 && (remainder ^ y) < 0);
}

static inline int32_t oa_expr_modulo(int32_t x, int32_t y) {
    if (y == 0 || y == -1) {
        return 0;
    }
    const int32_t remainder = x % y;
    return remainder != 0 && (remainder ^ y) < 0 ? remainder + y : remainder;
}

/* A count outside 0 to 31 shifts every bit out. */
static inline int32_t oa_expr_shift_left(int32_t x, int32_t count) {
    return (uint32_t)count < 32 ? oa_expr_wrap((uint32_t)x << count) : 0;
}

static inline int32_t oa_expr_shift_right(int32_t x, int32_t count) {
    const int32_t places = (uint32_t)count < 32 ? count : 31;
    return x < 0 ? ~(~x >> places) : x >> places;
}

/* Towards zero, saturating; NaN gives 0. */
static inline int32_t oa_expr_truncate(float x) {
    if (fabsf(x) < 0x1p31F) {
        return (int32_t)x;
    }
    return x > 0 ? INT32_MAX : x < 0 ? INT32_MIN : 0;
}

static inline float oa_expr_float_modulo(float x, float y) {
    const float remainder = fmodf(x, y);
    if (remainder == 0) {
        return copysignf(0, y);
    }
    return (remainder < 0) != (y < 0) ? remainder + y : remainder;
}

/* One operation of ops.def. Operands that it lacks are ignored. */
int32_t oa_expr_apply(oa_expr_op op, int32_t x, int32_t y, int32_t z);

/* The same on vectors. The result overlaps no operand. */
enum { OA_EXPR_LANES = 32 };
void oa_expr_apply_lanes(oa_expr_op op, int32_t *result, const int32_t *x, const int32_t *y,
                         const int32_t *z);

#endif
