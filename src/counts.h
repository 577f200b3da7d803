/* Arithmetic on counts of tiles, rows and bytes. */
#ifndef OA_COUNTS_H
#define OA_COUNTS_H

#include <stdint.h>

static inline uint64_t oa_smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t oa_larger(uint64_t a, uint64_t b) { return a > b ? a : b; }

/* 0 if `part` is. */
static inline uint64_t oa_divide_up(uint64_t value, uint64_t part) {
    return part != 0 ? (value + part - 1) / part : 0;
}

#endif
