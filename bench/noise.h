/* Standard normal data in which an element depends only on its stream and index. So no tensor needs
 * a copy on the host: a check makes the parts that it wants again. */
#ifndef BENCH_NOISE_H
#define BENCH_NOISE_H

#include "failure.h"

typedef enum bench_stream {
    BENCH_STREAM_Q,
    BENCH_STREAM_K,
    BENCH_STREAM_V,
    BENCH_STREAM_LEVELS,
    BENCH_STREAM_SAMPLES
} bench_stream;

enum { BENCH_NOISE_LEVELS = 1 << 16 };

/* Elements are drawn from a table, which is a hundred times faster than computing each. */
typedef struct bench_noise {
    oa_dtype dtype;
    size_t element_bytes;
    unsigned char levels[BENCH_NOISE_LEVELS * sizeof(float)];
} bench_noise;

uint64_t bench_random_bits(bench_stream stream, uint64_t index);

oa_status bench_noise_init(bench_noise *noise, oa_dtype dtype, oa_error *error);
void bench_noise_fill(const bench_noise *noise, bench_stream stream, uint64_t first, size_t count,
                      void *to);

#endif
