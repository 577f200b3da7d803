/* What is timed. This is the one definition: the peers get it from `bench --list --json`. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "failure.h"

/* Each is aligned bottom-right, and all but the first hide later keys. */
typedef enum bench_mask {
    BENCH_MASK_NONE,
    BENCH_MASK_CAUSAL,
    BENCH_MASK_WINDOW,    /* given as a block mask */
    BENCH_MASK_DOCUMENTS, /* likewise */
    BENCH_MASK_SPARSE     /* likewise: a window, and a stripe at the start of every `window` keys */
} bench_mask;

typedef enum bench_gradient { BENCH_DQ, BENCH_DK, BENCH_DV, BENCH_GRADIENTS } bench_gradient;

/* The kernels of a backward call. */
typedef enum bench_backward {
    BENCH_FORWARD,
    BENCH_BACKWARD_DQ,
    BENCH_BACKWARD_DKV,
    BENCH_BACKWARD_ALL
} bench_backward;

typedef struct bench_workload {
    const char *name;
    const char *baseline; /* NULL, or the workload whose time shows what this one's form costs */
    int32_t batch;
    int32_t q_heads;
    int32_t kv_heads;
    int32_t q_len; /* of the first sequence, and no other has more */
    int32_t kv_len;
    int32_t rest_q_len; /* of every other sequence */
    int32_t rest_kv_len;
    int32_t dim;
    int32_t v_dim;
    bool latent;        /* V is a view of K's first v_dim columns */
    oa_dtype dtype;     /* that is computed in, and every tensor's default */
    bool has_own_dtype; /* which --dtype does not change */
    bool wide_q;        /* Q is stored in f32 */
    bool wide_out;      /* and so are the output and all gradients */
    bool token_major;   /* in memory, tokens come before heads */
    oa_dtype k_dtype;   /* OA_DTYPE_NONE for `dtype` */
    oa_dtype v_dtype;
    int32_t page_size; /* 0 without pages */
    bool packed;
    bool device_lengths; /* calls give kv_lens */
    bool batch_invariant;
    bench_mask mask;
    int32_t window;        /* the keys that a row sees, its own included */
    bool dense_mask;       /* every call is given the mask as an additive f16 tensor */
    oa_mask *user_mask;    /* NULL, or what hides keys beside `mask`; a bench_request owns it */
    oa_mask *user_visible; /* likewise: what both leave visible */
    float softcap;         /* 0 for none */
    bool alibi;
    bool as_expression; /* the soft cap or ALiBi is a score expression, and not built in */
    bench_backward backward;
    bool atomics;
} bench_workload;

typedef struct bench_sequence {
    int32_t q_len;
    int32_t kv_len;
    int64_t rows_before; /* in all earlier sequences, for one head */
    int64_t keys_before;
} bench_sequence;

enum { BENCH_DOCUMENTS = 8, BENCH_MAX_CACHES = 5, BENCH_MAX_CALLS_PER_RUN = 30 };

/* Sequence `batch` lies past the end, so it gives the totals. */
bench_sequence bench_sequence_at(const bench_workload *workload, int64_t sequence);
bool bench_is_uniform(const bench_workload *workload);

/* Uniform, and neither paged nor packed. */
bool bench_is_contiguous(const bench_workload *workload);

/* The oa_pass values that its sequences take forward. */
uint32_t bench_passes(const bench_workload *workload);

oa_dtype bench_q_dtype(const bench_workload *workload);
oa_dtype bench_out_dtype(const bench_workload *workload);
oa_dtype bench_k_dtype(const bench_workload *workload);
oa_dtype bench_v_dtype(const bench_workload *workload);

bool bench_is_backward(const bench_workload *workload);
bool bench_has_gradient(const bench_workload *workload, bench_gradient gradient);
const char *bench_gradient_name(bench_gradient gradient);
oa_dtype bench_gradient_dtype(const bench_workload *workload, bench_gradient gradient);
int32_t bench_gradient_columns(const bench_workload *workload, bench_gradient gradient);

const char *bench_mask_name(bench_mask mask);

/* The usual geometric sequence. `head` may count through the whole batch. */
float bench_alibi_slope(const bench_workload *workload, int64_t head);

/* Of the matrix products that the results need, over the visible scores. */
double bench_flops(const bench_workload *workload);

/* Of the keys, values and scales that one call's sequences have. */
uint64_t bench_kv_bytes(const bench_workload *workload);

/* Rows of Q and the results, and where one lies among them if heads come before tokens. `head`
 * counts through the batch. */
uint64_t bench_row_count(const bench_workload *workload);
uint64_t bench_row_index(const bench_workload *workload, int64_t head, int32_t row);

/* Copies of K and V that calls rotate over, so that decoding reads memory and not the L2 cache. */
int bench_cache_count(const bench_workload *workload);

/* Decoding gets more, so that starting a run is a small part of its time. */
int bench_calls_per_run(const bench_workload *workload);

#endif
