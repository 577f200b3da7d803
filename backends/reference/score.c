/* Like the rest of the oracle, what follows from `score` is computed in f64, though with f32's
 * range. All else has the language's exact meaning, as it has in a mask. */
#include "score.h"

#include <float.h>

#include "expr/arithmetic.h"
#include "expr/host_tensor.h"
#include "tensor.h"

/* A double holds every bool, int32 and f32 exactly. */
static double value_of(int32_t word, oa_expr_type type) {
    return type == OA_EXPR_FLOAT ? (double)oa_expr_float(word) : (double)word;
}

static double floored_remainder(double x, double y) {
    const double remainder = fmod(x, y);
    return remainder != 0 && (remainder < 0) != (y < 0) ? remainder + y : remainder;
}

static double truncated(double x) {
    return isnan(x) ? 0 : trunc(fmin(fmax(x, INT32_MIN), INT32_MAX)) + 0.0;
}

/* For an operation whose last operand is an f32. */
static double apply_in_f64(oa_expr_op op, double x, double y, double z) {
    static double (*const functions[OA_OP_COUNT])(double) = {
        [OA_OP_FLOAT_TO_INT] = truncated,
        [OA_OP_FABS] = fabs,
        [OA_OP_FLOOR] = floor,
        [OA_OP_EXP] = exp,
        [OA_OP_EXP2] = exp2,
        [OA_OP_LOG] = log,
        [OA_OP_LOG2] = log2,
        [OA_OP_SQRT] = sqrt,
        [OA_OP_TANH] = tanh,
        [OA_OP_ERF] = erf,
        [OA_OP_SIN] = sin,
        [OA_OP_COS] = cos,
    };
    /* clang-format off */
    switch (op) {
        case OA_OP_SELECT:        return x != 0 ? y : z;
        case OA_OP_FADD:          return x + y;
        case OA_OP_FSUBTRACT:     return x - y;
        case OA_OP_FMULTIPLY:     return x * y;
        case OA_OP_FDIVIDE:       return x / y;
        case OA_OP_FFLOOR_DIVIDE: return floor(x / y);
        case OA_OP_FMODULO:       return floored_remainder(x, y);
        case OA_OP_FNEGATE:       return -x;
        case OA_OP_FMIN:          return fmin(x, y);
        case OA_OP_FMAX:          return fmax(x, y);
        case OA_OP_FLESS:         return x < y;
        case OA_OP_FLESS_EQUAL:   return x <= y;
        case OA_OP_FEQUAL:        return x == y;
        case OA_OP_FNOT_EQUAL:    return x != y;
        case OA_OP_SIGMOID:       return 1 / (1 + exp(-x));
        case OA_OP_POW:           return pow(x, y);
        default:                  return functions[op](x);
    }
    /* clang-format on */
}

static double apply(const oa_expr *expr, const oa_expr_node *node, const double *values) {
    double operands[OA_EXPR_MAX_OPERANDS] = {0};
    bool takes_reals = false;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        operands[i] = values[node->operands[i]];
        takes_reals = expr->nodes[node->operands[i]].type == OA_EXPR_FLOAT;
    }
    if (takes_reals && (node->uses & OA_USES_SCORE) != 0) {
        const double value = apply_in_f64(node->op, operands[0], operands[1], operands[2]);
        return fabs(value) > FLT_MAX ? value * INFINITY : value;
    }
    int32_t words[OA_EXPR_MAX_OPERANDS] = {0};
    for (uint32_t i = 0; i < node->operand_count; i++) {
        const bool is_real = expr->nodes[node->operands[i]].type == OA_EXPR_FLOAT;
        words[i] = is_real ? oa_expr_word((float)operands[i]) : (int32_t)operands[i];
    }
    return value_of(oa_expr_apply(node->op, words[0], words[1], words[2]), node->type);
}

static int64_t offset_in(oa_tensor tensor, const oa_expr_node *node, const double *values) {
    int64_t offset = 0;
    for (uint32_t axis = 0; axis < node->operand_count; axis++) {
        const int32_t index = (int32_t)values[node->operands[axis]];
        offset += oa_expr_clamp_index(&tensor, axis, index) * tensor.strides[axis];
    }
    return offset;
}

static int32_t load(const oa_score *score, const uint32_t *words, const oa_expr_node *node,
                    const double *values) {
    const oa_tensor tensor = oa_score_read_tensor(&score->slots[node->payload], words);
    const int64_t offset = offset_in(tensor, node, values);
    int32_t word = 0;
    oa_expr_gather(&tensor, &offset, 1, &word);
    return word;
}

double oa_reference_score(const oa_score *expression, const oa_reference_lane *lane, int64_t row,
                          int64_t key, double score, double *values) {
    const double variables[OA_VARIABLE_COUNT] = {
        [OA_VARIABLE_B] = (double)lane->sequence,
        [OA_VARIABLE_H] = (double)lane->head,
        [OA_VARIABLE_Q] = (double)row,
        [OA_VARIABLE_KV] = (double)key,
        [OA_VARIABLE_Q_POS] = oa_expr_wrap((uint32_t)(row + lane->q_offset)),
        [OA_VARIABLE_KV_POS] = oa_expr_wrap((uint32_t)(key + lane->kv_offset)),
        [OA_VARIABLE_Q_FLAT] = (double)(lane->q_first + row),
        [OA_VARIABLE_KV_FLAT] = (double)(lane->kv_first + key),
        [OA_VARIABLE_SCORE] = score,
    };
    const oa_expr *expr = &expression->written;
    const uint32_t *words = lane->arguments->score_words;
    double value = 0;
    for (uint32_t at = 0; at < expr->count; at++) {
        const oa_expr_node *node = &expr->nodes[at];
        switch (node->op) {
            case OA_OP_CONSTANT:
                value = value_of(node->payload, node->type);
                break;
            case OA_OP_VARIABLE:
                value = variables[node->payload];
                break;
            case OA_OP_SCALAR:
                value = value_of(oa_expr_wrap(words[expression->slots[node->payload].first_word]),
                                 node->type);
                break;
            case OA_OP_LOAD:
                value = value_of(load(expression, words, node, values), node->type);
                break;
            case OA_OP_GRADIENT:
            case OA_OP_SLOPES:
                value = values[node->operands[0]];
                break;
            default:
                value = apply(expr, node, values);
        }
        values[at] = value;
    }
    return value;
}

double oa_reference_score_slope(const oa_score *expression, const uint32_t *words,
                                const double *values, double ds) {
    const oa_expr_node *nodes = expression->written.nodes;
    const oa_expr_node *result = oa_expr_result(&expression->written);
    for (const oa_expr_node *node = &nodes[result->operands[2]]; node->op == OA_OP_GRADIENT;
         node = &nodes[node->operands[2]]) {
        const oa_score_slot slot = oa_score_gradient_slot(&expression->slots[node->payload]);
        const oa_tensor gradient = oa_score_read_tensor(&slot, words);
        const int64_t offset = offset_in(gradient, &nodes[node->operands[0]], values);
        float *sum = oa_host_pointer(gradient.address + (uint64_t)offset);
        *sum = (float)(*sum + ds * values[node->operands[1]]);
    }
    return values[result->operands[1]];
}
