#include "layout.h"

#include <string.h>

bench_layout bench_query_layout(const bench_workload *workload) {
    const int64_t slabs = workload->packed ? 1 : workload->batch;
    const int64_t tokens = (int64_t)bench_row_count(workload) / (slabs * workload->q_heads);
    return (bench_layout){slabs, workload->q_heads, tokens, workload->token_major};
}

bench_layout bench_cache_layout(const bench_placement *placement) {
    const bench_workload *workload = placement->workload;
    return (bench_layout){placement->slabs, workload->kv_heads, placement->slots,
                          workload->token_major};
}

/* From [slab, outer, inner] to [slab, inner, outer]. */
static uint64_t transpose(uint64_t row, int64_t outer, int64_t inner) {
    const int64_t within = (int64_t)row % (outer * inner);
    return row - (uint64_t)within + (uint64_t)(within % inner * outer + within / inner);
}

uint64_t bench_place_of(bench_layout layout, uint64_t index) {
    return layout.token_major ? transpose(index, layout.heads, layout.tokens) : index;
}

uint64_t bench_index_at(bench_layout layout, uint64_t place) {
    return layout.token_major ? transpose(place, layout.tokens, layout.heads) : place;
}

oa_tensor bench_layout_view(bench_layout layout, oa_range memory, oa_dtype dtype, int32_t columns) {
    oa_tensor view =
        oa_tensor_4d(memory, dtype, layout.slabs, layout.heads, layout.tokens, columns);
    if (layout.token_major) {
        view.strides[1] = view.strides[2];
        view.strides[2] *= layout.heads;
    }
    return view;
}

void bench_fill_query_rows(const bench_workload *workload, const bench_noise *noise,
                           int32_t columns, uint64_t first, uint64_t count, void *to) {
    const bench_layout layout = bench_query_layout(workload);
    const size_t width = (size_t)columns;
    for (size_t row = 0; row < count; row++) {
        bench_noise_fill(noise, bench_index_at(layout, first + row) * width, width,
                         (char *)to + row * width * noise->level_bytes);
    }
}

void bench_fill_cache_rows(const bench_placement *placement, const bench_inputs *inputs,
                           bench_part part, uint64_t first, uint64_t count, void *to) {
    const bench_layout layout = bench_cache_layout(placement);
    const size_t row_bytes = bench_row_bytes(inputs, part);
    for (size_t row = 0; row < count;) {
        const int64_t index = (int64_t)bench_index_at(layout, first + row);
        const int64_t line = index / layout.tokens;
        const bench_stretch stretch =
            bench_stretch_at(placement, line / layout.heads, index % layout.tokens);
        const int64_t most = layout.token_major ? 1 : (int64_t)(count - row);
        const int32_t adjacent = (int32_t)(stretch.slots < most ? stretch.slots : most);
        char *start = (char *)to + row * row_bytes;
        if (stretch.is_used) {
            const bench_keys keys = {stretch.first_key, stretch.first_key + adjacent};
            bench_fill_keys(inputs, part, stretch.sequence, line % layout.heads, keys, start);
        } else {
            memset(start, BENCH_NAN_BYTE, (size_t)adjacent * row_bytes);
        }
        row += (size_t)adjacent;
    }
}
