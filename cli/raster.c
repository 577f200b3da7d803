#include "raster.h"

#include <stdlib.h>

typedef struct painter {
    oa_mask_view lists;
    cli_raster *raster;
    int64_t row_words;
    uint32_t *tile_counts; /* 0 until a tile has been counted */
} painter;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static int64_t parts(int64_t whole, int64_t part) { return (whole + part - 1) / part; }

static const void *host_pointer(oa_range range) {
    return (const void *)(uintptr_t)range.address; /* NOLINT(performance-no-int-to-ptr) */
}

/* A cell is whole blocks, or else a power of two, so that regular masks give regular pictures. */
static cli_raster_axis divide(int64_t length, int64_t block, int64_t most_cells) {
    const int64_t smallest = parts(length, most_cells);
    int64_t cell = 1;
    while (cell < smallest) {
        cell *= 2;
    }
    if (cell > block) {
        cell = parts(smallest, block) * block;
    }
    return (cli_raster_axis){length, cell, parts(length, cell)};
}

static int64_t end_of_cell(const cli_raster_axis *axis, int64_t index) {
    return least((index / axis->cell + 1) * axis->cell, axis->length);
}

static uint64_t *cell_at(const cli_raster *raster, int64_t q, int64_t kv) {
    return &raster->visible[q / raster->q.cell * raster->kv.cells + kv / raster->kv.cell];
}

static uint32_t count_bits(const uint32_t *row, int64_t begin, int64_t end) {
    uint32_t count = 0;
    while (begin < end) {
        const int64_t step = least(32 - begin % 32, end - begin);
        uint32_t word = (row[begin / 32] >> begin % 32) & (UINT32_MAX >> (32 - step));
        word -= (word >> 1) & 0x55555555U;
        word = (word & 0x33333333U) + ((word >> 2) & 0x33333333U);
        count += (((word + (word >> 4)) & 0x0F0F0F0FU) * 0x01010101U) >> 24;
        begin += step;
    }
    return count;
}

static void paint_run(const painter *paint, int64_t first_q, oa_mask_run run) {
    const cli_raster *raster = paint->raster;
    const int64_t end_q = first_q + paint->lists.block_q;
    const int64_t first_kv = (int64_t)run.first_column * paint->lists.block_kv;
    const int64_t end_kv = first_kv + (int64_t)run.column_count * paint->lists.block_kv;
    for (int64_t q = first_q; q < end_q; q = end_of_cell(&raster->q, q)) {
        const int64_t height = least(end_of_cell(&raster->q, q), end_q) - q;
        for (int64_t kv = first_kv; kv < end_kv; kv = end_of_cell(&raster->kv, kv)) {
            const int64_t width = least(end_of_cell(&raster->kv, kv), end_kv) - kv;
            *cell_at(raster, q, kv) += (uint64_t)(height * width);
        }
    }
}

static void paint_partial(const painter *paint, int64_t first_q, oa_mask_partial partial) {
    const cli_raster *raster = paint->raster;
    const int64_t tile_words = paint->row_words * paint->lists.block_q;
    const uint32_t *bits =
        (const uint32_t *)host_pointer(paint->lists.tiles) + partial.tile * tile_words;
    const int64_t first_kv = (int64_t)partial.column * paint->lists.block_kv;
    const int64_t end_q = least(first_q + paint->lists.block_q, raster->q.length);
    const int64_t end_kv = least(first_kv + paint->lists.block_kv, raster->kv.length);
    if (end_q <= end_of_cell(&raster->q, first_q) && end_kv <= end_of_cell(&raster->kv, first_kv)) {
        uint32_t *count = &paint->tile_counts[partial.tile];
        *count = *count != 0 ? *count : count_bits(bits, 0, tile_words * 32);
        *cell_at(raster, first_q, first_kv) += *count;
        return;
    }
    for (int64_t kv = first_kv; kv < end_kv; kv = end_of_cell(&raster->kv, kv)) {
        const int64_t end = least(end_of_cell(&raster->kv, kv), end_kv);
        for (int64_t q = first_q; q < end_q; q++) {
            const uint32_t *row = bits + (q - first_q) * paint->row_words;
            *cell_at(raster, q, kv) += count_bits(row, kv - first_kv, end - first_kv);
        }
    }
}

static void paint_rows(const painter *paint, int64_t batch, int64_t head) {
    const oa_mask_view *lists = &paint->lists;
    const oa_mask_row *rows = host_pointer(lists->rows);
    const oa_mask_run *runs = host_pointer(lists->full_runs);
    const oa_mask_partial *partials = host_pointer(lists->partial_blocks);
    const int64_t row_count = parts(lists->q_len, lists->block_q);
    for (int64_t index = 0; index < row_count; index++) {
        const oa_mask_row row = rows[(batch * lists->heads + head) * row_count + index];
        for (uint32_t i = 0; i < row.run_count; i++) {
            paint_run(paint, index * lists->block_q, runs[row.first_run + i]);
        }
        for (uint32_t i = 0; i < row.partial_count; i++) {
            paint_partial(paint, index * lists->block_q, partials[row.first_partial + i]);
        }
    }
}

oa_status cli_raster_make(const oa_mask *mask, int64_t batch, int64_t head, int64_t most_rows,
                          int64_t most_columns, cli_raster *raster, oa_error *error) {
    *raster = (cli_raster){0};
    painter paint = {.lists = OA_MASK_VIEW(), .raster = raster};
    oa_mask_info info = OA_MASK_INFO();
    CLI_TRY(oa_mask_get_lists(mask, &paint.lists, error));
    CLI_TRY(oa_mask_get_info(mask, &info, error));
    raster->q = divide(info.q_len, info.block_q, most_rows);
    raster->kv = divide(info.kv_len, info.block_kv, most_columns);
    const uint64_t cells = (uint64_t)(raster->q.cells * raster->kv.cells);
    raster->visible = cli_allocate(cells, sizeof *raster->visible, error);
    paint.row_words = parts(info.block_kv, 32);
    paint.tile_counts = cli_allocate(info.tiles, sizeof *paint.tile_counts, error);
    const bool has_memory = raster->visible && paint.tile_counts;
    if (has_memory) {
        paint_rows(&paint, batch, head);
    }
    free(paint.tile_counts);
    return has_memory ? OA_OK : OA_ERROR_OUT_OF_HOST_MEMORY;
}

int cli_raster_shade(const cli_raster *raster, int64_t row, int64_t column, int full) {
    const int64_t q = row * raster->q.cell;
    const int64_t kv = column * raster->kv.cell;
    const int64_t area = (end_of_cell(&raster->q, q) - q) * (end_of_cell(&raster->kv, kv) - kv);
    const int64_t visible = (int64_t)*cell_at(raster, q, kv);
    return visible == 0 ? 0 : 1 + (int)(visible * (full - 1) / area);
}
