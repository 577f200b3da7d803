/* Writes one JSON object to standard output. The members of the outer two levels get a line each.
 * `key` is NULL for the outermost object and for the elements of an array. */
#ifndef CLI_JSON_H
#define CLI_JSON_H

#include <stdbool.h>
#include <stdint.h>

typedef struct cli_json {
    int depth;
    bool follows_member;
} cli_json;

/* Opens the outermost object with its "format", which changes only when a field changes its
 * meaning or goes away, and the library's "version". */
cli_json cli_json_begin_report(int format);

void cli_json_begin_object(cli_json *json, const char *key);
void cli_json_end_object(cli_json *json);
void cli_json_begin_array(cli_json *json, const char *key);
void cli_json_end_array(cli_json *json);

/* NULL is written as null, and bytes that are not UTF-8 as U+FFFD. */
void cli_json_text(cli_json *json, const char *key, const char *text);
/* An array of the lines of `text`. */
void cli_json_lines(cli_json *json, const char *key, const char *text);
void cli_json_integer(cli_json *json, const char *key, int64_t value);
void cli_json_count(cli_json *json, const char *key, uint64_t value);
/* What is not finite is written as null. */
void cli_json_number(cli_json *json, const char *key, double value);
void cli_json_bool(cli_json *json, const char *key, bool value);

#endif
