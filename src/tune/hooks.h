/* oa_tune as `omniattn tune` runs it. This is no part of the library's interface: the command is
 * linked statically, and includes no other header of src/. */
#ifndef OA_TUNE_HOOKS_H
#define OA_TUNE_HOOKS_H

#include "omniattn/omniattn.h"

typedef enum oa_device_use {
    OA_USE_NONE,   /* work on the host, such as compiling */
    OA_USE_SHARED, /* work on the device that is not timed */
    OA_USE_ALONE
} oa_device_use;

/* Either function may be NULL. Both get the `user` of oa_tune_args. */
typedef struct oa_tune_hooks {
    /* Ends the present use of the device, and waits until the new one is allowed. */
    oa_status (*take_turn)(void *user, oa_device_use use, oa_error *error);
    /* Hears, at the end of a pass, of all that its search could choose. Of those that have no time,
     * `seconds` is 0. */
    oa_status (*list_candidate)(void *user, const oa_tune_progress *candidate, oa_error *error);
} oa_tune_hooks;

oa_status oa_tune_with_hooks(oa_device *device, const oa_plan_desc *desc, const oa_tune_args *args,
                             oa_tune_hooks hooks, oa_tune_info *info, oa_error *error);

#endif
