#include "expr/lower.h"

#include "error.h"
#include "expr/arithmetic.h"

/* A load of rank 4 takes the most. */
enum { MOST_STEPS_OF_A_NODE = 32 };

/* Far enough below 2^24 that adding any column leaves a whole number that f32 holds. */
enum { NEAR_LIMIT = 1 << 23 };

#define NONE UINT32_MAX

/* What is known about a written node. */
typedef struct note {
    uint32_t step;
    uint32_t readers;
    /* A change in its last bit could become a large one in the result, so it is left as written. */
    bool is_strict;
    /* With a slope of 1 or -1, this int32 is start + slope * column, for a start below the element
     * stage. */
    int32_t slope;
    uint32_t start;
    /* NONE, or this int32 computed in f32, which is exact where the step `is_near` is true. */
    uint32_t as_real;
    uint32_t is_near;
} note;

typedef struct lowering {
    const oa_score *score;
    note *notes;
    oa_expr_graph graph;
    uint32_t is_near; /* all that the quick form needs of a row */
} lowering;

/* ---- Where the last bit matters ---- */

static bool keeps_errors_small(const oa_expr_node *node) {
    switch (node->op) {
        case OA_OP_FADD:
        case OA_OP_FSUBTRACT:
        case OA_OP_EXP:
        case OA_OP_EXP2:
        case OA_OP_LOG:
        case OA_OP_LOG2:
        case OA_OP_POW:
        case OA_OP_SIN:
        case OA_OP_COS:
            /* These can magnify an error, but the score brings one of that size already. */
            return (node->uses & OA_USES_SCORE) != 0;
        case OA_OP_FMULTIPLY:
        case OA_OP_FDIVIDE:
        case OA_OP_FNEGATE:
        case OA_OP_FABS:
        case OA_OP_FMIN:
        case OA_OP_FMAX:
        case OA_OP_SELECT:
        case OA_OP_SQRT:
        case OA_OP_TANH:
        case OA_OP_SIGMOID:
        case OA_OP_ERF:
        case OA_OP_GRADIENT:
        case OA_OP_SLOPES:
            return true;
        default:
            return false;
    }
}

static void note_readers(const oa_expr *written, note *notes) {
    for (uint32_t at = written->count; at-- > 0;) {
        const oa_expr_node *node = &written->nodes[at];
        for (uint32_t i = 0; i < node->operand_count; i++) {
            note *operand = &notes[node->operands[i]];
            operand->readers++;
            operand->is_strict |= notes[at].is_strict || !keeps_errors_small(node);
        }
    }
}

/* ---- Steps ---- */

static const oa_expr_node *step_at(const lowering *l, uint32_t step) {
    return &l->graph.expr.nodes[step];
}

static bool is_per_element(const lowering *l, uint32_t step) {
    return oa_step_stage(step_at(l, step)) == OA_STAGE_ELEMENT;
}

static uint32_t leaf(lowering *l, oa_expr_op op, oa_expr_type type, int32_t payload,
                     uint32_t uses) {
    return oa_expr_graph_add(&l->graph, (oa_expr_node){op, type, payload, uses});
}

static uint32_t integer(lowering *l, int32_t value) {
    return leaf(l, OA_OP_CONSTANT, OA_EXPR_INT, value, 0);
}

static uint32_t real(lowering *l, float value) {
    return leaf(l, OA_OP_CONSTANT, OA_EXPR_FLOAT, oa_expr_word(value), 0);
}

static uint32_t word(lowering *l, oa_expr_type type, uint32_t index) {
    /* Only a GPU does arithmetic on addresses. */
    const uint32_t uses = type == OA_EXPR_ADDRESS ? OA_USES_QUERY : OA_USES_CALL;
    return leaf(l, OA_OP_WORD, type, (int32_t)index, uses);
}

static uint32_t column(lowering *l) { return leaf(l, OA_OP_COLUMN, OA_EXPR_INT, 0, OA_USES_KEY); }

/* Folds constants. The operations that ops.def lacks never have only those as operands. */
static uint32_t add(lowering *l, oa_expr_node node) {
    int32_t values[OA_EXPR_MAX_OPERANDS] = {0};
    for (uint32_t i = 0; i < node.operand_count; i++) {
        const oa_expr_node *operand = step_at(l, node.operands[i]);
        if (operand->op != OA_OP_CONSTANT) {
            return oa_expr_graph_add(&l->graph, node);
        }
        values[i] = operand->payload;
    }
    const int32_t value = oa_expr_apply(node.op, values[0], values[1], values[2]);
    return leaf(l, OA_OP_CONSTANT, node.type, value, 0);
}

static uint32_t unary(lowering *l, oa_expr_op op, oa_expr_type type, uint32_t x) {
    return add(l, (oa_expr_node){op, type, .operand_count = 1, .operands = {x}});
}

static uint32_t binary(lowering *l, oa_expr_op op, oa_expr_type type, uint32_t x, uint32_t y) {
    return add(l, (oa_expr_node){op, type, .operand_count = 2, .operands = {x, y}});
}

static uint32_t ternary(lowering *l, oa_expr_op op, oa_expr_type type, uint32_t x, uint32_t y,
                        uint32_t z) {
    return add(l, (oa_expr_node){op, type, .operand_count = 3, .operands = {x, y, z}});
}

static uint32_t as_written(lowering *l, const oa_expr_node *node) {
    oa_expr_node step = {.op = node->op, .type = node->type, .operand_count = node->operand_count};
    for (uint32_t i = 0; i < node->operand_count; i++) {
        step.operands[i] = l->notes[node->operands[i]].step;
    }
    return add(l, step);
}

/* ---- Loads ---- */

/* The axes that a row shares come first, so that its elements start from one address. */
static uint32_t address_of(lowering *l, const oa_expr_node *node, const oa_score_slot *slot) {
    uint32_t address = word(l, OA_EXPR_ADDRESS, slot->first_word);
    for (int per_element = 0; per_element < 2; per_element++) {
        for (uint32_t axis = 0; axis < node->operand_count; axis++) {
            uint32_t index = l->notes[node->operands[axis]].step;
            if (is_per_element(l, index) == per_element) {
                const uint32_t first = oa_score_axis_word(slot, axis);
                const uint32_t last = word(l, OA_EXPR_INT, first + OA_AXIS_LAST_INDEX);
                const uint32_t stride = word(l, OA_EXPR_ADDRESS, first + OA_AXIS_STRIDE);
                index = binary(l, OA_OP_MIN, OA_EXPR_INT, index, last);
                index = binary(l, OA_OP_MAX, OA_EXPR_INT, index, integer(l, 0));
                address = ternary(l, OA_OP_ADVANCE, OA_EXPR_ADDRESS, address, index, stride);
            }
        }
    }
    return address;
}

static uint32_t lower_load(lowering *l, const oa_expr_node *node) {
    const oa_score_slot *slot = &l->score->slots[node->payload];
    return add(l, (oa_expr_node){OA_OP_READ, node->type, (int32_t)slot->dtype, .operand_count = 1,
                                 .operands = {address_of(l, node, slot)}});
}

/* As a step, its first operand is the address to add to. */
static uint32_t lower_gradient(lowering *l, const oa_expr_node *node) {
    const oa_score_slot slot = oa_score_gradient_slot(&l->score->slots[node->payload]);
    const uint32_t address = address_of(l, &l->score->written.nodes[node->operands[0]], &slot);
    return add(
        l, (oa_expr_node){OA_OP_GRADIENT, OA_EXPR_FLOAT, .uses = OA_USES_KEY, .operand_count = 3,
                          .operands = {address, l->notes[node->operands[1]].step,
                                       l->notes[node->operands[2]].step}});
}

/* ---- Integers ---- */

/* Converting each element's distance costs three slow instructions. In f32 it is one addition. */
static void note_line(lowering *l, note *to, uint32_t start, int32_t slope) {
    const uint32_t real_start = unary(l, OA_OP_INT_TO_FLOAT, OA_EXPR_FLOAT, start);
    const uint32_t real_column = unary(l, OA_OP_INT_TO_FLOAT, OA_EXPR_FLOAT, column(l));
    const uint32_t size = unary(l, OA_OP_FABS, OA_EXPR_FLOAT, real_start);
    to->start = start;
    to->slope = slope;
    to->step = binary(l, slope > 0 ? OA_OP_ADD : OA_OP_SUBTRACT, OA_EXPR_INT, start, column(l));
    to->as_real =
        binary(l, slope > 0 ? OA_OP_FADD : OA_OP_FSUBTRACT, OA_EXPR_FLOAT, real_start, real_column);
    to->is_near = binary(l, OA_OP_FLESS, OA_EXPR_BOOL, size, real(l, NEAR_LIMIT));
}

static void lower_sum(lowering *l, const oa_expr_node *node, note *to) {
    const note *x = &l->notes[node->operands[0]];
    const note *y = &l->notes[node->operands[1]];
    if (x->slope != 0 && !is_per_element(l, y->step)) {
        note_line(l, to, binary(l, node->op, OA_EXPR_INT, x->start, y->step), x->slope);
    } else if (y->slope != 0 && !is_per_element(l, x->step)) {
        note_line(l, to, binary(l, node->op, OA_EXPR_INT, x->step, y->start),
                  node->op == OA_OP_ADD ? y->slope : -y->slope);
    } else {
        to->step = as_written(l, node);
    }
}

static void lower_sign_change(lowering *l, const oa_expr_node *node, note *to) {
    const note *x = &l->notes[node->operands[0]];
    if (node->op == OA_OP_NEGATE && x->slope != 0) {
        note_line(l, to, unary(l, OA_OP_NEGATE, OA_EXPR_INT, x->start), -x->slope);
        return;
    }
    to->step = as_written(l, node);
    if (x->as_real != NONE) {
        to->is_near = x->is_near;
        to->as_real = node->op == OA_OP_ABS /* a negated 0 would be -0 */
                          ? unary(l, OA_OP_FABS, OA_EXPR_FLOAT, x->as_real)
                          : binary(l, OA_OP_FSUBTRACT, OA_EXPR_FLOAT, real(l, 0), x->as_real);
    }
}

static uint32_t lower_conversion(lowering *l, const oa_expr_node *node) {
    const note *x = &l->notes[node->operands[0]];
    const uint32_t general = as_written(l, node);
    if (x->as_real == NONE) {
        return general;
    }
    l->is_near = binary(l, OA_OP_AND, OA_EXPR_BOOL, l->is_near, x->is_near);
    const uint32_t is_quick = leaf(l, OA_OP_IS_QUICK, OA_EXPR_BOOL, 0, OA_USES_KEY);
    return ternary(l, OA_OP_SELECT, OA_EXPR_FLOAT, is_quick, x->as_real, general);
}

static uint32_t lower_integer_division(lowering *l, const oa_expr_node *node) {
    const uint32_t x = l->notes[node->operands[0]].step;
    const oa_expr_node *y = step_at(l, l->notes[node->operands[1]].step);
    for (int32_t places = 0; y->op == OA_OP_CONSTANT && places < 31; places++) {
        if (y->payload == 1 << places) {
            return node->op == OA_OP_MODULO
                       ? binary(l, OA_OP_AND, OA_EXPR_INT, x, integer(l, y->payload - 1))
                       : binary(l, OA_OP_SHIFT_RIGHT, OA_EXPR_INT, x, integer(l, places));
        }
    }
    return as_written(l, node);
}

/* ---- Reals ---- */

/* A product of an element's value and one that the row shares has its operands in that order. */
static uint32_t product(lowering *l, uint32_t x, uint32_t y) {
    const bool swaps = is_per_element(l, y) && !is_per_element(l, x);
    return binary(l, OA_OP_FMULTIPLY, OA_EXPR_FLOAT, swaps ? y : x, swaps ? x : y);
}

/* An element's value times a factor that the row shares, which joins any that the value has. */
static uint32_t scaled(lowering *l, const note *value, uint32_t factor) {
    oa_expr_node step = *step_at(l, value->step);
    const bool has_factor = step.op == OA_OP_FMULTIPLY
                                ? !is_per_element(l, step.operands[1])
                                : step.op == OA_OP_QUARTER_TANH && value->readers == 1;
    if (!has_factor) {
        return product(l, value->step, factor);
    }
    step.operands[1] = product(l, step.operands[1], factor);
    return add(l, step);
}

static uint32_t loose_product(lowering *l, const note *x, const note *y) {
    if (is_per_element(l, x->step) && is_per_element(l, y->step)) {
        return product(l, x->step, y->step);
    }
    return is_per_element(l, x->step) ? scaled(l, x, y->step) : scaled(l, y, x->step);
}

static uint32_t loose_quotient(lowering *l, const note *x, const note *y) {
    if (is_per_element(l, y->step)) {
        return binary(l, OA_OP_ROUGH_DIVIDE, OA_EXPR_FLOAT, x->step, y->step);
    }
    return scaled(l, x, binary(l, OA_OP_FDIVIDE, OA_EXPR_FLOAT, real(l, 1), y->step));
}

static bool is_fusable(const lowering *l, uint32_t step) {
    return step_at(l, step)->op == OA_OP_FMULTIPLY && is_per_element(l, step);
}

static uint32_t negated_if(lowering *l, bool negates, uint32_t step) {
    return negates ? unary(l, OA_OP_FNEGATE, OA_EXPR_FLOAT, step) : step;
}

/* Compilers may not fuse on their own, since they might choose differently in the two forms. */
static uint32_t loose_sum(lowering *l, const oa_expr_node *node, uint32_t x, uint32_t y) {
    const bool subtracts = node->op == OA_OP_FSUBTRACT;
    if (is_fusable(l, y)) {
        const uint32_t *factors = step_at(l, y)->operands;
        return ternary(l, OA_OP_FUSED, OA_EXPR_FLOAT, factors[0],
                       negated_if(l, subtracts, factors[1]), x);
    }
    if (is_fusable(l, x)) {
        const uint32_t *factors = step_at(l, x)->operands;
        return ternary(l, OA_OP_FUSED, OA_EXPR_FLOAT, factors[0], factors[1],
                       negated_if(l, subtracts, y));
    }
    return as_written(l, node);
}

/* For an element's value that is not strict. */
static uint32_t lower_loosely(lowering *l, const oa_expr_node *node) {
    const note *x = &l->notes[node->operands[0]];
    const note *y = &l->notes[node->operands[1]];
    switch (node->op) {
        case OA_OP_FMULTIPLY:
            return loose_product(l, x, y);
        case OA_OP_FDIVIDE:
            return loose_quotient(l, x, y);
        case OA_OP_FADD:
        case OA_OP_FSUBTRACT:
            return keeps_errors_small(node) ? loose_sum(l, node, x->step, y->step)
                                            : as_written(l, node);
        case OA_OP_SQRT:
            return unary(l, OA_OP_ROUGH_SQRT, OA_EXPR_FLOAT, x->step);
        case OA_OP_TANH:
            return binary(l, OA_OP_QUARTER_TANH, OA_EXPR_FLOAT, scaled(l, x, real(l, 4)),
                          real(l, 1));
        default:
            return as_written(l, node);
    }
}

static uint32_t lower_power(lowering *l, const oa_expr_node *node) {
    const uint32_t x = l->notes[node->operands[0]].step;
    const uint32_t y = l->notes[node->operands[1]].step;
    if (y == real(l, 1)) { /* as in a square's derivative */
        return x;
    }
    return y == real(l, 2) ? product(l, x, x) : as_written(l, node);
}

/* ---- The pass ---- */

static void lower_variable(lowering *l, const oa_expr_node *node, note *to) {
    if (node->payload == OA_VARIABLE_SCORE) {
        to->step = oa_expr_graph_add(&l->graph, *node);
        if (l->score->takes_products) {
            to->step = product(l, to->step, word(l, OA_EXPR_FLOAT, OA_SCORE_SCALE_WORD));
        }
        return;
    }
    to->step = leaf(l, OA_OP_PLACE, OA_EXPR_INT, node->payload, OA_USES_QUERY);
    if (node->uses & OA_USES_KEY) {
        note_line(l, to, to->step, 1);
    }
}

static uint32_t lower_value(lowering *l, const oa_expr_node *node, bool is_strict) {
    switch (node->op) {
        case OA_OP_CONSTANT:
            return oa_expr_graph_add(&l->graph, *node);
        case OA_OP_SCALAR:
            return word(l, node->type, l->score->slots[node->payload].first_word);
        case OA_OP_LOAD:
            return lower_load(l, node);
        case OA_OP_GRADIENT:
            return lower_gradient(l, node);
        case OA_OP_SLOPES:
            return l->notes[node->operands[0]].step;
        case OA_OP_INT_TO_FLOAT:
            return lower_conversion(l, node);
        case OA_OP_FLOOR_DIVIDE:
        case OA_OP_MODULO:
            return lower_integer_division(l, node);
        case OA_OP_POW:
            return lower_power(l, node);
        default:
            return !is_strict && oa_step_stage(node) == OA_STAGE_ELEMENT ? lower_loosely(l, node)
                                                                         : as_written(l, node);
    }
}

static void lower_node(lowering *l, const oa_expr_node *node, note *to) {
    to->as_real = NONE;
    switch (node->op) {
        case OA_OP_VARIABLE:
            lower_variable(l, node, to);
            break;
        case OA_OP_ADD:
        case OA_OP_SUBTRACT:
            lower_sum(l, node, to);
            break;
        case OA_OP_NEGATE:
        case OA_OP_ABS:
            lower_sign_change(l, node, to);
            break;
        default:
            to->step = lower_value(l, node, to->is_strict);
    }
}

static oa_expr lower_all(lowering *l) {
    const oa_expr *written = &l->score->written;
    note_readers(written, l->notes);
    l->is_near = leaf(l, OA_OP_CONSTANT, OA_EXPR_BOOL, 1, 0);
    for (uint32_t at = 0; at < written->count; at++) {
        lower_node(l, &written->nodes[at], &l->notes[at]);
    }
    oa_expr_node result = {OA_OP_RESULT, OA_EXPR_FLOAT, .uses = OA_USES_KEY, .operand_count = 2,
                           .operands = {l->notes[written->count - 1].step, l->is_near}};
    const oa_expr_node *last = oa_expr_result(written);
    for (uint32_t i = 1; last->op == OA_OP_SLOPES && i < last->operand_count; i++) {
        result.operands[result.operand_count++] = l->notes[last->operands[i]].step;
    }
    return oa_expr_graph_finish(&l->graph, oa_expr_graph_add(&l->graph, result));
}

oa_status oa_score_lower(oa_score *score, oa_error *error) {
    const size_t count = score->written.count;
    lowering l = {.score = score,
                  .notes = oa_allocate(score->written.allocator, count, sizeof(note))};
    if (l.notes == NULL) {
        return OA_NO_MEMORY(error, "an expression");
    }
    const oa_status status = oa_expr_graph_init(&l.graph, MOST_STEPS_OF_A_NODE * (count + 1),
                                                score->written.allocator, error);
    if (status == OA_OK) {
        score->steps = lower_all(&l);
    }
    oa_expr_graph_free(&l.graph);
    oa_release(l.notes);
    return status;
}
