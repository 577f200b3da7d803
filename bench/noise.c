#include "noise.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "blocks.h"

enum { DRAWS_PER_WORD = 4, LEVELS = 1 << 16 };

/* SplitMix64, whose state is a counter. */
uint64_t bench_random_bits(bench_stream stream, uint64_t index) {
    uint64_t bits = (((uint64_t)stream << 56) + index + 1) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
}

/* Box and Muller's transform. */
double bench_standard_normal(uint64_t bits) {
    const double two_pi = 6.283185307179586;
    const double radius = sqrt(-2 * log(((double)(bits >> 32) + 0.5) * 0x1p-32));
    return radius * cos(two_pi * (double)(uint32_t)bits * 0x1p-32);
}

/* Levels come in pairs on both sides of the mean, so that they have exactly that mean. */
static oa_status make_levels(const bench_noise *noise, const double *offsets, double mean,
                             oa_error *error) {
    for (size_t level = 0; level < LEVELS; level++) {
        double values[CLI_BLOCK_ELEMENTS];
        for (size_t i = 0; i < noise->level_elements; i++) {
            size_t pair = level / 2;
            if (i > 0) {
                pair = bench_random_bits(BENCH_STREAM_LEVELS, i * LEVELS + pair) % (LEVELS / 2);
            }
            values[i] = level % 2 == 0 ? mean + offsets[pair] : mean - offsets[pair];
        }
        CLI_TRY(oa_convert(noise->levels + level * noise->level_bytes, noise->dtype, values, OA_F64,
                           noise->level_elements, error));
    }
    return OA_OK;
}

oa_status bench_noise_create(bench_noise *noise, bench_stream stream, oa_dtype dtype, double mean,
                             double deviation, oa_error *error) {
    const size_t elements = cli_has_blocks(dtype) ? CLI_BLOCK_ELEMENTS : 1;
    *noise = (bench_noise){stream, dtype, elements, (size_t)oa_dtype_bytes(dtype, elements)};
    noise->levels = cli_allocate(LEVELS, noise->level_bytes, error);
    double *offsets = noise->levels ? cli_allocate(LEVELS / 2, sizeof *offsets, error) : NULL;
    if (!offsets) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    for (size_t pair = 0; pair < LEVELS / 2; pair++) {
        offsets[pair] =
            deviation * bench_standard_normal(bench_random_bits(BENCH_STREAM_LEVELS, 2 * pair));
    }
    const oa_status status = make_levels(noise, offsets, mean, error);
    free(offsets);
    return status;
}

oa_status bench_noise_store_as(bench_noise *noise, oa_dtype dtype, oa_error *error) {
    const bench_noise old = *noise;
    noise->dtype = dtype;
    noise->level_bytes = (size_t)oa_dtype_bytes(dtype, 1);
    noise->levels = cli_allocate(LEVELS, noise->level_bytes, error);
    const oa_status status =
        noise->levels ? oa_convert(noise->levels, dtype, old.levels, old.dtype, LEVELS, error)
                      : OA_ERROR_OUT_OF_HOST_MEMORY;
    free(old.levels);
    return status;
}

static inline void draw(const bench_noise *noise, uint64_t bits, uint64_t lane, size_t size,
                        unsigned char *to) {
    memcpy(to, noise->levels + (uint16_t)(bits >> (16 * lane)) * size, size);
}

static inline void fill(const bench_noise *noise, uint64_t first, size_t count, size_t size,
                        unsigned char *to) {
    for (size_t done = 0; done < count;) {
        const uint64_t index = first + done;
        const uint64_t bits = bench_random_bits(noise->stream, index / DRAWS_PER_WORD);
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

void bench_noise_fill(const bench_noise *noise, uint64_t first, size_t count, void *to) {
    /* A constant size turns each memcpy into one move. */
    switch (noise->level_bytes) {
        case sizeof(uint8_t):
            fill(noise, first, count, sizeof(uint8_t), to);
            break;
        case sizeof(uint16_t):
            fill(noise, first, count, sizeof(uint16_t), to);
            break;
        case sizeof(uint32_t):
            fill(noise, first, count, sizeof(uint32_t), to);
            break;
        default:
            fill(noise, first / noise->level_elements, count / noise->level_elements,
                 noise->level_bytes, to);
    }
}
