#include "placement.h"

#include <stdlib.h>

#include "noise.h"

static int64_t pages_for(const bench_workload *workload, int64_t sequence) {
    return (bench_sequence_at(workload, sequence).kv_len - 1) / workload->page_size + 1;
}

static oa_status shuffle_pages(bench_placement *placement, oa_error *error) {
    const bench_workload *workload = placement->workload;
    const int64_t entry_count = workload->batch * placement->table_width;
    placement->page_table = cli_allocate((uint64_t)entry_count, sizeof(int32_t), error);
    placement->entries = cli_allocate((uint64_t)placement->slabs, sizeof(int64_t), error);
    if (!placement->page_table || !placement->entries) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    uint64_t pages = 0;
    for (int64_t entry = 0; entry < entry_count; entry++) {
        placement->page_table[entry] = -1;
        if (entry % placement->table_width < pages_for(workload, entry / placement->table_width)) {
            const uint64_t place = bench_random_bits(BENCH_STREAM_PAGES, pages) % (pages + 1);
            placement->entries[pages++] = placement->entries[place];
            placement->entries[place] = entry;
        }
    }
    for (uint64_t page = 0; page < pages; page++) {
        placement->page_table[placement->entries[page]] = (int32_t)page;
    }
    return OA_OK;
}

oa_status bench_placement_create(bench_placement *placement, const bench_workload *workload,
                                 oa_error *error) {
    *placement = (bench_placement){workload, workload->batch, workload->kv_len};
    if (workload->page_size > 0) {
        placement->table_width = pages_for(workload, 0);
        placement->slabs = placement->table_width + (workload->batch - 1) * pages_for(workload, 1);
        placement->slots = workload->page_size;
        return shuffle_pages(placement, error);
    }
    if (workload->packed) {
        placement->slabs = 1;
        placement->slots = bench_sequence_at(workload, workload->batch).keys_before;
    }
    return OA_OK;
}

void bench_placement_destroy(bench_placement *placement) {
    free(placement->page_table);
    free(placement->entries);
}

bench_stretch bench_stretch_at(const bench_placement *placement, int64_t slab, int64_t slot) {
    const bench_workload *workload = placement->workload;
    int64_t sequence = slab;
    int64_t key = slot;
    if (workload->page_size > 0) {
        sequence = placement->entries[slab] / placement->table_width;
        key += placement->entries[slab] % placement->table_width * workload->page_size;
    } else if (workload->packed && slot >= workload->kv_len) {
        sequence = 1 + (slot - workload->kv_len) / workload->rest_kv_len;
        key -= bench_sequence_at(workload, sequence).keys_before;
    }
    const int64_t slots_left = placement->slots - slot;
    const int64_t keys_left = bench_sequence_at(workload, sequence).kv_len - key;
    if (keys_left <= 0) {
        return (bench_stretch){slots_left};
    }
    return (bench_stretch){keys_left < slots_left ? keys_left : slots_left, true, sequence,
                           (int32_t)key};
}
