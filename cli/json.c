#include "json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "omniattn/omniattn.h"

enum { LINE_PER_MEMBER_DEPTH = 2 };

/* The bytes in the multi-byte UTF-8 character that starts at `bytes`, or 0 if there is none. */
static size_t utf8_length(const unsigned char *bytes, size_t available) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = 0;
    while (length < 8 && (bytes[0] & (0x80U >> length))) {
        length++;
    }
    if (length < 2 || length > 4 || length > available) {
        return 0;
    }
    uint32_t code = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) {
            return 0;
        }
        code = code << 6 | (bytes[i] & 0x3FU);
    }
    const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= least[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

static void write_string(const char *text, size_t length) {
    const unsigned char *bytes = (const unsigned char *)text;
    putchar('"');
    for (size_t i = 0; i < length; i++) {
        const size_t wide = utf8_length(bytes + i, length - i);
        if (wide > 0) {
            fwrite(bytes + i, 1, wide, stdout);
            i += wide - 1;
        } else if (bytes[i] >= 0x80) {
            fputs("\\ufffd", stdout);
        } else if (bytes[i] < 0x20) {
            printf("\\u%04x", bytes[i]);
        } else if (bytes[i] == '"' || bytes[i] == '\\') {
            printf("\\%c", bytes[i]);
        } else {
            putchar(bytes[i]);
        }
    }
    putchar('"');
}

static void begin_member(cli_json *json, const char *key) {
    if (json->follows_member) {
        fputs(json->depth > LINE_PER_MEMBER_DEPTH ? ", " : ",", stdout);
    }
    if (json->depth > 0 && json->depth <= LINE_PER_MEMBER_DEPTH) {
        printf("\n%*s", 2 * json->depth, "");
    }
    if (key) {
        printf("\"%s\": ", key);
    }
    json->follows_member = true;
}

static void begin_container(cli_json *json, const char *key, char bracket) {
    begin_member(json, key);
    putchar(bracket);
    json->depth++;
    json->follows_member = false;
}

static void end_container(cli_json *json, char bracket) {
    if (json->follows_member && json->depth <= LINE_PER_MEMBER_DEPTH) {
        printf("\n%*s", 2 * (json->depth - 1), "");
    }
    putchar(bracket);
    json->follows_member = true;
    if (--json->depth == 0) {
        putchar('\n');
    }
}

cli_json cli_json_begin_report(int format) {
    cli_json json = {0};
    cli_json_begin_object(&json, NULL);
    cli_json_integer(&json, "format", format);
    cli_json_text(&json, "version", oa_version());
    return json;
}

void cli_json_begin_object(cli_json *json, const char *key) { begin_container(json, key, '{'); }

void cli_json_end_object(cli_json *json) { end_container(json, '}'); }

void cli_json_begin_array(cli_json *json, const char *key) { begin_container(json, key, '['); }

void cli_json_end_array(cli_json *json) { end_container(json, ']'); }

void cli_json_text(cli_json *json, const char *key, const char *text) {
    begin_member(json, key);
    if (text) {
        write_string(text, strlen(text));
    } else {
        fputs("null", stdout);
    }
}

void cli_json_lines(cli_json *json, const char *key, const char *text) {
    cli_json_begin_array(json, key);
    while (*text) {
        const size_t length = strcspn(text, "\n");
        begin_member(json, NULL);
        write_string(text, length);
        text += length + (text[length] == '\n');
    }
    cli_json_end_array(json);
}

void cli_json_integer(cli_json *json, const char *key, int64_t value) {
    begin_member(json, key);
    printf("%" PRId64, value);
}

void cli_json_count(cli_json *json, const char *key, uint64_t value) {
    begin_member(json, key);
    printf("%" PRIu64, value);
}

void cli_json_number(cli_json *json, const char *key, double value) {
    begin_member(json, key);
    if (isfinite(value)) {
        printf("%.15g", value);
    } else {
        fputs("null", stdout);
    }
}

void cli_json_bool(cli_json *json, const char *key, bool value) {
    begin_member(json, key);
    fputs(value ? "true" : "false", stdout);
}
