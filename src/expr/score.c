#include "expr/score.h"

#include "error.h"
#include "expr/arithmetic.h"
#include "expr/derive.h"
#include "expr/inputs.h"
#include "expr/lower.h"
#include "expr/parser.h"
#include "tensor.h"

_Static_assert(sizeof(oa_expr_node) == (5 + OA_EXPR_MAX_OPERANDS) * sizeof(uint32_t),
               "nodes are compared as bytes");

static int32_t add_slot(oa_score *score, const oa_expr_input *input) {
    const bool is_scalar = oa_expr_input_is_scalar(input);
    oa_score_slot *slot = &score->slots[score->slot_count];
    *slot = (oa_score_slot){.dtype = is_scalar ? input->scalar_dtype : input->tensor.dtype,
                            .rank = is_scalar ? OA_SCALAR_RANK : input->tensor.rank,
                            .first_word = score->word_count};
    score->word_count =
        is_scalar ? slot->first_word + 1 : oa_score_axis_word(slot, (uint32_t)slot->rank);
    return (int32_t)score->slot_count++;
}

static void assign_slots(oa_score *score, const oa_expr_input *inputs, int32_t *slot_of_input) {
    for (size_t i = 0; i < OA_MAX_SCORE_INPUTS; i++) {
        slot_of_input[i] = OA_UNUSED_INPUT;
    }
    score->word_count = OA_SCORE_SCALE_WORD + 1;
    for (uint32_t at = 0; at < score->written.count; at++) {
        oa_expr_node *node = &score->written.nodes[at];
        if (node->op == OA_OP_SCALAR || node->op == OA_OP_LOAD) {
            int32_t *slot = &slot_of_input[node->payload];
            if (*slot == OA_UNUSED_INPUT) {
                *slot = add_slot(score, &inputs[node->payload]);
            }
            node->payload = *slot;
        }
    }
}

/* A step that the host computes keeps its value in a word, which its payload names. */
static void assign_host_words(oa_score *score) {
    for (uint32_t at = 0; at < score->steps.count; at++) {
        oa_expr_node *step = &score->steps.nodes[at];
        if (oa_step_stage(step) == OA_STAGE_CALL && step->op != OA_OP_WORD) {
            step->payload = (int32_t)score->word_count++;
        }
    }
}

/* The parser and the lowering allocate for the worst case, and the device keeps the result. */
static void trim(oa_expr *expr) {
    oa_expr_node *nodes = oa_resize(expr->allocator, expr->nodes, expr->count, sizeof *nodes);
    if (nodes != NULL) {
        expr->nodes = nodes;
    }
}

static oa_status find_steps(oa_score *score, oa_error *error) {
    OA_TRY(oa_score_lower(score, error));
    assign_host_words(score);
    if (score->word_count > OA_SCORE_WORDS) {
        return OA_INVALID(error,
                          "its inputs, and the values that follow from them alone, take %u words "
                          "of arguments; the limit is %d",
                          score->word_count, OA_SCORE_WORDS);
    }
    trim(&score->written);
    trim(&score->steps);
    return OA_OK;
}

static oa_status build(oa_score *score, const char *text, const oa_expr_input *inputs,
                       size_t input_count, const oa_allocator *allocator, int32_t *slot_of_input,
                       oa_error *error) {
    if (input_count > OA_MAX_SCORE_INPUTS) {
        return OA_INVALID(error, "it has %zu inputs; the limit, OA_MAX_SCORE_INPUTS, is %d",
                          input_count, OA_MAX_SCORE_INPUTS);
    }
    OA_TRY(oa_expr_parse(text, OA_EXPR_FOR_SCORE, inputs, input_count, allocator, &score->written,
                         error));
    if (score->written.count > OA_MAX_SCORE_TERMS) {
        return OA_INVALID(error,
                          "it has %u distinct values and operations; the limit, "
                          "OA_MAX_SCORE_TERMS, is %d",
                          score->written.count, OA_MAX_SCORE_TERMS);
    }
    assign_slots(score, inputs, slot_of_input);
    return find_steps(score, error);
}

oa_status oa_score_create(const char *text, const oa_expr_input *inputs, size_t input_count,
                          bool takes_products, const oa_allocator *allocator, oa_score **score,
                          int32_t *slot_of_input, oa_error *error) {
    *score = oa_allocate(allocator, 1, sizeof **score);
    if (*score == NULL) {
        return OA_NO_MEMORY(error, "an expression");
    }
    (*score)->takes_products = takes_products;
    const oa_status status =
        build(*score, text, inputs, input_count, allocator, slot_of_input, error);
    if (status != OA_OK) {
        oa_score_destroy(*score);
        *score = NULL;
    }
    return status;
}

oa_status oa_score_differentiate(oa_score *score, uint32_t slots, oa_error *error) {
    for (uint32_t i = 0; i < score->slot_count; i++) {
        oa_score_slot *slot = &score->slots[i];
        if ((slots >> i & 1) != 0) {
            slot->gradient_word = score->word_count;
            score->word_count += OA_ADDRESS_WORDS + (uint32_t)slot->rank * OA_AXIS_WORDS;
        }
    }
    OA_TRY(oa_score_derive(score, error));
    oa_expr_free(&score->steps);
    return find_steps(score, error);
}

void oa_score_destroy(oa_score *score) {
    if (score != NULL) {
        oa_expr_free(&score->written);
        oa_expr_free(&score->steps);
        oa_release(score);
    }
}

bool oa_score_equal(const oa_score *a, const oa_score *b) {
    if (a == NULL || b == NULL) {
        return a == b;
    }
    const size_t bytes = a->written.count * sizeof(oa_expr_node);
    return a->takes_products == b->takes_products && a->written.count == b->written.count &&
           memcmp(a->written.nodes, b->written.nodes, bytes) == 0 &&
           memcmp(a->slots, b->slots, sizeof a->slots) == 0;
}

/* ---- Words ---- */

static void write_wide(uint32_t *words, uint64_t value) {
    words[0] = (uint32_t)value;
    words[1] = (uint32_t)(value >> 32);
}

static uint64_t read_wide(const uint32_t *words) { return (uint64_t)words[1] << 32 | words[0]; }

static void write_tensor(const oa_score_slot *slot, const oa_tensor *tensor, uint32_t *words) {
    write_wide(words + slot->first_word, tensor->address);
    for (int axis = 0; axis < slot->rank; axis++) {
        uint32_t *own = words + oa_score_axis_word(slot, (uint32_t)axis);
        const int64_t last = tensor->shape[axis] > 0 ? tensor->shape[axis] - 1 : 0;
        write_wide(own + OA_AXIS_STRIDE, (uint64_t)oa_tensor_stride(tensor, axis));
        own[OA_AXIS_LAST_INDEX] = (uint32_t)(last < INT32_MAX ? last : INT32_MAX);
    }
}

oa_tensor oa_score_read_tensor(const oa_score_slot *slot, const uint32_t *words) {
    oa_tensor tensor = {
        .address = read_wide(words + slot->first_word), .dtype = slot->dtype, .rank = slot->rank};
    for (int axis = 0; axis < slot->rank; axis++) {
        const uint32_t *own = words + oa_score_axis_word(slot, (uint32_t)axis);
        tensor.strides[axis] = (int64_t)read_wide(own + OA_AXIS_STRIDE);
        tensor.shape[axis] = (int64_t)own[OA_AXIS_LAST_INDEX] + 1;
    }
    return tensor;
}

static int32_t host_operand(const oa_expr *steps, const oa_expr_node *step, uint32_t index,
                            const uint32_t *words) {
    if (index >= step->operand_count) {
        return 0;
    }
    const oa_expr_node *operand = &steps->nodes[step->operands[index]];
    return operand->op == OA_OP_CONSTANT ? operand->payload : oa_expr_wrap(words[operand->payload]);
}

void oa_score_write_words(const oa_score *score, const oa_expr_input *const *inputs,
                          const oa_tensor *const *gradients, float scale, uint32_t *words) {
    words[OA_SCORE_SCALE_WORD] = (uint32_t)oa_expr_word(fabsf(scale)); /* its sign goes into Q */
    for (uint32_t i = 0; i < score->slot_count; i++) {
        const oa_score_slot *slot = &score->slots[i];
        if (slot->rank == OA_SCALAR_RANK) {
            words[slot->first_word] = (uint32_t)oa_expr_scalar_word(inputs[i]);
        } else {
            write_tensor(slot, &inputs[i]->tensor, words);
        }
        if (slot->gradient_word != 0) {
            const oa_score_slot own = oa_score_gradient_slot(slot);
            write_tensor(&own, gradients[i], words);
        }
    }
    const oa_expr *steps = &score->steps;
    for (const oa_expr_node *step = steps->nodes; step < steps->nodes + steps->count; step++) {
        if (oa_step_stage(step) == OA_STAGE_CALL && step->op != OA_OP_WORD) {
            words[step->payload] = (uint32_t)oa_expr_apply(
                step->op, host_operand(steps, step, 0, words), host_operand(steps, step, 1, words),
                host_operand(steps, step, 2, words));
        }
    }
}
