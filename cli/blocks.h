/* The dtypes whose elements come in blocks. */
#ifndef CLI_BLOCKS_H
#define CLI_BLOCKS_H

#include "omniattn/omniattn.h"

enum { CLI_BLOCK_ELEMENTS = 32 };

static inline bool cli_has_blocks(oa_dtype dtype) { return dtype == OA_Q8_0 || dtype == OA_Q4_0; }

#endif
