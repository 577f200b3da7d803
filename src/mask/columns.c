/* A column's run starts where a block is full and the one above is not, so the time grows with the
 * runs and not with the blocks. */
#include "mask/columns.h"

#include <string.h>

typedef struct run_list {
    const oa_mask_run *next;
    const oa_mask_run *end;
} run_list;

/* Empty outside the head. */
static run_list runs_of(const oa_mask *mask, uint64_t lane, int64_t row) {
    if (row < 0 || row >= mask->shape.rows_per_head || mask->run_count == 0) {
        return (run_list){NULL, NULL};
    }
    const oa_mask_row *lists = &mask->rows[lane * mask->shape.rows_per_head + (uint64_t)row];
    return (run_list){mask->runs + lists->first_run,
                      mask->runs + lists->first_run + lists->run_count};
}

/* Walks the columns that are full in one row and not in another. */
typedef struct difference {
    run_list full;
    run_list other;
    uint32_t begin;
    uint32_t end;
} difference;

static difference difference_of(const oa_mask *mask, uint64_t lane, int64_t row, int64_t other) {
    return (difference){runs_of(mask, lane, row), runs_of(mask, lane, other), 0, 0};
}

static uint32_t end_of(const oa_mask_run *run) { return run->first_column + run->column_count; }

static bool next_span(difference *d) {
    while (d->full.next != d->full.end) {
        d->begin = (uint32_t)oa_mask_max(d->end, d->full.next->first_column);
        const bool has_other = d->other.next != d->other.end;
        if (d->begin >= end_of(d->full.next)) {
            d->full.next++;
        } else if (has_other && d->other.next->first_column <= d->begin) {
            d->end = (uint32_t)oa_mask_max(d->begin, end_of(d->other.next++));
        } else {
            d->end = (uint32_t)oa_mask_min(end_of(d->full.next),
                                           has_other ? d->other.next->first_column : UINT32_MAX);
            return true;
        }
    }
    return false;
}

uint64_t oa_mask_count_column_runs(const oa_mask *mask) {
    uint64_t count = 0;
    for (uint32_t index = 0; index < mask->shape.row_count; index++) {
        const int64_t row = index % mask->shape.rows_per_head;
        difference starts = difference_of(mask, index / mask->shape.rows_per_head, row, row - 1);
        while (next_span(&starts)) {
            count += starts.end - starts.begin;
        }
    }
    return count;
}

/* Counts each column's entries, and writes them too unless `runs` is NULL. */
static void add_row(const oa_mask *mask, uint32_t index, oa_mask_row *all_columns,
                    oa_mask_run *runs, oa_mask_partial *partials) {
    const uint64_t lane = index / mask->shape.rows_per_head;
    const uint32_t row = index % mask->shape.rows_per_head;
    oa_mask_row *columns = all_columns + lane * mask->shape.columns;
    for (difference starts = difference_of(mask, lane, row, (int64_t)row - 1);
         next_span(&starts);) {
        for (oa_mask_row *own = columns + starts.begin; own < columns + starts.end; own++) {
            if (runs != NULL) {
                runs[own->first_run + own->run_count].first_column = row;
            }
            own->run_count++;
        }
    }
    for (difference ends = difference_of(mask, lane, row, row + 1);
         runs != NULL && next_span(&ends);) {
        for (const oa_mask_row *own = columns + ends.begin; own < columns + ends.end; own++) {
            oa_mask_run *open = &runs[own->first_run + own->run_count - 1];
            open->column_count = row + 1 - open->first_column;
        }
    }
    const oa_mask_row *lists = &mask->rows[index];
    for (uint32_t i = 0; i < lists->partial_count; i++) {
        const oa_mask_partial partial = mask->partials[lists->first_partial + i];
        oa_mask_row *own = &columns[partial.column];
        if (runs != NULL) {
            partials[own->first_partial + own->partial_count] =
                (oa_mask_partial){row, partial.tile};
        }
        own->partial_count++;
    }
}

void oa_mask_list_columns(const oa_mask *mask, oa_mask_row *columns, oa_mask_run *runs,
                          oa_mask_partial *partials) {
    const size_t count = (size_t)oa_mask_column_count(&mask->shape);
    memset(columns, 0, count * sizeof *columns);
    for (uint32_t index = 0; index < mask->shape.row_count; index++) {
        add_row(mask, index, columns, NULL, NULL);
    }
    oa_mask_row next = {0};
    for (size_t i = 0; i < count; i++) {
        const oa_mask_row counted = columns[i];
        columns[i] = next;
        next.first_run += counted.run_count;
        next.first_partial += counted.partial_count;
    }
    for (uint32_t index = 0; index < mask->shape.row_count; index++) {
        add_row(mask, index, columns, runs, partials);
    }
}
