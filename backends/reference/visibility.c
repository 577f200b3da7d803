#include "visibility.h"

#include "tensor.h"

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t sequence_value(uint64_t base, uint64_t stride, uint64_t sequence, int64_t absent) {
    if (base == 0) {
        return absent;
    }
    return *(const int32_t *)oa_host_pointer(base + sequence * stride);
}

oa_reference_lane oa_reference_find_lane(const oa_dispatch *dispatch, uint32_t index,
                                         const oa_listed_tile *listed) {
    const oa_arguments *args = &dispatch->arguments;
    oa_reference_lane lane = {
        .structure = &dispatch->program->structure,
        .arguments = args,
        .sequence = listed != NULL ? listed->sequence : index / args->q_heads,
        .head = index % args->q_heads,
        .q_first = listed != NULL ? listed->q_first : 0,
        .q_len = listed != NULL ? listed->q_len : args->q_len,
        .kv_first = listed != NULL ? listed->kv_first : 0,
    };
    const int64_t length =
        sequence_value(args->kv_lens, args->kv_lens_stride, lane.sequence, args->kv_len);
    lane.kv_len = listed != NULL ? listed->kv_len : larger(smaller(length, args->kv_len), 0);
    lane.oldest_key = larger(lane.kv_len - args->kv_slots, 0);
    lane.kv_offset =
        sequence_value(args->kv_offsets, args->kv_offsets_stride, lane.sequence, args->kv_offset);
    lane.q_offset =
        sequence_value(args->q_offsets, args->q_offsets_stride, lane.sequence, args->q_offset);
    if (args->bottom_right) {
        lane.q_offset = lane.kv_offset + lane.kv_len - lane.q_len;
    }
    return lane;
}

/* The lane's keys as columns of the mask: from its oldest to the last that the mask has. */
typedef struct columns {
    int64_t begin;
    int64_t end;
} columns;

static columns columns_of(const oa_reference_lane *lane) {
    const int64_t offset = lane->structure->mask_by_position ? lane->kv_offset : 0;
    return (columns){offset + lane->oldest_key,
                     smaller(offset + lane->kv_len, lane->arguments->mask_kv_len)};
}

static void mark_run(const oa_reference_lane *lane, oa_mask_run run, bool *visible) {
    const columns keys = columns_of(lane);
    const int64_t block_kv = lane->structure->mask_block_kv;
    const int64_t begin = run.first_column * block_kv;
    const int64_t end = smaller(begin + run.column_count * block_kv, keys.end);
    for (int64_t column = larger(begin, keys.begin); column < end; column++) {
        visible[column - keys.begin] = true;
    }
}

static void mark_partial(const oa_reference_lane *lane, oa_mask_partial partial, int64_t row,
                         bool *visible) {
    if (partial.tile >= lane->arguments->mask_tile_count) {
        return;
    }
    const columns keys = columns_of(lane);
    const int64_t block_q = lane->structure->mask_block_q;
    const int64_t block_kv = lane->structure->mask_block_kv;
    const int64_t row_words = (block_kv + 31) / 32;
    const uint32_t *tiles = oa_host_pointer(lane->arguments->mask_tiles);
    const uint32_t *words = tiles + (partial.tile * block_q + row % block_q) * row_words;
    const int64_t begin = partial.column * block_kv;
    const int64_t end = smaller(begin + block_kv, keys.end);
    for (int64_t column = larger(begin, keys.begin); column < end; column++) {
        const int64_t bit = column - begin;
        if ((words[bit / 32] >> (bit % 32)) & 1U) {
            visible[column - keys.begin] = true;
        }
    }
}

static oa_mask_row lists_of(const oa_reference_lane *lane, uint64_t index) {
    const oa_arguments *args = lane->arguments;
    const oa_mask_row *rows = oa_host_pointer(args->mask_rows);
    return rows[lane->sequence * args->mask_batch_step +
                lane->head / args->heads_per_mask_head * args->mask_head_step + index];
}

static int64_t end_of_runs(const oa_arguments *args, oa_mask_row lists) {
    return smaller((int64_t)lists.first_run + lists.run_count, args->mask_run_count);
}

static int64_t end_of_partials(const oa_arguments *args, oa_mask_row lists) {
    return smaller((int64_t)lists.first_partial + lists.partial_count, args->mask_partial_count);
}

static void mark_mask(const oa_reference_lane *lane, int64_t row, bool *visible) {
    const oa_arguments *args = lane->arguments;
    const oa_mask_run *runs = oa_host_pointer(args->mask_runs);
    const oa_mask_partial *partials = oa_host_pointer(args->mask_partials);
    const oa_mask_row lists = lists_of(lane, (uint64_t)(row / lane->structure->mask_block_q));
    for (int64_t i = lists.first_run; i < end_of_runs(args, lists); i++) {
        mark_run(lane, runs[i], visible);
    }
    for (int64_t i = lists.first_partial; i < end_of_partials(args, lists); i++) {
        mark_partial(lane, partials[i], row, visible);
    }
}

/* Backward's key kernel has the lists by column, and finds a row in each. */
static void mark_mask_by_column(const oa_reference_lane *lane, int64_t row, bool *visible) {
    const oa_arguments *args = lane->arguments;
    const oa_mask_run *runs = oa_host_pointer(args->mask_runs);
    const oa_mask_partial *partials = oa_host_pointer(args->mask_partials);
    const int64_t block_row = row / lane->structure->mask_block_q;
    for (uint32_t column = 0; column < args->mask_head_step; column++) {
        const oa_mask_row lists = lists_of(lane, column);
        for (int64_t i = lists.first_run; i < end_of_runs(args, lists); i++) {
            if (block_row >= runs[i].first_column &&
                block_row - runs[i].first_column < runs[i].column_count) {
                mark_run(lane, (oa_mask_run){column, 1}, visible);
            }
        }
        for (int64_t i = lists.first_partial; i < end_of_partials(args, lists); i++) {
            if (partials[i].column == block_row) {
                mark_partial(lane, (oa_mask_partial){column, partials[i].tile}, row, visible);
            }
        }
    }
}

static bool in_window(const oa_arguments *args, int64_t q_pos, int64_t kv_pos) {
    return (args->window_left < 0 || kv_pos >= q_pos - args->window_left) &&
           (args->window_right < 0 || kv_pos <= q_pos + args->window_right);
}

void oa_reference_mark_visible(const oa_reference_lane *lane, int64_t row, bool *visible) {
    const bool masked = lane->structure->mask_block_q != 0;
    for (int64_t key = lane->oldest_key; key < lane->kv_len; key++) {
        visible[key - lane->oldest_key] = !masked;
    }
    const int64_t mask_row = lane->structure->mask_by_position ? row + lane->q_offset : row;
    if (masked && mask_row >= 0 && mask_row < lane->arguments->mask_q_len) {
        (lane->structure->backward == OA_KEY_GRADIENTS ? mark_mask_by_column : mark_mask)(
            lane, mask_row, visible);
    }
    for (int64_t key = lane->oldest_key; key < lane->kv_len; key++) {
        if (!in_window(lane->arguments, row + lane->q_offset, key + lane->kv_offset)) {
            visible[key - lane->oldest_key] = false;
        }
    }
}
