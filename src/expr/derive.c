#include "expr/derive.h"

#include "error.h"
#include "expr/arithmetic.h"

/* A power takes the most. */
enum { MOST_NODES_OF_A_NODE = 32 };

#define NONE UINT32_MAX

static const float LN_2 = 0.693147181F;
static const float TWO_OVER_ROOT_PI = 1.12837917F;

/* The result's derivative in a node. It counts only where the bool `is_live` is true: a branch that
 * is not taken may have an infinite slope, which a factor of 0 would turn into NaN. */
typedef struct adjoint {
    uint32_t value; /* NONE if the result does not depend on the node */
    uint32_t is_live;
} adjoint;

typedef struct deriving {
    oa_expr_graph graph;
    adjoint *adjoints;
    uint32_t always;
    uint32_t zero;
    uint32_t one;
} deriving;

static uint32_t constant(deriving *d, oa_expr_type type, int32_t word) {
    return oa_expr_graph_add(&d->graph, (oa_expr_node){OA_OP_CONSTANT, type, word});
}

static uint32_t real(deriving *d, float value) {
    return constant(d, OA_EXPR_FLOAT, oa_expr_word(value));
}

static uint32_t unary(deriving *d, oa_expr_op op, uint32_t x) {
    const oa_expr_type type = op == OA_OP_NOT ? OA_EXPR_BOOL : OA_EXPR_FLOAT;
    return oa_expr_graph_add(&d->graph,
                             (oa_expr_node){op, type, .operand_count = 1, .operands = {x}});
}

static uint32_t binary(deriving *d, oa_expr_op op, uint32_t x, uint32_t y) {
    return oa_expr_graph_add(
        &d->graph, (oa_expr_node){op, OA_EXPR_FLOAT, .operand_count = 2, .operands = {x, y}});
}

static uint32_t test(deriving *d, oa_expr_op op, uint32_t x, uint32_t y) {
    return oa_expr_graph_add(
        &d->graph, (oa_expr_node){op, OA_EXPR_BOOL, .operand_count = 2, .operands = {x, y}});
}

static uint32_t ternary(deriving *d, oa_expr_op op, int32_t payload, uint32_t x, uint32_t y,
                        uint32_t z) {
    return oa_expr_graph_add(&d->graph, (oa_expr_node){op, OA_EXPR_FLOAT, payload,
                                                       .operand_count = 3, .operands = {x, y, z}});
}

static uint32_t times(deriving *d, uint32_t x, uint32_t y) {
    return x == d->one ? y : binary(d, OA_OP_FMULTIPLY, x, y);
}

static uint32_t settled(deriving *d, adjoint a) {
    if (a.value == NONE) {
        return d->zero;
    }
    return a.is_live == d->always ? a.value
                                  : ternary(d, OA_OP_SELECT, 0, a.is_live, a.value, d->zero);
}

static adjoint only_if(deriving *d, adjoint a, uint32_t condition) {
    a.is_live = a.is_live == d->always ? condition : test(d, OA_OP_AND, a.is_live, condition);
    return a;
}

static void add_to(deriving *d, uint32_t node, adjoint more) {
    adjoint *sum = &d->adjoints[node];
    if (sum->value == NONE) {
        *sum = more;
        return;
    }
    const bool is_always = sum->is_live == d->always || more.is_live == d->always;
    const uint32_t before = settled(d, *sum);
    sum->value = binary(d, OA_OP_FADD, before, settled(d, more));
    sum->is_live = is_always ? d->always : test(d, OA_OP_OR, sum->is_live, more.is_live);
}

static void pass_on(deriving *d, uint32_t node, adjoint a, uint32_t slope) {
    add_to(d, node, (adjoint){times(d, a.value, slope), a.is_live});
}

/* Of a function of x with the value r, or NONE if it is flat. */
static uint32_t slope_of_function(deriving *d, oa_expr_op op, uint32_t x, uint32_t r) {
    switch (op) {
        case OA_OP_FNEGATE:
            return real(d, -1);
        case OA_OP_FABS: {
            const uint32_t below = unary(d, OA_OP_INT_TO_FLOAT, test(d, OA_OP_FLESS, x, d->zero));
            const uint32_t above = unary(d, OA_OP_INT_TO_FLOAT, test(d, OA_OP_FLESS, d->zero, x));
            return binary(d, OA_OP_FSUBTRACT, above, below);
        }
        case OA_OP_EXP:
            return r;
        case OA_OP_EXP2:
            return times(d, r, real(d, LN_2));
        case OA_OP_LOG:
            return binary(d, OA_OP_FDIVIDE, d->one, x);
        case OA_OP_LOG2:
            return binary(d, OA_OP_FDIVIDE, real(d, 1 / LN_2), x);
        case OA_OP_SQRT:
            return binary(d, OA_OP_FDIVIDE, real(d, 0.5F), r);
        case OA_OP_TANH:
            return binary(d, OA_OP_FSUBTRACT, d->one, times(d, r, r));
        case OA_OP_SIGMOID:
            return times(d, r, binary(d, OA_OP_FSUBTRACT, d->one, r));
        case OA_OP_ERF: {
            const uint32_t bell = unary(d, OA_OP_EXP, unary(d, OA_OP_FNEGATE, times(d, x, x)));
            return times(d, bell, real(d, TWO_OVER_ROOT_PI));
        }
        case OA_OP_SIN:
            return unary(d, OA_OP_COS, x);
        case OA_OP_COS:
            return unary(d, OA_OP_FNEGATE, unary(d, OA_OP_SIN, x));
        default:
            return NONE;
    }
}

static void derive_power(deriving *d, adjoint a, uint32_t x, uint32_t y, uint32_t r) {
    const uint32_t lower_power = binary(d, OA_OP_POW, x, binary(d, OA_OP_FSUBTRACT, y, d->one));
    const uint32_t in_base = times(d, lower_power, y);
    pass_on(d, x, only_if(d, a, test(d, OA_OP_FNOT_EQUAL, y, d->zero)), in_base);
    const uint32_t in_exponent = times(d, r, unary(d, OA_OP_LOG, x));
    pass_on(d, y, only_if(d, a, test(d, OA_OP_FNOT_EQUAL, x, d->zero)), in_exponent);
}

static void derive_choice(deriving *d, adjoint a, uint32_t condition, uint32_t x, uint32_t y) {
    add_to(d, x, only_if(d, a, condition));
    add_to(d, y, only_if(d, a, unary(d, OA_OP_NOT, condition)));
}

/* Adjoints of constants and the like are made too, and dropped when the graph is finished. */
static void derive_node(deriving *d, const oa_expr_node *node, uint32_t r) {
    const adjoint a = d->adjoints[r];
    const uint32_t x = node->operands[0];
    const uint32_t y = node->operands[1];
    switch (node->op) {
        case OA_OP_FADD:
            add_to(d, x, a);
            add_to(d, y, a);
            break;
        case OA_OP_FSUBTRACT:
            add_to(d, x, a);
            pass_on(d, y, a, real(d, -1));
            break;
        case OA_OP_FMULTIPLY:
            pass_on(d, x, a, y);
            pass_on(d, y, a, x);
            break;
        case OA_OP_FDIVIDE: {
            const adjoint over_y = {binary(d, OA_OP_FDIVIDE, a.value, y), a.is_live};
            add_to(d, x, over_y);
            pass_on(d, y, over_y, unary(d, OA_OP_FNEGATE, r));
            break;
        }
        case OA_OP_FMODULO:
            add_to(d, x, a);
            pass_on(d, y, a, unary(d, OA_OP_FNEGATE, binary(d, OA_OP_FFLOOR_DIVIDE, x, y)));
            break;
        case OA_OP_FMIN:
        case OA_OP_FMAX: {
            /* A tie goes to x, so that clamp passes a gradient at its bounds. */
            const uint32_t loses =
                node->op == OA_OP_FMIN ? test(d, OA_OP_FLESS, y, x) : test(d, OA_OP_FLESS, x, y);
            derive_choice(d, a, test(d, OA_OP_OR, loses, test(d, OA_OP_FNOT_EQUAL, x, x)), y, x);
            break;
        }
        case OA_OP_SELECT:
            derive_choice(d, a, x, y, node->operands[2]);
            break;
        case OA_OP_POW:
            derive_power(d, a, x, y, r);
            break;
        default: {
            const uint32_t slope = slope_of_function(d, node->op, x, r);
            if (slope != NONE) {
                pass_on(d, x, a, slope);
            }
        }
    }
}

static oa_expr derive_all(deriving *d, const oa_score *score) {
    const oa_expr *written = &score->written;
    const uint32_t result = written->count - 1;
    for (uint32_t at = 0; at < written->count; at++) {
        oa_expr_graph_add(&d->graph,
                          written->nodes[at]); /* they are distinct, so it stays at `at` */
        d->adjoints[at].value = NONE;
    }
    d->always = constant(d, OA_EXPR_BOOL, 1);
    d->zero = real(d, 0);
    d->one = real(d, 1);
    d->adjoints[result] = (adjoint){d->one, d->always};

    uint32_t slope = d->zero;
    uint32_t gradients = d->zero;
    for (uint32_t at = written->count; at-- > 0;) {
        const oa_expr_node *node = &written->nodes[at];
        if (d->adjoints[at].value == NONE) {
            continue;
        }
        if (node->op == OA_OP_VARIABLE) {
            slope = settled(d, d->adjoints[at]);
        } else if (node->op == OA_OP_LOAD && score->slots[node->payload].gradient_word != 0) {
            gradients = ternary(d, OA_OP_GRADIENT, node->payload, at, settled(d, d->adjoints[at]),
                                gradients);
        } else {
            derive_node(d, node, at);
        }
    }
    return oa_expr_graph_finish(&d->graph, ternary(d, OA_OP_SLOPES, 0, result, slope, gradients));
}

oa_status oa_score_derive(oa_score *score, oa_error *error) {
    const size_t count = score->written.count;
    deriving d = {.adjoints =
                      oa_allocate_unzeroed(score->written.allocator, count * sizeof(adjoint))};
    if (d.adjoints == NULL) {
        return OA_NO_MEMORY(error, "an expression");
    }
    const oa_status status = oa_expr_graph_init(&d.graph, MOST_NODES_OF_A_NODE * (count + 1),
                                                score->written.allocator, error);
    if (status == OA_OK) {
        const oa_expr derived = derive_all(&d, score);
        oa_expr_free(&score->written);
        score->written = derived;
    }
    oa_expr_graph_free(&d.graph);
    oa_release(d.adjoints);
    return status;
}
