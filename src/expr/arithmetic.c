#include "expr/arithmetic.h"

#define F oa_expr_float
#define W oa_expr_word

/* Each operation gets a loop of its own, which the compiler can vectorise. */
#define OA_EXPR_OP(name, value)                                                      \
    static inline int32_t one_##name(int32_t x, int32_t y, int32_t z) {              \
        (void)y;                                                                     \
        (void)z;                                                                     \
        return value;                                                                \
    }                                                                                \
    static void lanes_##name(int32_t *restrict result, const int32_t *restrict x,    \
                             const int32_t *restrict y, const int32_t *restrict z) { \
        for (int i = 0; i < OA_EXPR_LANES; i++) {                                    \
            result[i] = one_##name(x[i], y[i], z[i]);                                \
        }                                                                            \
    }
#include "expr/ops.def"

static const struct {
    int32_t (*one)(int32_t x, int32_t y, int32_t z);
    void (*lanes)(int32_t *result, const int32_t *x, const int32_t *y, const int32_t *z);
} OPERATIONS[] = {
#define OA_EXPR_OP(name, value) [OA_OP_##name] = {one_##name, lanes_##name},
#include "expr/ops.def"
};

int32_t oa_expr_apply(oa_expr_op op, int32_t x, int32_t y, int32_t z) {
    return OPERATIONS[op].one(x, y, z);
}

void oa_expr_apply_lanes(oa_expr_op op, int32_t *result, const int32_t *x, const int32_t *y,
                         const int32_t *z) {
    OPERATIONS[op].lanes(result, x, y, z);
}
