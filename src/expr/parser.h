/* From text to a checked expression. docs/expressions.md defines the language. */
#ifndef OA_EXPR_PARSER_H
#define OA_EXPR_PARSER_H

#include "expr/ir.h"

typedef enum oa_expr_purpose {
    OA_EXPR_FOR_MASK, /* gives a bool, and cannot use `score` */
    OA_EXPR_FOR_SCORE /* gives an f32 */
} oa_expr_purpose;

/* Checks and reads only the inputs' declarations. Nodes refer to inputs by their index, and keep
 * no pointer. Time and memory are linear in the text. */
oa_status oa_expr_parse(const char *text, oa_expr_purpose purpose, const oa_expr_input *inputs,
                        size_t input_count, const oa_allocator *allocator, oa_expr *expr,
                        oa_error *error);

#endif
