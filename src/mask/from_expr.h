/* The two steps of oa_mask_from_expr after parsing. */
#ifndef OA_MASK_FROM_EXPR_H
#define OA_MASK_FROM_EXPR_H

#include "expr/bounds.h"
#include "mask/mask.h"

/* Evaluates a bool expression for every batch and head of a shape. */
oa_status oa_mask_evaluate(const oa_mask_shape *shape, const oa_expr_binding *binding,
                           oa_mask **mask, oa_error *error);

/* Grows a new mask's batch and heads, where they are 1, to the shape's, by copying its lists. A
 * failure leaves it as it was. */
oa_status oa_mask_repeat(oa_mask *mask, const oa_mask_shape *shape, oa_error *error);

#endif
