/* An operator-precedence parser. Its two stacks are on the heap, so no text can exhaust the
 * caller's. Each operator is typed as soon as its operands are complete; there is no syntax tree.
 */
#include "expr/parser.h"

#include <string.h>

#include "expr/inputs.h"
#include "expr/lexer.h"
#include "expr/names.h"
#include "expr/typing.h"

typedef enum pending_kind {
    PENDING_OPERATOR, /* waits for its last operand */
    PENDING_STATEMENT,
    PENDING_GROUP,
    PENDING_CALL,
    PENDING_INDEX,
    PENDING_CHOICE /* between '?' and ':' */
} pending_kind;

/* Something that has begun and not ended. */
typedef struct pending {
    pending_kind kind;
    oa_expr_span span; /* its operator, name or parenthesis */
    const oa_expr_operator *op;
    size_t first_operand; /* of those inside it */
    int nesting;
} pending;

typedef struct parser {
    oa_expr_typer typer;
    oa_expr_names names;
    oa_expr_purpose purpose;
    oa_token token; /* the first that has not been used */
    pending *pendings;
    size_t pending_count;
    oa_expr_operand *operands;
    size_t operand_count;
    bool wants_operand;
} parser;

#define FAIL(p, at, ...) OA_EXPR_FAIL(&(p)->typer.text, (at), __VA_ARGS__)

enum { LIST_BYTES = 400 };

static bool is_at(const parser *p, const char *symbol) {
    return oa_expr_span_is(p->token.span, symbol);
}

static oa_status advance(parser *p) {
    return oa_expr_next_token(&p->typer.text, p->wants_operand && is_at(p, "-"), &p->token);
}

static pending *innermost(const parser *p) { return &p->pendings[p->pending_count - 1]; }

static oa_status unexpected(const parser *p, const char *expected) {
    const oa_expr_span found = p->token.span;
    if (p->token.kind == OA_TOKEN_END) {
        return FAIL(p, found.start, "expected %s, but the text ends", expected);
    }
    const char *advice = oa_expr_advice(found);
    return FAIL(p, found.start, "expected %s, but found '%.*s'%s%s", expected, OA_SPAN(found),
                advice != NULL ? "; " : "", advice != NULL ? advice : "");
}

/* Begins something at the current token. A chain of binary operators is not nesting. */
static oa_status begin(parser *p, pending_kind kind, const oa_expr_operator *op) {
    const bool is_binary = kind == PENDING_OPERATOR && op->operand_count == 2;
    const int nesting = innermost(p)->nesting + !is_binary;
    if (nesting > OA_MAX_EXPR_NESTING) {
        return FAIL(p, p->token.span.start, "the nesting here is deeper than the limit of %d",
                    OA_MAX_EXPR_NESTING);
    }
    /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): there is an entry for each character */
    p->pendings[p->pending_count++] = (pending){kind, p->token.span, op, p->operand_count, nesting};
    OA_TRY(advance(p));
    p->wants_operand = true;
    return kind == PENDING_CALL || kind == PENDING_INDEX ? advance(p) : OA_OK;
}

/* ---- Where an operand is due ---- */

static oa_status take_leaf(parser *p, oa_expr_node node) {
    p->operands[p->operand_count++] =
        (oa_expr_operand){oa_expr_graph_add(&p->typer.graph, node), p->token.span.start};
    p->wants_operand = false;
    return advance(p);
}

static oa_status unknown_name(const parser *p, bool is_call) {
    const oa_expr_span span = p->token.span;
    const char *what = is_call ? "function" : "name";
    const char *advice = oa_expr_advice(span);
    if (advice != NULL) {
        return FAIL(p, span.start, "unknown %s '%.*s'; %s", what, OA_SPAN(span), advice);
    }
    if (oa_expr_find_function(span) != NULL) {
        return FAIL(p, span.start, "'%.*s' is a function; expected '(' after it", OA_SPAN(span));
    }
    char list[LIST_BYTES] = "";
    if (is_call) {
        oa_expr_list_functions(list, sizeof list);
    } else {
        oa_expr_names_list(&p->names, list, sizeof list);
    }
    return FAIL(p, span.start, "unknown %s '%.*s'; expected one of %s", what, OA_SPAN(span), list);
}

static oa_status wrong_index_count(const parser *p, oa_expr_span name, uint32_t rank,
                                   size_t found) {
    return FAIL(p, name.start, "tensor '%.*s' has rank %u: expected %u %s, but found %zu",
                OA_SPAN(name), rank, rank,
                rank == 1 ? "index in '[...]'" : "indices in one '[...]'", found);
}

static oa_status take_name(parser *p) {
    const oa_expr_span span = p->token.span;
    const bool is_call = oa_expr_is_followed_by(&p->token, '(');
    const oa_expr_operator *function = is_call ? oa_expr_find_function(span) : NULL;
    if (function != NULL) {
        return begin(p, PENDING_CALL, function);
    }
    const oa_expr_name *name = oa_expr_names_find(&p->names, span);
    if (name->kind == OA_NAME_UNKNOWN) {
        return unknown_name(p, is_call);
    }
    if (p->purpose == OA_EXPR_FOR_MASK && oa_expr_span_is(span, "score")) {
        return FAIL(p, span.start,
                    "a mask cannot use 'score': it is built before any score exists");
    }
    if (name->kind == OA_NAME_INPUT && name->node.op == OA_OP_LOAD) {
        if (oa_expr_is_followed_by(&p->token, '[')) {
            return begin(p, PENDING_INDEX, NULL);
        }
        if (name->node.operand_count > 0) {
            return wrong_index_count(p, span, name->node.operand_count, 0);
        }
    }
    return take_leaf(p, name->node);
}

static oa_status take_operand(parser *p) {
    if (p->token.kind == OA_TOKEN_NUMBER) {
        return take_leaf(p, (oa_expr_node){OA_OP_CONSTANT, p->token.type, p->token.word});
    }
    if (p->token.kind == OA_TOKEN_NAME) {
        return take_name(p);
    }
    if (is_at(p, "(")) {
        return begin(p, PENDING_GROUP, NULL);
    }
    const oa_expr_operator *prefix = oa_expr_find_prefix(p->token.span);
    if (prefix != NULL) {
        return begin(p, PENDING_OPERATOR, prefix);
    }
    return unexpected(p, "a name, a number or '('");
}

/* ---- After an operand ---- */

/* Ends the innermost pending thing: `node` takes the place of the operands from `first` on. */
static void end(parser *p, size_t first, uint32_t node) {
    const pending *ended = &p->pendings[--p->pending_count];
    const char *start = p->operands[first].start;
    p->operands[first] =
        (oa_expr_operand){node, ended->span.start < start ? ended->span.start : start, ended->op};
    p->operand_count = first + 1;
}

static oa_status end_operator(parser *p) {
    const pending *top = innermost(p);
    const size_t first = p->operand_count - top->op->operand_count;
    uint32_t node = 0;
    OA_TRY(oa_expr_type_operator(&p->typer, top->op, top->span.start, &p->operands[first], &node));
    end(p, first, node);
    return OA_OK;
}

static oa_status end_operators(parser *p, int least_precedence) {
    while (innermost(p)->kind == PENDING_OPERATOR &&
           innermost(p)->op->precedence >= least_precedence) {
        OA_TRY(end_operator(p));
    }
    return OA_OK;
}

static oa_status end_call(parser *p) {
    const pending *call = innermost(p);
    const size_t found = p->operand_count - call->first_operand;
    const uint32_t expected = call->op->operand_count;
    if (found != expected) {
        return FAIL(p, call->span.start, "expected %u argument%s for %s, but found %zu", expected,
                    expected == 1 ? "" : "s", call->op->spelling, found);
    }
    return end_operator(p);
}

static oa_status end_index(parser *p) {
    const pending *index = innermost(p);
    const oa_expr_node load = oa_expr_names_find(&p->names, index->span)->node;
    const size_t found = p->operand_count - index->first_operand;
    if (found != load.operand_count) {
        return wrong_index_count(p, index->span, load.operand_count, found);
    }
    uint32_t node = 0;
    OA_TRY(oa_expr_type_load(&p->typer, load, &p->operands[index->first_operand], &node));
    end(p, index->first_operand, node);
    return OA_OK;
}

static oa_status end_bracket(parser *p) {
    const pending *top = innermost(p);
    if (top->kind == PENDING_GROUP) {
        end(p, top->first_operand, p->operands[top->first_operand].node);
    } else {
        OA_TRY(top->kind == PENDING_CALL ? end_call(p) : end_index(p));
    }
    return advance(p);
}

/* Takes what continues or ends the innermost thing that is not an operator. */
static oa_status take_punctuation(parser *p) {
    static const struct {
        const char *closer;
        const char *expected;
    } endings[] = {
        [PENDING_STATEMENT] = {";", "an operator"},
        [PENDING_GROUP] = {")", "an operator or ')'"},
        [PENDING_CALL] = {")", "an operator, ',' or ')'"},
        [PENDING_INDEX] = {"]", "an operator, ',' or ']'"},
        [PENDING_CHOICE] = {":", "an operator or ':'"},
    };
    size_t open = p->pending_count - 1;
    while (p->pendings[open].kind == PENDING_OPERATOR) {
        open--;
    }
    const pending_kind kind = p->pendings[open].kind;
    const bool is_comma = (kind == PENDING_CALL || kind == PENDING_INDEX) && is_at(p, ",");
    const bool is_end = kind == PENDING_STATEMENT && p->token.kind == OA_TOKEN_END;
    /* Before the operators end, since their types may be wrong only for want of the rest. */
    if (!is_comma && !is_end && !is_at(p, endings[kind].closer)) {
        return unexpected(p, endings[kind].expected);
    }
    OA_TRY(end_operators(p, 0));
    if (kind == PENDING_STATEMENT) {
        p->pending_count = 0;
        return OA_OK;
    }
    if (kind == PENDING_CHOICE) {
        innermost(p)->kind = PENDING_OPERATOR;
    } else if (!is_comma) {
        return end_bracket(p);
    }
    p->wants_operand = true;
    return advance(p);
}

static oa_status take_operator(parser *p) {
    const oa_expr_operator *op = oa_expr_find_infix(p->token.span);
    if (op == NULL) {
        return take_punctuation(p);
    }
    const bool is_choice = op->rule == OA_RULE_CHOICE; /* which alone groups from the right */
    OA_TRY(end_operators(p, op->precedence + is_choice));
    return begin(p, is_choice ? PENDING_CHOICE : PENDING_OPERATOR, op);
}

/* ---- Statements ---- */

/* Parses up to a ';' or the end, and leaves the value in operands[0]. */
static oa_status parse_value(parser *p) {
    p->pendings[0] = (pending){PENDING_STATEMENT};
    p->pending_count = 1;
    p->operand_count = 0;
    p->wants_operand = true;
    while (p->pending_count > 0) {
        OA_TRY(p->wants_operand ? take_operand(p) : take_operator(p));
    }
    return OA_OK;
}

static oa_status parse_definition(parser *p) {
    static const char *const taken[] = {[OA_NAME_BUILT_IN] = "built in",
                                        [OA_NAME_INPUT] = "an input",
                                        [OA_NAME_DEFINED] = "already defined"};
    const oa_expr_span span = p->token.span;
    oa_expr_name *name = oa_expr_names_find(&p->names, span);
    OA_TRY(advance(p));
    if (name->kind != OA_NAME_UNKNOWN) {
        return FAIL(p, p->token.span.start,
                    "'%.*s' is %s, so '=' cannot define it; write '==' to compare", OA_SPAN(span),
                    taken[name->kind]);
    }
    OA_TRY(advance(p));
    OA_TRY(parse_value(p));
    if (p->token.kind == OA_TOKEN_END) {
        return unexpected(p, "';' and a result after the definition");
    }
    *name = (oa_expr_name){span, OA_NAME_DEFINED, p->typer.graph.expr.nodes[p->operands[0].node]};
    return advance(p);
}

static oa_status parse_text(parser *p, oa_expr *expr) {
    OA_TRY(advance(p));
    while (p->token.kind == OA_TOKEN_NAME && oa_expr_is_followed_by(&p->token, '=')) {
        OA_TRY(parse_definition(p));
    }
    OA_TRY(parse_value(p));
    OA_TRY(advance(p));
    if (p->token.kind != OA_TOKEN_END) {
        return FAIL(p, p->token.span.start,
                    "expected the end after the result; only definitions, 'name = value;', may "
                    "come before it");
    }
    uint32_t result = p->operands[0].node;
    if (p->purpose == OA_EXPR_FOR_MASK) {
        OA_TRY(oa_expr_require_bool(&p->typer, &p->operands[0], "a mask"));
    } else {
        result = oa_expr_promote(&p->typer, result, OA_EXPR_FLOAT);
    }
    *expr = oa_expr_graph_finish(&p->typer.graph, result);
    return OA_OK;
}

/* A character starts one value at most, and a value costs a node and perhaps a conversion. */
static oa_status allocate(parser *p, size_t length, const oa_expr_input *inputs, size_t input_count,
                          const oa_allocator *allocator, oa_error *error) {
    const size_t shortest_definition = strlen("a=1;");
    OA_TRY(oa_expr_graph_init(&p->typer.graph, 2 * length + 1, allocator, error));
    OA_TRY(oa_expr_names_init(&p->names, inputs, input_count, length / shortest_definition,
                              allocator, error));
    p->pendings = oa_allocate(allocator, length + 1, sizeof *p->pendings);
    p->operands = oa_allocate(allocator, length + 1, sizeof *p->operands);
    if (p->pendings == NULL || p->operands == NULL) {
        return OA_NO_MEMORY(error, "an expression");
    }
    return OA_OK;
}

oa_status oa_expr_parse(const char *text, oa_expr_purpose purpose, const oa_expr_input *inputs,
                        size_t input_count, const oa_allocator *allocator, oa_expr *expr,
                        oa_error *error) {
    OA_REQUIRE(text);
    size_t length = 0;
    while (text[length] != '\0') {
        if (++length > OA_MAX_EXPR_BYTES) {
            return OA_INVALID(error, "the expression is longer than the limit of %d bytes (64 KiB)",
                              OA_MAX_EXPR_BYTES);
        }
    }
    OA_TRY(oa_expr_check_declarations(inputs, input_count, error));
    parser p = {.typer.text = {text, error}, .purpose = purpose, .token.span.start = text};
    oa_status status = allocate(&p, length, inputs, input_count, allocator, error);
    if (status == OA_OK) {
        status = parse_text(&p, expr);
    }
    oa_expr_graph_free(&p.typer.graph);
    oa_expr_names_free(&p.names);
    oa_release(p.pendings);
    oa_release(p.operands);
    return status;
}
