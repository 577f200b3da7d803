#include "mask_options.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_BLOCK = 1024 };

oa_status cli_parse_block(const char *text, void *field, oa_error *error) {
    int32_t sizes[2];
    CLI_TRY(cli_read_integers(text, 2, 1, MAX_BLOCK, sizes, NULL, error));
    *(cli_block *)field = (cli_block){sizes[0], sizes[1]};
    return OA_OK;
}

oa_status cli_parse_bytes(const char *text, void *field, oa_error *error) {
    static const char units[] = "KMG";
    char *end = NULL;
    errno = 0;
    const uint64_t count = strtoull(text, &end, 10);
    const char *unit = *end != '\0' ? strchr(units, *end) : NULL;
    const int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    if (!isdigit((unsigned char)*text) || count == 0 || end[unit ? 1 : 0] != '\0') {
        return CLI_BAD_INPUT(error, "expected a positive integer, which may end in K, M or G");
    }
    if (errno == ERANGE || count > UINT64_MAX >> shift) {
        return CLI_BAD_INPUT(error, "this overflows 64 bits");
    }
    *(uint64_t *)field = count << shift;
    return OA_OK;
}

oa_mask_desc cli_mask_desc(const cli_mask_options *options, int64_t q_len, int64_t kv_len) {
    return (oa_mask_desc)OA_MASK_DESC(.q_len = q_len, .kv_len = kv_len, .block_q = options->block.q,
                                      .block_kv = options->block.kv,
                                      .max_bytes = options->max_bytes);
}

oa_mask_info cli_mask_info(const oa_mask *mask) {
    oa_mask_info info = OA_MASK_INFO();
    oa_mask_get_info(mask, &info, NULL);
    return info;
}

void cli_json_block(cli_json *json, const char *key, cli_block block) {
    cli_json_begin_array(json, key);
    cli_json_integer(json, NULL, block.q);
    cli_json_integer(json, NULL, block.kv);
    cli_json_end_array(json);
}
