#include <inttypes.h>
#include <string.h>

#include "backward.h"
#include "error.h"

/* Keeps the count of zero.def's workgroups within 32 bits. */
#define MOST_GRADIENT_ELEMENTS (INT64_C(1) << 40)

static oa_status check_like(const oa_tensor *tensor, const char *name, oa_dtype dtype,
                            const char *dtype_source, const oa_tensor *model, oa_error *error) {
    oa_axis axes[4];
    for (int axis = 0; axis < model->rank; axis++) {
        axes[axis] = (oa_axis){model->shape[axis], "that of the tensor whose gradient it is"};
    }
    return oa_tensor_check_shape(tensor, name, dtype, dtype_source, model->rank, axes, error);
}

static oa_status check_gradient(const oa_plan *plan, const oa_backward_args *args,
                                const oa_tensor *gradient, const char *name, const oa_tensor *input,
                                oa_error *error) {
    const oa_dtype planned = plan->queries.program->structure.grad_dtype;
    OA_TRY(check_like(gradient, name, planned != OA_DTYPE_NONE ? planned : input->dtype,
                      planned != OA_DTYPE_NONE ? "the plan's grad_dtype is"
                                               : "without the plan's grad_dtype it must be",
                      input, error));
    if (args->accumulate && gradient->dtype != OA_F32) {
        return OA_INVALID(error,
                          "accumulate is set, but %s is %s: set the plan's grad_dtype to f32", name,
                          oa_dtype_name(gradient->dtype));
    }
    return OA_OK;
}

oa_status oa_backward_check_shapes(const oa_plan *plan, const oa_backward_args *args,
                                   oa_error *error) {
    const oa_forward_args *forward = args->forward;
    const bool has_keys = oa_tensor_is_given(&args->dk) || oa_tensor_is_given(&args->dv);
    const bool needs_dq = !has_keys || oa_tensor_is_given(&args->dbias) ||
                          oa_tensor_is_given(&args->dsinks) || args->score_gradient_count != 0;
    if (!oa_tensor_is_given(&forward->lse)) {
        return OA_INVALID(error, "forward.lse is missing, but backward reads it");
    }
    OA_TRY(check_like(&args->dout, "dout", forward->out.dtype, "the plan's out_dtype is",
                      &forward->out, error));
    if (oa_tensor_is_given(&args->dlse)) {
        OA_TRY(check_like(&args->dlse, "dlse", OA_F32, NULL, &forward->lse, error));
    }
    if (needs_dq || oa_tensor_is_given(&args->dq)) {
        OA_TRY(check_gradient(plan, args, &args->dq, "dq", &forward->q, error));
    }
    if (has_keys) {
        OA_TRY(check_gradient(plan, args, &args->dk, "dk", &forward->k, error));
        OA_TRY(check_gradient(plan, args, &args->dv, "dv", &forward->v, error));
    }
    return OA_OK;
}

/* ---- Gradients that atomics add to ---- */

static oa_status check_summed(const oa_tensor *gradient, const char *name, const oa_tensor *input,
                              oa_error *error) {
    OA_TRY(check_like(gradient, name, OA_F32, NULL, input, error));
    int64_t elements = 1;
    for (int axis = gradient->rank - 1; axis >= 0 && !oa_tensor_is_empty(gradient); axis--) {
        if (gradient->shape[axis] > 1 && gradient->strides[axis] != 4 * elements) {
            return OA_INVALID(error,
                              "%s.strides[%d] is %" PRId64
                              ", but the tensor must be contiguous: %" PRId64 " bytes",
                              name, axis, gradient->strides[axis], 4 * elements);
        }
        if (gradient->shape[axis] > MOST_GRADIENT_ELEMENTS / elements) {
            return OA_INVALID(error, "%s has over 2^40 elements, which is the limit", name);
        }
        elements *= gradient->shape[axis];
    }
    return OA_OK;
}

static oa_status check_bias_gradient(const oa_plan *plan, const oa_backward_args *args,
                                     const oa_extents *extents, oa_error *error) {
    const bool given = oa_tensor_is_given(&args->dbias);
    OA_TRY(oa_check_feature(given, plan->queries.program->structure.bias_gradient, "dbias",
                            "bias_gradient", error));
    if (!given) {
        return OA_OK;
    }
    OA_TRY(check_summed(&args->dbias, "dbias", &args->forward->bias, error));
    const int64_t sizes[] = {extents->batch, plan->problem.q_heads, extents->most_rows,
                             extents->most_keys};
    for (int axis = 0; axis < 4 && !plan->problem.broadcast_atomics; axis++) {
        if (args->dbias.shape[axis] < sizes[axis]) {
            return OA_INVALID(error,
                              "the bias is broadcast on axis %d, so dbias is summed in no fixed "
                              "order: set the plan's broadcast_atomics",
                              axis);
        }
    }
    return OA_OK;
}

static oa_status bind_score_gradients(const oa_score *score, const oa_backward_args *args,
                                      oa_score_values *values, oa_error *error) {
    if (args->score_gradient_count != 0) {
        OA_REQUIRE(args->score_gradients);
    }
    for (size_t i = 0; i < args->score_gradient_count; i++) {
        const oa_score_gradient *given = &args->score_gradients[i];
        OA_REQUIRE(given->name);
        uint32_t slot = 0;
        while (slot < values->count && strcmp(values->of_slot[slot]->name, given->name) != 0) {
            slot++;
        }
        if (slot == values->count || score->slots[slot].gradient_word == 0) {
            return OA_INVALID(error, "'%.64s' is not among the plan's score_gradients",
                              given->name);
        }
        if (values->gradients[slot] != NULL) {
            return OA_INVALID(error, "score_gradients has '%s' twice", given->name);
        }
        char name[OA_MAX_SCORE_NAME + 32] = "";
        oa_append(name, sizeof name, "score_gradients['%s']", given->name);
        OA_TRY(check_summed(&given->gradient, name, &values->of_slot[slot]->tensor, error));
        values->gradients[slot] = &given->gradient;
    }
    for (uint32_t slot = 0; slot < values->count; slot++) {
        if (score->slots[slot].gradient_word != 0 && values->gradients[slot] == NULL) {
            return OA_INVALID(error, "score_gradients lacks '%s', which the plan's has",
                              values->of_slot[slot]->name);
        }
    }
    return OA_OK;
}

/* ---- The rest ---- */

static oa_status check_memory(const oa_plan *plan, const oa_backward_args *args,
                              const oa_score_values *values, oa_error *error) {
    const oa_forward_args *forward = args->forward;
    const bool reads_columns = forward->mask != NULL && oa_tensor_is_given(&args->dk);
    const oa_mask_view mask = reads_columns ? *forward->mask : (oa_mask_view){0};
    const oa_operand own[] = {
        {"dout", args->dout, OA_HEAD_ROWS},
        {"dlse", args->dlse, 0},
        {"dq", args->dq, OA_HEAD_ROWS | OA_WRITTEN},
        {"dk", args->dk, OA_HEAD_ROWS | OA_WRITTEN},
        {"dv", args->dv, OA_HEAD_ROWS | OA_WRITTEN},
        {"dbias", args->dbias, OA_WRITTEN},
        {"dsinks", args->dsinks, OA_WRITTEN},
        oa_range_operand("mask.columns", mask.columns.address, mask.columns.bytes, 0),
        oa_range_operand("mask.column_runs", mask.column_runs.address, mask.column_runs.bytes, 0),
        oa_range_operand("mask.column_partials", mask.column_partials.address,
                         mask.column_partials.bytes, 0),
    };
    oa_operand all[OA_FORWARD_OPERANDS + sizeof own / sizeof *own + OA_MAX_SCORE_GRADIENTS];
    oa_forward_list_operands(forward, 0, all);
    memcpy(all + OA_FORWARD_OPERANDS, own, sizeof own);
    size_t count = OA_FORWARD_OPERANDS + sizeof own / sizeof *own;
    for (size_t i = 0; i < args->score_gradient_count; i++) {
        all[count++] =
            (oa_operand){"a score gradient", args->score_gradients[i].gradient, OA_WRITTEN};
    }
    return oa_forward_check_operands(plan, all, count, values, error);
}

oa_status oa_backward_check_contents(const oa_plan *plan, const oa_backward_args *args,
                                     const oa_extents *extents, oa_score_values *values,
                                     oa_error *error) {
    const oa_forward_args *forward = args->forward;
    OA_TRY(check_bias_gradient(plan, args, extents, error));
    OA_TRY(bind_score_gradients(plan->queries.program->score, args, values, error));
    if (oa_tensor_is_given(&args->dsinks)) {
        OA_TRY(oa_check_feature(true, plan->problem.structure.sinks, "dsinks", "sinks", error));
        OA_TRY(check_like(&args->dsinks, "dsinks", OA_F32, NULL, &forward->sinks, error));
    }
    if (forward->mask != NULL && oa_tensor_is_given(&args->dk)) {
        OA_TRY(oa_check_mask_lists(forward->mask, true, error));
    }
    return check_memory(plan, args, values, error);
}
