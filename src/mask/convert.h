/* Masks made on the device. `args` is this build's struct. */
#ifndef OA_MASK_CONVERT_H
#define OA_MASK_CONVERT_H

#include "backend.h"

struct oa_mask_converter {
    oa_device *device;
    oa_dtype dtype; /* of the source; OA_I32 for ranges */
    int32_t block_q;
    int32_t block_kv;
    const oa_program *draw; /* NULL for ranges, whose one kernel both draws and lists */
    const oa_program *list;
    const oa_program *columns; /* NULL unless views get them */
};

enum {
    OA_VIEW_ROWS,
    OA_VIEW_RUNS,
    OA_VIEW_PARTIALS,
    OA_VIEW_TILES,
    OA_VIEW_KINDS,
    OA_VIEW_COLUMNS,
    OA_VIEW_COLUMN_RUNS,
    OA_VIEW_COLUMN_PARTIALS,
    OA_VIEW_PARTS
};

/* Each source row, as mask_arguments.def defines it, has room for the most that it can need. So no
 * row waits for another, and the bytes depend on nothing but the source. */
typedef struct oa_converted_layout {
    int64_t batch;
    int64_t heads;
    int64_t source_q_len;
    int64_t source_rows;
    int64_t repeats;
    int64_t columns;
    int64_t block_rows;     /* of one head */
    int64_t listed_columns; /* of all heads, or 0 if the converter lists none */
    int64_t run_capacity;
    int64_t partial_capacity;
    oa_range parts[OA_VIEW_PARTS]; /* with addresses that count from the start of the memory */
    uint64_t bytes;
} oa_converted_layout;

/* Checks the shapes first. With `uses_strides`, an axis of stride 0 counts as one of size 1. */
oa_status oa_converted_layout_of(const oa_mask_converter *converter,
                                 const oa_mask_convert_args *args, bool uses_strides,
                                 oa_converted_layout *layout, oa_error *error);

#endif
