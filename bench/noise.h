/* Normal data in which an element depends only on its stream and index. So no tensor needs a copy
 * on the host: a check makes the parts that it wants again. */
#ifndef BENCH_NOISE_H
#define BENCH_NOISE_H

#include "failure.h"

typedef enum bench_stream {
    BENCH_STREAM_Q,
    BENCH_STREAM_K,
    BENCH_STREAM_V,
    BENCH_STREAM_LEVELS,
    BENCH_STREAM_SAMPLES,
    BENCH_STREAM_K_SCALE,
    BENCH_STREAM_V_SCALE,
    BENCH_STREAM_PAGES,
    BENCH_STREAM_DOUT
} bench_stream;

/* Elements, or whole blocks of them, are drawn from a table. That is a hundred times faster than
 * computing each. */
typedef struct bench_noise {
    bench_stream stream;
    oa_dtype dtype;
    size_t level_elements;
    size_t level_bytes;
    unsigned char *levels; /* for free() */
} bench_noise;

uint64_t bench_random_bits(bench_stream stream, uint64_t index);

double bench_standard_normal(uint64_t bits);

oa_status bench_noise_create(bench_noise *noise, bench_stream stream, oa_dtype dtype, double mean,
                             double deviation, oa_error *error);

/* Keeps the values, in a type that holds them all. Neither type has blocks. */
oa_status bench_noise_store_as(bench_noise *noise, oa_dtype dtype, oa_error *error);

/* `first` and `count` are in elements, and cover whole blocks. */
void bench_noise_fill(const bench_noise *noise, uint64_t first, size_t count, void *to);

#endif
