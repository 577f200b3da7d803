/* Masks that are given as ranges of keys for each query. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "mask/bits.h"
#include "mask/source.h"
#include "tensor.h"

typedef struct span {
    int32_t begin;
    int32_t end;
} span;

/* Follows a query's last span, past every key. */
static const span END_OF_SPANS = {INT32_MAX, INT32_MAX};

typedef struct range_source {
    const oa_tensor *ranges;
    int64_t kv_len;
    size_t ranges_per_query;
    /* For each query of the block row: its spans, sorted and apart, and the first that does not lie
     * left of the block. */
    span *spans;
    const span **cursors;
} range_source;

static int compare_spans(const void *left, const void *right) {
    const span *a = left;
    const span *b = right;
    return (a->begin > b->begin) - (a->begin < b->begin);
}

static int32_t read_bound(const range_source *source, const unsigned char *row, size_t index) {
    int32_t bound;
    memcpy(&bound, row + (int64_t)index * source->ranges->strides[3], sizeof bound);
    return (int32_t)oa_mask_min(oa_mask_max(bound, 0), source->kv_len);
}

static size_t read_sorted_spans(const range_source *source, const unsigned char *row, span *spans) {
    size_t count = 0;
    bool is_sorted = true;
    for (size_t i = 0; i < source->ranges_per_query; i++) {
        const span next = {read_bound(source, row, 2 * i), read_bound(source, row, 2 * i + 1)};
        if (next.begin < next.end) {
            is_sorted = is_sorted && (count == 0 || spans[count - 1].begin <= next.begin);
            spans[count++] = next;
        }
    }
    if (!is_sorted) {
        qsort(spans, count, sizeof *spans, compare_spans);
    }
    return count;
}

static void merge_spans(span *spans, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (kept > 0 && spans[i].begin <= spans[kept - 1].end) {
            spans[kept - 1].end = (int32_t)oa_mask_max(spans[kept - 1].end, spans[i].end);
        } else {
            spans[kept++] = spans[i];
        }
    }
    spans[kept] = END_OF_SPANS;
}

static void start_row(void *state, const oa_mask_block *block) {
    const range_source *source = state;
    span *spans = source->spans;
    for (int64_t q = block->first_q; q < block->end_q; q++) {
        const unsigned char *row = oa_mask_input_row(source->ranges, block->batch, block->head, q);
        merge_spans(spans, read_sorted_spans(source, row, spans));
        source->cursors[q - block->first_q] = spans;
        spans += source->ranges_per_query + 1;
    }
}

static int64_t draw(void *state, const oa_mask_block *block, uint32_t *tile) {
    const range_source *source = state;
    const int64_t first = block->first_kv;
    const int64_t end = block->end_kv;
    int64_t change = source->kv_len;
    for (int64_t q = block->first_q; q < block->end_q; q++) {
        const span *next = source->cursors[q - block->first_q];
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

static oa_status build(const oa_mask_shape *shape, const oa_tensor *ranges, oa_mask **mask,
                       oa_error *error) {
    const size_t queries = (size_t)oa_mask_min(shape->block_q, oa_mask_max(shape->q_len, 1));
    const uint64_t per_query = (uint64_t)ranges->shape[3] / 2;
    if (per_query >= SIZE_MAX / sizeof(span) / queries) {
        return OA_NO_MEMORY(error, "one block row of ranges");
    }
    range_source state = {
        .ranges = ranges,
        .kv_len = shape->kv_len,
        .ranges_per_query = (size_t)per_query,
        .spans = malloc(queries * ((size_t)per_query + 1) * sizeof(span)),
        .cursors = malloc(queries * sizeof(const span *)),
    };
    const oa_mask_source source = {.state = &state, .start_row = start_row, .draw = draw};
    oa_status status = OA_OK;
    if (state.spans == NULL || state.cursors == NULL) {
        status = OA_NO_MEMORY(error, "one block row of ranges");
    } else {
        status = oa_mask_from_source(shape, &source, mask, error);
    }
    free(state.spans);
    free(state.cursors);
    return status;
}

oa_status oa_mask_from_ranges(const oa_mask_desc *desc, const oa_tensor *ranges, oa_mask **mask,
                              oa_error *error) {
    OA_REQUIRE(mask);
    *mask = NULL;
    OA_REQUIRE(ranges);
    oa_mask_shape shape;
    OA_TRY(oa_mask_shape_read(desc, &shape, error));
    OA_TRY(oa_mask_check_input(&shape, ranges, "ranges", OA_I32, OA_ANY_SIZE, error));
    if (ranges->shape[3] % 2 != 0) {
        return OA_INVALID(
            error, "ranges.shape[3] is %" PRId64 "; it must be even, for pairs of begin and end",
            ranges->shape[3]);
    }
    return build(&shape, ranges, mask, error);
}
