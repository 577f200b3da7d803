/* Where the lists of a mask that is made on the device lie, from the shapes alone. */
#include <inttypes.h>

#include "error.h"
#include "mask/convert.h"
#include "mask/mask.h"
#include "tensor.h"

enum { BATCH, HEAD, TOKEN, LAST };
enum { MOST_ENTRIES = 1 << 30, MOST_RANGES = 1 << 20, ALIGNMENT = 16 };

static int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

static oa_status check_ranges(const oa_mask_convert_args *args, oa_error *error) {
    const int64_t bounds = args->source.shape[LAST];
    if (bounds % 2 != 0 || bounds / 2 > MOST_RANGES) {
        return OA_INVALID(error,
                          "source.shape[3] is %" PRId64
                          "; it must be even, for up to %d pairs of begin and end",
                          bounds, MOST_RANGES);
    }
    return oa_mask_check_field("max_partial_blocks", args->max_partial_blocks, 0, INT32_MAX, error);
}

static oa_status check_shapes(const oa_mask_converter *converter, const oa_mask_convert_args *args,
                              oa_error *error) {
    const int64_t *shape = args->source.shape;
    const bool is_dense = converter->draw != NULL;
    OA_TRY(oa_mask_check_field("q_len", args->q_len, 0, OA_MAX_LENGTH, error));
    OA_TRY(oa_mask_check_field("kv_len", args->kv_len, 0, OA_MAX_LENGTH, error));
    const oa_axis axes[] = {
        {OA_ANY_SIZE, NULL},
        {OA_ANY_SIZE, NULL},
        {shape[TOKEN] == 1 ? 1 : args->q_len, "it must be 1 or q_len, which"},
        {shape[LAST] == 1 || !is_dense ? OA_ANY_SIZE : args->kv_len,
         "it must be 1 or kv_len, which"},
    };
    OA_TRY(oa_tensor_check_shape(&args->source, "source", converter->dtype,
                                 is_dense ? "the converter's dtype is" : "ranges are", 4, axes,
                                 error));
    OA_TRY(oa_mask_check_field("source.shape[0]", shape[BATCH], 0, MOST_ENTRIES, error));
    OA_TRY(oa_mask_check_field("source.shape[1]", shape[HEAD], 1, MOST_ENTRIES, error));
    if (is_dense && args->max_partial_blocks != 0) {
        return OA_INVALID(error,
                          "max_partial_blocks is given, but the converter is not for ranges");
    }
    return is_dense ? OA_OK : check_ranges(args, error);
}

static oa_status check_count(int64_t groups, int64_t each, const char *what, const char *advice,
                             oa_error *error) {
    if (each != 0 && groups > MOST_ENTRIES / each) {
        return OA_INVALID(error, "the view needs %" PRId64 " x %" PRId64 " %s; the limit is %d%s",
                          groups, each, what, MOST_ENTRIES, advice);
    }
    return OA_OK;
}

static void find_capacities(const oa_mask_converter *converter, const oa_mask_convert_args *args,
                            oa_converted_layout *layout) {
    layout->columns = divide_up(args->kv_len, converter->block_kv);
    layout->run_capacity = divide_up(layout->columns, 2);
    layout->partial_capacity = layout->columns;
    if (converter->draw == NULL) {
        /* Between two runs, some query has a gap between two of its ranges. */
        const int64_t gaps = oa_mask_max(args->source.shape[LAST] / 2 - 1, 0) * converter->block_q;
        layout->run_capacity = oa_mask_min(layout->run_capacity, gaps + 1);
    }
    if (args->max_partial_blocks != 0) {
        layout->partial_capacity = oa_mask_min(layout->columns, args->max_partial_blocks);
    }
}

static void place_parts(const oa_mask_converter *converter, oa_converted_layout *layout) {
    const uint64_t rows = (uint64_t)layout->source_rows;
    const uint64_t columns = (uint64_t)layout->listed_columns;
    const uint64_t partials = rows * (uint64_t)layout->partial_capacity;
    const uint64_t tile_words = (uint64_t)(converter->block_q * divide_up(converter->block_kv, 32));
    const uint64_t bytes[OA_VIEW_PARTS] = {
        [OA_VIEW_ROWS] = rows * (uint64_t)layout->repeats * sizeof(oa_mask_row),
        [OA_VIEW_RUNS] = rows * (uint64_t)layout->run_capacity * sizeof(oa_mask_run),
        [OA_VIEW_PARTIALS] = partials * sizeof(oa_mask_partial),
        [OA_VIEW_TILES] = partials * tile_words * sizeof(uint32_t),
        [OA_VIEW_KINDS] = converter->draw != NULL ? partials * sizeof(uint32_t) : 0,
        [OA_VIEW_COLUMNS] = columns * sizeof(oa_mask_row),
        [OA_VIEW_COLUMN_RUNS] =
            columns * (uint64_t)divide_up(layout->block_rows, 2) * sizeof(oa_mask_run),
        [OA_VIEW_COLUMN_PARTIALS] =
            columns * (uint64_t)layout->block_rows * sizeof(oa_mask_partial),
    };
    for (int i = 0; i < OA_VIEW_PARTS; i++) {
        layout->parts[i] = (oa_range){layout->bytes, bytes[i]};
        layout->bytes += (bytes[i] + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    }
}

static int64_t distinct(const oa_tensor *source, int axis, bool uses_strides) {
    const int64_t size = source->shape[axis];
    return uses_strides && source->strides[axis] == 0 ? oa_mask_min(size, 1) : size;
}

oa_status oa_converted_layout_of(const oa_mask_converter *converter,
                                 const oa_mask_convert_args *args, bool uses_strides,
                                 oa_converted_layout *layout, oa_error *error) {
    OA_TRY(check_shapes(converter, args, error));
    const int64_t block_rows = divide_up(args->q_len, converter->block_q);
    const bool shares_rows = block_rows > 1 && distinct(&args->source, TOKEN, uses_strides) == 1;
    *layout = (oa_converted_layout){
        .batch = distinct(&args->source, BATCH, uses_strides),
        .heads = distinct(&args->source, HEAD, uses_strides),
        .source_q_len = shares_rows ? converter->block_q : args->q_len,
        .repeats = shares_rows ? block_rows : 1,
        .block_rows = block_rows,
    };
    const int64_t lanes = layout->batch * layout->heads;
    OA_TRY(check_count(lanes, block_rows, "block rows", "", error));
    layout->source_rows = lanes * block_rows / layout->repeats;
    find_capacities(converter, args, layout);
    OA_TRY(check_count(layout->source_rows, layout->partial_capacity, "partial blocks",
                       converter->draw == NULL ? ": set or lower max_partial_blocks" : "", error));
    OA_TRY(check_count(layout->source_rows, layout->run_capacity, "runs", "", error));
    if (converter->columns != NULL) {
        OA_TRY(check_count(lanes, layout->columns, "block columns", "", error));
        layout->listed_columns = lanes * layout->columns;
        OA_TRY(check_count(layout->listed_columns, block_rows, "blocks by column", "", error));
    }
    place_parts(converter, layout);
    return OA_OK;
}
