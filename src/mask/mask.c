#include "mask/mask.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "descriptor.h"
#include "error.h"
#include "mask/bits.h"
#include "tensor.h"

oa_status oa_mask_check_field(const char *name, int64_t value, int64_t low, int64_t high,
                              oa_error *error) {
    if (value < low || value > high) {
        return OA_INVALID(error, "%s is %" PRId64 "; it must be %" PRId64 " to %" PRId64, name,
                          value, low, high);
    }
    return OA_OK;
}

static oa_status count_blocks(oa_mask_shape *shape, oa_error *error) {
    const int64_t lanes = shape->batch * shape->heads;
    const int64_t rows_per_head = (shape->q_len + shape->block_q - 1) / shape->block_q;
    if (rows_per_head > 0 && lanes > (int64_t)UINT32_MAX / rows_per_head) {
        return OA_INVALID(error,
                          "the mask's batch %" PRId64 ", heads %" PRId64 " and q_len %" PRId64
                          " make more than %" PRIu32 " block rows",
                          shape->batch, shape->heads, shape->q_len, UINT32_MAX);
    }
    shape->rows_per_head = (uint32_t)rows_per_head;
    shape->row_count = (uint32_t)(lanes * rows_per_head);
    shape->columns = (uint32_t)((shape->kv_len + shape->block_kv - 1) / shape->block_kv);
    shape->row_words = ((size_t)shape->block_kv + 31) / 32;
    shape->tile_words = shape->row_words * (size_t)shape->block_q;
    return OA_OK;
}

oa_status oa_mask_check_per_sequence(const oa_mask_shape *shape, const oa_tensor *tensor,
                                     const char *name, oa_error *error) {
    const oa_axis batch = {shape->batch, "the mask's batch"};
    OA_TRY(oa_tensor_check_shape(tensor, name, OA_I32, NULL, 1, &batch, error));
    return oa_tensor_check_memory(tensor, name, error);
}

static oa_status check_offsets(const oa_mask_shape *shape, oa_optional_i32 one,
                               const oa_tensor *each, const char *name, oa_error *error) {
    if (!oa_tensor_is_given(each)) {
        return OA_OK;
    }
    if (one.given) {
        return OA_INVALID(error, "the mask's %s is given as well as one offset for all", name);
    }
    return oa_mask_check_per_sequence(shape, each, name, error);
}

oa_status oa_mask_shape_read(const oa_mask_desc *desc, oa_mask_shape *shape, oa_error *error) {
    oa_mask_desc own;
    OA_TRY(oa_descriptor_read(&own, sizeof own, desc, "desc", error));
    *shape = (oa_mask_shape){
        .batch = own.batch != 0 ? own.batch : 1,
        .heads = own.heads != 0 ? own.heads : 1,
        .q_len = own.q_len,
        .kv_len = own.kv_len,
        .block_q = own.block_q != 0 ? own.block_q : OA_MASK_DEFAULT_BLOCK,
        .block_kv = own.block_kv != 0 ? own.block_kv : OA_MASK_DEFAULT_BLOCK,
        .max_bytes = own.max_bytes != 0 ? own.max_bytes : OA_MASK_DEFAULT_MAX_BYTES,
        .allocator = own.allocator,
        .q_offset = own.q_offset,
        .kv_offset = own.kv_offset,
        .q_offsets = own.q_offsets,
        .kv_offsets = own.kv_offsets,
    };
    OA_TRY(oa_allocator_check(&own.allocator, error));
    OA_TRY(oa_mask_check_field("the mask's batch", shape->batch, 1, INT32_MAX, error));
    OA_TRY(oa_mask_check_field("the mask's heads", shape->heads, 1, INT32_MAX, error));
    OA_TRY(oa_mask_check_field("the mask's q_len", shape->q_len, 0, OA_MAX_LENGTH, error));
    OA_TRY(oa_mask_check_field("the mask's kv_len", shape->kv_len, 0, OA_MAX_LENGTH, error));
    OA_TRY(oa_mask_check_field("the mask's block_q", shape->block_q, 1, OA_MASK_MAX_BLOCK, error));
    OA_TRY(
        oa_mask_check_field("the mask's block_kv", shape->block_kv, 1, OA_MASK_MAX_BLOCK, error));
    OA_TRY(check_offsets(shape, shape->q_offset, &shape->q_offsets, "q_offsets", error));
    OA_TRY(check_offsets(shape, shape->kv_offset, &shape->kv_offsets, "kv_offsets", error));
    return count_blocks(shape, error);
}

oa_status oa_mask_shape_read_unplaced(const oa_mask_desc *desc, oa_mask_shape *shape,
                                      oa_error *error) {
    OA_TRY(oa_mask_shape_read(desc, shape, error));
    const bool has_q_offset = shape->q_offset.given || oa_tensor_is_given(&shape->q_offsets);
    if (has_q_offset || oa_mask_has_kv_offset(shape)) {
        return OA_INVALID(error, "the mask is given a %s, but this builder uses no positions",
                          has_q_offset ? "q_offset" : "kv_offset");
    }
    return OA_OK;
}

int32_t oa_mask_input_i32(const oa_tensor *tensor, int64_t offset) {
    int32_t value;
    memcpy(&value, oa_host_pointer(tensor->address + (uint64_t)offset), sizeof value);
    return value;
}

static int64_t offset_of(oa_optional_i32 one, const oa_tensor *each, int64_t batch,
                         int64_t otherwise) {
    if (oa_tensor_is_given(each)) {
        return oa_mask_input_i32(each, batch * each->strides[0]);
    }
    return one.given ? one.value : otherwise;
}

int64_t oa_mask_kv_offset(const oa_mask_shape *shape, int64_t batch) {
    return offset_of(shape->kv_offset, &shape->kv_offsets, batch, 0);
}

int64_t oa_mask_q_offset(const oa_mask_shape *shape, int64_t batch) {
    const int64_t bottom_right = oa_mask_kv_offset(shape, batch) + shape->kv_len - shape->q_len;
    return offset_of(shape->q_offset, &shape->q_offsets, batch, bottom_right);
}

bool oa_mask_has_kv_offset(const oa_mask_shape *shape) {
    return shape->kv_offset.given || oa_tensor_is_given(&shape->kv_offsets);
}

oa_status oa_mask_check_input(const oa_mask_shape *shape, const oa_tensor *tensor, const char *name,
                              oa_dtype dtype, int64_t width, oa_error *error) {
    const oa_axis axes[] = {
        {shape->batch, "the mask's batch"},
        {shape->heads, "the mask's heads"},
        {shape->q_len, "the mask's q_len"},
        {width, "the mask's kv_len"},
    };
    OA_TRY(oa_tensor_check_shape(tensor, name, dtype, NULL, 4, axes, error));
    return oa_tensor_check_memory(tensor, name, error);
}

const unsigned char *oa_mask_input_row(const oa_tensor *tensor, int64_t batch, int64_t head,
                                       int64_t q) {
    const int64_t offset =
        batch * tensor->strides[0] + head * tensor->strides[1] + q * tensor->strides[2];
    return oa_host_pointer(tensor->address + (uint64_t)offset);
}

oa_mask_view oa_mask_empty_view(const oa_mask_shape *shape) {
    return (oa_mask_view)OA_MASK_VIEW(.batch = shape->batch, .heads = shape->heads,
                                      .q_len = shape->q_len, .kv_len = shape->kv_len,
                                      .block_q = shape->block_q, .block_kv = shape->block_kv);
}

const oa_mask_row *oa_mask_row_at(const oa_mask *mask, int64_t batch, int64_t head, int64_t q) {
    const oa_mask_shape *shape = &mask->shape;
    return &mask->rows[(batch * shape->heads + head) * shape->rows_per_head + q / shape->block_q];
}

void oa_mask_destroy(oa_mask *mask) {
    if (mask == NULL) {
        return;
    }
    oa_release(mask->rows);
    oa_release(mask->runs);
    oa_release(mask->partials);
    oa_release(mask->tiles);
    oa_release(mask);
}

oa_status oa_mask_get_info(const oa_mask *mask, oa_mask_info *info, oa_error *error) {
    OA_REQUIRE(mask);
    const oa_mask_info own = {
        .size = sizeof own,
        .batch = mask->shape.batch,
        .heads = mask->shape.heads,
        .q_len = mask->shape.q_len,
        .kv_len = mask->shape.kv_len,
        .block_q = mask->shape.block_q,
        .block_kv = mask->shape.block_kv,
        .full_blocks = mask->full_blocks,
        .partial_blocks = mask->partial_count,
        .tiles = mask->tile_count,
        .visible = mask->visible,
        .bytes = oa_mask_packed_bytes(&mask->shape, oa_mask_counts_of(mask)),
    };
    return oa_descriptor_write(info, &own, sizeof own, "info", error);
}

oa_status oa_mask_get_lists(const oa_mask *mask, oa_mask_view *lists, oa_error *error) {
    OA_REQUIRE(mask);
    const size_t tile_bytes = mask->shape.tile_words * sizeof(uint32_t);
    oa_mask_view own = oa_mask_empty_view(&mask->shape);
    own.rows = oa_host_range(mask->rows, mask->shape.row_count * sizeof(oa_mask_row));
    own.full_runs = oa_host_range(mask->runs, mask->run_count * sizeof(oa_mask_run));
    own.partial_blocks =
        oa_host_range(mask->partials, mask->partial_count * sizeof(oa_mask_partial));
    own.tiles = oa_host_range(mask->tiles, mask->tile_count * tile_bytes);
    return oa_descriptor_write(lists, &own, sizeof own, "lists", error);
}

static int compare_with_run(const void *key, const void *entry) {
    const uint32_t column = *(const uint32_t *)key;
    const oa_mask_run *run = entry;
    return (column >= run->first_column + run->column_count) - (column < run->first_column);
}

static int compare_with_partial(const void *key, const void *entry) {
    const uint32_t column = *(const uint32_t *)key;
    const oa_mask_partial *partial = entry;
    return (column > partial->column) - (column < partial->column);
}

static bool is_below(int64_t index, int64_t count) { return index >= 0 && index < count; }

bool oa_mask_is_visible(const oa_mask *mask, int64_t batch, int64_t head, int64_t q, int64_t kv) {
    if (mask == NULL) {
        return false;
    }
    const oa_mask_shape *shape = &mask->shape;
    if (!is_below(batch, shape->batch) || !is_below(head, shape->heads) ||
        !is_below(q, shape->q_len) || !is_below(kv, shape->kv_len)) {
        return false;
    }
    const oa_mask_row *row = oa_mask_row_at(mask, batch, head, q);
    const uint32_t column = (uint32_t)(kv / shape->block_kv);
    if (row->run_count > 0 && bsearch(&column, mask->runs + row->first_run, row->run_count,
                                      sizeof(oa_mask_run), compare_with_run) != NULL) {
        return true;
    }
    if (row->partial_count == 0) {
        return false;
    }
    const oa_mask_partial *partial =
        bsearch(&column, mask->partials + row->first_partial, row->partial_count,
                sizeof(oa_mask_partial), compare_with_partial);
    if (partial == NULL) {
        return false;
    }
    const size_t first_word = (size_t)(q % shape->block_q) * shape->row_words;
    return oa_bits_test(oa_mask_tile(mask, partial->tile) + first_word, kv % shape->block_kv);
}
