/* A node's slope is what it gains when the row and the key both grow by 1, if that is fixed. */
#include "expr/diagonal.h"

#include <stdlib.h>

#define VARIES INT64_MIN

/* Correct modulo 2^32. */
static int64_t wrapping_slope(const oa_expr_bounds *bounds, const int64_t *slopes,
                              const oa_expr_node *node) {
    bool are_level = true;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        if (slopes[node->operands[i]] == VARIES) {
            return VARIES;
        }
        are_level = are_level && slopes[node->operands[i]] == 0;
    }
    if (node->operand_count == 0) {
        return node->uses == OA_USES_SCORE ? VARIES : 1;
    }
    if (are_level) {
        return 0;
    }
    const int64_t x = slopes[node->operands[0]];
    const int64_t y = slopes[node->operands[node->operand_count - 1]];
    const oa_interval *left = &bounds->intervals[node->operands[0]];
    const oa_interval *right = &bounds->intervals[node->operands[node->operand_count - 1]];
    switch (node->op) {
        case OA_OP_ADD:
            return x + y;
        case OA_OP_SUBTRACT:
            return x - y;
        case OA_OP_NEGATE:
            return -x;
        case OA_OP_MULTIPLY:
            return right->is_constant  ? x * right->word
                   : left->is_constant ? y * left->word
                                       : VARIES;
        case OA_OP_LESS:
        case OA_OP_LESS_EQUAL:
        case OA_OP_EQUAL:
        case OA_OP_NOT_EQUAL:
            return x == y ? 0 : VARIES;
        default:
            return VARIES;
    }
}

bool oa_expr_is_diagonal(const oa_expr_bounds *bounds, int64_t *scratch) {
    const oa_expr *expr = bounds->binding.expr;
    for (uint32_t i = 0; i < expr->count; i++) {
        const oa_interval *interval = &bounds->intervals[i];
        int64_t slope =
            interval->is_constant ? 0 : wrapping_slope(bounds, scratch, &expr->nodes[i]);
        /* A step that wrapped would join two values further apart than the interval's ends. */
        if (slope != VARIES && slope != 0 &&
            (double)llabs(slope) + (interval->high - interval->low) >= 0x1p32) {
            slope = VARIES;
        }
        scratch[i] = slope;
    }
    return scratch[expr->count - 1] == 0;
}
