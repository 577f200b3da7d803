#include "own_queue.h"

#include <inttypes.h>

#include "error.h"
#include "portions.h"

static oa_status submit(oa_device *device, const oa_dispatch *dispatches, size_t count,
                        double *seconds, oa_error *error) {
    double taken = 0;
    OA_TRY(
        device->backend->submit(device, dispatches, count, seconds != NULL ? &taken : NULL, error));
    if (seconds != NULL) {
        *seconds += taken;
    }
    return OA_OK;
}

static oa_status submit_in_portions(oa_device *device, const oa_dispatch *call, size_t count,
                                    double *seconds, oa_error *error) {
    const oa_budget budget = oa_budget_of_submit(device);
    const uint64_t portions = oa_portion_count(call, count, budget);
    oa_log(device, OA_LOG_INFO, "a call takes %" PRIu64 " submits", portions);
    for (uint64_t i = 0; i < portions; i++) {
        oa_dispatch portion[OA_MAX_DISPATCHES];
        const size_t kept = oa_portion(call, count, budget, i, portion);
        OA_TRY(submit(device, portion, kept, seconds, error));
    }
    return OA_OK;
}

static size_t dispatches_of_call(const oa_dispatch *first, size_t most) {
    size_t count = 1;
    while (count < most && first[count].continues_call) {
        count++;
    }
    return count;
}

/* Those of as many whole calls as fit. Calls that fit alone are never divided. */
static size_t dispatches_that_fit(const oa_dispatch *first, size_t most, oa_budget budget) {
    size_t count = 0;
    double work = 0;
    while (count < most) {
        const size_t more = dispatches_of_call(first + count, most - count);
        work += oa_work_of(first + count, more, budget);
        if (work > budget.flops) {
            break;
        }
        count += more;
    }
    return count;
}

oa_status oa_own_queue_run(oa_device *device, const oa_dispatch *dispatches, size_t count,
                           double *seconds, oa_error *error) {
    if (seconds != NULL) {
        *seconds = 0;
    }
    for (size_t done = 0; done < count;) {
        const oa_dispatch *next = dispatches + done;
        size_t taken = dispatches_that_fit(next, count - done, oa_budget_of_submit(device));
        if (taken != 0) {
            OA_TRY(submit(device, next, taken, seconds, error));
        } else {
            taken = dispatches_of_call(next, count - done);
            OA_TRY(submit_in_portions(device, next, taken, seconds, error));
        }
        done += taken;
    }
    return OA_OK;
}
