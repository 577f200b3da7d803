/* Masks from expressions. Batches and heads that must be alike are evaluated once. */
#include "mask/from_expr.h"

#include "error.h"
#include "expr/inputs.h"
#include "expr/parser.h"
#include "tensor.h"

static bool uses_variable(const oa_expr *expr, oa_expr_variable variable) {
    for (uint32_t i = 0; i < expr->count; i++) {
        if (expr->nodes[i].op == OA_OP_VARIABLE && expr->nodes[i].payload == (int32_t)variable) {
            return true;
        }
    }
    return false;
}

static bool sequences_differ(const oa_mask_shape *shape, const oa_expr *expr) {
    if (uses_variable(expr, OA_VARIABLE_B)) {
        return true;
    }
    const bool uses_q_pos = uses_variable(expr, OA_VARIABLE_Q_POS);
    const bool uses_kv_pos = uses_variable(expr, OA_VARIABLE_KV_POS);
    const bool are_given =
        oa_tensor_is_given(&shape->q_offsets) || oa_tensor_is_given(&shape->kv_offsets);
    for (int64_t b = 1; are_given && shape->q_len > 0 && b < shape->batch; b++) {
        if ((uses_q_pos && oa_mask_q_offset(shape, b) != oa_mask_q_offset(shape, 0)) ||
            (uses_kv_pos && oa_mask_kv_offset(shape, b) != oa_mask_kv_offset(shape, 0))) {
            return true;
        }
    }
    return false;
}

static oa_status build(const oa_mask_shape *shape, const oa_expr_binding *binding, oa_mask **mask,
                       oa_error *error) {
    OA_TRY(oa_expr_check_values(binding->inputs, binding->input_count, error));
    OA_TRY(oa_mask_check_budget(shape, (oa_mask_counts){0}, error));
    oa_mask_shape distinct = *shape;
    distinct.batch = sequences_differ(shape, binding->expr) ? shape->batch : 1;
    distinct.heads = uses_variable(binding->expr, OA_VARIABLE_H) ? shape->heads : 1;
    distinct.row_count = (uint32_t)(distinct.batch * distinct.heads * shape->rows_per_head);
    oa_mask *made = NULL;
    OA_TRY(oa_mask_evaluate(&distinct, binding, &made, error));
    const oa_status status = oa_mask_repeat(made, shape, error);
    if (status != OA_OK) {
        oa_mask_destroy(made);
        return status;
    }
    *mask = made;
    return OA_OK;
}

oa_status oa_mask_from_expr(const oa_mask_desc *desc, const char *text, const oa_expr_input *inputs,
                            size_t input_count, oa_mask **mask, oa_error *error) {
    OA_REQUIRE(mask);
    *mask = NULL;
    oa_mask_shape shape;
    OA_TRY(oa_mask_shape_read(desc, &shape, error));
    oa_expr expr;
    OA_TRY(
        oa_expr_parse(text, OA_EXPR_FOR_MASK, inputs, input_count, &shape.allocator, &expr, error));
    const oa_expr_binding binding = {&expr, inputs, input_count};
    const oa_status status = build(&shape, &binding, mask, error);
    oa_expr_free(&expr);
    return status;
}
