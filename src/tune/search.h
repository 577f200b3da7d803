/* Finds the fastest configuration of one pass, and stores it in the cache. */
#ifndef OA_TUNE_SEARCH_H
#define OA_TUNE_SEARCH_H

#include "choice.h"
#include "tune/trial.h"

/* What the searches of one oa_tune share. */
typedef struct oa_tuner {
    oa_plan_desc desc;
    oa_tune_args args;
    oa_trial trial;
    double start; /* by the host's clock, like the next */
    double deadline;
    bool is_stopped;
    double gain; /* the product of each pass's */
    oa_tune_info info;
} oa_tuner;

/* The other passes run as they do in `plan`. */
oa_status oa_search_pass(oa_tuner *tuner, const oa_plan *plan, oa_kernel_pass pass,
                         oa_error *error);

#endif
