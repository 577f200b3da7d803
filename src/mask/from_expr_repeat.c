/* Copies a mask's lists to more batches and heads. The copies share its tiles. */
#include <inttypes.h>

#include "error.h"
#include "mask/from_expr.h"

static void append_row(oa_mask *to, oa_mask_row *row, const oa_mask *from, oa_mask_row old) {
    *row = (oa_mask_row){to->run_count, old.run_count, to->partial_count, old.partial_count};
    for (uint32_t i = 0; i < old.run_count; i++) {
        to->runs[to->run_count++] = from->runs[old.first_run + i];
    }
    for (uint32_t i = 0; i < old.partial_count; i++) {
        to->partials[to->partial_count++] = from->partials[old.first_partial + i];
    }
}

static void copy_rows(oa_mask *to, const oa_mask *from) {
    const oa_mask_shape *shape = &to->shape;
    for (uint32_t first = 0; first < shape->row_count; first += shape->rows_per_head) {
        const int64_t lane = first / shape->rows_per_head;
        const oa_mask_row *old = oa_mask_row_at(from, lane / shape->heads % from->shape.batch,
                                                lane % from->shape.heads, 0);
        for (uint32_t i = 0; i < shape->rows_per_head; i++) {
            append_row(to, &to->rows[first + i], from, old[i]);
        }
    }
}

static oa_status check_size(const oa_mask *mask, const oa_mask_shape *shape, uint64_t copies,
                            oa_error *error) {
    const uint64_t runs = mask->run_count * copies;
    const uint64_t partials = mask->partial_count * copies;
    const oa_mask_counts counts = {runs < UINT32_MAX ? runs : UINT32_MAX,
                                   partials < UINT32_MAX ? partials : UINT32_MAX, mask->tile_count};
    OA_TRY(oa_mask_check_budget(shape, counts, error));
    if (runs > UINT32_MAX || partials > UINT32_MAX) {
        return OA_INVALID(error,
                          "the mask's runs or partial blocks number more than %" PRIu32
                          "; use larger blocks",
                          UINT32_MAX);
    }
    if (mask->visible > UINT64_MAX / copies) {
        return OA_INVALID(error, "the mask has more than %" PRIu64 " visible elements", UINT64_MAX);
    }
    return OA_OK;
}

static void free_lists(const oa_mask *mask) {
    oa_release(mask->rows);
    oa_release(mask->runs);
    oa_release(mask->partials);
}

oa_status oa_mask_repeat(oa_mask *mask, const oa_mask_shape *shape, oa_error *error) {
    if (shape->row_count == mask->shape.row_count) {
        mask->shape.batch = shape->batch; /* these differ only if there are no rows */
        mask->shape.heads = shape->heads;
        return OA_OK;
    }
    const uint64_t copies = shape->row_count / mask->shape.row_count;
    OA_TRY(check_size(mask, shape, copies, error));
    oa_mask grown = *mask;
    grown.shape.batch = shape->batch;
    grown.shape.heads = shape->heads;
    grown.shape.row_count = shape->row_count;
    grown.rows = oa_allocate(&shape->allocator, (size_t)shape->row_count, sizeof(oa_mask_row));
    grown.runs =
        oa_allocate(&shape->allocator, (size_t)mask->run_count * copies, sizeof(oa_mask_run));
    grown.partials = oa_allocate(&shape->allocator, (size_t)mask->partial_count * copies,
                                 sizeof(oa_mask_partial));
    grown.run_count = 0;
    grown.partial_count = 0;
    grown.full_blocks *= copies;
    grown.visible *= copies;
    if (grown.rows == NULL || grown.runs == NULL || grown.partials == NULL) {
        free_lists(&grown);
        return OA_NO_MEMORY(error, "the mask's batches and heads");
    }
    copy_rows(&grown, mask);
    free_lists(mask);
    *mask = grown;
    return OA_OK;
}
