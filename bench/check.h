/* Compares sampled rows of a result with the reference device's. */
#ifndef BENCH_CHECK_H
#define BENCH_CHECK_H

#include "tensors.h"

enum { BENCH_SAMPLED_HEADS = 4, BENCH_ROWS_PER_HEAD = 10 };

typedef struct bench_sample {
    int64_t head; /* batch * q_heads + query head */
    int32_t row;
    float lse;
    float out[OA_MAX_HEAD_DIM];
} bench_sample;

typedef struct bench_samples {
    bench_sample samples[BENCH_SAMPLED_HEADS * BENCH_ROWS_PER_HEAD];
    size_t count;
} bench_samples;

typedef struct bench_accuracy {
    double out_error; /* relative L2; for backward, the largest of gradient_errors */
    double lse_error; /* the largest, relative to max(1, |LSE|) */
    double gradient_errors[BENCH_GRADIENTS];
    bool passed;
    oa_error fault; /* what is wrong, unless passed */
} bench_accuracy;

/* From the batch's first query head to its last, as `turn` goes up to BENCH_SAMPLED_HEADS. */
int64_t bench_sampled_head(const bench_workload *workload, int turn);

/* The first and last of `length` tokens, both sides of an early, a late and a random tile edge, and
 * two at random. They ascend, and it returns their number. */
int32_t bench_sampled_tokens(int32_t length, int turn, int32_t tokens[BENCH_ROWS_PER_HEAD]);

/* One head of one sequence, for the reference device. */
oa_tensor bench_host_matrix(const void *data, oa_dtype dtype, int32_t rows, int32_t columns);

oa_status bench_compute_expected(const bench_inputs *inputs, bench_samples *expected,
                                 oa_error *error);

/* The relative L2 error of the sampled outputs. */
double bench_out_error(const bench_workload *workload, const bench_samples *got,
                       const bench_samples *want);

/* A wrong result is no failure of this function. */
oa_status bench_check(const bench_tensors *tensors, const bench_samples *expected,
                      bench_accuracy *accuracy, oa_error *error);

#endif
