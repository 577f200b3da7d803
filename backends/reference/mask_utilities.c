#include "utility.h"

#include <string.h>

#include "floats.h"
#include "tensor.h"

enum { SOME_VISIBLE = 1, SOME_HIDDEN = 2, FULL = SOME_VISIBLE, PARTIAL = FULL | SOME_HIDDEN };

/* One block row of one head of the source. */
typedef struct source_row {
    const oa_mask_arguments *args;
    oa_dtype dtype;
    uint32_t block_q;
    uint32_t block_kv;
    uint32_t columns;
    uint32_t index;
    uint32_t queries;
    uint64_t first_query;
} source_row;

static uint32_t divide_up(uint32_t value, uint32_t divisor) {
    return (value + divisor - 1) / divisor;
}

static source_row find_row(const oa_dispatch *dispatch, uint32_t index) {
    const oa_mask_arguments *args = &dispatch->mask_arguments;
    const int32_t *settings = dispatch->program->settings.value;
    source_row row = {.args = args,
                      .dtype = (oa_dtype)settings[OA_UTILITY_DTYPE],
                      .block_q = (uint32_t)settings[OA_TILE_Q],
                      .block_kv = (uint32_t)settings[OA_TILE_KV],
                      .index = index};
    const uint32_t per_head = divide_up(args->q_len, row.block_q);
    const uint32_t lane = index / per_head;
    const uint32_t first = index % per_head * row.block_q;
    row.columns = divide_up(args->kv_len, row.block_kv);
    row.queries = args->q_len - first < row.block_q ? args->q_len - first : row.block_q;
    row.first_query = args->source + lane / args->heads * args->batch_stride +
                      lane % args->heads * args->head_stride + first * args->token_stride;
    return row;
}

static const void *element(const source_row *row, uint32_t query, uint32_t index) {
    return oa_host_pointer(row->first_query + query * row->args->token_stride +
                           index * row->args->last_stride);
}

static bool is_visible(const source_row *row, uint32_t query, uint32_t key) {
    if (row->dtype == OA_BOOL) {
        return *(const unsigned char *)element(row, query, key) != 0;
    }
    if (row->dtype != OA_I32) {
        return oa_float_load(element(row, query, key), row->dtype) > -1e9;
    }
    for (uint32_t range = 0; range < row->args->range_count; range++) {
        const int64_t begin = *(const int32_t *)element(row, query, 2 * range);
        const int64_t end = *(const int32_t *)element(row, query, 2 * range + 1);
        if (begin <= key && key < end) {
            return true;
        }
    }
    return false;
}

/* Gives the block's kind, and draws it as `tile` unless that is NULL. */
static uint32_t visit_block(const source_row *row, uint32_t column, const uint32_t *tile) {
    const size_t row_words = divide_up(row->block_kv, 32);
    const size_t tile_words = row->block_q * row_words;
    uint32_t *words = NULL;
    if (tile != NULL) {
        words = (uint32_t *)oa_host_pointer(row->args->tiles) + *tile * tile_words;
        memset(words, 0, tile_words * sizeof *words);
    }
    const uint32_t first_key = column * row->block_kv;
    uint32_t kind = 0;
    for (uint32_t query = 0; query < row->queries; query++) {
        for (uint32_t bit = 0; bit < row->block_kv && first_key + bit < row->args->kv_len; bit++) {
            const bool visible = is_visible(row, query, first_key + bit);
            kind |= visible ? SOME_VISIBLE : SOME_HIDDEN;
            if (visible && words != NULL) {
                words[query * row_words + bit / 32] |= 1U << bit % 32;
            }
        }
    }
    return kind;
}

static uint32_t *stored_kind(const source_row *row, uint32_t block) {
    return (uint32_t *)oa_host_pointer(row->args->kinds) + block;
}

static void draw_row(const source_row *row) {
    for (uint32_t column = 0; column < row->columns; column++) {
        const uint32_t block = row->index * row->columns + column;
        *stored_kind(row, block) = visit_block(row, column, &block);
    }
}

static void add_full(const source_row *row, uint32_t column, oa_mask_row *lists) {
    oa_mask_run *runs = (oa_mask_run *)oa_host_pointer(row->args->runs) + lists->first_run;
    const uint32_t last = lists->run_count - 1;
    if (lists->run_count > 0 && runs[last].first_column + runs[last].column_count == column) {
        runs[last].column_count++;
    } else {
        runs[lists->run_count++] = (oa_mask_run){column, 1};
    }
}

static void list_row(const source_row *row, bool is_drawn) {
    const oa_mask_arguments *args = row->args;
    oa_mask_partial *partials = oa_host_pointer(args->partials);
    oa_mask_row lists = {.first_run = row->index * args->run_capacity,
                         .first_partial = row->index * args->partial_capacity};
    for (uint32_t column = 0; column < row->columns; column++) {
        const uint32_t block = row->index * row->columns + column;
        const uint32_t kind = is_drawn ? *stored_kind(row, block) : visit_block(row, column, NULL);
        const uint32_t entry = lists.first_partial + lists.partial_count;
        if (kind == FULL) {
            add_full(row, column, &lists);
        } else if (kind == PARTIAL && lists.partial_count++ < args->partial_capacity) {
            partials[entry] = (oa_mask_partial){column, is_drawn ? block : entry};
            if (!is_drawn) {
                visit_block(row, column, &entry);
            }
        }
    }
    if (lists.partial_count > args->partial_capacity) {
        lists.run_count = 0;
        lists.partial_count = 0;
    }
    oa_mask_row *rows = oa_host_pointer(args->rows);
    for (uint32_t copy = 0; copy < args->repeats; copy++) {
        rows[row->index * args->repeats + copy] = lists;
    }
}

void oa_reference_make_mask(const oa_dispatch *dispatch) {
    const oa_utility utility = (oa_utility)dispatch->program->settings.value[OA_UTILITY];
    for (uint32_t index = 0; index < dispatch->mask_arguments.source_rows; index++) {
        const source_row row = find_row(dispatch, index);
        if (utility == OA_MASK_FROM_DENSE) {
            draw_row(&row);
        } else {
            list_row(&row, utility == OA_MASK_FROM_KINDS);
        }
    }
}

static void list_column(const oa_mask_columns_arguments *args, uint32_t index) {
    const oa_mask_row *rows = oa_host_pointer(args->source_rows);
    const oa_mask_run *row_runs = oa_host_pointer(args->source_runs);
    const oa_mask_partial *row_partials = oa_host_pointer(args->source_partials);
    oa_mask_run *runs = oa_host_pointer(args->runs);
    oa_mask_partial *partials = oa_host_pointer(args->partials);
    const uint32_t column = index % args->block_columns;
    oa_mask_row own = {index * args->run_capacity, 0, index * args->partial_capacity, 0};
    bool is_in_run = false;
    for (uint32_t row = 0; row < args->block_rows; row++) {
        const oa_mask_row lists = rows[index / args->block_columns * args->block_rows + row];
        bool is_full = false;
        for (uint32_t i = lists.first_run; i < lists.first_run + lists.run_count; i++) {
            is_full = is_full || column - row_runs[i].first_column < row_runs[i].column_count;
        }
        if (is_full && is_in_run) {
            runs[own.first_run + own.run_count - 1].column_count++;
        } else if (is_full) {
            runs[own.first_run + own.run_count++] = (oa_mask_run){row, 1};
        }
        is_in_run = is_full;
        for (uint32_t i = lists.first_partial; i < lists.first_partial + lists.partial_count; i++) {
            if (row_partials[i].column == column) {
                partials[own.first_partial + own.partial_count++] =
                    (oa_mask_partial){row, row_partials[i].tile};
            }
        }
    }
    ((oa_mask_row *)oa_host_pointer(args->rows))[index] = own;
}

void oa_reference_mask_columns(const oa_mask_columns_arguments *args) {
    for (uint32_t index = 0; index < args->groups; index++) {
        list_column(args, index);
    }
}
