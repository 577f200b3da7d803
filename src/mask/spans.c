#include "mask/spans.h"

#include "error.h"
#include "mask/bits.h"

/* Follows a query's last span, past every key. */
static const oa_span END_OF_SPANS = {INT32_MAX, INT32_MAX};

typedef struct span_source {
    oa_spans_fn list;
    void *state;
    int64_t kv_len;
    /* For each query of the block row: its spans, sorted and apart, and the first that does not lie
     * left of the block. */
    oa_span *spans;
    const oa_span **cursors;
    oa_span hull; /* of them all */
} span_source;

/* Returns how many are left. */
static size_t merge_spans(oa_span *spans, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (kept > 0 && spans[i].begin <= spans[kept - 1].end) {
            spans[kept - 1].end = (int32_t)oa_mask_max(spans[kept - 1].end, spans[i].end);
        } else if (spans[i].begin < spans[i].end) {
            spans[kept++] = spans[i];
        }
    }
    return kept;
}

static void start_row(void *state, const oa_mask_block *block) {
    span_source *source = state;
    oa_span *spans = source->spans;
    oa_span hull = {INT32_MAX, 0};
    for (int64_t q = block->first_q; q < block->end_q; q++) {
        const size_t count = merge_spans(spans, source->list(source->state, block, q, spans));
        if (count > 0) {
            hull.begin = (int32_t)oa_mask_min(hull.begin, spans[0].begin);
            hull.end = (int32_t)oa_mask_max(hull.end, spans[count - 1].end);
        }
        source->cursors[q - block->first_q] = spans;
        spans[count] = END_OF_SPANS;
        spans += count + 1;
    }
    source->hull = hull;
}

static int64_t draw(void *state, const oa_mask_block *block, uint32_t *tile) {
    const span_source *source = state;
    const int64_t first = block->first_kv;
    const int64_t end = block->end_kv;
    if (end <= source->hull.begin || first >= source->hull.end) {
        return first < source->hull.begin ? source->hull.begin : source->kv_len;
    }
    int64_t change = source->kv_len;
    for (int64_t q = block->first_q; q < block->end_q; q++) {
        const oa_span *next = source->cursors[q - block->first_q];
        while (next->end <= first) {
            next++;
        }
        source->cursors[q - block->first_q] = next;
        change = oa_mask_min(change, next->begin > first ? next->begin : next->end);
        for (; next->begin < end; next++) {
            oa_bits_fill(oa_mask_block_bits(block, tile, q),
                         oa_mask_max(next->begin, first) - first,
                         oa_mask_min(next->end, end) - first);
        }
    }
    return change;
}

oa_status oa_mask_from_spans(const oa_mask_shape *shape, uint64_t most_per_query, oa_spans_fn list,
                             void *state, oa_mask **mask, oa_error *error) {
    const char *const what = "one block row of the mask's ranges";
    const size_t queries = (size_t)oa_mask_min(shape->block_q, oa_mask_max(shape->q_len, 1));
    const uint64_t bytes_per_span = queries * sizeof(oa_span);
    const uint64_t bytes = most_per_query < UINT64_MAX / bytes_per_span
                               ? (most_per_query + 1) * bytes_per_span
                               : UINT64_MAX;
    OA_TRY(oa_mask_check_scratch(shape, bytes, what, error));
    span_source spans = {
        .list = list,
        .state = state,
        .kv_len = shape->kv_len,
        .spans = oa_allocate_unzeroed(&shape->allocator, (size_t)bytes),
        .cursors = oa_allocate_unzeroed(&shape->allocator, queries * sizeof(const oa_span *)),
    };
    const oa_mask_source source = {.state = &spans, .start_row = start_row, .draw = draw};
    oa_status status = OA_OK;
    if (spans.spans == NULL || spans.cursors == NULL) {
        status = OA_NO_MEMORY(error, what);
    } else {
        status = oa_mask_from_source(shape, &source, mask, error);
    }
    oa_release(spans.spans);
    oa_release(spans.cursors);
    return status;
}
