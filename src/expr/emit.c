#include "expr/emit.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "error.h"
#include "expr/lower.h"

/* In a form, $0 to $2 stand for the operands. Signed overflow is undefined in C++, hence u32. */
static const char *const FORMS[OA_OP_COUNT] = {
    [OA_OP_ADD] = "i32(u32($0) + u32($1))",
    [OA_OP_SUBTRACT] = "i32(u32($0) - u32($1))",
    [OA_OP_MULTIPLY] = "i32(u32($0) * u32($1))",
    [OA_OP_FLOOR_DIVIDE] = "int_floor_divide($0, $1)",
    [OA_OP_MODULO] = "int_modulo($0, $1)",
    [OA_OP_NEGATE] = "i32(0u - u32($0))",
    [OA_OP_ABS] = "i32(int_size($0))",
    [OA_OP_MIN] = "min($0, $1)",
    [OA_OP_MAX] = "max($0, $1)",
    [OA_OP_AND] = "$0 & $1",
    [OA_OP_OR] = "$0 | $1",
    [OA_OP_XOR] = "$0 ^ $1",
    [OA_OP_COMPLEMENT] = "~$0",
    [OA_OP_SHIFT_LEFT] = "int_shift_left($0, $1)",
    [OA_OP_SHIFT_RIGHT] = "int_shift_right($0, $1)",
    [OA_OP_LESS] = "$0 < $1",
    [OA_OP_LESS_EQUAL] = "$0 <= $1",
    [OA_OP_EQUAL] = "$0 == $1",
    [OA_OP_NOT_EQUAL] = "$0 != $1",
    [OA_OP_NOT] = "!$0",
    [OA_OP_SELECT] = "$0 ? $1 : $2",
    [OA_OP_BOOL_TO_INT] = "i32($0)",
    [OA_OP_INT_TO_FLOAT] = "f32($0)",
    [OA_OP_FLOAT_TO_INT] = "real_truncate($0)",
    [OA_OP_FADD] = "$0 + $1",
    [OA_OP_FSUBTRACT] = "$0 - $1",
    [OA_OP_FMULTIPLY] = "$0 * $1",
    [OA_OP_FDIVIDE] = "real_divide($0, $1)",
    [OA_OP_FFLOOR_DIVIDE] = "real_floor_divide($0, $1)",
    [OA_OP_FMODULO] = "real_modulo($0, $1)",
    [OA_OP_FNEGATE] = "-$0",
    [OA_OP_FABS] = "abs($0)",
    [OA_OP_FMIN] = "real_min($0, $1)",
    [OA_OP_FMAX] = "real_max($0, $1)",
    [OA_OP_FLESS] = "$0 < $1",
    [OA_OP_FLESS_EQUAL] = "$0 <= $1",
    [OA_OP_FEQUAL] = "$0 == $1",
    [OA_OP_FNOT_EQUAL] = "$0 != $1",
    [OA_OP_FLOOR] = "floor($0)",
    [OA_OP_EXP] = "real_exp($0)",
    [OA_OP_EXP2] = "fast_exp2($0)",
    [OA_OP_LOG] = "real_log($0)",
    [OA_OP_LOG2] = "real_log2($0)",
    [OA_OP_SQRT] = "real_sqrt($0)",
    [OA_OP_TANH] = "real_tanh($0)",
    [OA_OP_SIGMOID] = "real_sigmoid($0)",
    [OA_OP_ERF] = "real_erf($0)",
    [OA_OP_POW] = "real_pow($0, $1)",
    [OA_OP_SIN] = "real_sin($0)",
    [OA_OP_COS] = "real_cos($0)",
    [OA_OP_VARIABLE] = "score",
    [OA_OP_COLUMN] = "column",
    [OA_OP_IS_QUICK] = "is_quick",
    [OA_OP_ADVANCE] = "advance($0, u32($1), $2)",
    [OA_OP_FUSED] = "fma($0, $1, $2)",
    [OA_OP_ROUGH_DIVIDE] = "rough_divide($0, $1)",
    [OA_OP_ROUGH_SQRT] = "rough_sqrt($0)",
    [OA_OP_QUARTER_TANH] = "quarter_tanh($0, $1, is_small, IS_COARSE)",
};

/* Written out for each score, a longer expression would take the compiler many seconds and overflow
 * the instruction cache. */
enum { MOST_SHORT_COST = 32 };

/* Roughly the instructions that a form takes beyond one. */
static const uint8_t EXTRA_COSTS[OA_OP_COUNT] = {
    [OA_OP_FLOOR_DIVIDE] = 20,  [OA_OP_MODULO] = 20,  [OA_OP_FDIVIDE] = 45,
    [OA_OP_FFLOOR_DIVIDE] = 55, [OA_OP_FMODULO] = 70, [OA_OP_EXP] = 10,
    [OA_OP_LOG] = 20,           [OA_OP_LOG2] = 20,    [OA_OP_SQRT] = 35,
    [OA_OP_TANH] = 14,          [OA_OP_SIGMOID] = 12, [OA_OP_ERF] = 20,
    [OA_OP_POW] = 55,           [OA_OP_SIN] = 50,     [OA_OP_COS] = 50,
    [OA_OP_ADVANCE] = 2,        [OA_OP_READ] = 2,     [OA_OP_ROUGH_DIVIDE] = 4,
    [OA_OP_QUARTER_TANH] = 11,
};

/* GLSL has no bitwise operators on bools. */
static const char *const BOOL_FORMS[OA_OP_COUNT] = {
    [OA_OP_AND] = "$0 && $1", [OA_OP_OR] = "$0 || $1", [OA_OP_XOR] = "$0 != $1"};

static const char *const READ_FORMS[] = {
    [OA_BOOL] = "read_u8($0) != 0u",
    [OA_I8] = "i32(read_u8($0) << 24) >> 24",
    [OA_U8] = "i32(read_u8($0))",
    [OA_I16] = "i32(read_u16($0) << 16) >> 16",
    [OA_U16] = "i32(read_u16($0))",
    [OA_I32] = "i32(read_u32($0))",
    [OA_U32] = "i32(read_u32($0))",
    [OA_I64] = "i32(read_u32($0))",
    [OA_U64] = "i32(read_u32($0))",
    [OA_F8_E4M3] = "real_from_e4m3(read_u8($0))",
    [OA_F16] = "real_from_f16(read_u16($0))",
    [OA_BF16] = "real_of(read_u16($0) << 16)",
    [OA_F32] = "real_of(read_u32($0))",
    [OA_F64] = "real_from_f64(read_u32($0), read_u32(add_bytes($0, 4u)))",
};

static const char *const PLACE_FORMS[OA_VARIABLE_COUNT] = {
    [OA_VARIABLE_B] = "place.b",           [OA_VARIABLE_H] = "place.h",
    [OA_VARIABLE_Q] = "place.q",           [OA_VARIABLE_KV] = "place.kv",
    [OA_VARIABLE_Q_POS] = "place.q_pos",   [OA_VARIABLE_KV_POS] = "place.kv_pos",
    [OA_VARIABLE_Q_FLAT] = "place.q_flat", [OA_VARIABLE_KV_FLAT] = "place.kv_flat",
};

static const struct {
    const char *name;
    const char *from_bits;
} TYPES[] = {
    [OA_EXPR_BOOL] = {"bool", "bool"},
    [OA_EXPR_INT] = {"i32", "i32"},
    [OA_EXPR_FLOAT] = {"f32", "real_of"},
    [OA_EXPR_ADDRESS] = {"u64"},
};

/* The text is written twice: first with no room, to measure it. */
typedef struct writer {
    const oa_expr *steps;
    bool *is_read_by; /* [step][stage] */
    char *text;
    size_t capacity;
    size_t length;
} writer;

enum { STAGES = OA_STAGE_ELEMENT + 1 };

static void put(writer *w, const char *format, ...) OA_PRINTF(2, 3);
static void put(writer *w, const char *format, ...) {
    const size_t room = w->length < w->capacity ? w->capacity - w->length : 0;
    va_list arguments;
    va_start(arguments, format);
    w->length += (size_t)vsnprintf(room > 0 ? w->text + w->length : NULL, room, format, arguments);
    va_end(arguments);
}

static void put_operand(writer *w, uint32_t at, oa_stage reader) {
    const oa_expr_node *step = &w->steps->nodes[at];
    if (step->op == OA_OP_CONSTANT) {
        put(w, "%s(0x%" PRIx32 "u)", TYPES[step->type].from_bits, (uint32_t)step->payload);
    } else {
        const bool is_kept = reader == OA_STAGE_ELEMENT && oa_step_stage(step) != OA_STAGE_ELEMENT;
        put(w, "%sv%" PRIu32, is_kept ? "row." : "", at);
    }
}

static const char *form_of(const oa_expr_node *step) {
    if (step->op == OA_OP_READ) {
        return READ_FORMS[step->payload];
    }
    if (step->op == OA_OP_PLACE) {
        return PLACE_FORMS[step->payload];
    }
    const bool has_bool_form = step->type == OA_EXPR_BOOL && BOOL_FORMS[step->op] != NULL;
    return has_bool_form ? BOOL_FORMS[step->op] : FORMS[step->op];
}

static void put_value(writer *w, const oa_expr_node *step) {
    if (step->op == OA_OP_WORD && step->type == OA_EXPR_ADDRESS) {
        put(w, "join_words(SCORE_WORD(%d), SCORE_WORD(%d))", step->payload, step->payload + 1);
    } else if (oa_step_stage(step) == OA_STAGE_CALL) {
        put(w, "%s(SCORE_WORD(%d))", TYPES[step->type].from_bits, step->payload);
    } else {
        for (const char *form = form_of(step); *form != '\0'; form++) {
            if (*form == '$') {
                put_operand(w, step->operands[*++form - '0'], oa_step_stage(step));
            } else {
                put(w, "%c", *form);
            }
        }
    }
}

static void put_step(writer *w, uint32_t at) {
    const oa_expr_node *step = &w->steps->nodes[at];
    put(w, "    %s%s v%" PRIu32 " = ", step->type == OA_EXPR_FLOAT ? "PRECISE " : "",
        TYPES[step->type].name, at);
    put_value(w, step);
    put(w, ";\n");
}

static bool is_read_by(const writer *w, uint32_t at, oa_stage stage) {
    return w->is_read_by[at * STAGES + stage];
}

static bool is_kept_in_row(const writer *w, uint32_t at) {
    const oa_stage stage = oa_step_stage(&w->steps->nodes[at]);
    return (stage == OA_STAGE_CALL || stage == OA_STAGE_ROW) && is_read_by(w, at, OA_STAGE_ELEMENT);
}

static void put_row(writer *w) {
    const oa_expr *steps = w->steps;
    put(w, "struct ScoreRow {\n    bool is_near;\n");
    for (uint32_t at = 0; at < steps->count; at++) {
        if (is_kept_in_row(w, at)) {
            put(w, "    %s v%" PRIu32 ";\n", TYPES[steps->nodes[at].type].name, at);
        }
    }
    put(w, "};\nOA_FUNCTION ScoreRow start_score_row(SCORE_ARGUMENTS ScorePlace place) {\n");
    put(w, "    ScoreRow row;\n");
    for (uint32_t at = 0; at < steps->count; at++) {
        const oa_stage stage = oa_step_stage(&steps->nodes[at]);
        if (is_kept_in_row(w, at) || stage == OA_STAGE_ROW ||
            (stage == OA_STAGE_CALL && is_read_by(w, at, OA_STAGE_ROW))) {
            put_step(w, at);
        }
        if (is_kept_in_row(w, at)) {
            put(w, "    row.v%" PRIu32 " = v%" PRIu32 ";\n", at, at);
        }
    }
    put(w, "    row.is_near = ");
    put_operand(w, oa_expr_result(steps)->operands[1], OA_STAGE_ROW);
    put(w, ";\n    return row;\n}\n");
}

static void put_element(writer *w) {
    const oa_expr *steps = w->steps;
    put(w,
        "OA_FUNCTION ScoreValue score_element(ScoreRow row, f32 score, i32 column, bool is_quick, "
        "bool is_small) {\n    ScoreValue result;\n    result.tanh_bits = 0u;\n");
    for (uint32_t at = 0; at + 1 < steps->count; at++) {
        const oa_expr_node *step = &steps->nodes[at];
        if (oa_step_stage(step) == OA_STAGE_ELEMENT && step->op != OA_OP_GRADIENT) {
            put_step(w, at);
        }
        if (step->op == OA_OP_QUARTER_TANH) {
            put(w, "    result.tanh_bits |= bits_of(v%" PRIu32 ");\n", step->operands[0]);
        }
    }
    const oa_expr_node *result = oa_expr_result(steps);
    put(w, "    result.score = ");
    put_operand(w, result->operands[0], OA_STAGE_ELEMENT);
    put(w, ";\n    result.slope = ");
    if (result->operand_count > 2) {
        put_operand(w, result->operands[2], OA_STAGE_ELEMENT);
    } else {
        put(w, "1.0f");
    }
    put(w, ";\n    return result;\n}\n");
}

/* Compilers drop the steps that no gradient needs. */
static void put_gradients(writer *w, bool has_any) {
    const oa_expr *steps = w->steps;
    put(w,
        "OA_FUNCTION void add_score_gradients(SCORE_SUMS ScoreRow row, f32 score, i32 column, "
        "f32 ds) {\n"
        "    const bool is_quick = false;\n    const bool is_small = false;\n");
    uint32_t reads = 0;
    for (uint32_t at = 0; has_any && at + 1 < steps->count; at++) {
        const oa_expr_node *step = &steps->nodes[at];
        if (step->op == OA_OP_GRADIENT) {
            put(w, "    add_to_gradient(SCORE_SUM(%" PRIu32 ") ", reads++);
            put_operand(w, step->operands[0], OA_STAGE_ELEMENT);
            put(w, ", ds * ");
            put_operand(w, step->operands[1], OA_STAGE_ELEMENT);
            put(w, ");\n");
        } else if (oa_step_stage(step) == OA_STAGE_ELEMENT) {
            put_step(w, at);
        }
    }
    put(w, "}\n#define SCORE_GRADIENT_READS %" PRIu32 "\n", reads);
}

static bool has_step(const oa_expr *steps, oa_expr_op op) {
    for (uint32_t at = 0; at < steps->count; at++) {
        if (steps->nodes[at].op == op) {
            return true;
        }
    }
    return false;
}

static uint32_t element_cost(const oa_expr *steps) {
    uint32_t cost = 0;
    for (const oa_expr_node *step = steps->nodes; step < steps->nodes + steps->count; step++) {
        if (oa_step_stage(step) == OA_STAGE_ELEMENT && step->operand_count > 0) {
            cost += 1U + EXTRA_COSTS[step->op];
        }
    }
    return cost;
}

static void put_all(writer *w) {
    const uint32_t cost = element_cost(w->steps);
    put(w, "#define SCORE_COST %" PRIu32 "\n#define SCORE_IS_LONG %s\n", cost,
        cost > MOST_SHORT_COST ? "true" : "false");
    put(w, "#define SCORE_HAS_NEAR_FORM %s\n#define SCORE_HAS_SMALL_FORM %s\n",
        has_step(w->steps, OA_OP_IS_QUICK) ? "true" : "false",
        has_step(w->steps, OA_OP_QUARTER_TANH) ? "true" : "false");
    const bool has_gradients = has_step(w->steps, OA_OP_GRADIENT);
    put(w, "#define SCORE_HAS_GRADIENTS %d\n", has_gradients);
    put_row(w);
    put_element(w);
    if (oa_expr_result(w->steps)->operand_count > 2) {
        put_gradients(w, has_gradients);
    }
}

static void put_text(writer *w, const char *heading) {
    put(w, "%s", heading);
    if (w->steps->count != 0) {
        put_all(w);
    }
}

oa_status oa_score_emit(const char *heading, const oa_score *score, const oa_allocator *allocator,
                        char **text, oa_error *error) {
    static const oa_expr none = {0};
    const oa_expr *steps = score != NULL ? &score->steps : &none;
    writer w = {.steps = steps,
                .is_read_by = oa_allocate(allocator, steps->count, STAGES * sizeof(bool))};
    if (w.is_read_by != NULL) {
        for (uint32_t at = 0; at < steps->count; at++) {
            const oa_expr_node *step = &steps->nodes[at];
            for (uint32_t i = 0; i < step->operand_count; i++) {
                w.is_read_by[step->operands[i] * STAGES + oa_step_stage(step)] = true;
            }
        }
        put_text(&w, heading);
        w.capacity = w.length + 1;
        w.length = 0;
        w.text = oa_allocate_unzeroed(allocator, w.capacity);
    }
    if (w.text != NULL) {
        put_text(&w, heading);
    }
    oa_release(w.is_read_by);
    *text = w.text;
    return w.text != NULL ? OA_OK : OA_NO_MEMORY(error, "an expression's source");
}
