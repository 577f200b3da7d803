/* One workload's data on the device. Every configuration runs on the same. */
#ifndef BENCH_TENSORS_H
#define BENCH_TENSORS_H

#include "layout.h"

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
    oa_buffer *dout;                       /* for backward */
    oa_buffer *gradients[BENCH_GRADIENTS]; /* NULL for those that the workload lacks */
    oa_buffer *slopes;                     /* NULL without ALiBi */
    const char *score;                     /* NULL unless the workload has an expression */
    oa_expr_input score_input;
    /* With bench_needs_mask, one of these two. */
    const oa_mask *mask;
    oa_buffer *dense_mask;
    oa_mask *own_mask; /* `mask`, unless that is the user's */
    void *chunk;       /* host memory that transfers go through */
} bench_tensors;

/* Destroy them after a failure too. */
oa_status bench_tensors_create(bench_tensors *tensors, const bench_inputs *inputs,
                               oa_device *device, oa_error *error);
void bench_tensors_destroy(bench_tensors *tensors);

/* All of a call's arguments but the mask. */
oa_forward_args bench_tensors_arguments(const bench_tensors *tensors, int cache);

oa_tensor bench_tensors_dense_mask(const bench_tensors *tensors);

/* `count` rows of the output, which are one head's from the row with this bench_row_index. */
oa_status bench_tensors_download_out(const bench_tensors *tensors, uint64_t index, size_t count,
                                     void *to, oa_error *error);

/* Absent if the workload lacks it. */
oa_tensor bench_tensors_gradient(const bench_tensors *tensors, bench_gradient gradient);

/* `buffer` may be NULL. */
oa_status bench_tensors_fill_with_nan(const bench_tensors *tensors, oa_buffer *buffer,
                                      oa_error *error);

/* Elements that are NaN or infinite. */
typedef struct bench_non_finite {
    uint64_t count;
    uint64_t first; /* an index */
} bench_non_finite;

oa_status bench_tensors_find_non_finite(const bench_tensors *tensors, const oa_buffer *buffer,
                                        oa_dtype dtype, bench_non_finite *found, oa_error *error);

#endif
