/* One workload's data on the device. Every configuration runs on the same. */
#ifndef BENCH_TENSORS_H
#define BENCH_TENSORS_H

#include "inputs.h"
#include "placement.h"

typedef struct bench_tensors {
    const bench_workload *workload;
    oa_device *device;
    bench_placement placement;
    oa_buffer *q;
    oa_buffer *caches[BENCH_PARTS][BENCH_MAX_CACHES]; /* equal data at different addresses */
    oa_buffer *page_table; /* this and the next three are NULL where the workload has none */
    oa_buffer *kv_lens;
    oa_buffer *q_starts;
    oa_buffer *kv_starts;
    oa_buffer *out;
    oa_buffer *lse;
    oa_buffer *slopes; /* NULL without ALiBi */
    const char *score; /* NULL unless the workload has an expression */
    oa_expr_input score_input;
    oa_mask *mask; /* NULL unless the workload has a block mask */
    void *chunk;   /* host memory that transfers go through */
} bench_tensors;

/* Destroy them after a failure too. */
oa_status bench_tensors_create(bench_tensors *tensors, const bench_inputs *inputs,
                               oa_device *device, oa_error *error);
void bench_tensors_destroy(bench_tensors *tensors);

/* All of a call's arguments but the mask. */
oa_forward_args bench_tensors_arguments(const bench_tensors *tensors, int cache);

oa_status bench_tensors_fill_results_with_nan(const bench_tensors *tensors, oa_error *error);

/* Counts the elements of the output that are NaN or infinite. */
oa_status bench_tensors_count_non_finite(const bench_tensors *tensors, uint64_t *count,
                                         oa_error *error);

#endif
