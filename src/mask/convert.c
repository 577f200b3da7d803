/* A converter's kernels, and its calls as dispatches. */
#include "mask/convert.h"

#include <inttypes.h>

#include "descriptor.h"
#include "error.h"
#include "mask/mask.h"
#include "operands.h"
#include "program.h"
#include "target.h"
#include "tensor.h"

static oa_status resolve_block(int32_t given, const char *name, int32_t *block, oa_error *error) {
    *block = given != 0 ? given : OA_MASK_DEFAULT_BLOCK;
    if (*block < 16 || *block > OA_MASK_MAX_BLOCK || (*block & (*block - 1)) != 0) {
        return OA_INVALID(error, "%s is %d; it must be a power of two from 16 to %d", name, *block,
                          OA_MASK_MAX_BLOCK);
    }
    return OA_OK;
}

static oa_status resolve_dtype(const oa_mask_converter_desc *desc, oa_dtype *dtype,
                               oa_error *error) {
    if (desc->ranges) {
        *dtype = OA_I32;
        if (desc->dtype != OA_DTYPE_NONE && desc->dtype != OA_I32) {
            return OA_INVALID(error, "dtype is %s, but ranges are i32", oa_dtype_name(desc->dtype));
        }
        return OA_OK;
    }
    *dtype = desc->dtype;
    if (*dtype != OA_BOOL && *dtype != OA_F32 && *dtype != OA_F16 && *dtype != OA_BF16) {
        return OA_INVALID(error,
                          "dtype is %s; unless ranges is set it must be bool, f32, f16 or bf16",
                          oa_dtype_name(*dtype));
    }
    return OA_OK;
}

static oa_status compile(const oa_mask_converter *converter, oa_utility utility, oa_dtype dtype,
                         const oa_program **program, oa_error *error) {
    const oa_settings settings = {{[OA_TILE_Q] = converter->block_q,
                                   [OA_TILE_KV] = converter->block_kv,
                                   [OA_UTILITY] = (int32_t)utility,
                                   [OA_UTILITY_DTYPE] = (int32_t)dtype}};
    return oa_program_of_utility(converter->device, settings, program, error);
}

oa_status oa_mask_converter_create(oa_device *device, const oa_mask_converter_desc *desc,
                                   oa_mask_converter **converter, oa_error *error) {
    OA_REQUIRE(converter);
    *converter = NULL;
    OA_REQUIRE(device);
    oa_mask_converter_desc own;
    OA_TRY(oa_descriptor_read(&own, sizeof own, desc, "desc", error));
    oa_mask_converter made = {.device = device};
    OA_TRY(resolve_dtype(&own, &made.dtype, error));
    OA_TRY(resolve_block(own.block_q, "block_q", &made.block_q, error));
    OA_TRY(resolve_block(own.block_kv, "block_kv", &made.block_kv, error));
    if (own.ranges) {
        OA_TRY(compile(&made, OA_MASK_FROM_RANGES, made.dtype, &made.list, error));
    } else {
        OA_TRY(compile(&made, OA_MASK_FROM_DENSE, made.dtype, &made.draw, error));
        OA_TRY(compile(&made, OA_MASK_FROM_KINDS, OA_DTYPE_NONE, &made.list, error));
    }
    if (own.columns) {
        const oa_settings settings = {{[OA_UTILITY] = OA_MASK_COLUMNS}};
        OA_TRY(oa_program_of_utility(device, settings, &made.columns, error));
    }
    *converter = oa_allocate(&device->desc.allocator, 1, sizeof **converter);
    if (*converter == NULL) {
        return OA_NO_MEMORY(error, "a mask converter");
    }
    **converter = made;
    return OA_OK;
}

void oa_mask_converter_destroy(oa_mask_converter *converter) { oa_release(converter); }

oa_status oa_mask_convert_query(const oa_mask_converter *converter,
                                const oa_mask_convert_args *args, uint64_t *bytes,
                                oa_error *error) {
    OA_REQUIRE(bytes);
    *bytes = 0;
    OA_REQUIRE(converter);
    oa_mask_convert_args own;
    OA_TRY(oa_descriptor_read(&own, sizeof own, args, "args", error));
    oa_converted_layout layout;
    OA_TRY(oa_converted_layout_of(converter, &own, false, &layout, error));
    *bytes = layout.bytes;
    return OA_OK;
}

static oa_status check_memory(const oa_mask_convert_args *args, uint64_t needed, oa_error *error) {
    const oa_range memory = args->memory;
    OA_TRY(oa_tensor_check_memory(&args->source, "source", error));
    if (memory.bytes < needed) {
        return OA_INVALID(error,
                          "memory.bytes is %" PRIu64 ", but the view needs %" PRIu64
                          " (the bytes of oa_mask_convert_query)",
                          memory.bytes, needed);
    }
    oa_operand all[] = {{"source", args->source, 0},
                        oa_range_operand("memory", memory.address, needed, OA_WRITTEN)};
    size_t count = sizeof all / sizeof *all;
    return oa_operands_check(all, &count, 1, error);
}

static oa_mask_arguments lower(const oa_mask_convert_args *args,
                               const oa_converted_layout *layout) {
    const oa_tensor *source = &args->source;
    return (oa_mask_arguments){
        .source = source->address,
        .batch_stride = (uint64_t)oa_tensor_stride(source, 0),
        .head_stride = (uint64_t)oa_tensor_stride(source, 1),
        .token_stride = (uint64_t)oa_tensor_stride(source, 2),
        .last_stride = (uint64_t)oa_tensor_stride(source, 3),
        .rows = layout->parts[OA_VIEW_ROWS].address,
        .runs = layout->parts[OA_VIEW_RUNS].address,
        .partials = layout->parts[OA_VIEW_PARTIALS].address,
        .tiles = layout->parts[OA_VIEW_TILES].address,
        .kinds = layout->parts[OA_VIEW_KINDS].address,
        .source_rows = (uint32_t)layout->source_rows,
        .heads = (uint32_t)layout->heads,
        .q_len = (uint32_t)layout->source_q_len,
        .kv_len = (uint32_t)args->kv_len,
        .repeats = (uint32_t)layout->repeats,
        .range_count = source->dtype == OA_I32 ? (uint32_t)(source->shape[3] / 2) : 0,
        .run_capacity = (uint32_t)layout->run_capacity,
        .partial_capacity = (uint32_t)layout->partial_capacity,
    };
}

static void add_dispatch(oa_call *call, const oa_program *program, oa_mask_arguments arguments,
                         int64_t groups) {
    if (groups > 0) {
        arguments.groups = (uint32_t)groups;
        oa_call_add(call, program, arguments.groups, sizeof arguments)->mask_arguments = arguments;
    }
}

static void add_columns(oa_call *call, const oa_program *program,
                        const oa_converted_layout *layout) {
    const oa_range *parts = layout->parts;
    const oa_mask_columns_arguments arguments = {
        .source_rows = parts[OA_VIEW_ROWS].address,
        .source_runs = parts[OA_VIEW_RUNS].address,
        .source_partials = parts[OA_VIEW_PARTIALS].address,
        .rows = parts[OA_VIEW_COLUMNS].address,
        .runs = parts[OA_VIEW_COLUMN_RUNS].address,
        .partials = parts[OA_VIEW_COLUMN_PARTIALS].address,
        .run_capacity = (uint32_t)(layout->block_rows + 1) / 2,
        .partial_capacity = (uint32_t)layout->block_rows,
        .repeats = 1,
        .groups = (uint32_t)layout->listed_columns,
        .block_rows = (uint32_t)layout->block_rows,
        .block_columns = (uint32_t)layout->columns,
    };
    oa_call_add(call, program, arguments.groups, sizeof arguments)->mask_columns_arguments =
        arguments;
}

/* As in mask_from_dense.def, a workgroup has a word of a tile or more for each thread. */
static int64_t drawing_groups(const oa_mask_converter *converter,
                              const oa_converted_layout *layout) {
    const int32_t tile_words = converter->block_q * ((converter->block_kv + 31) / 32);
    const int64_t blocks = oa_mask_max(OA_UTILITY_THREADS / tile_words, 1);
    return layout->source_rows * ((layout->columns + blocks - 1) / blocks);
}

oa_status oa_mask_convert(const oa_mask_converter *converter, const oa_mask_convert_args *args,
                          const oa_target *target, oa_mask_view *view, oa_error *error) {
    OA_REQUIRE(converter);
    oa_mask_convert_args own;
    OA_TRY(oa_descriptor_read(&own, sizeof own, args, "args", error));
    OA_TRY(oa_descriptor_check(view, "view", error));
    oa_converted_layout layout;
    OA_TRY(oa_converted_layout_of(converter, &own, false, &layout, error));
    OA_TRY(check_memory(&own, layout.bytes, error));
    OA_TRY(oa_converted_layout_of(converter, &own, true, &layout, error));
    for (int i = 0; i < OA_VIEW_PARTS; i++) {
        layout.parts[i].address += own.memory.address;
    }

    oa_call call;
    oa_call_start(&call, 0);
    const oa_mask_arguments arguments = lower(&own, &layout);
    if (converter->draw != NULL) {
        add_dispatch(&call, converter->draw, arguments, drawing_groups(converter, &layout));
    }
    add_dispatch(&call, converter->list, arguments, layout.source_rows);
    if (layout.listed_columns != 0) {
        add_columns(&call, converter->columns, &layout);
    }
    OA_TRY(oa_target_send(converter->device, target, &call, &(oa_workspace){0}, error));

    oa_mask_view made =
        OA_MASK_VIEW(.batch = layout.batch, .heads = layout.heads, .q_len = own.q_len,
                     .kv_len = own.kv_len, .block_q = converter->block_q,
                     .block_kv = converter->block_kv, .rows = layout.parts[OA_VIEW_ROWS],
                     .full_runs = layout.parts[OA_VIEW_RUNS],
                     .partial_blocks = layout.parts[OA_VIEW_PARTIALS],
                     .tiles = layout.parts[OA_VIEW_TILES]);
    if (converter->columns != NULL) {
        made.columns = layout.parts[OA_VIEW_COLUMNS];
        made.column_runs = layout.parts[OA_VIEW_COLUMN_RUNS];
        made.column_partials = layout.parts[OA_VIEW_COLUMN_PARTIALS];
    }
    return oa_descriptor_write(view, &made, sizeof made, "view", error);
}
