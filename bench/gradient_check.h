/* Compares sampled rows of dQ, dK and dV with the reference device's. */
#ifndef BENCH_GRADIENT_CHECK_H
#define BENCH_GRADIENT_CHECK_H

#include "check.h"

typedef struct bench_gradient_sample {
    int64_t sequence;
    int32_t head; /* a query head for dQ, and otherwise a KV head */
    int32_t token;
    double usual_square; /* an element's mean square, were every row's probabilities equal */
    float values[OA_MAX_HEAD_DIM];
} bench_gradient_sample;

typedef struct bench_gradient_samples {
    bench_gradient_sample samples[BENCH_GRADIENTS][BENCH_SAMPLED_HEADS * BENCH_ROWS_PER_HEAD];
    size_t counts[BENCH_GRADIENTS];
} bench_gradient_samples;

/* Takes the output and the LSE from the device, which must have run forward: a key's gradients need
 * those of every row, and the reference would take minutes for them. */
oa_status bench_compute_expected_gradients(const bench_inputs *inputs, const bench_tensors *tensors,
                                           bench_gradient_samples *expected, oa_error *error);

/* A wrong result is no failure of this function. */
oa_status bench_check_gradients(const bench_tensors *tensors,
                                const bench_gradient_samples *expected, bench_accuracy *accuracy,
                                oa_error *error);

#endif
