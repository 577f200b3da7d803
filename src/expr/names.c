#include "expr/names.h"

#include <string.h>

#include "expr/inputs.h"

enum { INFINITY_WORD = 0x7f800000, LISTED_INPUTS = 8 };

static const struct {
    const char *name;
    oa_expr_node node;
} BUILT_IN[] = {
    {"b", {OA_OP_VARIABLE, OA_EXPR_INT, OA_VARIABLE_B}},
    {"h", {OA_OP_VARIABLE, OA_EXPR_INT, OA_VARIABLE_H}},
    {"q", {OA_OP_VARIABLE, OA_EXPR_INT, OA_VARIABLE_Q}},
    {"kv", {OA_OP_VARIABLE, OA_EXPR_INT, OA_VARIABLE_KV}},
    {"q_pos", {OA_OP_VARIABLE, OA_EXPR_INT, OA_VARIABLE_Q_POS}},
    {"kv_pos", {OA_OP_VARIABLE, OA_EXPR_INT, OA_VARIABLE_KV_POS}},
    {"q_flat", {OA_OP_VARIABLE, OA_EXPR_INT, OA_VARIABLE_Q_FLAT}},
    {"kv_flat", {OA_OP_VARIABLE, OA_EXPR_INT, OA_VARIABLE_KV_FLAT}},
    {"score", {OA_OP_VARIABLE, OA_EXPR_FLOAT, OA_VARIABLE_SCORE}},
    {"true", {OA_OP_CONSTANT, OA_EXPR_BOOL, 1}},
    {"false", {OA_OP_CONSTANT, OA_EXPR_BOOL, 0}},
    {"inf", {OA_OP_CONSTANT, OA_EXPR_FLOAT, INFINITY_WORD}},
};
enum { BUILT_IN_COUNT = sizeof BUILT_IN / sizeof *BUILT_IN };

oa_expr_name *oa_expr_names_find(const oa_expr_names *names, oa_expr_span span) {
    uint32_t hash = 2166136261U; /* FNV-1a */
    for (size_t i = 0; i < span.length; i++) {
        hash = (hash ^ (unsigned char)span.start[i]) * 16777619U;
    }
    for (size_t probe = hash;; probe++) {
        oa_expr_name *name = &names->slots[probe % names->slot_count];
        if (name->kind == OA_NAME_UNKNOWN ||
            (name->span.length == span.length &&
             memcmp(name->span.start, span.start, span.length) == 0)) {
            return name;
        }
    }
}

static oa_status enter_input(oa_expr_names *names, size_t index, oa_error *error) {
    const oa_expr_input *input = &names->inputs[index];
    const oa_expr_span span = oa_expr_span_of(input->name);
    oa_expr_name *name = oa_expr_names_find(names, span);
    if (name->kind != OA_NAME_UNKNOWN) {
        return OA_INVALID(error, "inputs[%zu].name is '%.*s', which is %s; choose another", index,
                          OA_SPAN(span),
                          name->kind == OA_NAME_BUILT_IN ? "built in" : "already an input's name");
    }
    const oa_expr_node node = {
        .op = oa_expr_input_is_scalar(input) ? OA_OP_SCALAR : OA_OP_LOAD,
        .type = oa_expr_input_type(input),
        .payload = (int32_t)index,
        .operand_count = (uint32_t)input->tensor.rank,
    };
    *name = (oa_expr_name){span, OA_NAME_INPUT, node};
    return OA_OK;
}

oa_status oa_expr_names_init(oa_expr_names *names, const oa_expr_input *inputs, size_t input_count,
                             size_t max_definitions, const oa_allocator *allocator,
                             oa_error *error) {
    const size_t slot_count = 2 * (BUILT_IN_COUNT + input_count + max_definitions) + 1;
    *names = (oa_expr_names){oa_allocate(allocator, slot_count, sizeof(oa_expr_name)), slot_count,
                             inputs, input_count};
    if (names->slots == NULL) {
        return OA_NO_MEMORY(error, "an expression's names");
    }
    for (size_t i = 0; i < BUILT_IN_COUNT; i++) {
        const oa_expr_span span = oa_expr_span_of(BUILT_IN[i].name);
        *oa_expr_names_find(names, span) = (oa_expr_name){span, OA_NAME_BUILT_IN, BUILT_IN[i].node};
    }
    for (size_t i = 0; i < input_count; i++) {
        OA_TRY(enter_input(names, i, error));
    }
    return OA_OK;
}

void oa_expr_names_free(oa_expr_names *names) { oa_release(names->slots); }

const char *oa_expr_advice(oa_expr_span span) {
    static const char *const slips[][2] = {
        {"and", "write '&&'"},
        {"or", "write '||'"},
        {"not", "write '!(...)'"},
        {"xor", "write '^'"},
        {"if", "write 'condition ? a : b'"},
        {"where", "write 'condition ? a : b'"},
        {"=", "write '==' to compare"},
        {"**", "write 'pow(x, y)'"},
        {"[", "only a tensor's name takes indices, all at once: 't[i, j]'"},
        {"True", "write 'true'"},
        {"False", "write 'false'"},
        {"batch", "the batch is 'b'"},
        {"head", "the head is 'h'"},
        {"i", "the row is 'q'"},
        {"q_idx", "the row is 'q'"},
        {"j", "the key is 'kv'"},
        {"k", "the key is 'kv'"},
        {"k_idx", "the key is 'kv'"},
        {"kv_idx", "the key is 'kv'"},
        {"k_pos", "the key's position is 'kv_pos'"},
    };
    for (size_t i = 0; i < sizeof slips / sizeof *slips; i++) {
        if (oa_expr_span_is(span, slips[i][0])) {
            return slips[i][1];
        }
    }
    return NULL;
}

void oa_expr_names_list(const oa_expr_names *names, char *list, size_t capacity) {
    oa_append(list, capacity, "b, h, q, kv, q_pos, kv_pos, an earlier definition or an input (");
    for (size_t i = 0; i < names->input_count && i < LISTED_INPUTS; i++) {
        oa_append(list, capacity, "%s%.32s", i > 0 ? ", " : "", names->inputs[i].name);
    }
    oa_append(list, capacity, "%s)",
              names->input_count == 0              ? "none was given"
              : names->input_count > LISTED_INPUTS ? ", ..."
                                                   : "");
}
