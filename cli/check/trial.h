/* Runs a scene on a device, with one kernel. */
#ifndef CHECK_TRIAL_H
#define CHECK_TRIAL_H

#include "scene.h"

typedef struct check_trial {
    const check_scene *scene;
    oa_plan *plan;
    oa_buffer *block;
    oa_buffer *workspace; /* between guard bands */
    oa_buffer *mask_memory;
    oa_mask_view mask;
    oa_call_info info;
    unsigned char *first; /* the block after the first call */
    unsigned char *second;
} check_trial;

/* `kernel` may be NULL. If this fails with no plan, the kernel has not taken the case. Destroy the
 * trial after a failure too. */
oa_status check_trial_create(check_trial *trial, const check_scene *scene, oa_device *device,
                             const char *kernel, oa_error *error);
void check_trial_destroy(check_trial *trial);

/* Fills `first`. It fails if the call strays from its workspace. */
oa_status check_trial_run(check_trial *trial, oa_error *error);

/* Fills `second`, in the case's way. */
oa_status check_trial_repeat(check_trial *trial, oa_device *device, oa_error *error);

#endif
