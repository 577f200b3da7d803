/* Recognises expressions that depend on the row and the key only through q - kv. */
#ifndef OA_EXPR_DIAGONAL_H
#define OA_EXPR_DIAGONAL_H

#include "expr/bounds.h"

/* True only if the result is constant along each diagonal of the latest region of `bounds`.
 * `scratch` has an entry for each node. */
bool oa_expr_is_diagonal(const oa_expr_bounds *bounds, int64_t *scratch);

#endif
