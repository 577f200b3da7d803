/* Where a call's sequences lie in its rows and in K and V: what forward and append share. */
#ifndef OA_KV_CACHE_H
#define OA_KV_CACHE_H

#include "backend.h"
#include "tensor.h"

typedef struct oa_kv_cache {
    const char *rows_name;
    const char *batch_name;
    const oa_tensor *rows; /* Q or the new keys, known to have rank 4 */
    const oa_tensor *k;
    const oa_tensor *v; /* NULL if the call has none */
    const oa_tensor *kv_lens;
    const oa_tensor *q_starts;
    const oa_tensor *kv_starts;
    const oa_tensor *page_table;
    const oa_tensor *k_scale;
    const oa_tensor *v_scale;
} oa_kv_cache;

/* For oa_forward_args and oa_kv_append_args, which name these fields alike. */
#define OA_KV_CACHE(args, rows)                                                           \
    (oa_kv_cache) {                                                                       \
#rows, "the batch, " #rows ".shape[0],", &(args)->rows, &(args)->k, &(args)->v,   \
            &(args)->kv_lens, &(args)->q_starts, &(args)->kv_starts, &(args)->page_table, \
            &(args)->k_scale, &(args)->v_scale                                            \
    }

/* Checks types and shapes, and that each tensor is given if and only if the plan needs it. */
oa_status oa_kv_cache_check(const oa_problem *problem, const oa_kv_cache *cache, oa_error *error);

/* These need that check. */
oa_axis oa_kv_cache_batch(const oa_kv_cache *cache);
int32_t oa_kv_cache_slots(const oa_kv_cache *cache); /* arguments.def's kv_slots */

/* The most keys that a sequence can have. */
static inline int32_t oa_kv_cache_most_keys(const oa_structure *structure, int32_t slots) {
    return structure->ring && slots != 0 ? OA_MAX_LENGTH : slots;
}

/* The two forms of a length, which is at most `most` where it is a scalar. */
oa_status oa_kv_cache_check_length(const oa_kv_cache *cache, oa_optional_i32 kv_len, int32_t most,
                                   bool is_required, oa_error *error);

/* `kv_len` is the scalar, or with kv_lens the bound on each. */
oa_sequences oa_kv_cache_sequences(const oa_kv_cache *cache, int32_t kv_len);

#endif
