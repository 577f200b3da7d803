/* Sends a lowered call to the own queue, a recording or the application's own handle. */
#ifndef OA_TARGET_H
#define OA_TARGET_H

#include "backend.h"

enum { OA_MAX_DISPATCHES = 4 };

/* A call as dispatches, before it has a workspace. */
typedef struct oa_call {
    oa_dispatch dispatches[OA_MAX_DISPATCHES];
    size_t count;
    uint64_t workspace_bytes;
    bool draws_items; /* from a counter in the workspace */
} oa_call;

/* `target` may be NULL. `workspace` is the caller's, and all zero if absent. */
oa_status oa_target_send(oa_device *device, const oa_target *target, oa_call *call,
                         const oa_workspace *workspace, oa_error *error);

#endif
