#include "expr/inputs.h"

#include <stdio.h>

#include "error.h"
#include "expr/arithmetic.h"
#include "expr/lexer.h"
#include "tensor.h"

static oa_status check_scalar_declaration(const oa_expr_input *input, oa_error *error) {
    const oa_dtype dtype = input->scalar_dtype;
    if (oa_tensor_is_given(&input->tensor)) {
        return OA_INVALID(error, "input '%.64s' has both a scalar_dtype and a tensor; give one",
                          input->name);
    }
    if (dtype != OA_BOOL && dtype != OA_I32 && dtype != OA_F32) {
        return OA_INVALID(error, "input '%.64s' has scalar_dtype %s; it must be bool, i32 or f32",
                          input->name, oa_dtype_name(dtype));
    }
    return OA_OK;
}

static oa_status check_tensor_declaration(const oa_expr_input *input, oa_error *error) {
    const oa_tensor *tensor = &input->tensor;
    if (!oa_tensor_is_given(tensor)) {
        return OA_INVALID(error, "input '%.64s' has neither a scalar_dtype nor a tensor",
                          input->name);
    }
    if (oa_dtype_bytes(tensor->dtype, 1) == 0 || tensor->dtype == OA_Q8_0 ||
        tensor->dtype == OA_Q4_0) {
        return OA_INVALID(error,
                          "tensor '%.64s' has dtype %s; it must be a bool, integer or float type",
                          input->name, oa_dtype_name(tensor->dtype));
    }
    if (tensor->rank < 0 || tensor->rank > OA_EXPR_MAX_OPERANDS) {
        return OA_INVALID(error, "tensor '%.64s' has rank %d; it must be 0 to %d", input->name,
                          tensor->rank, OA_EXPR_MAX_OPERANDS);
    }
    return OA_OK;
}

oa_status oa_expr_check_declarations(const oa_expr_input *inputs, size_t count, oa_error *error) {
    if (count > OA_EXPR_MAX_INPUTS) {
        return OA_INVALID(error, "input_count is %zu; the limit is %d", count, OA_EXPR_MAX_INPUTS);
    }
    for (size_t i = 0; i < count; i++) {
        OA_REQUIRE(inputs);
        const char *name = inputs[i].name;
        if (name == NULL) {
            return OA_INVALID(error, "inputs[%zu].name is NULL", i);
        }
        if (name[0] == '\0' || name[oa_expr_name_length(name)] != '\0') {
            return OA_INVALID(error,
                              "inputs[%zu].name is '%.64s'; it must be a letter or '_', then "
                              "letters, digits or '_'",
                              i, name);
        }
        OA_TRY(oa_expr_input_is_scalar(&inputs[i]) ? check_scalar_declaration(&inputs[i], error)
                                                   : check_tensor_declaration(&inputs[i], error));
    }
    return OA_OK;
}

static oa_status check_scalar(const oa_expr_input *input, oa_error *error) {
    const double value = input->scalar;
    const bool is_int32 = value >= INT32_MIN && value <= INT32_MAX && value == floor(value);
    if (input->scalar_dtype == OA_I32 && !is_int32) {
        return OA_INVALID(error,
                          "scalar '%.64s' is %.17g; it must be a whole number that fits int32",
                          input->name, value);
    }
    return OA_OK;
}

static oa_status check_tensor(const oa_expr_input *input, oa_error *error) {
    static const oa_axis any_shape[] = {{OA_ANY_SIZE}, {OA_ANY_SIZE}, {OA_ANY_SIZE}, {OA_ANY_SIZE}};
    const oa_tensor *tensor = &input->tensor;
    char name[65];
    snprintf(name, sizeof name, "%.64s", input->name);
    OA_TRY(
        oa_tensor_check_shape(tensor, name, tensor->dtype, NULL, tensor->rank, any_shape, error));
    return oa_tensor_check_memory(tensor, name, error);
}

oa_status oa_expr_check_values(const oa_expr_input *inputs, size_t count, oa_error *error) {
    for (size_t i = 0; i < count; i++) {
        OA_TRY(oa_expr_input_is_scalar(&inputs[i]) ? check_scalar(&inputs[i], error)
                                                   : check_tensor(&inputs[i], error));
    }
    return OA_OK;
}

oa_expr_type oa_expr_input_type(const oa_expr_input *input) {
    switch (oa_expr_input_is_scalar(input) ? input->scalar_dtype : input->tensor.dtype) {
        case OA_BOOL:
            return OA_EXPR_BOOL;
        case OA_F8_E4M3:
        case OA_F16:
        case OA_BF16:
        case OA_F32:
        case OA_F64:
            return OA_EXPR_FLOAT;
        default:
            return OA_EXPR_INT;
    }
}

int32_t oa_expr_scalar_word(const oa_expr_input *input) {
    switch (input->scalar_dtype) {
        case OA_BOOL:
            return input->scalar != 0;
        case OA_I32:
            return (int32_t)input->scalar;
        default:
            return oa_expr_word((float)input->scalar);
    }
}
