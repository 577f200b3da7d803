/* The options that `omniattn mask` and `omniattn run` share, and the mask that an expression gives.
 */
#ifndef CLI_MASK_OPTIONS_H
#define CLI_MASK_OPTIONS_H

#include "input_file.h"
#include "json.h"
#include "options.h"

/* All zero if not given. */
typedef struct cli_block {
    int32_t q;
    int32_t kv;
} cli_block;

typedef struct cli_mask_options {
    const char *text; /* NULL without an expression */
    cli_block block;
    uint64_t max_bytes;
    cli_text_list tensors; /* NAME=F */
    cli_text_list scalars; /* NAME=X */
} cli_mask_options;

oa_status cli_parse_block(const char *text, void *field, oa_error *error); /* cli_block */
oa_status cli_parse_bytes(const char *text, void *field, oa_error *error); /* uint64_t */
oa_status cli_parse_named(const char *text, void *field, oa_error *error); /* cli_text_list */

#define CLI_BUDGET_OPTION "--max-mask-bytes"

/* Rows of an option table, for a cli_mask_options at offset `at`. */
/* clang-format off */
#define CLI_MASK_OPTION_ROWS(at)                                                                  \
    {"--tensor", "NAME=F", cli_parse_named, (at) + offsetof(cli_mask_options, tensors),           \
     "an array for the expression", CLI_REPEATED},                                                \
    {"--scalar", "NAME=X", cli_parse_named, (at) + offsetof(cli_mask_options, scalars),           \
     "an integer, a float, true or false for the expression", CLI_REPEATED},                      \
    {"--block", "Q,KV", cli_parse_block, (at) + offsetof(cli_mask_options, block),                \
     "the mask's block size; by default 128,128"},                                                \
    {CLI_BUDGET_OPTION, "N", cli_parse_bytes, (at) + offsetof(cli_mask_options, max_bytes),       \
     "refuse a larger mask; N may end in K, M or G; by default 1G"}
/* clang-format on */

/* A descriptor with the options' block size and budget. */
oa_mask_desc cli_mask_desc(const cli_mask_options *options, int64_t q_len, int64_t kv_len);

/* Reads the file of each --tensor into `files`, which has room for CLI_MAX_REPEATS. */
oa_status cli_mask_read_tensors(const cli_mask_options *options, cli_input_file *files,
                                oa_error *error);

/* Builds the options' expression, with the files that were read for it. */
oa_status cli_mask_from_expr(const cli_mask_options *options, const cli_input_file *files,
                             const oa_mask_desc *desc, oa_mask **mask, oa_error *error);

/* Whether the expression holds `name` as a whole word. */
bool cli_mask_mentions(const cli_mask_options *options, const char *name);

/* All zero for NULL. */
oa_mask_info cli_mask_info(const oa_mask *mask);
void cli_json_block(cli_json *json, const char *key, cli_block block);

#endif
