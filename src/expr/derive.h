/* Differentiates a score expression, in reverse mode. */
#ifndef OA_EXPR_DERIVE_H
#define OA_EXPR_DERIVE_H

#include "expr/score.h"

/* Extends `written` to end in an OA_OP_SLOPES, with a gradient for each load from a slot that has a
 * gradient_word. */
oa_status oa_score_derive(oa_score *score, oa_error *error);

#endif
