#include "mask/source.h"

#include "error.h"
#include "mask/builder.h"

static void move_to(oa_mask_block *block, const oa_mask_shape *shape, uint32_t column) {
    block->first_kv = (int64_t)column * shape->block_kv;
    block->end_kv = oa_mask_min(block->first_kv + shape->block_kv, shape->kv_len);
}

oa_mask_block oa_mask_block_at(const oa_mask_shape *shape, uint32_t row, uint32_t column) {
    const int64_t lane = row / shape->rows_per_head;
    const int64_t first_q = (int64_t)(row % shape->rows_per_head) * shape->block_q;
    oa_mask_block block = {
        .batch = (int32_t)(lane / shape->heads),
        .head = (int32_t)(lane % shape->heads),
        .first_q = first_q,
        .end_q = oa_mask_min(first_q + shape->block_q, shape->q_len),
        .row_words = shape->row_words,
    };
    move_to(&block, shape, column);
    return block;
}

static void start_row(const oa_mask_source *source, const oa_mask_block *row) {
    if (source->start_row != NULL && row->end_kv > 0) {
        source->start_row(source->state, row);
    }
}

static oa_status add_row(oa_mask_builder *builder, const oa_mask_shape *shape,
                         const oa_mask_source *source, uint32_t row, oa_error *error) {
    oa_mask_block block = oa_mask_block_at(shape, row, 0);
    oa_mask_block whole_row = block;
    whole_row.end_kv = shape->kv_len;
    start_row(source, &whole_row);
    for (uint32_t column = 0; column < shape->columns;) {
        move_to(&block, shape, column);
        const int64_t change =
            source->draw(source->state, &block, oa_mask_builder_blank_tile(builder));
        const uint32_t end_column =
            change >= shape->kv_len ? shape->columns
                                    : (uint32_t)oa_mask_max(change / shape->block_kv, column + 1);
        OA_TRY(oa_mask_builder_add_drawn(builder, column, end_column - column, error));
        column = end_column;
        if (!source->draws_once && oa_mask_builder_wants_forecast(builder)) {
            OA_TRY(oa_mask_forecast(shape, source, error));
            start_row(source, &whole_row);
        }
    }
    oa_mask_builder_end_row(builder);
    return OA_OK;
}

oa_status oa_mask_from_source(const oa_mask_shape *shape, const oa_mask_source *source,
                              oa_mask **mask, oa_error *error) {
    oa_mask_builder *builder = NULL;
    oa_status status = oa_mask_builder_create(shape, &builder, error);
    for (uint32_t row = 0; status == OA_OK && row < shape->row_count; row++) {
        status = add_row(builder, shape, source, row, error);
    }
    if (status == OA_OK) {
        *mask = oa_mask_builder_finish(builder);
    }
    oa_mask_builder_destroy(builder);
    return status;
}
