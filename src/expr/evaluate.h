/* Evaluates a bool expression over a patch of up to 32 rows and 32 keys, a row to a vector. */
#ifndef OA_EXPR_EVALUATE_H
#define OA_EXPR_EVALUATE_H

#include "expr/bounds.h"

typedef struct oa_expr_evaluator oa_expr_evaluator;

/* The expression must not use `score`. */
oa_status oa_expr_evaluator_create(const oa_expr *expr, oa_expr_evaluator **evaluator,
                                   oa_error *error);
void oa_expr_evaluator_destroy(oa_expr_evaluator *evaluator);

/* The patch is the latest region of `bounds`, whose constant nodes need no evaluating. Row i goes
 * to words[i * stride], with its first key in bit 0 and zeros past its last. */
void oa_expr_evaluate(oa_expr_evaluator *evaluator, const oa_expr_bounds *bounds, uint32_t *words,
                      size_t stride);

#endif
