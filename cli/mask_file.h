/* --mask-file: a saved mask, or an array that is true where a key is visible. */
#ifndef CLI_MASK_FILE_H
#define CLI_MASK_FILE_H

#include "input_file.h"
#include "mask_options.h"

/* The call that the mask must fit. */
typedef struct cli_mask_use {
    const int64_t *scores; /* the batch, the query heads, the rows and the keys */
    int64_t kv_heads;
    bool by_position;          /* and so any lengths will do */
    const char *length_advice; /* ends the message about other lengths */
} cli_mask_use;

/* An empty array leaves `*mask` as it is. Destroy the mask after a failure too. */
oa_status cli_mask_from_file(const cli_input_file *file, const cli_mask_options *options,
                             const cli_mask_use *use, oa_mask **mask, oa_error *error);

#endif
