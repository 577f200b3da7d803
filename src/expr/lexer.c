#include "expr/lexer.h"

#include <stdio.h>
#include <stdlib.h>

#include "expr/arithmetic.h"

#define DIGITS "0123456789"
#define SPACES " \t\r\n"

enum { LONGEST_NUMBER = 200, LARGEST_EXPONENT = 9999 };

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

size_t oa_expr_name_length(const char *string) {
    size_t length = 0;
    while (is_letter(string[length]) || (length > 0 && is_digit(string[length]))) {
        length++;
    }
    return length;
}

/* Stops growing past 2^32, which is too large for every caller. */
static int64_t read_digits(const char *digits, size_t count, int base) {
    int64_t value = 0;
    for (size_t i = 0; i < count && value <= UINT32_MAX; i++) {
        value =
            value * base + (is_digit(digits[i]) ? digits[i] - '0' : (digits[i] | 32) - 'a' + 10);
    }
    return value;
}

static oa_status malformed_number(const oa_expr_text *text, const oa_token *token) {
    return OA_EXPR_FAIL(text, token->span.start,
                        "'%.*s' is not a number; expected one such as 12, 0xff, 0.5 or 1e-3",
                        OA_SPAN(token->span));
}

static oa_status read_hexadecimal(const oa_expr_text *text, oa_token *token) {
    const char *digits = token->span.start + 2;
    const size_t count = strspn(digits, DIGITS "abcdefABCDEF");
    if (count == 0 || count + 2 != token->span.length) {
        return malformed_number(text, token);
    }
    const int64_t value = read_digits(digits, count, 16);
    if (value > UINT32_MAX) {
        return OA_EXPR_FAIL(text, token->span.start, "'%.*s' has more than 32 bits",
                            OA_SPAN(token->span));
    }
    token->word = oa_expr_wrap((uint32_t)value);
    return OA_OK;
}

static oa_status read_decimal(const oa_expr_text *text, bool is_negated, oa_token *token) {
    const oa_expr_span span = token->span;
    if (span.length > 1 && span.start[0] == '0') {
        return OA_EXPR_FAIL(text, span.start,
                            "'%.*s' starts with 0, but there are no octal numbers; drop the 0",
                            OA_SPAN(span));
    }
    const int64_t value = read_digits(span.start, span.length, 10);
    if (value > (int64_t)INT32_MAX + is_negated) {
        return OA_EXPR_FAIL(text, span.start,
                            "'%.*s' does not fit int32, whose largest value is 2147483647; add "
                            "'.0' for an f32, or write 32 bits in hexadecimal",
                            OA_SPAN(span));
    }
    token->word = oa_expr_wrap((uint32_t)value);
    return OA_OK;
}

/* strtof rounds correctly but wants the locale's decimal point, so it gets "15e-1" for "1.5". */
static oa_status read_float(const oa_expr_text *text, oa_token *token) {
    const char *whole = token->span.start;
    const int whole_digits = (int)strspn(whole, DIGITS);
    const char *fraction = whole + whole_digits + (whole[whole_digits] == '.');
    const int fraction_digits = (int)strspn(fraction, DIGITS);
    const char *next = fraction + fraction_digits;
    int exponent = 0;
    if (*next == 'e' || *next == 'E') {
        const char *digits = next + 1 + (next[1] == '+' || next[1] == '-');
        const size_t count = strspn(digits, DIGITS);
        if (count == 0) {
            return malformed_number(text, token);
        }
        const int64_t size = read_digits(digits, count, 10);
        exponent =
            (size < LARGEST_EXPONENT ? (int)size : LARGEST_EXPONENT) * (next[1] == '-' ? -1 : 1);
        next = digits + count;
    }
    next += next > whole + whole_digits && (*next == 'f' || *next == 'F');
    if (next != whole + token->span.length) {
        return malformed_number(text, token);
    }
    char plain[LONGEST_NUMBER + 16];
    snprintf(plain, sizeof plain, "%.*s%.*se%d", whole_digits, whole, fraction_digits, fraction,
             exponent - fraction_digits);
    const float value = strtof(plain, NULL);
    if (isinf(value)) {
        return OA_EXPR_FAIL(text, whole, "'%.*s' is too large for f32; write inf for infinity",
                            OA_SPAN(token->span));
    }
    token->type = OA_EXPR_FLOAT;
    token->word = oa_expr_word(value);
    return OA_OK;
}

/* Takes in adjoining letters and points, so that "2x" and "1.2.3" are each one bad number. */
static size_t number_length(const char *start, bool is_hexadecimal) {
    for (size_t length = 1;; length++) {
        const char c = start[length];
        const bool is_exponent_sign =
            (c == '+' || c == '-') && !is_hexadecimal && (start[length - 1] | 32) == 'e';
        if (!is_digit(c) && !is_letter(c) && c != '.' && !is_exponent_sign) {
            return length;
        }
    }
}

static oa_status read_number(const oa_expr_text *text, bool is_negated, oa_token *token) {
    const char *start = token->span.start;
    const bool is_hexadecimal = start[0] == '0' && (start[1] == 'x' || start[1] == 'X');
    token->kind = OA_TOKEN_NUMBER;
    token->type = OA_EXPR_INT;
    token->span.length = number_length(start, is_hexadecimal);
    if (token->span.length > LONGEST_NUMBER) {
        return OA_EXPR_FAIL(text, start, "this number has %zu characters; the limit is %d",
                            token->span.length, LONGEST_NUMBER);
    }
    if (is_hexadecimal) {
        return read_hexadecimal(text, token);
    }
    if (strspn(start, DIGITS) == token->span.length) {
        return read_decimal(text, is_negated, token);
    }
    return read_float(text, token);
}

static oa_status read_symbol(const oa_expr_text *text, oa_token *token) {
    /* "**" is no operator, but is read as one so that the parser can point to pow. */
    static const char pairs[][3] = {"&&", "||", "==", "!=", "<=", ">=", "<<", ">>", "//", "**"};
    const char *start = token->span.start;
    token->kind = OA_TOKEN_SYMBOL;
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        if (start[0] == pairs[i][0] && start[1] == pairs[i][1]) {
            token->span.length = 2;
            return OA_OK;
        }
    }
    if (strchr("+-*/%<>=!~&|^?:;,()[]", *start) != NULL) {
        token->span.length = 1;
        return OA_OK;
    }
    const unsigned char byte = (unsigned char)*start;
    if (byte < ' ' || byte > '~') {
        return OA_EXPR_FAIL(text, start, "unexpected byte 0x%02x; expected printable ASCII", byte);
    }
    return OA_EXPR_FAIL(
        text, start, "unexpected character '%c'; expected a name, a number or an operator", byte);
}

static const char *after(const oa_token *token) {
    const char *end = token->span.start + token->span.length;
    return end + strspn(end, SPACES);
}

oa_status oa_expr_next_token(const oa_expr_text *text, bool is_negated, oa_token *token) {
    const char *start = after(token);
    *token = (oa_token){.kind = OA_TOKEN_END, .span = {start, oa_expr_name_length(start)}};
    if (*start == '\0') {
        return OA_OK;
    }
    if (token->span.length > 0) {
        token->kind = OA_TOKEN_NAME;
        return OA_OK;
    }
    if (is_digit(start[0]) || (start[0] == '.' && is_digit(start[1]))) {
        return read_number(text, is_negated, token);
    }
    return read_symbol(text, token);
}

bool oa_expr_is_followed_by(const oa_token *token, char symbol) {
    const char *next = after(token);
    return next[0] == symbol && (symbol != '=' || next[1] != '=');
}
