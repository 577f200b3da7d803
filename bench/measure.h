/* Checks and times one configuration on one workload. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include "check.h"

/* NULL leaves the choice to the library. */
typedef struct bench_configuration {
    const char *kernel;
    const char *settings;
} bench_configuration;

typedef enum bench_outcome {
    BENCH_OK,
    BENCH_REFUSED, /* the library declined the configuration */
    BENCH_WRONG,   /* the result failed the check, and was not timed */
    BENCH_FAILED
} bench_outcome;

/* Seconds a call, over the runs that count. */
typedef struct bench_timing {
    double median;
    double least;
    double most;
    int calls_per_run;
    int runs;
} bench_timing;

typedef struct bench_result {
    bench_outcome outcome;
    oa_error cause; /* unless BENCH_OK */
    /* What ran, or what was asked for if nothing did. */
    char kernel[64];
    char settings[512];
    double plan_seconds;     /* next to none if an earlier plan compiled the same kernel */
    bench_accuracy accuracy; /* for BENCH_OK and BENCH_WRONG */
    bench_timing timing;     /* for BENCH_OK */
} bench_result;

bench_result bench_failed_result(const bench_configuration *configuration, const oa_error *cause);

bench_result bench_measure(const bench_tensors *tensors, const bench_samples *expected,
                           const bench_configuration *configuration);

#endif
