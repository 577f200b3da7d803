/* Runs calls on a device's own queue, in submits that are short enough for its watchdog. */
#ifndef OA_OWN_QUEUE_H
#define OA_OWN_QUEUE_H

#include "backend.h"

/* Needs the queue lock, and waits. `seconds`, unless NULL, gets the sum of the submits' times. */
oa_status oa_own_queue_run(oa_device *device, const oa_dispatch *dispatches, size_t count,
                           double *seconds, oa_error *error);

#endif
