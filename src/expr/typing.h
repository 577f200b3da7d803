/* The operators and functions: their spellings, and the nodes that they make of typed operands. */
#ifndef OA_EXPR_TYPING_H
#define OA_EXPR_TYPING_H

#include "expr/ir.h"
#include "expr/text.h"

typedef enum oa_typing_rule {
    OA_RULE_ARITHMETIC, /* f32 if any operand is, and otherwise int32 */
    OA_RULE_REAL,       /* f32 */
    OA_RULE_SHIFT,      /* int32 */
    OA_RULE_BITWISE,    /* all int32 or all bool */
    OA_RULE_LOGICAL,    /* bool */
    OA_RULE_LESS,
    OA_RULE_GREATER, /* the same, with the operands exchanged */
    OA_RULE_EQUALITY,
    OA_RULE_CLAMP,
    OA_RULE_CHOICE,
    OA_RULE_TO_INT
} oa_typing_rule;

typedef struct oa_expr_operator {
    const char *spelling;
    uint32_t operand_count;
    int precedence; /* higher binds tighter; 0 for a function */
    oa_typing_rule rule;
    oa_expr_op on_ints; /* or OA_OP_CONSTANT where the operand is the result, like the next */
    oa_expr_op on_floats;
} oa_expr_operator;

/* Each is NULL if there is no such thing. The infix "?" is the whole conditional. */
const oa_expr_operator *oa_expr_find_prefix(oa_expr_span span);
const oa_expr_operator *oa_expr_find_infix(oa_expr_span span);
const oa_expr_operator *oa_expr_find_function(oa_expr_span span);

void oa_expr_list_functions(char *list, size_t capacity);

/* A finished part of the text. */
typedef struct oa_expr_operand {
    uint32_t node;
    const char *start;
    const oa_expr_operator *outermost; /* NULL in parentheses, or if it has no operator */
} oa_expr_operand;

typedef struct oa_expr_typer {
    oa_expr_text text;
    oa_expr_graph graph;
} oa_expr_typer;

/* Checks the operands of the operator at `at`. Adds two nodes at most, and one for each operand. */
oa_status oa_expr_type_operator(oa_expr_typer *typer, const oa_expr_operator *op, const char *at,
                                const oa_expr_operand *operands, uint32_t *result);

/* Likewise, completes a load with one index for each of its operands. */
oa_status oa_expr_type_load(oa_expr_typer *typer, oa_expr_node load, const oa_expr_operand *indices,
                            uint32_t *result);

/* `what` reads like "a mask". */
oa_status oa_expr_require_bool(const oa_expr_typer *typer, const oa_expr_operand *operand,
                               const char *what);

/* Promotes a node to a type that is not below its own. */
uint32_t oa_expr_promote(oa_expr_typer *typer, uint32_t node, oa_expr_type type);

#endif
