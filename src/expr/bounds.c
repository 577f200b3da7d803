#include "expr/bounds.h"

#include "error.h"
#include "expr/inputs.h"
#include "tensor.h"

enum { AXIS_SETS = 1 << OA_EXPR_MAX_OPERANDS };

static uint32_t long_axes_of(const oa_expr *expr, const oa_expr_node *load) {
    uint32_t axes = 0;
    for (uint32_t i = 0; i < load->operand_count; i++) {
        const uint32_t uses = expr->nodes[load->operands[i]].uses;
        axes |= (uint32_t)((uses & (OA_USES_QUERY | OA_USES_KEY)) != 0) << i;
    }
    return axes;
}

static oa_expr_summary **summary_of(const oa_expr_bounds *bounds, const oa_expr_node *load) {
    return &bounds->summaries[(size_t)load->payload * AXIS_SETS +
                              long_axes_of(bounds->binding.expr, load)];
}

int32_t oa_expr_variable_at(const oa_expr_bounds *bounds, oa_expr_variable variable, int32_t q,
                            int32_t kv) {
    switch (variable) {
        case OA_VARIABLE_B:
            return bounds->region.batch;
        case OA_VARIABLE_H:
            return bounds->region.head;
        case OA_VARIABLE_Q_POS:
            return oa_expr_wrap((uint32_t)q + (uint32_t)bounds->region.q_offset);
        case OA_VARIABLE_KV_POS:
            return oa_expr_wrap((uint32_t)kv + (uint32_t)bounds->region.kv_offset);
        case OA_VARIABLE_Q:
        case OA_VARIABLE_Q_FLAT:
            return q;
        default:
            return kv;
    }
}

static oa_interval bound_variable(const oa_expr_bounds *bounds, oa_expr_variable variable) {
    if (variable == OA_VARIABLE_SCORE) {
        return oa_interval_any_float();
    }
    const oa_expr_region *region = &bounds->region;
    const int32_t first = oa_expr_variable_at(bounds, variable, region->q.low, region->kv.low);
    const int32_t last = oa_expr_variable_at(bounds, variable, region->q.high, region->kv.high);
    return first <= last ? oa_interval_of_ints(first, last)
                         : oa_interval_of_ints(INT32_MIN, INT32_MAX);
}

static oa_interval bound_load(const oa_expr_bounds *bounds, const oa_expr_node *load) {
    oa_expr_extent box[OA_EXPR_MAX_OPERANDS] = {{0}};
    for (uint32_t i = 0; i < load->operand_count; i++) {
        const oa_interval *index = &bounds->intervals[load->operands[i]];
        box[i] = (oa_expr_extent){(int32_t)index->low, (int32_t)index->high};
    }
    const oa_expr_extent keys = oa_expr_summary_find(*summary_of(bounds, load), box);
    if (load->type != OA_EXPR_FLOAT) {
        return oa_interval_of_ints(keys.low, keys.high);
    }
    if (keys.low == keys.high) {
        return oa_interval_constant(OA_EXPR_FLOAT, oa_expr_float_key(keys.low));
    }
    return oa_interval_of_floats(oa_expr_float(oa_expr_float_key(keys.low)),
                                 oa_expr_float(oa_expr_float_key(keys.high)), false);
}

static oa_interval bound_node(const oa_expr_bounds *bounds, const oa_expr_node *node) {
    const oa_interval *intervals = bounds->intervals;
    switch (node->op) {
        case OA_OP_CONSTANT:
            return oa_interval_constant(node->type, node->payload);
        case OA_OP_VARIABLE:
            return bound_variable(bounds, (oa_expr_variable)node->payload);
        case OA_OP_SCALAR:
            return oa_interval_constant(
                node->type, oa_expr_scalar_word(&bounds->binding.inputs[node->payload]));
        case OA_OP_LOAD:
            return bound_load(bounds, node);
        default:
            /* An operation with one operand gets it twice, so that both have its type. */
            return oa_interval_apply(node, &intervals[node->operands[0]],
                                     &intervals[node->operands[node->operand_count > 1]],
                                     &intervals[node->operands[2]]);
    }
}

static oa_status summarise(oa_expr_bounds *bounds, const oa_expr_node *load, oa_error *error) {
    const oa_expr_input *input = &bounds->binding.inputs[load->payload];
    if (oa_tensor_is_empty(&input->tensor)) {
        return OA_INVALID(error,
                          "tensor '%.64s' is empty, so there is no element to clamp an index to",
                          input->name);
    }
    oa_expr_summary **summary = summary_of(bounds, load);
    if (*summary != NULL) {
        return OA_OK;
    }
    return oa_expr_summary_create(input, long_axes_of(bounds->binding.expr, load),
                                  bounds->binding.expr->allocator, summary, error);
}

oa_status oa_expr_bounds_init(oa_expr_bounds *bounds, const oa_expr_binding *binding,
                              oa_error *error) {
    const oa_expr *expr = binding->expr;
    *bounds = (oa_expr_bounds){
        .binding = *binding,
        .intervals = oa_allocate(expr->allocator, expr->count, sizeof(oa_interval)),
        .summaries = oa_allocate(expr->allocator, binding->input_count * AXIS_SETS + 1,
                                 sizeof(oa_expr_summary *)),
    };
    if (bounds->intervals == NULL || bounds->summaries == NULL) {
        return OA_NO_MEMORY(error, "an expression's bounds");
    }
    for (uint32_t i = 0; i < expr->count; i++) {
        if (expr->nodes[i].op == OA_OP_LOAD) {
            OA_TRY(summarise(bounds, &expr->nodes[i], error));
        }
        bounds->intervals[i] = bound_node(bounds, &expr->nodes[i]);
    }
    return OA_OK;
}

void oa_expr_bounds_free(oa_expr_bounds *bounds) {
    for (size_t i = 0; bounds->summaries != NULL && i < bounds->binding.input_count * AXIS_SETS;
         i++) {
        oa_expr_summary_destroy(bounds->summaries[i]);
    }
    oa_release(bounds->summaries);
    oa_release(bounds->intervals);
}

static bool differ(oa_expr_extent a, oa_expr_extent b) {
    return a.low != b.low || a.high != b.high;
}

oa_interval oa_expr_bound(oa_expr_bounds *bounds, const oa_expr_region *region) {
    const oa_expr *expr = bounds->binding.expr;
    const oa_expr_region *latest = &bounds->region;
    const bool rows_differ = differ(region->q, latest->q) || region->q_offset != latest->q_offset;
    const bool keys_differ =
        differ(region->kv, latest->kv) || region->kv_offset != latest->kv_offset;
    const uint32_t changed = (region->batch != latest->batch ? OA_USES_BATCH : 0U) |
                             (region->head != latest->head ? OA_USES_HEAD : 0U) |
                             (rows_differ ? OA_USES_QUERY : 0U) | (keys_differ ? OA_USES_KEY : 0U);
    bounds->region = *region;
    for (uint32_t i = 0; i < expr->count; i++) {
        if ((expr->nodes[i].uses & changed) != 0) {
            bounds->intervals[i] = bound_node(bounds, &expr->nodes[i]);
        }
    }
    return bounds->intervals[expr->count - 1];
}
