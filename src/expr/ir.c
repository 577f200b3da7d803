#include "expr/ir.h"

#include <string.h>

#include "error.h"

void oa_expr_free(oa_expr *expr) {
    oa_release(expr->nodes);
    *expr = (oa_expr){0};
}

const char *oa_expr_type_name(oa_expr_type type) {
    return type == OA_EXPR_BOOL ? "bool" : type == OA_EXPR_INT ? "int32" : "f32";
}

oa_status oa_expr_graph_init(oa_expr_graph *graph, size_t max_nodes, const oa_allocator *allocator,
                             oa_error *error) {
    *graph = (oa_expr_graph){
        .expr.nodes = oa_allocate_unzeroed(allocator, max_nodes * sizeof(oa_expr_node)),
        .expr.allocator = allocator,
        .slots = oa_allocate(allocator, 2 * max_nodes, sizeof(uint32_t)),
        .slot_count = 2 * max_nodes,
    };
    if (graph->expr.nodes == NULL || graph->slots == NULL) {
        return OA_NO_MEMORY(error, "an expression");
    }
    return OA_OK;
}

void oa_expr_graph_free(oa_expr_graph *graph) {
    oa_expr_free(&graph->expr);
    oa_release(graph->slots);
}

static uint32_t uses_of(const oa_expr *expr, const oa_expr_node *node) {
    static const uint32_t variables[OA_VARIABLE_COUNT] = {
        [OA_VARIABLE_B] = OA_USES_BATCH,      [OA_VARIABLE_H] = OA_USES_HEAD,
        [OA_VARIABLE_Q] = OA_USES_QUERY,      [OA_VARIABLE_KV] = OA_USES_KEY,
        [OA_VARIABLE_Q_POS] = OA_USES_QUERY,  [OA_VARIABLE_KV_POS] = OA_USES_KEY,
        [OA_VARIABLE_Q_FLAT] = OA_USES_QUERY, [OA_VARIABLE_KV_FLAT] = OA_USES_KEY,
        [OA_VARIABLE_SCORE] = OA_USES_SCORE,
    };
    uint32_t uses = node->op == OA_OP_VARIABLE ? variables[node->payload] : 0;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        uses |= expr->nodes[node->operands[i]].uses;
    }
    return uses;
}

static size_t hash_node(const oa_expr_node *node) {
    const uint64_t odd = UINT64_C(0x9E3779B97F4A7C15);
    uint64_t hash = ((uint64_t)node->op << 32 | (uint32_t)node->payload) * odd;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        hash = (hash ^ hash >> 32 ^ node->operands[i]) * odd;
    }
    return (size_t)(hash >> 32);
}

static bool are_equal(const oa_expr_node *a, const oa_expr_node *b) {
    return a->op == b->op && a->type == b->type && a->payload == b->payload &&
           memcmp(a->operands, b->operands, sizeof a->operands) == 0;
}

uint32_t oa_expr_graph_add(oa_expr_graph *graph, oa_expr_node node) {
    oa_expr *expr = &graph->expr;
    node.uses |= uses_of(expr, &node);
    for (size_t probe = hash_node(&node);; probe++) {
        uint32_t *slot = &graph->slots[probe % graph->slot_count];
        if (*slot == 0) {
            expr->nodes[expr->count++] = node;
            *slot = expr->count;
        }
        if (are_equal(&expr->nodes[*slot - 1], &node)) {
            return *slot - 1;
        }
    }
}

oa_expr oa_expr_graph_finish(oa_expr_graph *graph, uint32_t result) {
    oa_expr_node *nodes = graph->expr.nodes;
    /* The slots first mark the needed nodes, and then hold their new indices. */
    uint32_t *places = memset(graph->slots, 0, graph->expr.count * sizeof(uint32_t));
    places[result] = 1;
    for (uint32_t at = result + 1; at-- > 0;) {
        for (uint32_t i = 0; places[at] != 0 && i < nodes[at].operand_count; i++) {
            places[nodes[at].operands[i]] = 1;
        }
    }
    oa_expr kept = {.nodes = nodes, .allocator = graph->expr.allocator};
    for (uint32_t at = 0; at <= result; at++) {
        if (places[at] != 0) {
            oa_expr_node node = nodes[at];
            for (uint32_t i = 0; i < node.operand_count; i++) {
                node.operands[i] = places[node.operands[i]];
            }
            places[at] = kept.count;
            nodes[kept.count++] = node;
        }
    }
    graph->expr = (oa_expr){0};
    return kept;
}
