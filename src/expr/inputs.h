/* Checks on an expression's named scalars and tensors. */
#ifndef OA_EXPR_INPUTS_H
#define OA_EXPR_INPUTS_H

#include "expr/ir.h"

enum { OA_EXPR_MAX_INPUTS = 4096 };

/* Reads only what declares an input: its name, its dtypes and its rank. */
oa_status oa_expr_check_declarations(const oa_expr_input *inputs, size_t count, oa_error *error);

/* After that: scalars fit their type, and tensors lie within their memory. Reads no element. */
oa_status oa_expr_check_values(const oa_expr_input *inputs, size_t count, oa_error *error);

static inline bool oa_expr_input_is_scalar(const oa_expr_input *input) {
    return input->scalar_dtype != OA_DTYPE_NONE;
}

/* What an expression sees of a scalar or an element. */
oa_expr_type oa_expr_input_type(const oa_expr_input *input);
int32_t oa_expr_scalar_word(const oa_expr_input *input);

#endif
