/* Table-driven parsing of a subcommand's arguments into a struct. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "failure.h"

/* Stores the meaning of `text` in `field`. The parser adds the option's name to any message. */
typedef oa_status (*cli_parse_fn)(const char *text, void *field, oa_error *error);

typedef enum cli_occurrence { CLI_OPTIONAL, CLI_REQUIRED, CLI_REPEATED } cli_occurrence;

/* A table of these ends with a row that has no name. */
typedef struct cli_option {
    const char *name;       /* "--name", or a word in capitals that takes the bare arguments */
    const char *value_name; /* NULL if the option takes no value */
    cli_parse_fn parse;
    size_t offset; /* of the field */
    const char *help;
    cli_occurrence occurrence;
} cli_option;

enum { CLI_MAX_OPTIONS = 64, CLI_MAX_REPEATS = 256 };

typedef struct cli_text_list {
    const char *items[CLI_MAX_REPEATS];
    size_t count;
} cli_text_list;

/* `arguments` ends with NULL. */
oa_status cli_parse_options(const cli_option *table, char **arguments, void *options,
                            oa_error *error);
void cli_print_options(const cli_option *table);

oa_status cli_parse_switch(const char *text, void *field, oa_error *error);    /* bool */
oa_status cli_parse_text(const char *text, void *field, oa_error *error);      /* const char * */
oa_status cli_parse_text_list(const char *text, void *field, oa_error *error); /* cli_text_list */
oa_status cli_parse_dtype(const char *text, void *field, oa_error *error);     /* oa_dtype */
oa_status cli_parse_f32(const char *text, void *field, oa_error *error);       /* oa_optional_f32 */
oa_status cli_parse_i32(const char *text, void *field, oa_error *error);       /* oa_optional_i32 */
oa_status cli_parse_count(const char *text, void *field, oa_error *error);     /* int32_t, from 1 */
oa_status cli_parse_kv_dtype(const char *text, void *field, oa_error *error);  /* oa_dtype */
oa_status cli_parse_pass(const char *text, void *field, oa_error *error);      /* uint32_t */
oa_status cli_parse_page_size(const char *text, void *field, oa_error *error); /* int32_t */

/* Reads `count` integers from `least` to `most`, separated by commas. With `rest`, more may follow
 * another comma, and `*rest` gets that text. */
oa_status cli_read_integers(const char *text, int count, int32_t least, int32_t most,
                            int32_t *values, const char **rest, oa_error *error);

#endif
