/* An expression's text, and errors that point into it. */
#ifndef OA_EXPR_TEXT_H
#define OA_EXPR_TEXT_H

#include "error.h"

typedef struct oa_expr_text {
    const char *start; /* terminated */
    oa_error *error;
} oa_expr_text;

/* Some characters, not terminated. */
typedef struct oa_expr_span {
    const char *start;
    size_t length;
} oa_expr_span;

/* The arguments of "%.*s", cut so that the rest of a message fits. */
#define OA_SPAN(span) (int)((span).length < 64 ? (span).length : 64), (span).start

oa_expr_span oa_expr_span_of(const char *string);
bool oa_expr_span_is(oa_expr_span span, const char *string);

/* The message has three lines: the column and the reason, the text around `at`, and a caret. */
void oa_expr_report(const oa_expr_text *text, const char *at, const char *format, ...)
    OA_PRINTF(3, 4);

#define OA_EXPR_FAIL(text, at, ...) \
    (oa_expr_report((text), (at), __VA_ARGS__), OA_ERROR_INVALID_ARGUMENT)

#endif
