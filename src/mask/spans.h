/* Masks in which each query sees a few stretches of keys. */
#ifndef OA_MASK_SPANS_H
#define OA_MASK_SPANS_H

#include "mask/source.h"

typedef struct oa_span {
    int32_t begin;
    int32_t end;
} oa_span;

/* Writes the spans of query `q` of a block row: sorted by their beginnings and within the keys.
 * They may overlap or be empty, and what lies outside the row's keys may be left out. Returns their
 * number. */
typedef size_t (*oa_spans_fn)(void *state, const oa_mask_block *row, int64_t q, oa_span *spans);

oa_status oa_mask_from_spans(const oa_mask_shape *shape, uint64_t most_per_query, oa_spans_fn list,
                             void *state, oa_mask **mask, oa_error *error);

/* The keys that [begin, end) holds. */
static inline oa_span oa_span_clipped(int64_t begin, int64_t end, int64_t kv_len) {
    return (oa_span){(int32_t)oa_mask_min(oa_mask_max(begin, 0), kv_len),
                     (int32_t)oa_mask_min(oa_mask_max(end, 0), kv_len)};
}

#endif
