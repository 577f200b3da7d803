/* Divides a call into ranges of its work items, for separate submits. The API calls these parts,
 * which in here are the ranges of decode's keys. Every item does what it does in the whole call,
 * so the bits are the same. */
#ifndef OA_PORTIONS_H
#define OA_PORTIONS_H

#include "backend.h"

typedef struct oa_budget {
    double flops;
    /* Counts what takes time on plain arithmetic units, and not just the matrix products. */
    bool weighs_kernels;
} oa_budget;

/* Of max_part_flops, where 0 is no limit. */
oa_budget oa_budget_of_part(uint64_t flops);
oa_budget oa_budget_of_submit(const oa_device *device);

/* These take the dispatches of one call. */
double oa_work_of(const oa_dispatch *dispatches, size_t count, oa_budget budget);
uint64_t oa_portion_count(const oa_dispatch *dispatches, size_t count, oa_budget budget);

/* Writes the dispatches of a portion, and returns their number. `to` may be `dispatches`. */
size_t oa_portion(const oa_dispatch *dispatches, size_t count, oa_budget budget, uint64_t index,
                  oa_dispatch *to);

#endif
