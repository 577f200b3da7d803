/* Holds a trial to the contract. A wrong result is a failure, whose message describes it. */
#ifndef CHECK_VERDICT_H
#define CHECK_VERDICT_H

#include "trial.h"

/* `expected` holds the reference's results. `*share` gets the largest error over its bound. */
oa_status check_accuracy(const check_trial *trial, const check_scene *expected, double *share,
                         oa_error *error);

/* Nothing but the results may have changed. This uses `second` as scratch memory. */
oa_status check_no_strays(const check_trial *trial, oa_error *error);

oa_status check_same_bits(const check_trial *trial, oa_error *error);

#endif
