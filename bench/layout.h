/* The order of a tensor's rows in memory. A row's index counts through [slabs, heads, tokens], and
 * its place through memory, where a token-major workload has the last two swapped. */
#ifndef BENCH_LAYOUT_H
#define BENCH_LAYOUT_H

#include "inputs.h"
#include "placement.h"

typedef struct bench_layout {
    int64_t slabs;
    int64_t heads;
    int64_t tokens;
    bool token_major;
} bench_layout;

/* Of Q, the output and their gradients; and of the cache's parts and theirs. */
bench_layout bench_query_layout(const bench_workload *workload);
bench_layout bench_cache_layout(const bench_placement *placement);

uint64_t bench_place_of(bench_layout layout, uint64_t index);
uint64_t bench_index_at(bench_layout layout, uint64_t place);

oa_tensor bench_layout_view(bench_layout layout, oa_range memory, oa_dtype dtype, int32_t columns);

/* Both write the `count` rows from place `first`. Unused slots of the cache get NaN. */
void bench_fill_query_rows(const bench_workload *workload, const bench_noise *noise,
                           int32_t columns, uint64_t first, uint64_t count, void *to);
void bench_fill_cache_rows(const bench_placement *placement, const bench_inputs *inputs,
                           bench_part part, uint64_t first, uint64_t count, void *to);

enum { BENCH_NAN_BYTE = 0xFF }; /* repeated, it is NaN in every type that a tensor may have */

#endif
