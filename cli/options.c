#include "options.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An expression may start with one minus sign. */
static bool is_flag(const char *argument) { return strncmp(argument, "--", 2) == 0; }

static const cli_option *find_option(const cli_option *table, const char *argument) {
    const size_t length = strcspn(argument, "=");
    for (const cli_option *option = table; option->name; option++) {
        const bool named =
            strlen(option->name) == length && strncmp(option->name, argument, length) == 0;
        if (is_flag(argument) ? named : !is_flag(option->name)) {
            return option;
        }
    }
    return NULL;
}

/* Leaves `*cursor` at the last argument that the option uses. */
static oa_status take_value(const cli_option *option, char ***cursor, const char **value,
                            oa_error *error) {
    const char *argument = **cursor;
    const char *equals = strchr(argument, '=');
    const char *next = (*cursor)[1];
    if (!is_flag(argument)) {
        *value = argument;
    } else if (!option->value_name) {
        *value = "";
        return equals ? CLI_BAD_INPUT(error, "%s takes no value", option->name) : OA_OK;
    } else if (equals) {
        *value = equals + 1;
    } else if (next && !is_flag(next)) {
        *value = next;
        ++*cursor;
    } else {
        return CLI_BAD_INPUT(error, "%s needs a value: %s", option->name, option->value_name);
    }
    return OA_OK;
}

oa_status cli_parse_options(const cli_option *table, char **arguments, void *options,
                            oa_error *error) {
    bool seen[CLI_MAX_OPTIONS] = {false};
    for (char **cursor = arguments; *cursor; cursor++) {
        const cli_option *option = find_option(table, *cursor);
        if (!option) {
            return CLI_BAD_INPUT(error, "unknown argument '%s'; --help lists the options", *cursor);
        }
        if (seen[option - table] && option->occurrence != CLI_REPEATED) {
            return CLI_BAD_INPUT(error, "%s is given twice", option->name);
        }
        seen[option - table] = true;
        const char *value = NULL;
        CLI_TRY(take_value(option, &cursor, &value, error));
        if (option->parse(value, (char *)options + option->offset, error) != OA_OK) {
            return cli_add_context(error, "%s '%s'", option->name, value);
        }
    }
    for (const cli_option *option = table; option->name; option++) {
        if (option->occurrence == CLI_REQUIRED && !seen[option - table]) {
            return CLI_BAD_INPUT(error, "%s is required; --help lists the options", option->name);
        }
    }
    return OA_OK;
}

void cli_print_options(const cli_option *table) {
    for (const cli_option *option = table; option->name; option++) {
        char usage[64];
        snprintf(usage, sizeof usage, "%s %s", option->name,
                 option->value_name ? option->value_name : "");
        printf("  %-22s %s%s\n", usage, option->help,
               option->occurrence == CLI_REPEATED ? " (repeatable)" : "");
    }
}

oa_status cli_parse_switch(const char *text, void *field, oa_error *error) {
    (void)text;
    (void)error;
    *(bool *)field = true;
    return OA_OK;
}

oa_status cli_parse_text(const char *text, void *field, oa_error *error) {
    if (*text == '\0') {
        return CLI_BAD_INPUT(error, "the value is empty");
    }
    *(const char **)field = text;
    return OA_OK;
}

oa_status cli_parse_text_list(const char *text, void *field, oa_error *error) {
    cli_text_list *list = field;
    if (list->count == CLI_MAX_REPEATS) {
        return CLI_BAD_INPUT(error, "at most %d may be given", CLI_MAX_REPEATS);
    }
    list->items[list->count++] = text;
    return OA_OK;
}

static bool find_dtype(const char *name, const oa_dtype *dtypes, size_t count, oa_dtype *found) {
    for (size_t i = 0; i < count; i++) {
        if (strcmp(name, oa_dtype_name(dtypes[i])) == 0) {
            *found = dtypes[i];
            return true;
        }
    }
    return false;
}

oa_status cli_parse_dtype(const char *text, void *field, oa_error *error) {
    static const oa_dtype dtypes[] = {OA_F32, OA_F16, OA_BF16};
    return find_dtype(text, dtypes, CLI_COUNT(dtypes), field)
               ? OA_OK
               : CLI_BAD_INPUT(error, "the supported types are f32, f16 and bf16");
}

oa_status cli_parse_kv_dtype(const char *text, void *field, oa_error *error) {
    static const oa_dtype dtypes[] = {OA_F32, OA_F16, OA_BF16, OA_F8_E4M3, OA_Q8_0, OA_Q4_0};
    return find_dtype(text, dtypes, CLI_COUNT(dtypes), field)
               ? OA_OK
               : CLI_BAD_INPUT(error,
                               "the supported types are f32, f16, bf16, f8_e4m3, q8_0 and q4_0");
}

oa_status cli_parse_pass(const char *text, void *field, oa_error *error) {
    const bool is_decode = strcmp(text, "decode") == 0;
    if (!is_decode && strcmp(text, "prefill") != 0) {
        return CLI_BAD_INPUT(error, "expected prefill or decode");
    }
    *(uint32_t *)field = is_decode ? OA_PASS_DECODE : OA_PASS_PREFILL;
    return OA_OK;
}

oa_status cli_parse_page_size(const char *text, void *field, oa_error *error) {
    enum { LARGEST_PAGE = 1 << 20 };
    int32_t *size = field;
    CLI_TRY(cli_read_integers(text, 1, 1, LARGEST_PAGE, size, NULL, error));
    return (*size & (*size - 1)) == 0
               ? OA_OK
               : CLI_BAD_INPUT(error, "the page size must be a power of two");
}

oa_status cli_parse_f32(const char *text, void *field, oa_error *error) {
    char *end = NULL;
    const double value = strtod(text, &end);
    if (end == text || *end != '\0' || !isfinite(value)) {
        return CLI_BAD_INPUT(error, "expected a finite number");
    }
    const float rounded = strtof(text, NULL);
    if (!isfinite(rounded) || (rounded == 0 && value != 0)) {
        return CLI_BAD_INPUT(error, "outside the range of f32, which is %g to %g in magnitude",
                             FLT_TRUE_MIN, FLT_MAX);
    }
    *(oa_optional_f32 *)field = (oa_optional_f32)OA_GIVEN(rounded);
    return OA_OK;
}

oa_status cli_parse_i32(const char *text, void *field, oa_error *error) {
    oa_optional_i32 *number = field;
    number->given = true;
    return cli_read_integers(text, 1, INT32_MIN, INT32_MAX, &number->value, NULL, error);
}

oa_status cli_parse_count(const char *text, void *field, oa_error *error) {
    return cli_read_integers(text, 1, 1, INT32_MAX, field, NULL, error);
}

oa_status cli_read_integers(const char *text, int count, int32_t least, int32_t most,
                            int32_t *values, const char **rest, oa_error *error) {
    for (int i = 0; i < count; i++) {
        char *end = NULL;
        const long long value = strtoll(text, &end, 10);
        const bool last = i == count - 1;
        const bool delimited = *end == ',' ? !last || rest : *end == '\0' && last;
        if (end == text || !delimited) {
            return count == 1
                       ? CLI_BAD_INPUT(error, "expected an integer")
                       : CLI_BAD_INPUT(error, "expected %d integers separated by commas", count);
        }
        if (value < least || value > most) {
            return CLI_BAD_INPUT(error, "%.*s is outside the range %d to %d", (int)(end - text),
                                 text, least, most);
        }
        values[i] = (int32_t)value;
        text = *end == ',' ? end + 1 : end;
    }
    if (rest) {
        *rest = text;
    }
    return OA_OK;
}
