/* A plan for one workload in one configuration, and its calls. */
#ifndef BENCH_CALL_H
#define BENCH_CALL_H

#include "tensors.h"

/* NULL and 0 leave the choice to the library, or for `passes` to the workload. */
typedef struct bench_configuration {
    const char *kernel;
    const char *settings;
    uint32_t passes;
    int32_t kv_splits;
    bool forward_only; /* even for a backward workload */
    bool rests;        /* the device idles before it is timed */
    bool is_brief;     /* timed in a few short runs */
} bench_configuration;

typedef struct bench_call {
    const bench_tensors *tensors;
    int32_t kv_splits;
    bool is_backward;
    oa_plan *plan;
    double plan_seconds;          /* next to none if an earlier plan compiled the same kernel */
    double setup_seconds;         /* the plan's, and the mask's */
    oa_mask_converter *converter; /* for a dense mask, which every call converts */
    oa_buffer *mask_buffer;
    oa_mask_view mask;
    oa_call_info info;
} bench_call;

oa_plan_desc bench_describe_plan(const bench_tensors *tensors,
                                 const bench_configuration *configuration);

/* Destroy it after a failure too. */
oa_status bench_call_create(bench_call *call, const bench_tensors *tensors,
                            const bench_configuration *configuration, oa_error *error);
void bench_call_destroy(bench_call *call);

/* Those of the forward call with this index in a run, which picks the cache. They have no
 * workspace. */
oa_forward_args bench_call_arguments(const bench_call *call, int index);

oa_backward_args bench_backward_arguments(const bench_tensors *tensors,
                                          const oa_forward_args *forward);

/* What a call needs beside its inputs and results: the workspace, and a converted mask. */
uint64_t bench_call_scratch_bytes(const bench_call *call);

oa_status bench_call_send(const bench_call *call, int index, const oa_target *target,
                          oa_error *error);

#endif
