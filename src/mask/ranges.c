/* Masks that are given as ranges of keys for each query. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "mask/spans.h"
#include "tensor.h"

typedef struct range_table {
    const oa_tensor *ranges;
    int64_t kv_len;
} range_table;

static int compare_spans(const void *left, const void *right) {
    const oa_span *a = left;
    const oa_span *b = right;
    return (a->begin > b->begin) - (a->begin < b->begin);
}

static int32_t read_bound(const oa_tensor *ranges, const unsigned char *bounds, int64_t index) {
    int32_t bound;
    memcpy(&bound, bounds + index * ranges->strides[3], sizeof bound);
    return bound;
}

static size_t list_ranges(void *state, const oa_mask_block *row, int64_t q, oa_span *spans) {
    const range_table *table = state;
    const oa_tensor *ranges = table->ranges;
    const unsigned char *bounds = oa_mask_input_row(ranges, row->batch, row->head, q);
    size_t count = 0;
    bool is_sorted = true;
    for (int64_t i = 0; i < ranges->shape[3]; i += 2) {
        const oa_span next = oa_span_clipped(read_bound(ranges, bounds, i),
                                             read_bound(ranges, bounds, i + 1), table->kv_len);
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

oa_status oa_mask_from_ranges(const oa_mask_desc *desc, const oa_tensor *ranges, oa_mask **mask,
                              oa_error *error) {
    OA_REQUIRE(mask);
    *mask = NULL;
    OA_REQUIRE(ranges);
    oa_mask_shape shape;
    OA_TRY(oa_mask_shape_read_unplaced(desc, &shape, error));
    OA_TRY(oa_mask_check_input(&shape, ranges, "ranges", OA_I32, OA_ANY_SIZE, error));
    if (ranges->shape[3] % 2 != 0) {
        return OA_INVALID(
            error, "ranges.shape[3] is %" PRId64 "; it must be even, for pairs of begin and end",
            ranges->shape[3]);
    }
    range_table table = {ranges, shape.kv_len};
    return oa_mask_from_spans(&shape, (uint64_t)ranges->shape[3] / 2, list_ranges, &table, mask,
                              error);
}
