/* Cuts text into tokens. Nothing here depends on the locale. */
#ifndef OA_EXPR_LEXER_H
#define OA_EXPR_LEXER_H

#include "expr/ir.h"
#include "expr/text.h"

typedef enum oa_token_kind {
    OA_TOKEN_END,
    OA_TOKEN_NAME,
    OA_TOKEN_NUMBER,
    OA_TOKEN_SYMBOL
} oa_token_kind;

typedef struct oa_token {
    oa_token_kind kind;
    oa_expr_span span;
    oa_expr_type type; /* of a number, like the next */
    int32_t word;
} oa_token;

/* Reads the token that follows `token` in its place. Start with an empty one at the text's start.
 * `is_negated` admits 2147483648, which wraps to the value that its minus sign then keeps. */
oa_status oa_expr_next_token(const oa_expr_text *text, bool is_negated, oa_token *token);

/* Whether the token after `token` is a lone `symbol`, such as '=' but not "==". */
bool oa_expr_is_followed_by(const oa_token *token, char symbol);

/* The length of the name that starts `string`; 0 if none does. */
size_t oa_expr_name_length(const char *string);

#endif
