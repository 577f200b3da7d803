#include "score_inputs.h"

#include <string.h>

#include "error.h"
#include "expr/inputs.h"
#include "tensor.h"

static oa_status copy_names(const oa_plan_desc *desc, oa_score_names *names, oa_error *error) {
    for (names->count = 0; names->count < desc->score_input_count; names->count++) {
        const char *name = desc->score_inputs[names->count].name;
        const size_t length = strlen(name);
        if (length > OA_MAX_SCORE_NAME) {
            return OA_INVALID(error,
                              "inputs[%zu].name has %zu characters; the limit, OA_MAX_SCORE_NAME, "
                              "is %d",
                              names->count, length, OA_MAX_SCORE_NAME);
        }
        memcpy(names->names[names->count], name, length + 1);
    }
    return OA_OK;
}

static size_t find_name(const oa_score_names *names, const char *name) {
    size_t index = 0;
    while (index < names->count && strcmp(names->names[index], name) != 0) {
        index++;
    }
    return index;
}

static oa_status find_gradient_slots(const oa_plan_desc *desc, const oa_score_names *names,
                                     uint32_t *slots, oa_error *error) {
    for (size_t i = 0; i < desc->score_gradient_count; i++) {
        OA_REQUIRE(desc->score_gradients[i]);
        const char *name = desc->score_gradients[i];
        const size_t index = find_name(names, name);
        if (index == names->count || names->slots[index] == OA_UNUSED_INPUT) {
            return OA_INVALID(
                error, "score_gradients has '%.64s', which the expression does not use", name);
        }
        const oa_expr_input *input = &desc->score_inputs[index];
        if (oa_expr_input_is_scalar(input) || oa_expr_input_type(input) != OA_EXPR_FLOAT) {
            return OA_INVALID(error,
                              "score_gradients has '%s', which is not a tensor of floats; a "
                              "tensor of rank 0 stands for a scalar",
                              name);
        }
        *slots |= 1U << names->slots[index];
    }
    return OA_OK;
}

static oa_status differentiate(const oa_plan_desc *desc, oa_gradients kernel, oa_score *score,
                               const oa_score_names *names, oa_error *error) {
    uint32_t slots = 0;
    OA_TRY(find_gradient_slots(desc, names, &slots, error));
    return oa_score_differentiate(score, kernel == OA_QUERY_GRADIENTS ? slots : 0, error);
}

oa_status oa_score_from_desc(const oa_plan_desc *desc, oa_gradients kernel,
                             const oa_allocator *allocator, oa_score **score, oa_score_names *names,
                             oa_error *error) {
    *score = NULL;
    names->count = 0;
    if (desc->score == NULL) {
        return desc->score_input_count == 0
                   ? OA_OK
                   : OA_INVALID(error, "score_inputs is given, but score is not");
    }
    const bool comes_first = kernel == OA_NO_GRADIENTS && !desc->softcap && !desc->alibi &&
                             desc->bias_dtype == OA_DTYPE_NONE;
    oa_error reason = {0};
    oa_status status = oa_score_create(desc->score, desc->score_inputs, desc->score_input_count,
                                       comes_first, allocator, score, names->slots, &reason);
    if (status == OA_OK) {
        status = copy_names(desc, names, &reason);
    }
    if (status == OA_OK && kernel != OA_NO_GRADIENTS) {
        status = differentiate(desc, kernel, *score, names, &reason);
    }
    if (status != OA_OK) {
        oa_score_destroy(*score);
        *score = NULL;
        return OA_FAIL(error, status, "score: %s", reason.message);
    }
    return OA_OK;
}

/* ---- Calls ---- */

static void describe(char *text, size_t capacity, oa_dtype dtype, int32_t rank) {
    if (rank == OA_SCALAR_RANK) {
        oa_append(text, capacity, "a scalar of %s", oa_dtype_name(dtype));
    } else {
        oa_append(text, capacity, "a tensor of %s with rank %d", oa_dtype_name(dtype), rank);
    }
}

static oa_status check_value(const oa_score_slot *slot, const oa_expr_input *input, bool has_scores,
                             oa_error *error) {
    const bool is_scalar = oa_expr_input_is_scalar(input);
    const oa_dtype dtype = is_scalar ? input->scalar_dtype : input->tensor.dtype;
    const int32_t rank = is_scalar ? OA_SCALAR_RANK : input->tensor.rank;
    if (dtype != slot->dtype || rank != slot->rank) {
        char given[48] = "";
        char planned[48] = "";
        describe(given, sizeof given, dtype, rank);
        describe(planned, sizeof planned, slot->dtype, slot->rank);
        return OA_INVALID(error, "'%s' is %s, but the plan declares %s", input->name, given,
                          planned);
    }
    OA_TRY(oa_expr_check_values(input, 1, error));
    if (!is_scalar && has_scores && oa_tensor_is_empty(&input->tensor)) {
        return OA_INVALID(error, "tensor '%s' is empty, but the expression reads it", input->name);
    }
    return OA_OK;
}

static oa_status bind(const oa_score *score, const oa_score_names *names,
                      const oa_forward_args *args, oa_score_values *values, oa_error *error) {
    if (args->score_input_count > names->count) {
        return OA_INVALID(error, "score_input_count is %zu, but the plan's is %zu",
                          args->score_input_count, names->count);
    }
    OA_TRY(oa_expr_check_declarations(args->score_inputs, args->score_input_count, error));
    const oa_expr_input *given[OA_MAX_SCORE_INPUTS] = {0};
    for (size_t i = 0; i < args->score_input_count; i++) {
        const oa_expr_input *input = &args->score_inputs[i];
        const size_t index = find_name(names, input->name);
        if (index == names->count) {
            return OA_INVALID(error, "'%.64s' is not among the plan's score_inputs", input->name);
        }
        if (given[index] != NULL) {
            return OA_INVALID(error, "'%s' is given twice", input->name);
        }
        given[index] = input;
    }
    const bool has_scores = !oa_tensor_is_empty(&args->q) && !oa_tensor_is_empty(&args->k);
    for (size_t i = 0; i < names->count; i++) {
        const int32_t slot = names->slots[i];
        if (slot == OA_UNUSED_INPUT) {
            continue;
        }
        if (given[i] == NULL) {
            return OA_INVALID(error, "'%s' is missing, but the plan's score uses it",
                              names->names[i]);
        }
        OA_TRY(check_value(&score->slots[slot], given[i], has_scores, error));
        values->of_slot[slot] = given[i];
        values->gradients[slot] = NULL;
    }
    values->count = score->slot_count;
    return OA_OK;
}

oa_status oa_score_bind(const oa_score *score, const oa_score_names *names,
                        const oa_forward_args *args, oa_score_values *values, oa_error *error) {
    values->count = 0;
    if (score == NULL) {
        return args->score_input_count == 0
                   ? OA_OK
                   : OA_INVALID(
                         error,
                         "score_inputs is given, but the plan has none: set the plan's score");
    }
    oa_error reason;
    const oa_status status = bind(score, names, args, values, &reason);
    return status == OA_OK ? OA_OK : OA_FAIL(error, status, "score_inputs: %s", reason.message);
}
