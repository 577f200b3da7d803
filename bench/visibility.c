#include "visibility.h"

enum { STRIPES_PER_WINDOW = 32, F16_MINUS_INFINITY = 0xFC00 };

/* Other key lengths divide in the same proportions. */
static const int32_t document_lengths[BENCH_DOCUMENTS] = {3000, 517,  4099, 1200,
                                                          77,   2500, 3991, 1000};
enum { DOCUMENT_TOTAL = 16384 };

int32_t bench_document_start(const bench_workload *workload, int document) {
    int64_t start = 0;
    for (int i = 0; i < document; i++) {
        start += document_lengths[i];
    }
    return (int32_t)(start * workload->kv_len / DOCUMENT_TOTAL);
}

bench_keys bench_key_span(const bench_workload *workload, int64_t sequence, int32_t row) {
    const bench_sequence lengths = bench_sequence_at(workload, sequence);
    const int32_t position = row + lengths.kv_len - lengths.q_len;
    if (workload->mask == BENCH_MASK_NONE) {
        return (bench_keys){0, lengths.kv_len};
    }
    if (position < 0) {
        return (bench_keys){0, 0};
    }
    bench_keys keys = {0, position + 1};
    if (workload->mask == BENCH_MASK_WINDOW && keys.end > workload->window) {
        keys.begin = keys.end - workload->window;
    }
    if (workload->mask == BENCH_MASK_DOCUMENTS) {
        for (int document = 1; bench_document_start(workload, document) <= position; document++) {
            keys.begin = bench_document_start(workload, document);
        }
    }
    return keys;
}

int32_t bench_stripe_width(const bench_workload *workload) {
    return (workload->window - 1) / STRIPES_PER_WINDOW + 1;
}

bool bench_needs_mask(const bench_workload *workload) {
    return workload->mask > BENCH_MASK_CAUSAL || workload->user_mask || workload->dense_mask;
}

static oa_mask_view user_lists(const bench_workload *workload) {
    oa_mask_view lists = OA_MASK_VIEW(.batch = 1, .heads = 1, .block_q = 1, .block_kv = 1);
    if (workload->user_visible) {
        oa_mask_get_lists(workload->user_visible, &lists, NULL);
    }
    return lists;
}

/* Among the mask's own sequences and heads. */
static int64_t slice_of(const bench_workload *workload, const oa_mask_view *lists, int64_t head) {
    return head / workload->q_heads % lists->batch * lists->heads +
           head % workload->q_heads / (workload->q_heads / lists->heads);
}

bool bench_sees(const bench_workload *workload, int64_t head, int32_t row, bench_keys span,
                int32_t key) {
    if (key < span.begin || key >= span.end) {
        return false;
    }
    if (workload->mask == BENCH_MASK_SPARSE) {
        return span.end - key <= workload->window ||
               key % workload->window < bench_stripe_width(workload);
    }
    if (!workload->user_visible) {
        return true;
    }
    const oa_mask_view lists = user_lists(workload);
    const int64_t slice = slice_of(workload, &lists, head);
    return oa_mask_is_visible(workload->user_visible, slice / lists.heads, slice % lists.heads, row,
                              key);
}

static const void *host_pointer(oa_range range) {
    return (const void *)(uintptr_t)range.address; /* NOLINT(performance-no-int-to-ptr) */
}

static int32_t count_user_keys(const bench_workload *workload, int64_t head, int32_t row) {
    const oa_mask_view lists = user_lists(workload);
    const oa_mask_row *rows = host_pointer(lists.rows);
    const oa_mask_run *runs = host_pointer(lists.full_runs);
    const oa_mask_partial *partials = host_pointer(lists.partial_blocks);
    const uint32_t *tiles = host_pointer(lists.tiles);
    const int64_t block_rows = (lists.q_len - 1) / lists.block_q + 1;
    const oa_mask_row own =
        rows[slice_of(workload, &lists, head) * block_rows + row / lists.block_q];
    const int64_t words = (lists.block_kv - 1) / 32 + 1;
    int32_t count = 0;
    for (uint32_t i = 0; i < own.run_count; i++) {
        count += (int32_t)runs[own.first_run + i].column_count * lists.block_kv;
    }
    for (uint32_t i = 0; i < own.partial_count; i++) {
        const int64_t tile = partials[own.first_partial + i].tile;
        const uint32_t *line = tiles + (tile * lists.block_q + row % lists.block_q) * words;
        for (int64_t word = 0; word < words; word++) {
            for (uint32_t bits = line[word]; bits != 0; bits &= bits - 1) {
                count++;
            }
        }
    }
    return count;
}

int32_t bench_visible_count(const bench_workload *workload, int64_t head, int32_t row) {
    if (workload->user_visible) {
        return count_user_keys(workload, head, row);
    }
    const bench_keys span = bench_key_span(workload, head / workload->q_heads, row);
    const int32_t window = workload->window;
    if (workload->mask != BENCH_MASK_SPARSE || span.end <= window) {
        return span.end - span.begin;
    }
    const int32_t older = span.end - window;
    const int32_t stripe = bench_stripe_width(workload);
    return window + older / window * stripe + (older % window < stripe ? older % window : stripe);
}

static double scores_of_a_head(const bench_workload *workload, int64_t sequence) {
    const int32_t rows = bench_sequence_at(workload, sequence).q_len;
    int64_t visible = 0;
    for (int32_t row = 0; row < rows; row++) {
        visible += bench_visible_count(workload, sequence * workload->q_heads, row);
    }
    return (double)visible;
}

double bench_visible_scores(const bench_workload *workload) {
    if (workload->user_visible) {
        oa_mask_info info = OA_MASK_INFO();
        oa_mask_get_info(workload->user_visible, &info, NULL);
        const int64_t repeats = workload->batch / info.batch * (workload->q_heads / info.heads);
        return (double)info.visible * (double)repeats;
    }
    return workload->q_heads *
           (scores_of_a_head(workload, 0) + (workload->batch - 1) * scores_of_a_head(workload, 1));
}

int64_t bench_dense_mask_batch(const bench_workload *workload) {
    return user_lists(workload).batch;
}

int64_t bench_dense_mask_heads(const bench_workload *workload) {
    return user_lists(workload).heads > 1 ? workload->q_heads : 1;
}

static int64_t nearer_edge(int64_t key, int64_t edge, int64_t other) {
    return other > key && other < edge ? other : edge;
}

/* The keys from `key` up to the result, which is at most `limit`, are all seen or all hidden. */
static int32_t end_of_run(const bench_workload *workload, bench_keys span, int32_t key,
                          int32_t limit) {
    if (workload->user_visible) {
        return key + 1;
    }
    int64_t edge = nearer_edge(key, nearer_edge(key, limit, span.begin), span.end);
    if (workload->mask == BENCH_MASK_SPARSE) {
        const int64_t stripe = key - key % workload->window;
        edge = nearer_edge(key, edge, stripe + bench_stripe_width(workload));
        edge = nearer_edge(key, edge, stripe + workload->window);
        edge = nearer_edge(key, edge, span.end - workload->window);
    }
    return (int32_t)edge;
}

void bench_fill_dense_mask(const bench_workload *workload, int64_t slice, int32_t row,
                           bench_keys keys, uint16_t *to) {
    const int64_t heads = bench_dense_mask_heads(workload);
    const int64_t head = slice / heads * workload->q_heads + slice % heads;
    const bench_keys span = bench_key_span(workload, slice / heads, row);
    for (int32_t key = keys.begin; key < keys.end;) {
        const uint16_t value = bench_sees(workload, head, row, span, key) ? 0 : F16_MINUS_INFINITY;
        for (const int32_t end = end_of_run(workload, span, key, keys.end); key < end; key++) {
            to[key - keys.begin] = value;
        }
    }
}
