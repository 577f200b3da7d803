/* Neighbourhood attention on a grid of up to three axes. */
#include <inttypes.h>
#include <stdio.h>

#include "descriptor.h"
#include "error.h"
#include "mask/spans.h"

enum { AXES = 3 };

typedef struct grid_axis {
    int64_t size;
    int64_t window;
    int64_t dilation;
    int64_t stride;
    bool causal;
} grid_axis;

typedef struct token_grid {
    const oa_mask_shape *shape;
    grid_axis axes[AXES]; /* a lower rank has leading axes of size 1 */
    int64_t tokens;
} token_grid;

/* The coordinates from `first` to `last`, a dilation apart. */
typedef struct axis_window {
    int64_t first;
    int64_t last;
} axis_window;

/* Dilation splits an axis into interleaved groups, each with an undilated window of its own. */
static axis_window window_at(const grid_axis *axis, int64_t coordinate) {
    const int64_t group = coordinate % axis->dilation;
    const int64_t index = coordinate / axis->dilation;
    const int64_t members = (axis->size - group + axis->dilation - 1) / axis->dilation;
    const int64_t first_sharer = index / axis->stride * axis->stride;
    const int64_t leader = oa_mask_min(
        first_sharer + (axis->causal ? axis->stride - 1 : axis->stride / 2), members - 1);
    const int64_t before = axis->causal ? axis->window - 1 : axis->window / 2;
    const int64_t first = oa_mask_min(oa_mask_max(leader - before, 0), members - axis->window);
    const int64_t last = axis->causal ? index : first + axis->window - 1;
    return (axis_window){group + first * axis->dilation, group + last * axis->dilation};
}

/* Keeps the coordinates that reach the row's keys, where coordinate c starts at the key
 * origin + c * unit. */
static axis_window narrow(axis_window window, int64_t dilation, int64_t origin, int64_t unit,
                          const oa_mask_block *row) {
    const int64_t gap = row->first_kv - (origin + window.first * unit);
    if (gap >= unit) {
        window.first += (gap / unit + dilation - 1) / dilation * dilation;
    }
    if (origin + window.last * unit >= row->end_kv) {
        window.last = origin < row->end_kv ? (row->end_kv - 1 - origin) / unit : -1;
    }
    return window;
}

static size_t list_line(axis_window window, int64_t dilation, int64_t origin,
                        const oa_mask_block *row, oa_span *spans) {
    window = narrow(window, dilation, origin, 1, row);
    if (dilation == 1) {
        spans[0] = oa_span_clipped(origin + window.first, origin + window.last + 1, row->end_kv);
        return 1;
    }
    size_t count = 0;
    for (int64_t key = origin + window.first; key <= origin + window.last; key += dilation) {
        spans[count++] = (oa_span){(int32_t)key, (int32_t)key + 1};
    }
    return count;
}

static size_t list_neighbours(void *state, const oa_mask_block *row, int64_t q, oa_span *spans) {
    const token_grid *grid = state;
    const grid_axis *axes = grid->axes;
    int64_t position = q + oa_mask_q_offset(grid->shape, row->batch);
    if (position < 0 || position >= grid->tokens) {
        return 0;
    }
    axis_window windows[AXES];
    for (int axis = AXES - 1; axis >= 0; axis--) {
        windows[axis] = window_at(&axes[axis], position % axes[axis].size);
        position /= axes[axis].size;
    }
    const int64_t line = axes[2].size;
    const int64_t plane = axes[1].size * line;
    const int64_t origin = -oa_mask_kv_offset(grid->shape, row->batch);
    const axis_window planes = narrow(windows[0], axes[0].dilation, origin, plane, row);
    size_t count = 0;
    for (int64_t z = planes.first; z <= planes.last; z += axes[0].dilation) {
        const int64_t corner = origin + z * plane;
        const axis_window lines = narrow(windows[1], axes[1].dilation, corner, line, row);
        for (int64_t y = lines.first; y <= lines.last; y += axes[1].dilation) {
            count += list_line(windows[2], axes[2].dilation, corner + y * line, row, spans + count);
        }
    }
    return count;
}

static oa_status check_entry(const char *field, int index, int64_t value, int64_t most,
                             oa_error *error) {
    char name[64];
    snprintf(name, sizeof name, "neighborhood.%s[%d]", field, index);
    return oa_mask_check_field(name, value, 1, most, error);
}

static oa_status read_axis(const oa_mask_neighborhood *given, int index, grid_axis *axis,
                           oa_error *error) {
    *axis = (grid_axis){
        .size = given->shape[index],
        .window = given->window[index],
        .dilation = given->dilation[index] != 0 ? given->dilation[index] : 1,
        .stride = given->stride[index] != 0 ? given->stride[index] : 1,
        .causal = given->causal[index],
    };
    OA_TRY(check_entry("shape", index, axis->size, OA_MAX_LENGTH, error));
    OA_TRY(check_entry("window", index, axis->window, axis->size, error));
    OA_TRY(check_entry("dilation", index, axis->dilation, axis->size / axis->window, error));
    return check_entry("stride", index, axis->stride, axis->window, error);
}

static oa_status read_grid(const oa_mask_neighborhood *neighborhood, token_grid *grid,
                           oa_error *error) {
    oa_mask_neighborhood own;
    OA_TRY(oa_descriptor_read(&own, sizeof own, neighborhood, "neighborhood", error));
    OA_TRY(oa_mask_check_field("neighborhood.rank", own.rank, 1, AXES, error));
    grid->tokens = 1;
    for (int axis = 0; axis < AXES; axis++) {
        const int index = axis - (AXES - own.rank);
        grid->axes[axis] = (grid_axis){.size = 1, .window = 1, .dilation = 1, .stride = 1};
        if (index >= 0) {
            OA_TRY(read_axis(&own, index, &grid->axes[axis], error));
        }
        grid->tokens *= grid->axes[axis].size;
        OA_TRY(oa_mask_check_field("the product of neighborhood.shape", grid->tokens, 1,
                                   OA_MAX_LENGTH, error));
    }
    if (grid->tokens != grid->shape->kv_len && !oa_mask_has_kv_offset(grid->shape)) {
        return OA_INVALID(error,
                          "neighborhood.shape has %" PRId64
                          " tokens, but the mask's kv_len is %" PRId64
                          "; if they should differ, give kv_offset",
                          grid->tokens, grid->shape->kv_len);
    }
    return OA_OK;
}

oa_status oa_mask_from_neighborhood(const oa_mask_desc *desc,
                                    const oa_mask_neighborhood *neighborhood, oa_mask **mask,
                                    oa_error *error) {
    OA_REQUIRE(mask);
    *mask = NULL;
    oa_mask_shape shape;
    OA_TRY(oa_mask_shape_read(desc, &shape, error));
    token_grid grid = {.shape = &shape};
    OA_TRY(read_grid(neighborhood, &grid, error));
    const grid_axis *axes = grid.axes;
    const int64_t most =
        axes[0].window * axes[1].window * (axes[2].dilation == 1 ? 1 : axes[2].window);
    return oa_mask_from_spans(&shape, (uint64_t)most, list_neighbours, &grid, mask, error);
}
