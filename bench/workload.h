/* What is timed. This is the one definition: the peers get it from `bench --list --json`. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "failure.h"

/* Each is aligned bottom-right, and all but the first hide later keys. */
typedef enum bench_mask {
    BENCH_MASK_NONE,
    BENCH_MASK_CAUSAL,
    BENCH_MASK_WINDOW,   /* given as a block mask */
    BENCH_MASK_DOCUMENTS /* likewise */
} bench_mask;

typedef struct bench_workload {
    const char *name;
    int32_t batch;
    int32_t q_heads;
    int32_t kv_heads;
    int32_t q_len;
    int32_t kv_len;
    int32_t dim;
    bench_mask mask;
    int32_t window; /* the keys that a row sees, its own included */
    float softcap;  /* 0 for none */
    bool alibi;
    bool as_expression; /* the soft cap or ALiBi is a score expression, and not built in */
} bench_workload;

/* The keys [begin, end). */
typedef struct bench_keys {
    int32_t begin;
    int32_t end;
} bench_keys;

enum { BENCH_DOCUMENTS = 8, BENCH_MAX_CACHES = 5 };

extern const bench_workload bench_standard_workloads[];
extern const size_t bench_standard_workload_count;

oa_status bench_workload_from_name(const char *name, bench_workload *workload, oa_error *error);

/* `shape` is "B,HQ,HKV,LQ,LKV,D[,VARIANT]", and becomes the workload's name. */
oa_status bench_workload_from_shape(const char *shape, bench_workload *workload, oa_error *error);

const char *bench_mask_name(bench_mask mask);
bool bench_has_block_mask(const bench_workload *workload);

/* The usual geometric sequence. `head` may count through the whole batch. */
float bench_alibi_slope(const bench_workload *workload, int64_t head);

/* The first key of a document, or kv_len for document BENCH_DOCUMENTS. */
int32_t bench_document_start(const bench_workload *workload, int document);
bench_keys bench_visible_keys(const bench_workload *workload, int32_t row);

/* 4 * dim for each visible score. */
double bench_flops(const bench_workload *workload);
uint64_t bench_row_count(const bench_workload *workload);
uint64_t bench_q_elements(const bench_workload *workload);
uint64_t bench_k_elements(const bench_workload *workload);

/* Copies of K and V that calls rotate over, so that decoding reads memory and not the L2 cache. */
int bench_cache_count(const bench_workload *workload);

#endif
