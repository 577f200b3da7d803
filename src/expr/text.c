#include "expr/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { SHOWN_BEFORE = 60, SHOWN_AFTER = 30, REASON_BYTES = 640 };

oa_expr_span oa_expr_span_of(const char *string) { return (oa_expr_span){string, strlen(string)}; }

bool oa_expr_span_is(oa_expr_span span, const char *string) {
    return strncmp(span.start, string, span.length) == 0 && string[span.length] == '\0';
}

/* Appends the part of `line` around `at`, a byte to a column, and a caret under `at`. */
static void append_excerpt(oa_error *error, const char *line, const char *at) {
    const char *first = at - line > SHOWN_BEFORE ? at - SHOWN_BEFORE : line;
    const size_t rest = strcspn(at, "\r\n");
    const size_t before = (size_t)(at - first);
    char shown[SHOWN_BEFORE + SHOWN_AFTER + 1] = "";
    for (size_t i = 0; i < before + (rest < SHOWN_AFTER ? rest : SHOWN_AFTER); i++) {
        const unsigned char byte = (unsigned char)first[i];
        shown[i] = (char)(byte < ' ' ? ' ' : byte > '~' ? '?' : byte);
    }
    const char *lead = first > line ? "..." : "";
    oa_append(error->message, sizeof error->message, "\n  %s%s%s\n  %*s^", lead, shown,
              rest > SHOWN_AFTER ? "..." : "", (int)(strlen(lead) + before), "");
}

void oa_expr_report(const oa_expr_text *text, const char *at, const char *format, ...) {
    if (text->error == NULL) {
        return;
    }
    char reason[REASON_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof reason, format, values);
    va_end(values);

    const char *line = text->start;
    int line_number = 1;
    for (const char *next = text->start; next < at; next++) {
        if (*next == '\n') {
            line = next + 1;
            line_number++;
        }
    }
    const int column = (int)(at - line) + 1;
    if (strchr(text->start, '\n') != NULL) {
        oa_set_error(text->error, OA_ERROR_INVALID_ARGUMENT, "line %d, column %d: %s", line_number,
                     column, reason);
    } else {
        oa_set_error(text->error, OA_ERROR_INVALID_ARGUMENT, "column %d: %s", column, reason);
    }
    append_excerpt(text->error, line, at);
}
