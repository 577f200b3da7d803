/* Rows of bits, in which bit j is bit j % 32 of word j / 32. Indices are never negative. */
#ifndef OA_MASK_BITS_H
#define OA_MASK_BITS_H

#include <stdbool.h>
#include <stdint.h>

/* The lowest `count` bits, 0 to 32. */
static inline uint32_t oa_bits_low(int64_t count) { return (uint32_t)((UINT64_C(1) << count) - 1); }

static inline uint32_t oa_bits_count(uint32_t word) {
    word -= (word >> 1) & 0x55555555U;
    word = (word & 0x33333333U) + ((word >> 2) & 0x33333333U);
    return (((word + (word >> 4)) & 0x0F0F0F0FU) * 0x01010101U) >> 24;
}

static inline bool oa_bits_test(const uint32_t *row, int64_t bit) {
    return ((row[bit >> 5] >> (bit & 31)) & 1U) != 0;
}

/* Sets [begin, end), which must not be empty. */
static inline void oa_bits_fill(uint32_t *row, int64_t begin, int64_t end) {
    const int64_t last = (end - 1) >> 5;
    uint32_t bits = ~oa_bits_low(begin & 31);
    for (int64_t word = begin >> 5; word < last; word++) {
        row[word] |= bits;
        bits = UINT32_MAX;
    }
    row[last] |= bits & oa_bits_low(end - last * 32);
}

/* Ors `count` bits of one row into another. */
static inline void oa_bits_merge(uint32_t *to, int64_t to_bit, const uint32_t *from,
                                 int64_t from_bit, int64_t count) {
    while (count > 0) {
        const int64_t to_shift = to_bit & 31;
        const int64_t from_shift = from_bit & 31;
        const int64_t room = 32 - (to_shift > from_shift ? to_shift : from_shift);
        const int64_t step = count < room ? count : room;
        to[to_bit >> 5] |= ((from[from_bit >> 5] >> from_shift) & oa_bits_low(step)) << to_shift;
        to_bit += step;
        from_bit += step;
        count -= step;
    }
}

#endif
