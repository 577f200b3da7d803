/* Masks for text that lengths divide: packed documents, and prefix-LM. */
#include <inttypes.h>

#include "error.h"
#include "mask/spans.h"
#include "tensor.h"

typedef struct text_layout {
    const oa_mask_shape *shape;
    const oa_tensor *lengths;
    int64_t batch_stride;
    bool causal;
    /* Of the sequence that is being listed, or -1. */
    int64_t batch;
    int64_t q_offset;
    int64_t kv_offset;
    /* The positions of the document before index `next`. */
    int64_t next;
    int64_t begin;
    int64_t end;
} text_layout;

static int64_t document_count(const text_layout *text) {
    return text->lengths->shape[text->lengths->rank - 1];
}

static int64_t length_at(const text_layout *text, int64_t batch, int64_t index) {
    const int64_t stride = text->lengths->strides[text->lengths->rank - 1];
    return oa_mask_input_i32(text->lengths, batch * text->batch_stride + index * stride);
}

static void enter_sequence(text_layout *text, int64_t batch) {
    if (text->batch != batch) {
        text->batch = batch;
        text->q_offset = oa_mask_q_offset(text->shape, batch);
        text->kv_offset = oa_mask_kv_offset(text->shape, batch);
        text->next = 0;
        text->begin = 0;
        text->end = 0;
    }
}

/* Queries come mostly in order, so the search starts at the last document found. */
static bool find_document(text_layout *text, int64_t position) {
    while (position < text->begin && text->next > 1) {
        text->next--;
        text->end = text->begin;
        text->begin -= length_at(text, text->batch, text->next - 1);
    }
    while (position >= text->end && text->next < document_count(text)) {
        text->begin = text->end;
        text->end += length_at(text, text->batch, text->next++);
    }
    return position >= text->begin && position < text->end;
}

static size_t list_document(void *state, const oa_mask_block *row, int64_t q, oa_span *spans) {
    text_layout *text = state;
    enter_sequence(text, row->batch);
    const int64_t position = q + text->q_offset;
    if (!find_document(text, position)) {
        return 0;
    }
    const int64_t end = text->causal ? position + 1 : text->end;
    spans[0] =
        oa_span_clipped(text->begin - text->kv_offset, end - text->kv_offset, text->shape->kv_len);
    return 1;
}

static oa_status check_sequence(const text_layout *text, int64_t batch, oa_error *error) {
    int64_t total = 0;
    for (int64_t i = 0; i < document_count(text); i++) {
        const int64_t length = length_at(text, batch, i);
        if (length < 0) {
            return OA_INVALID(error,
                              "lengths has %" PRId64 " for document %" PRId64
                              " of sequence %" PRId64 "; none may be negative",
                              length, i, batch);
        }
        total += length;
    }
    if (total > text->shape->kv_len && !oa_mask_has_kv_offset(text->shape)) {
        return OA_INVALID(error,
                          "the lengths of sequence %" PRId64 " add up to %" PRId64
                          ", but the mask's kv_len is %" PRId64
                          "; if the keys are only a part of them, give kv_offset",
                          batch, total, text->shape->kv_len);
    }
    return OA_OK;
}

static oa_status check_lengths(const oa_mask_shape *shape, const oa_tensor *lengths,
                               oa_error *error) {
    const oa_axis axes[] = {{shape->batch, "the mask's batch"}, {OA_ANY_SIZE, NULL}};
    const int rank = lengths->rank == 1 ? 1 : 2;
    OA_TRY(oa_tensor_check_shape(lengths, "lengths", OA_I32, NULL, rank, axes + 2 - rank, error));
    OA_TRY(oa_mask_check_field("the number of lengths", lengths->shape[rank - 1], 0, INT32_MAX,
                               error));
    return oa_tensor_check_memory(lengths, "lengths", error);
}

oa_status oa_mask_from_documents(const oa_mask_desc *desc, const oa_tensor *lengths, bool causal,
                                 oa_mask **mask, oa_error *error) {
    OA_REQUIRE(mask);
    *mask = NULL;
    OA_REQUIRE(lengths);
    oa_mask_shape shape;
    OA_TRY(oa_mask_shape_read(desc, &shape, error));
    OA_TRY(check_lengths(&shape, lengths, error));
    text_layout text = {
        .shape = &shape,
        .lengths = lengths,
        .batch_stride = lengths->rank == 2 ? lengths->strides[0] : 0,
        .causal = causal,
        .batch = -1,
    };
    for (int64_t batch = 0; batch < (text.batch_stride != 0 ? shape.batch : 1); batch++) {
        OA_TRY(check_sequence(&text, batch, error));
    }
    return oa_mask_from_spans(&shape, 1, list_document, &text, mask, error);
}

static size_t list_prefix(void *state, const oa_mask_block *row, int64_t q, oa_span *spans) {
    text_layout *text = state;
    enter_sequence(text, row->batch);
    const int64_t end = oa_mask_max(length_at(text, 0, row->batch), q + text->q_offset + 1);
    spans[0] = oa_span_clipped(0, end - text->kv_offset, text->shape->kv_len);
    return 1;
}

oa_status oa_mask_from_prefix_lm(const oa_mask_desc *desc, const oa_tensor *prefix_lens,
                                 oa_mask **mask, oa_error *error) {
    OA_REQUIRE(mask);
    *mask = NULL;
    OA_REQUIRE(prefix_lens);
    oa_mask_shape shape;
    OA_TRY(oa_mask_shape_read(desc, &shape, error));
    OA_TRY(oa_mask_check_per_sequence(&shape, prefix_lens, "prefix_lens", error));
    text_layout text = {.shape = &shape, .lengths = prefix_lens, .batch = -1};
    for (int64_t batch = 0; batch < (prefix_lens->strides[0] != 0 ? shape.batch : 1); batch++) {
        const int64_t length = length_at(&text, 0, batch);
        if (length < 0) {
            return OA_INVALID(error,
                              "prefix_lens[%" PRId64 "] is %" PRId64 "; none may be negative",
                              batch, length);
        }
    }
    return oa_mask_from_spans(&shape, 1, list_prefix, &text, mask, error);
}
