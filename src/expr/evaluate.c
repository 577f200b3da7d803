/* A node that does not vary with both row and key is evaluated once for the patch: its lanes are
 * keys, or rows if it varies with the row alone. Lanes past the patch are computed and ignored,
 * which is safe because no operation can fail. */
#include "expr/evaluate.h"

#include "error.h"
#include "expr/host_tensor.h"
#include "tensor.h"

enum { LANES = OA_EXPR_LANES, USES_BOTH = OA_USES_QUERY | OA_USES_KEY };

typedef struct node_state {
    int32_t lanes[LANES];
    int32_t rows[LANES]; /* a copy, where the lanes are rows */
    bool is_needed;
    bool is_needed_by_rows; /* by the result, or by a node that each row evaluates */
} node_state;

struct oa_expr_evaluator {
    node_state *states;
    uint32_t *row_steps; /* the nodes that each row sets, in order */
    uint32_t row_step_count;
    uint32_t lane_bits[LANES];
};

oa_status oa_expr_evaluator_create(const oa_expr *expr, oa_expr_evaluator **evaluator,
                                   oa_error *error) {
    oa_expr_evaluator *made = oa_allocate(expr->allocator, 1, sizeof *made);
    if (made != NULL) {
        made->states = oa_allocate(expr->allocator, expr->count, sizeof *made->states);
        made->row_steps = oa_allocate(expr->allocator, expr->count, sizeof *made->row_steps);
    }
    if (made == NULL || made->states == NULL || made->row_steps == NULL) {
        oa_expr_evaluator_destroy(made);
        return OA_NO_MEMORY(error, "evaluating an expression");
    }
    for (int i = 0; i < LANES; i++) {
        made->lane_bits[i] = 1U << i;
    }
    *evaluator = made;
    return OA_OK;
}

void oa_expr_evaluator_destroy(oa_expr_evaluator *evaluator) {
    if (evaluator != NULL) {
        oa_release(evaluator->states);
        oa_release(evaluator->row_steps);
        oa_release(evaluator);
    }
}

static void fill(int32_t *lanes, int32_t word) {
    for (int i = 0; i < LANES; i++) {
        lanes[i] = word;
    }
}

static void count_from(int32_t *lanes, int32_t first) {
    for (uint32_t i = 0; i < LANES; i++) {
        lanes[i] = oa_expr_wrap((uint32_t)first + i);
    }
}

static void load(const node_state *states, const oa_expr_node *node, const oa_tensor *tensor,
                 int32_t *lanes) {
    int64_t offsets[LANES] = {0};
    for (uint32_t axis = 0; axis < node->operand_count; axis++) {
        const int32_t *indices = states[node->operands[axis]].lanes;
        const int64_t stride = oa_tensor_stride(tensor, (int)axis);
        for (int i = 0; i < LANES; i++) {
            offsets[i] += oa_expr_clamp_index(tensor, axis, indices[i]) * stride;
        }
    }
    oa_expr_gather(tensor, offsets, LANES, lanes);
}

/* For a node that is not constant, so no scalar, b or h. */
static void compute(node_state *states, const oa_expr_bounds *bounds, uint32_t index) {
    const oa_expr_node *node = &bounds->binding.expr->nodes[index];
    int32_t *lanes = states[index].lanes;
    if (node->op == OA_OP_VARIABLE) {
        count_from(lanes, oa_expr_variable_at(bounds, (oa_expr_variable)node->payload,
                                              bounds->region.q.low, bounds->region.kv.low));
    } else if (node->op == OA_OP_LOAD) {
        load(states, node, &bounds->binding.inputs[node->payload].tensor, lanes);
    } else {
        oa_expr_apply_lanes(node->op, lanes, states[node->operands[0]].lanes,
                            states[node->operands[1]].lanes, states[node->operands[2]].lanes);
    }
}

static void mark_needed(node_state *states, const oa_expr_bounds *bounds) {
    const oa_expr *expr = bounds->binding.expr;
    for (uint32_t at = 0; at < expr->count; at++) {
        states[at].is_needed = at == expr->count - 1;
        states[at].is_needed_by_rows = states[at].is_needed;
    }
    for (uint32_t at = expr->count; at-- > 0;) {
        const oa_expr_node *node = &expr->nodes[at];
        if (!states[at].is_needed || bounds->intervals[at].is_constant) {
            continue;
        }
        for (uint32_t i = 0; i < node->operand_count; i++) {
            states[node->operands[i]].is_needed = true;
            states[node->operands[i]].is_needed_by_rows |= (node->uses & USES_BOTH) == USES_BOTH;
        }
    }
}

/* Evaluates what the rows share, and lists the rest. */
static void prepare_rows(oa_expr_evaluator *evaluator, const oa_expr_bounds *bounds) {
    const oa_expr *expr = bounds->binding.expr;
    evaluator->row_step_count = 0;
    for (uint32_t at = 0; at < expr->count; at++) {
        node_state *state = &evaluator->states[at];
        const uint32_t uses = expr->nodes[at].uses & USES_BOTH;
        if (!state->is_needed) {
            continue;
        }
        if (bounds->intervals[at].is_constant) {
            fill(state->lanes, bounds->intervals[at].word);
        } else if (uses == USES_BOTH) {
            evaluator->row_steps[evaluator->row_step_count++] = at;
        } else {
            compute(evaluator->states, bounds, at);
            if (uses == OA_USES_QUERY && state->is_needed_by_rows) {
                memcpy(state->rows, state->lanes, sizeof state->rows);
                evaluator->row_steps[evaluator->row_step_count++] = at;
            }
        }
    }
}

static uint32_t pack(const int32_t *lanes, const uint32_t *lane_bits) {
    uint32_t word = 0;
    for (int i = 0; i < LANES; i++) {
        word |= (0U - (uint32_t)lanes[i]) & lane_bits[i];
    }
    return word;
}

void oa_expr_evaluate(oa_expr_evaluator *evaluator, const oa_expr_bounds *bounds, uint32_t *words,
                      size_t stride) {
    const oa_expr *expr = bounds->binding.expr;
    const oa_expr_region *patch = &bounds->region;
    const uint32_t inside = UINT32_MAX >> (LANES - 1 - (patch->kv.high - patch->kv.low));
    node_state *states = evaluator->states;
    mark_needed(states, bounds);
    prepare_rows(evaluator, bounds);
    for (int32_t row = 0; row <= patch->q.high - patch->q.low; row++) {
        for (uint32_t step = 0; step < evaluator->row_step_count; step++) {
            const uint32_t at = evaluator->row_steps[step];
            if ((expr->nodes[at].uses & OA_USES_KEY) != 0) {
                compute(states, bounds, at);
            } else {
                fill(states[at].lanes, states[at].rows[row]);
            }
        }
        words[(size_t)row * stride] =
            pack(states[expr->count - 1].lanes, evaluator->lane_bits) & inside;
    }
}
