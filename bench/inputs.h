/* The values of a workload's inputs, whatever their places in memory. */
#ifndef BENCH_INPUTS_H
#define BENCH_INPUTS_H

#include "noise.h"
#include "visibility.h"

/* The tensors of a cache, each with a row for every key. Only e4m3 has scales. */
typedef enum bench_part { BENCH_K, BENCH_V, BENCH_K_SCALE, BENCH_V_SCALE, BENCH_PARTS } bench_part;

typedef struct bench_inputs {
    const bench_workload *workload;
    bench_noise q;
    bench_noise dout; /* for backward */
    bench_noise parts[BENCH_PARTS];
    int32_t columns[BENCH_PARTS]; /* 0 for a part that has no memory of its own */
} bench_inputs;

/* Destroy them after a failure too. */
oa_status bench_inputs_create(bench_inputs *inputs, const bench_workload *workload,
                              oa_error *error);
void bench_inputs_destroy(bench_inputs *inputs);

size_t bench_row_bytes(const bench_inputs *inputs, bench_part part);

/* Gives `keys` of one KV head of one sequence, as they are stored. */
void bench_fill_keys(const bench_inputs *inputs, bench_part part, int64_t sequence, int64_t kv_head,
                     bench_keys keys, void *to);

/* Gives all of a head's K or V, dequantised and rounded to the workload's dtype. */
oa_status bench_dequantise_head(const bench_inputs *inputs, bench_part part, int64_t sequence,
                                int64_t kv_head, void *to, oa_error *error);

#endif
