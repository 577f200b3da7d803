#include "noise.h"

#include <math.h>
#include <string.h>

enum { DRAWS_PER_WORD = 4 };

/* SplitMix64, whose state is a counter. */
uint64_t bench_random_bits(bench_stream stream, uint64_t index) {
    uint64_t bits = (((uint64_t)stream << 56) + index + 1) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
}

/* Box and Muller's transform. */
static double standard_normal(uint64_t bits) {
    const double two_pi = 6.283185307179586;
    const double radius = sqrt(-2 * log(((double)(bits >> 32) + 0.5) * 0x1p-32));
    return radius * cos(two_pi * (double)(uint32_t)bits * 0x1p-32);
}

oa_status bench_noise_init(bench_noise *noise, oa_dtype dtype, oa_error *error) {
    noise->dtype = dtype;
    noise->element_bytes = (size_t)oa_dtype_bytes(dtype, 1);
    for (size_t level = 0; level < BENCH_NOISE_LEVELS; level += 2) {
        const double value = standard_normal(bench_random_bits(BENCH_STREAM_LEVELS, level));
        const double pair[2] = {value, -value}; /* so that the mean is exactly 0 */
        unsigned char *to = noise->levels + level * noise->element_bytes;
        CLI_TRY(oa_convert(to, dtype, pair, OA_F64, 2, error));
    }
    return OA_OK;
}

static inline void draw(const bench_noise *noise, uint64_t bits, uint64_t lane, size_t size,
                        unsigned char *to) {
    memcpy(to, noise->levels + (uint16_t)(bits >> (16 * lane)) * size, size);
}

static inline void fill(const bench_noise *noise, bench_stream stream, uint64_t first, size_t count,
                        size_t size, unsigned char *to) {
    for (size_t done = 0; done < count;) {
        const uint64_t index = first + done;
        const uint64_t bits = bench_random_bits(stream, index / DRAWS_PER_WORD);
        if (index % DRAWS_PER_WORD == 0 && count - done >= DRAWS_PER_WORD) {
            for (size_t lane = 0; lane < DRAWS_PER_WORD; lane++) {
                draw(noise, bits, lane, size, to + (done + lane) * size);
            }
            done += DRAWS_PER_WORD;
        } else {
            draw(noise, bits, index % DRAWS_PER_WORD, size, to + done * size);
            done++;
        }
    }
}

void bench_noise_fill(const bench_noise *noise, bench_stream stream, uint64_t first, size_t count,
                      void *to) {
    /* A constant size turns each memcpy into one move. */
    if (noise->element_bytes == sizeof(uint16_t)) {
        fill(noise, stream, first, count, sizeof(uint16_t), to);
    } else {
        fill(noise, stream, first, count, sizeof(uint32_t), to);
    }
}
