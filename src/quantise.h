/* Single host blocks of OA_Q8_0 and OA_Q4_0, at any alignment. Both start with an f16 scale. q8_0
 * then has 32 int8 codes. q4_0 has 16 bytes, of which byte i holds the codes of elements i (low
 * nibble) and i + 16, each plus 8. An element is its code times the scale. */
#ifndef OA_QUANTISE_H
#define OA_QUANTISE_H

#include "omniattn/omniattn.h"

enum { OA_BLOCK_ELEMENTS = 32 };

static inline bool oa_dtype_has_blocks(oa_dtype dtype) {
    return dtype == OA_Q8_0 || dtype == OA_Q4_0;
}

/* The values are exact, and also fit f32. */
void oa_block_load(const void *block, oa_dtype dtype, double values[OA_BLOCK_ELEMENTS]);

/* Gives the bytes of ggml's reference quantisers. Those leave infinity and NaN undefined; here
 * either makes the scale NaN, and so every element of the block. */
void oa_block_store(void *block, oa_dtype dtype, const float values[OA_BLOCK_ELEMENTS]);

#endif
