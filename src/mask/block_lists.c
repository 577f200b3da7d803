/* Masks that are given as the arrays of PyTorch's BlockMask. */
#include <inttypes.h>
#include <stdlib.h>

#include "descriptor.h"
#include "error.h"
#include "mask/builder.h"
#include "mask/source.h"
#include "tensor.h"

typedef struct listed_block {
    uint32_t column;
    bool is_full;
} listed_block;

typedef struct block_list {
    const oa_tensor *counts;
    const oa_tensor *columns;
    const char *counts_name;
    const char *columns_name;
    bool is_full;
} block_list;

typedef struct importer {
    oa_mask_shape shape;
    oa_mask_block_lists given;
    block_list lists[2];
    int list_count;
    oa_mask_builder *builder;
    listed_block *blocks; /* of one row */
    size_t block_count;
} importer;

static oa_status check_list(const oa_mask_shape *shape, const block_list *list, oa_error *error) {
    const oa_axis axes[] = {
        {shape->batch, "the mask's batch"},
        {shape->heads, "the mask's heads"},
        {shape->rows_per_head, "ceil(q_len / block_q)"},
        {OA_ANY_SIZE, NULL},
    };
    OA_TRY(oa_tensor_check_shape(list->counts, list->counts_name, OA_I32, NULL, 3, axes, error));
    OA_TRY(oa_tensor_check_memory(list->counts, list->counts_name, error));
    OA_TRY(oa_tensor_check_shape(list->columns, list->columns_name, OA_I32, NULL, 4, axes, error));
    return oa_tensor_check_memory(list->columns, list->columns_name, error);
}

static int64_t most_in_row(const oa_mask_shape *shape, const block_list *list) {
    return oa_mask_min(list->columns->shape[3], shape->columns);
}

/* `at` is a batch, a head and a block row. */
static int64_t offset_of(const oa_tensor *tensor, const int64_t *at) {
    return at[0] * tensor->strides[0] + at[1] * tensor->strides[1] + at[2] * tensor->strides[2];
}

#define ROW_FORMAT "%" PRId64 ", %" PRId64 ", %" PRId64

static oa_status read_list(importer *in, const block_list *list, const int64_t *at,
                           oa_error *error) {
    const int32_t count = oa_mask_input_i32(list->counts, offset_of(list->counts, at));
    if (count < 0 || count > most_in_row(&in->shape, list)) {
        return OA_INVALID(error, "%s[" ROW_FORMAT "] is %d; it must be 0 to %" PRId64,
                          list->counts_name, at[0], at[1], at[2], count,
                          most_in_row(&in->shape, list));
    }
    for (int32_t i = 0; i < count; i++) {
        const int64_t offset = offset_of(list->columns, at) + i * list->columns->strides[3];
        const int32_t column = oa_mask_input_i32(list->columns, offset);
        if (column < 0 || (uint32_t)column >= in->shape.columns) {
            return OA_INVALID(error, "%s[" ROW_FORMAT ", %d] is %d; it must be 0 to %" PRIu32,
                              list->columns_name, at[0], at[1], at[2], i, column,
                              in->shape.columns - 1);
        }
        in->blocks[in->block_count++] = (listed_block){(uint32_t)column, list->is_full};
    }
    return OA_OK;
}

static int compare_blocks(const void *left, const void *right) {
    const listed_block *a = left;
    const listed_block *b = right;
    return (a->column > b->column) - (a->column < b->column);
}

static oa_status read_row(importer *in, uint32_t row, oa_error *error) {
    const oa_mask_block first = oa_mask_block_at(&in->shape, row, 0);
    const int64_t at[] = {first.batch, first.head, row % in->shape.rows_per_head};
    in->block_count = 0;
    for (int i = 0; i < in->list_count; i++) {
        OA_TRY(read_list(in, &in->lists[i], at, error));
    }
    qsort(in->blocks, in->block_count, sizeof *in->blocks, compare_blocks);
    for (size_t i = 1; i < in->block_count; i++) {
        if (in->blocks[i].column == in->blocks[i - 1].column) {
            return OA_INVALID(error, "block row [" ROW_FORMAT "] lists column %" PRIu32 " twice",
                              at[0], at[1], at[2], in->blocks[i].column);
        }
    }
    return OA_OK;
}

static oa_status add_block(importer *in, uint32_t row, listed_block listed, oa_error *error) {
    if (listed.is_full) {
        return oa_mask_builder_add_full(in->builder, listed.column, 1, error);
    }
    const oa_mask_block block = oa_mask_block_at(&in->shape, row, listed.column);
    oa_mask_draw_elements(in->given.visible, in->given.user, &block,
                          oa_mask_builder_blank_tile(in->builder));
    return oa_mask_builder_add_drawn(in->builder, listed.column, 1, error);
}

static oa_status import(importer *in, oa_mask **mask, oa_error *error) {
    const char *const what = "one row of the block lists";
    uint64_t bytes = sizeof(listed_block);
    for (int i = 0; i < in->list_count; i++) {
        OA_TRY(check_list(&in->shape, &in->lists[i], error));
        bytes += (uint64_t)most_in_row(&in->shape, &in->lists[i]) * sizeof(listed_block);
    }
    OA_TRY(oa_mask_check_scratch(&in->shape, bytes, what, error));
    in->blocks = oa_allocate_unzeroed(&in->shape.allocator, (size_t)bytes);
    if (in->blocks == NULL) {
        return OA_NO_MEMORY(error, what);
    }
    OA_TRY(oa_mask_builder_create(&in->shape, &in->builder, error));
    for (uint32_t row = 0; row < in->shape.row_count; row++) {
        OA_TRY(read_row(in, row, error));
        for (size_t i = 0; i < in->block_count; i++) {
            OA_TRY(add_block(in, row, in->blocks[i], error));
        }
        oa_mask_builder_end_row(in->builder);
    }
    *mask = oa_mask_builder_finish(in->builder);
    return OA_OK;
}

oa_status oa_mask_from_block_lists(const oa_mask_desc *desc, const oa_mask_block_lists *lists,
                                   oa_mask **mask, oa_error *error) {
    OA_REQUIRE(mask);
    *mask = NULL;
    importer in = {0};
    const oa_mask_block_lists *given = &in.given;
    OA_TRY(oa_mask_shape_read_unplaced(desc, &in.shape, error));
    OA_TRY(oa_descriptor_read(&in.given, sizeof in.given, lists, "lists", error));
    in.lists[0] = (block_list){&given->kv_num_blocks, &given->kv_indices, "kv_num_blocks",
                               "kv_indices", given->visible == NULL};
    in.lists[1] = (block_list){&given->full_kv_num_blocks, &given->full_kv_indices,
                               "full_kv_num_blocks", "full_kv_indices", true};
    const bool has_full = oa_tensor_is_given(&given->full_kv_num_blocks) ||
                          oa_tensor_is_given(&given->full_kv_indices);
    in.list_count = has_full ? 2 : 1;
    const oa_status status = import(&in, mask, error);
    oa_mask_builder_destroy(in.builder);
    oa_release(in.blocks);
    return status;
}
