/* The keys that a workload's rows see. A `head` is batch * q_heads + query head. */
#ifndef BENCH_VISIBILITY_H
#define BENCH_VISIBILITY_H

#include "workload.h"

enum { BENCH_MAX_DENSE_MASK_KEYS = 1 << 22 };

/* The keys [begin, end). */
typedef struct bench_keys {
    int32_t begin;
    int32_t end;
} bench_keys;

/* The first key of a document, or kv_len for document BENCH_DOCUMENTS. */
int32_t bench_document_start(const bench_workload *workload, int document);

/* The keys in each stripe of the sparse mask. */
int32_t bench_stripe_width(const bench_workload *workload);

/* Whether a plan's causal flag is not enough. */
bool bench_needs_mask(const bench_workload *workload);

/* The row sees no key outside these. With a mask of the workload's own they end at its position. */
bench_keys bench_key_span(const bench_workload *workload, int64_t sequence, int32_t row);

/* `span` is the row's. */
bool bench_sees(const bench_workload *workload, int64_t head, int32_t row, bench_keys span,
                int32_t key);
int32_t bench_visible_count(const bench_workload *workload, int64_t head, int32_t row);

/* Over all heads and sequences. */
double bench_visible_scores(const bench_workload *workload);

/* The axes that the mask has as a dense tensor: each is 1 or the workload's. */
int64_t bench_dense_mask_batch(const bench_workload *workload);
int64_t bench_dense_mask_heads(const bench_workload *workload);

/* Writes an f16 for each of `keys`: 0 if visible, or else -inf. `slice` counts through both axes.
 */
void bench_fill_dense_mask(const bench_workload *workload, int64_t slice, int32_t row,
                           bench_keys keys, uint16_t *to);

#endif
