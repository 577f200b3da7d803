/* A checked expression: typed nodes, each after its operands and each distinct, with the result
 * last. A pass is a loop over them. Conversions are nodes too, so no pass needs typing rules. */
#ifndef OA_EXPR_IR_H
#define OA_EXPR_IR_H

#include "allocator.h"

/* In the order of promotion. Only the steps of lower.h have addresses. */
typedef enum oa_expr_type {
    OA_EXPR_BOOL,
    OA_EXPR_INT,
    OA_EXPR_FLOAT,
    OA_EXPR_ADDRESS
} oa_expr_type;

typedef enum oa_expr_op {
    OA_OP_CONSTANT, /* the payload is its word */
    OA_OP_VARIABLE, /* the payload is an oa_expr_variable */
    OA_OP_SCALAR,   /* the payload is an input's index */
    OA_OP_LOAD,     /* likewise, with an operand for each axis, which the load clamps */
#define OA_EXPR_OP(name, result) OA_OP_##name,
#include "expr/ops.def"
    /* Only from derive.h. Of the operands of a gradient, the first is a load from the slot that the
     * payload names, the second the result's derivative in it, and the third the gradient before.
     */
    OA_OP_GRADIENT,
    OA_OP_SLOPES, /* the result, its derivative in `score`, and the last gradient */
    /* Only in the steps of lower.h. */
    OA_OP_WORD,  /* the payload is its index among a call's words */
    OA_OP_PLACE, /* the payload is an oa_expr_variable, here at column 0 */
    OA_OP_COLUMN,
    OA_OP_IS_QUICK,
    OA_OP_ADVANCE, /* address + index * stride */
    OA_OP_READ,    /* the payload is the element's dtype */
    OA_OP_FUSED,   /* x * y + z */
    OA_OP_ROUGH_DIVIDE,
    OA_OP_ROUGH_SQRT,
    OA_OP_QUARTER_TANH, /* tanh(x / 4) * y */
    OA_OP_RESULT,       /* the score, and whether the row may take the quick form; then the rest of
                           OA_OP_SLOPES */
    OA_OP_COUNT
} oa_expr_op;

typedef enum oa_expr_variable {
    OA_VARIABLE_B,
    OA_VARIABLE_H,
    OA_VARIABLE_Q,
    OA_VARIABLE_KV,
    OA_VARIABLE_Q_POS,
    OA_VARIABLE_KV_POS,
    OA_VARIABLE_Q_FLAT,
    OA_VARIABLE_KV_FLAT,
    OA_VARIABLE_SCORE,
    OA_VARIABLE_COUNT
} oa_expr_variable;

/* Bits for what a node's value can vary with. */
enum {
    OA_USES_BATCH = 1,
    OA_USES_HEAD = 2,
    OA_USES_QUERY = 4,
    OA_USES_KEY = 8,
    OA_USES_SCORE = 16,
    OA_USES_CALL = 32 /* only in the steps of lower.h */
};

enum { OA_EXPR_MAX_OPERANDS = 4 };

typedef struct oa_expr_node {
    oa_expr_op op;
    oa_expr_type type;
    int32_t payload;
    uint32_t uses;
    uint32_t operand_count;
    uint32_t operands[OA_EXPR_MAX_OPERANDS]; /* the unused ones are 0 */
} oa_expr_node;

typedef struct oa_expr {
    oa_expr_node *nodes;
    uint32_t count;
    const oa_allocator *allocator; /* for passes over it too */
} oa_expr;

static inline const oa_expr_node *oa_expr_result(const oa_expr *expr) {
    return &expr->nodes[expr->count - 1];
}

void oa_expr_free(oa_expr *expr);

/* "bool", "int32" or "f32". */
const char *oa_expr_type_name(oa_expr_type type);

/* Collects nodes. Its room is fixed, so that adding one cannot fail. */
typedef struct oa_expr_graph {
    oa_expr expr;
    uint32_t *slots; /* open-addressed: a node's index plus 1, or 0 */
    size_t slot_count;
} oa_expr_graph;

/* The graph must be freed even if this fails. */
oa_status oa_expr_graph_init(oa_expr_graph *graph, size_t max_nodes, const oa_allocator *allocator,
                             oa_error *error);
void oa_expr_graph_free(oa_expr_graph *graph);

/* The index of the node that equals `node`, which is added if it is new. Completes `uses`. */
uint32_t oa_expr_graph_add(oa_expr_graph *graph, oa_expr_node node);

/* Hands over the nodes that `result` needs. Only freeing the graph remains. */
oa_expr oa_expr_graph_finish(oa_expr_graph *graph, uint32_t result);

#endif
