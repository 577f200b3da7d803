/* The options that `omniattn mask` and `omniattn run` share. */
#ifndef CLI_MASK_OPTIONS_H
#define CLI_MASK_OPTIONS_H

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
} cli_mask_options;

oa_status cli_parse_block(const char *text, void *field, oa_error *error); /* cli_block */
oa_status cli_parse_bytes(const char *text, void *field, oa_error *error); /* uint64_t */

#define CLI_BUDGET_OPTION "--max-mask-bytes"

/* Rows of an option table, for a cli_mask_options at offset `at`. */
/* clang-format off */
#define CLI_MASK_OPTION_ROWS(at)                                                                  \
    {"--block", "Q,KV", cli_parse_block, (at) + offsetof(cli_mask_options, block),                \
     "the mask's block size; by default 128,128"},                                                \
    {CLI_BUDGET_OPTION, "N", cli_parse_bytes, (at) + offsetof(cli_mask_options, max_bytes),       \
     "refuse a larger mask; N may end in K, M or G; by default 1G"}
/* clang-format on */

/* A descriptor with the options' block size and budget. */
oa_mask_desc cli_mask_desc(const cli_mask_options *options, int64_t q_len, int64_t kv_len);

/* All zero for NULL. */
oa_mask_info cli_mask_info(const oa_mask *mask);
void cli_json_block(cli_json *json, const char *key, cli_block block);

#endif
