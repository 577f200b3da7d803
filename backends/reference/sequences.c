#include "sequences.h"

#include "tensor.h"
#include "utility.h"

static int32_t within(int32_t value, int32_t least, int32_t most) {
    const int32_t raised = value > least ? value : least;
    return raised < most ? raised : most;
}

static int32_t value_at(uint64_t values, uint64_t stride, uint32_t index, int32_t absent) {
    return values != 0 ? *(const int32_t *)oa_host_pointer(values + index * stride) : absent;
}

oa_reference_sequence oa_reference_find_sequence(const oa_sequences *all, uint32_t index) {
    const int32_t rows = all->q_tokens;
    const int32_t slots = all->kv_slots;
    const int32_t q_first =
        within(value_at(all->q_starts, all->q_starts_stride, index, 0), 0, rows);
    const int32_t q_end = value_at(all->q_starts, all->q_starts_stride, index + 1, rows);
    const int32_t kv_first =
        within(value_at(all->kv_starts, all->kv_starts_stride, index, 0), 0, slots);
    const int32_t kv_end = value_at(all->kv_starts, all->kv_starts_stride, index + 1, slots);
    const int32_t kv_len = value_at(all->kv_lens, all->kv_lens_stride, index, all->kv_len);
    return (oa_reference_sequence){.q_first = q_first,
                                   .q_len = within(q_end, q_first, rows) - q_first,
                                   .kv_first = kv_first,
                                   .room = within(kv_end, kv_first, slots) - kv_first,
                                   .kv_len = within(kv_len, 0, all->kv_len)};
}

static void list_tiles(const oa_schedule_arguments *args, const oa_pass_list *list, bool of_keys) {
    oa_listed_tile *entries = oa_host_pointer(list->entries);
    uint32_t count = 0;
    for (uint32_t index = 0; index < args->sequences.count; index++) {
        const oa_reference_sequence own = oa_reference_find_sequence(&args->sequences, index);
        oa_listed_tile tile = {
            .sequence = index,
            .q_first = own.q_first,
            .q_len = within(own.q_len, 0, args->most_rows),
            .kv_first = own.kv_first,
            .kv_len = args->sequences.kv_starts != 0 ? within(own.kv_len, 0, own.room) : own.kv_len,
            .part_and_parts = 1 << 16,
            .first_slot = (uint32_t)own.room,
        };
        const uint32_t tokens = (uint32_t)(of_keys ? own.room : tile.q_len);
        for (; tile.row_tile * list->tile_tokens < tokens && count < list->capacity;
             tile.row_tile++) {
            entries[++count] = tile;
        }
    }
    if (list->capacity != 0) {
        *(uint32_t *)entries = count;
    }
}

void oa_reference_schedule(const oa_schedule_arguments *args) {
    list_tiles(args, &args->prefill, false);
    list_tiles(args, &args->keys, true);
}
