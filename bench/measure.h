/* Checks and times one configuration on one workload. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include "call.h"
#include "gradient_check.h"
#include "timing.h"
#include "turns.h"

typedef enum bench_outcome {
    BENCH_OK,
    BENCH_REFUSED, /* the library declined the configuration */
    BENCH_WRONG,   /* the result failed the check, and was not timed */
    BENCH_FAILED
} bench_outcome;

typedef struct bench_result {
    bench_outcome outcome;
    oa_error cause; /* unless BENCH_OK */
    /* What ran, or what was asked for if nothing did. */
    char kernel[64];
    char decode_base[64];
    char settings[1024];
    int32_t kv_splits;
    uint64_t dispatches;
    double plan_seconds;         /* next to none if an earlier plan compiled the same kernel */
    double first_result_seconds; /* from before the plan, by the wall clock */
    uint64_t workspace_bytes;
    bench_accuracy accuracy; /* for BENCH_OK and BENCH_WRONG */
    bench_timing timing;     /* for BENCH_OK */
} bench_result;

typedef struct bench_expected {
    bench_samples forward;
    bench_gradient_samples gradients;
} bench_expected;

/* Makes the data and the expected results, and for backward runs and checks the forward call.
 * Destroy the inputs and the tensors after a failure too. */
oa_status bench_prepare(const bench_workload *workload, oa_device *device, const bench_turns *turns,
                        bench_inputs *inputs, bench_tensors *tensors, bench_expected *expected,
                        oa_error *error);

bench_result bench_failed_result(const bench_configuration *configuration, const oa_error *cause);

bench_result bench_measure(const bench_tensors *tensors, const bench_expected *expected,
                           const bench_configuration *configuration, const bench_turns *turns);

#endif
