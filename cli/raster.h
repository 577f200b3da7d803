/* One batch and head of a mask, reduced to a grid of bounded size. */
#ifndef CLI_RASTER_H
#define CLI_RASTER_H

#include "failure.h"

typedef struct cli_raster_axis {
    int64_t length;
    int64_t cell; /* elements in each cell but the last */
    int64_t cells;
} cli_raster_axis;

typedef struct cli_raster {
    cli_raster_axis q;
    cli_raster_axis kv;
    uint64_t *visible; /* [q.cells][kv.cells], for free() even after a failure */
} cli_raster;

/* The counts are exact, and their cost follows the mask's lists. */
oa_status cli_raster_make(const oa_mask *mask, int64_t batch, int64_t head, int64_t most_rows,
                          int64_t most_columns, cli_raster *raster, oa_error *error);

/* From 0 to `full`, which are given only to a cell with nothing and with everything visible. */
int cli_raster_shade(const cli_raster *raster, int64_t row, int64_t column, int full);

#endif
