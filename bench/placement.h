/* Where a workload's keys lie in its cache, whose shape is [slabs, kv_heads, slots, columns]. A
 * slab is a page, a sequence, or the whole of a packed batch. */
#ifndef BENCH_PLACEMENT_H
#define BENCH_PLACEMENT_H

#include "workload.h"

typedef struct bench_placement {
    const bench_workload *workload;
    int64_t slabs;
    int64_t slots;
    /* With pages, which are shuffled over the whole pool: */
    int64_t table_width;
    int32_t *page_table; /* [batch, table_width], with -1 past a sequence's end */
    int64_t *entries;    /* for each page, its index in the table */
} bench_placement;

/* Adjacent slots that hold adjacent keys of one sequence, or that are unused. */
typedef struct bench_stretch {
    int64_t slots;
    bool is_used;
    int64_t sequence;
    int32_t first_key;
} bench_stretch;

/* Destroy it after a failure too. */
oa_status bench_placement_create(bench_placement *placement, const bench_workload *workload,
                                 oa_error *error);
void bench_placement_destroy(bench_placement *placement);

/* The longest stretch that starts at this slot. */
bench_stretch bench_stretch_at(const bench_placement *placement, int64_t slab, int64_t slot);

#endif
