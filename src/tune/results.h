/* What tuning chose for a pass, as an entry of the cache. Both functions need the compile lock. */
#ifndef OA_TUNE_RESULTS_H
#define OA_TUNE_RESULTS_H

#include "backend.h"

typedef struct oa_tuned_pass {
    const oa_problem *problem;
    const oa_score *score;
    const char *forced_kernel; /* may be NULL */
} oa_tuned_pass;

typedef struct oa_tuning {
    char kernel[32]; /* empty if the pass was never tuned */
    char settings[256];
} oa_tuning;

oa_status oa_tuning_find(const oa_device *device, oa_tuned_pass pass, oa_tuning *tuning,
                         oa_error *error);
oa_status oa_tuning_store(oa_device *device, oa_tuned_pass pass, const oa_program *winner,
                          oa_error *error);

/* Sizes of one class share their results. There are two classes to an octave. */
int oa_size_class(double size);

#endif
