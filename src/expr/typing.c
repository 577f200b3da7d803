#include "expr/typing.h"

#include <stdio.h>

#define UNCHANGED OA_OP_CONSTANT
#define COUNT(array) (sizeof(array) / sizeof *(array))

static const oa_expr_operator PREFIXES[] = {
    {"-", 1, 12, OA_RULE_ARITHMETIC, OA_OP_NEGATE, OA_OP_FNEGATE},
    {"+", 1, 12, OA_RULE_ARITHMETIC, UNCHANGED, UNCHANGED},
    {"~", 1, 12, OA_RULE_BITWISE, OA_OP_COMPLEMENT},
    {"!", 1, 12, OA_RULE_LOGICAL, OA_OP_NOT},
};

static const oa_expr_operator INFIXES[] = {
    {"*", 2, 11, OA_RULE_ARITHMETIC, OA_OP_MULTIPLY, OA_OP_FMULTIPLY},
    {"/", 2, 11, OA_RULE_REAL, .on_floats = OA_OP_FDIVIDE},
    {"//", 2, 11, OA_RULE_ARITHMETIC, OA_OP_FLOOR_DIVIDE, OA_OP_FFLOOR_DIVIDE},
    {"%", 2, 11, OA_RULE_ARITHMETIC, OA_OP_MODULO, OA_OP_FMODULO},
    {"+", 2, 10, OA_RULE_ARITHMETIC, OA_OP_ADD, OA_OP_FADD},
    {"-", 2, 10, OA_RULE_ARITHMETIC, OA_OP_SUBTRACT, OA_OP_FSUBTRACT},
    {"<<", 2, 9, OA_RULE_SHIFT, OA_OP_SHIFT_LEFT},
    {">>", 2, 9, OA_RULE_SHIFT, OA_OP_SHIFT_RIGHT},
    {"<", 2, 8, OA_RULE_LESS, OA_OP_LESS, OA_OP_FLESS},
    {"<=", 2, 8, OA_RULE_LESS, OA_OP_LESS_EQUAL, OA_OP_FLESS_EQUAL},
    {">", 2, 8, OA_RULE_GREATER, OA_OP_LESS, OA_OP_FLESS},
    {">=", 2, 8, OA_RULE_GREATER, OA_OP_LESS_EQUAL, OA_OP_FLESS_EQUAL},
    {"==", 2, 7, OA_RULE_EQUALITY, OA_OP_EQUAL, OA_OP_FEQUAL},
    {"!=", 2, 7, OA_RULE_EQUALITY, OA_OP_NOT_EQUAL, OA_OP_FNOT_EQUAL},
    {"&", 2, 6, OA_RULE_BITWISE, OA_OP_AND},
    {"^", 2, 5, OA_RULE_BITWISE, OA_OP_XOR},
    {"|", 2, 4, OA_RULE_BITWISE, OA_OP_OR},
    {"&&", 2, 3, OA_RULE_LOGICAL, OA_OP_AND},
    {"||", 2, 2, OA_RULE_LOGICAL, OA_OP_OR},
    {"?", 3, 1, OA_RULE_CHOICE},
};

static const oa_expr_operator FUNCTIONS[] = {
    {"min", 2, 0, OA_RULE_ARITHMETIC, OA_OP_MIN, OA_OP_FMIN},
    {"max", 2, 0, OA_RULE_ARITHMETIC, OA_OP_MAX, OA_OP_FMAX},
    {"abs", 1, 0, OA_RULE_ARITHMETIC, OA_OP_ABS, OA_OP_FABS},
    {"clamp", 3, 0, OA_RULE_CLAMP},
    {"floor", 1, 0, OA_RULE_ARITHMETIC, UNCHANGED, OA_OP_FLOOR},
    {"exp", 1, 0, OA_RULE_REAL, .on_floats = OA_OP_EXP},
    {"exp2", 1, 0, OA_RULE_REAL, .on_floats = OA_OP_EXP2},
    {"log", 1, 0, OA_RULE_REAL, .on_floats = OA_OP_LOG},
    {"log2", 1, 0, OA_RULE_REAL, .on_floats = OA_OP_LOG2},
    {"sqrt", 1, 0, OA_RULE_REAL, .on_floats = OA_OP_SQRT},
    {"tanh", 1, 0, OA_RULE_REAL, .on_floats = OA_OP_TANH},
    {"sigmoid", 1, 0, OA_RULE_REAL, .on_floats = OA_OP_SIGMOID},
    {"erf", 1, 0, OA_RULE_REAL, .on_floats = OA_OP_ERF},
    {"pow", 2, 0, OA_RULE_REAL, .on_floats = OA_OP_POW},
    {"sin", 1, 0, OA_RULE_REAL, .on_floats = OA_OP_SIN},
    {"cos", 1, 0, OA_RULE_REAL, .on_floats = OA_OP_COS},
    {"int", 1, 0, OA_RULE_TO_INT},
    {"float", 1, 0, OA_RULE_REAL, .on_floats = UNCHANGED},
};

static const oa_expr_operator *find(const oa_expr_operator *table, size_t count,
                                    oa_expr_span span) {
    for (size_t i = 0; i < count; i++) {
        if (oa_expr_span_is(span, table[i].spelling)) {
            return &table[i];
        }
    }
    return NULL;
}

const oa_expr_operator *oa_expr_find_prefix(oa_expr_span span) {
    return find(PREFIXES, COUNT(PREFIXES), span);
}

const oa_expr_operator *oa_expr_find_infix(oa_expr_span span) {
    return find(INFIXES, COUNT(INFIXES), span);
}

const oa_expr_operator *oa_expr_find_function(oa_expr_span span) {
    return find(FUNCTIONS, COUNT(FUNCTIONS), span);
}

void oa_expr_list_functions(char *list, size_t capacity) {
    for (size_t i = 0; i < COUNT(FUNCTIONS); i++) {
        oa_append(list, capacity, "%s%s", i > 0 ? ", " : "", FUNCTIONS[i].spelling);
    }
}

/* ---- Checks ---- */

static oa_expr_type type_of(const oa_expr_typer *typer, uint32_t node) {
    return typer->graph.expr.nodes[node].type;
}

static oa_expr_type widest(const oa_expr_typer *typer, const oa_expr_operand *operands,
                           uint32_t count, oa_expr_type least) {
    for (uint32_t i = 0; i < count; i++) {
        const oa_expr_type type = type_of(typer, operands[i].node);
        least = type > least ? type : least;
    }
    return least;
}

oa_status oa_expr_require_bool(const oa_expr_typer *typer, const oa_expr_operand *operand,
                               const char *what) {
    const oa_expr_type type = type_of(typer, operand->node);
    if (type != OA_EXPR_BOOL) {
        return OA_EXPR_FAIL(&typer->text, operand->start,
                            "expected a bool for %s, but this is %s; compare it, as in 'x != 0'",
                            what, oa_expr_type_name(type));
    }
    return OA_OK;
}

static oa_status refuse_floats(const oa_expr_typer *typer, const oa_expr_operand *operands,
                               uint32_t count, const char *what) {
    for (uint32_t i = 0; i < count; i++) {
        if (type_of(typer, operands[i].node) == OA_EXPR_FLOAT) {
            return OA_EXPR_FAIL(&typer->text, operands[i].start,
                                "expected an int32 for %s, but this is f32; divide with '//', or "
                                "convert with int()",
                                what);
        }
    }
    return OA_OK;
}

static bool is_comparison(const oa_expr_operator *op) {
    return op != NULL && (op->rule == OA_RULE_LESS || op->rule == OA_RULE_GREATER ||
                          op->rule == OA_RULE_EQUALITY);
}

/* C reads 0 <= d < 8 as (0 <= d) < 8, which nobody means. But a < b == c < d means what it says. */
static oa_status refuse_chain(const oa_expr_typer *typer, const oa_expr_operator *op,
                              const char *at, const oa_expr_operand *operands) {
    const bool are_bools = widest(typer, operands, 2, OA_EXPR_BOOL) == OA_EXPR_BOOL;
    for (int i = 0; i < 2; i++) {
        const oa_expr_operator *inner = operands[i].outermost;
        if (is_comparison(inner) && (inner->precedence == op->precedence || !are_bools)) {
            return OA_EXPR_FAIL(&typer->text, at,
                                "comparisons do not chain; write 'a < b && b < c' for 'a < b < c'");
        }
    }
    return OA_OK;
}

static oa_status refuse_mixed_bits(const oa_expr_typer *typer, const oa_expr_operator *op,
                                   const char *at, const oa_expr_operand *operands) {
    if (op->operand_count == 2 &&
        type_of(typer, operands[0].node) != type_of(typer, operands[1].node)) {
        return OA_EXPR_FAIL(&typer->text, at,
                            "expected two int32 or two bools for '%s', but found one of each; "
                            "comparisons bind tighter, so write '(x %s y) == z'",
                            op->spelling, op->spelling);
    }
    return OA_OK;
}

static oa_status check_operands(const oa_expr_typer *typer, const oa_expr_operator *op,
                                const char *at, const oa_expr_operand *operands) {
    char quoted[16];
    snprintf(quoted, sizeof quoted, "'%s'", op->spelling);
    switch (op->rule) {
        case OA_RULE_SHIFT:
            return refuse_floats(typer, operands, op->operand_count, quoted);
        case OA_RULE_BITWISE:
            OA_TRY(refuse_floats(typer, operands, op->operand_count, quoted));
            return refuse_mixed_bits(typer, op, at, operands);
        case OA_RULE_LOGICAL:
            OA_TRY(oa_expr_require_bool(typer, &operands[0], quoted));
            return oa_expr_require_bool(typer, &operands[op->operand_count - 1], quoted);
        case OA_RULE_CHOICE:
            return oa_expr_require_bool(typer, &operands[0], "the condition of '?'");
        default:
            return is_comparison(op) ? refuse_chain(typer, op, at, operands) : OA_OK;
    }
}

/* ---- Nodes ---- */

static uint32_t add(oa_expr_typer *typer, oa_expr_op op, oa_expr_type type, uint32_t count,
                    const uint32_t *operands) {
    if (op == UNCHANGED) {
        return operands[0];
    }
    oa_expr_node node = {.op = op, .type = type, .operand_count = count};
    for (uint32_t i = 0; i < count; i++) {
        node.operands[i] = operands[i];
    }
    return oa_expr_graph_add(&typer->graph, node);
}

uint32_t oa_expr_promote(oa_expr_typer *typer, uint32_t node, oa_expr_type type) {
    if (type_of(typer, node) >= type) {
        return node;
    }
    return add(typer, type == OA_EXPR_INT ? OA_OP_BOOL_TO_INT : OA_OP_INT_TO_FLOAT, type, 1, &node);
}

/* The narrowest type that a rule computes in. */
static oa_expr_type least_type(oa_typing_rule rule) {
    switch (rule) {
        case OA_RULE_REAL:
            return OA_EXPR_FLOAT;
        case OA_RULE_BITWISE:
        case OA_RULE_LOGICAL:
        case OA_RULE_EQUALITY:
        case OA_RULE_CHOICE:
            return OA_EXPR_BOOL;
        default:
            return OA_EXPR_INT;
    }
}

/* The operands already have the type `type`, but for a condition. */
static uint32_t add_operator(oa_expr_typer *typer, const oa_expr_operator *op, oa_expr_type type,
                             uint32_t *nodes) {
    const bool is_float = type == OA_EXPR_FLOAT;
    const oa_expr_op typed = is_float ? op->on_floats : op->on_ints;
    switch (op->rule) {
        case OA_RULE_LESS:
        case OA_RULE_EQUALITY:
            return add(typer, typed, OA_EXPR_BOOL, 2, nodes);
        case OA_RULE_GREATER:
            return add(typer, typed, OA_EXPR_BOOL, 2, (const uint32_t[]){nodes[1], nodes[0]});
        case OA_RULE_CLAMP:
            nodes[1] = add(typer, is_float ? OA_OP_FMAX : OA_OP_MAX, type, 2, nodes);
            return add(typer, is_float ? OA_OP_FMIN : OA_OP_MIN, type, 2, nodes + 1);
        case OA_RULE_CHOICE:
            return add(typer, OA_OP_SELECT, type, 3, nodes);
        case OA_RULE_TO_INT:
            return add(typer, is_float ? OA_OP_FLOAT_TO_INT : UNCHANGED, OA_EXPR_INT, 1, nodes);
        default:
            return add(typer, typed == OA_OP_COMPLEMENT && type == OA_EXPR_BOOL ? OA_OP_NOT : typed,
                       type, op->operand_count, nodes);
    }
}

oa_status oa_expr_type_operator(oa_expr_typer *typer, const oa_expr_operator *op, const char *at,
                                const oa_expr_operand *operands, uint32_t *result) {
    OA_TRY(check_operands(typer, op, at, operands));
    const oa_expr_type type = widest(typer, operands, op->operand_count, least_type(op->rule));
    uint32_t nodes[OA_EXPR_MAX_OPERANDS] = {operands[0].node};
    for (uint32_t i = op->rule == OA_RULE_CHOICE ? 1 : 0; i < op->operand_count; i++) {
        nodes[i] = oa_expr_promote(typer, operands[i].node, type);
    }
    *result = add_operator(typer, op, type, nodes);
    return OA_OK;
}

oa_status oa_expr_type_load(oa_expr_typer *typer, oa_expr_node load, const oa_expr_operand *indices,
                            uint32_t *result) {
    OA_TRY(refuse_floats(typer, indices, load.operand_count, "an index"));
    for (uint32_t i = 0; i < load.operand_count; i++) {
        load.operands[i] = oa_expr_promote(typer, indices[i].node, OA_EXPR_INT);
    }
    *result = oa_expr_graph_add(&typer->graph, load);
    return OA_OK;
}
