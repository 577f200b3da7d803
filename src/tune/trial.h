/* The caller's call, with its results sent to memory of the tuner's own, to check and to time. */
#ifndef OA_TUNE_TRIAL_H
#define OA_TUNE_TRIAL_H

#include "plan.h"
#include "tune/hooks.h"

typedef struct oa_trial_result {
    const char *name;
    oa_tensor *tensor; /* among the trial's arguments */
    uint64_t shift;    /* of its first byte in the buffers, which keeps its alignment */
    oa_buffer *actual;
    oa_buffer *expected;
} oa_trial_result;

enum { OA_MOST_TRIAL_RESULTS = 5 + OA_MAX_SCORE_GRADIENTS, OA_TRIAL_CHUNK = 1 << 18 };

/* It points into itself, so it must not be moved. */
typedef struct oa_trial {
    oa_device *device;
    oa_tune_hooks hooks;
    void *user;
    bool is_backward;
    oa_forward_args forward;
    oa_backward_args backward;
    oa_score_gradient score_gradients[OA_MAX_SCORE_GRADIENTS];
    oa_trial_result results[OA_MOST_TRIAL_RESULTS];
    size_t result_count;
    float *chunks; /* three, on the host */
} oa_trial;

/* Exactly one of the calls is given, and is checked against the plan. `trial` starts as zeros
 * but for its hooks, and must be closed after a failure too. */
oa_status oa_trial_open(oa_trial *trial, const oa_plan *plan, const oa_forward_args *forward,
                        const oa_backward_args *backward, oa_error *error);
void oa_trial_close(oa_trial *trial);

/* The next two functions take their own turns, and end with OA_USE_NONE. Timing takes none. */
oa_status oa_trial_take_turn(const oa_trial *trial, oa_device_use use, oa_error *error);

/* Keeps this plan's results as the ones to expect. */
oa_status oa_trial_expect(oa_trial *trial, const oa_plan *plan, oa_error *error);

/* Results that differ by more than rounding give OA_ERROR_UNSUPPORTED. */
oa_status oa_trial_check(oa_trial *trial, const oa_plan *plan, oa_error *error);

/* The mean of `repeats` calls in a row. */
oa_status oa_trial_time(const oa_trial *trial, const oa_plan *plan, int repeats, double *seconds,
                        oa_error *error);

#endif
