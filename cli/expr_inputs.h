/* --tensor and --scalar: the named inputs that a command's expressions share. */
#ifndef CLI_EXPR_INPUTS_H
#define CLI_EXPR_INPUTS_H

#include "input_file.h"
#include "options.h"

typedef struct cli_expr_options {
    cli_text_list tensors; /* NAME=F */
    cli_text_list scalars; /* NAME=X */
} cli_expr_options;

oa_status cli_parse_named(const char *text, void *field, oa_error *error); /* cli_text_list */
const char *cli_named_value(const char *named);                            /* what follows NAME= */

/* Rows of an option table, for a cli_expr_options at offset `at`. */
/* clang-format off */
#define CLI_EXPR_OPTION_ROWS(at)                                                                  \
    {"--tensor", "NAME=F", cli_parse_named, (at) + offsetof(cli_expr_options, tensors),           \
     "an array for an expression", CLI_REPEATED},                                                 \
    {"--scalar", "NAME=X", cli_parse_named, (at) + offsetof(cli_expr_options, scalars),           \
     "an integer, a float, true or false for an expression", CLI_REPEATED}
/* clang-format on */

/* Reads the file of each --tensor into `files`, which has room for CLI_MAX_REPEATS. */
oa_status cli_expr_read_tensors(const cli_expr_options *options, cli_input_file *files,
                                oa_error *error);

/* It owns the inputs' names and their tensors' memory, which is contiguous. */
typedef struct cli_expr_inputs {
    oa_expr_input inputs[2 * CLI_MAX_REPEATS];
    char *names[2 * CLI_MAX_REPEATS];
    void *values[2 * CLI_MAX_REPEATS]; /* NULL for a scalar */
    size_t count;
} cli_expr_inputs;

/* From the files that were read for the options. Destroy the list after a failure too. */
oa_status cli_expr_inputs_create(const cli_expr_options *options, const cli_input_file *files,
                                 cli_expr_inputs **list, oa_error *error);
void cli_expr_inputs_destroy(cli_expr_inputs *list);

/* Whether `text`, which may be NULL, holds `name` as a whole word. */
bool cli_expr_mentions(const char *text, const char *name);

#endif
