#include "svg.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mask_options.h"
#include "raster.h"

/* A panel shows one batch and head. Lengths are in pixels. */
enum { MOST_BATCHES = 2, MOST_HEADS = 4, LONE_SIDE = 512, SHARED_SIDE = 256, LEAST_SIDE = 96 };
enum { PIXELS_PER_CELL = 2, LEAST_GRID_STEP = 8, LETTER_WIDTH = 8 };
enum { MARGIN = 16, HEADING = 56, LABEL_LEFT = 72, LABEL_ABOVE = 24, LABEL_BELOW = 24 };
enum { CAPACITY = 2000000 }; /* 2^17 cells of at most 12 bytes, and some labels */

/* Even the palest stands out from the background, for it may be all that shows of a diagonal. */
static const char *const shades[] = {"#f3f4f6", "#a9c7ec", "#8db3e2", "#719fd7",
                                     "#558acb", "#3b75bd", "#2561ab", "#12468a"};
enum { FULL_SHADE = CLI_COUNT(shades) - 1 };

typedef struct drawing {
    char *text;
    size_t length;
    oa_mask_info info;
    int side;
    int width; /* of a panel */
    int height;
} drawing;

static void add(drawing *svg, const char *format, ...) CLI_PRINTF(2, 3);

static void add(drawing *svg, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(svg->text + svg->length, CAPACITY - svg->length, format, values);
    va_end(values);
    svg->length += strlen(svg->text + svg->length);
}

static void add_heading(drawing *svg, int y, const char *style, const char *text, size_t room) {
    const size_t length = strlen(text);
    add(svg, "<text x='%d' y='%d' %s>", MARGIN, y, style);
    for (size_t i = 0; i < (length <= room ? length : room - 3); i++) {
        const char letter = (char)(text[i] > ' ' && text[i] <= '~' ? text[i] : ' ');
        add(svg, strchr("<>&", letter) ? "&#%d;" : "%c", letter);
    }
    add(svg, "%s</text>\n", length <= room ? "" : "...");
}

/* Each stretch of equal cells is a horizontal line, one cell thick. */
static void add_shade(drawing *svg, const cli_raster *raster, int shade) {
    add(svg, "<path stroke='%s' d='M0 0", shades[shade]);
    for (int64_t row = 0; row < raster->q.cells; row++) {
        for (int64_t column = 0; column < raster->kv.cells; column++) {
            const int64_t first = column;
            while (column < raster->kv.cells &&
                   cli_raster_shade(raster, row, column, FULL_SHADE) == shade) {
                column++;
            }
            if (column > first) {
                add(svg, "M%" PRId64 " %" PRId64 "h%" PRId64, first, row, column - first);
            }
        }
    }
    add(svg, "'/>\n");
}

static void add_cells(drawing *svg, const cli_raster *raster) {
    const double columns = (double)raster->kv.length / (double)raster->kv.cell;
    const double rows = (double)raster->q.length / (double)raster->q.cell;
    add(svg, "<svg width='%d' height='%d' viewBox='0 -.5 %g %g' preserveAspectRatio='none'>\n",
        svg->width, svg->height, columns, rows);
    for (int shade = 1; shade <= FULL_SHADE; shade++) {
        add_shade(svg, raster, shade);
    }
    add(svg, "</svg>\n");
}

static void add_block_edges(drawing *svg) {
    const double step_x = (double)svg->width * svg->info.block_kv / (double)svg->info.kv_len;
    const double step_y = (double)svg->height * svg->info.block_q / (double)svg->info.q_len;
    if (step_x < LEAST_GRID_STEP || step_y < LEAST_GRID_STEP) {
        return;
    }
    add(svg, "<path stroke='#9ca3af' stroke-opacity='.6' d='M0 0");
    for (int i = 1; i * step_x < svg->width; i++) {
        add(svg, "M%g 0v%d", i * step_x, svg->height);
    }
    for (int i = 1; i * step_y < svg->height; i++) {
        add(svg, "M0 %gh%d", i * step_y, svg->width);
    }
    add(svg, "'/>\n");
}

static void add_frame(drawing *svg, int batch, int head) {
    add(svg, "<rect width='%d' height='%d' fill='none' stroke='#6b7280'/>\n", svg->width,
        svg->height);
    add(svg, "<text y='-7'>b = %d, h = %d</text>\n", batch, head);
    add(svg, "<text y='%d'>kv 0</text>\n<g text-anchor='end'>\n", svg->height + 15);
    add(svg, "<text x='%d' y='%d'>%" PRId64 "</text>\n", svg->width, svg->height + 15,
        svg->info.kv_len);
    add(svg, "<text x='-6' y='10'>q 0</text>\n");
    add(svg, "<text x='-6' y='%d'>%" PRId64 "</text>\n</g>\n", svg->height, svg->info.q_len);
}

static int left_of(const drawing *svg, int head) {
    return head * (LABEL_LEFT + svg->width) + LABEL_LEFT;
}

static int top_of(const drawing *svg, int batch) {
    return HEADING + batch * (LABEL_ABOVE + svg->height + LABEL_BELOW) + LABEL_ABOVE;
}

static oa_status add_panel(drawing *svg, const oa_mask *mask, int batch, int head,
                           oa_error *error) {
    cli_raster raster;
    const int cells = svg->side / PIXELS_PER_CELL;
    const oa_status status = cli_raster_make(mask, batch, head, cells, cells, &raster, error);
    add(svg, "<g transform='translate(%d %d)' shape-rendering='crispEdges'>\n", left_of(svg, head),
        top_of(svg, batch));
    add(svg, "<rect width='%d' height='%d' fill='%s'/>\n", svg->width, svg->height, shades[0]);
    if (status == OA_OK && raster.q.cells > 0 && raster.kv.cells > 0) {
        add_cells(svg, &raster);
        add_block_edges(svg);
    }
    add_frame(svg, batch, head);
    add(svg, "</g>\n");
    free(raster.visible);
    return status;
}

/* In proportion, unless that would be too thin to read. */
static int side_for(int side, int64_t length, int64_t other_length) {
    const double longer = fmax(fmax((double)length, (double)other_length), 1);
    return (int)fmax(side * (double)length / longer, LEAST_SIDE);
}

oa_status cli_svg_draw(const oa_mask *mask, const char *title, const char *caption, void **svg,
                       size_t *bytes, oa_error *error) {
    drawing page = {.text = cli_allocate(CAPACITY, 1, error), .info = cli_mask_info(mask)};
    *svg = page.text;
    if (!page.text) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    const int batches = page.info.batch < MOST_BATCHES ? (int)page.info.batch : MOST_BATCHES;
    const int heads = page.info.heads < MOST_HEADS ? (int)page.info.heads : MOST_HEADS;
    page.side = batches * heads == 1 ? LONE_SIDE : SHARED_SIDE;
    page.width = side_for(page.side, page.info.kv_len, page.info.q_len);
    page.height = side_for(page.side, page.info.q_len, page.info.kv_len);
    const int width =
        (int)fmax(left_of(&page, heads) - LABEL_LEFT, LABEL_LEFT + LONE_SIDE) + 2 * MARGIN;
    const int height = top_of(&page, batches) - LABEL_ABOVE + MARGIN / 2;
    const size_t room = (size_t)(width - 2 * MARGIN) / LETTER_WIDTH;

    add(&page,
        "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
        "font-family='monospace' font-size='11' fill='#374151'>\n"
        "<rect width='100%%' height='100%%' fill='white'/>\n",
        width, height, width, height);
    add_heading(&page, 26, "font-size='13' font-weight='bold'", title, room);
    add_heading(&page, 46, "", caption, room * 13 / 11);
    for (int panel = 0; panel < batches * heads; panel++) {
        CLI_TRY(add_panel(&page, mask, panel / heads, panel % heads, error));
    }
    add(&page, "</svg>\n");
    *bytes = page.length;
    return OA_OK;
}
