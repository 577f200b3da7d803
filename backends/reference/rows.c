#include "rows.h"

#include "tensor.h"

oa_reference_place oa_reference_find_slot(const oa_reference_pages *pages, uint64_t sequence,
                                          uint64_t head, uint64_t slot) {
    if (pages->size == 0) {
        return (oa_reference_place){true, sequence, head, slot};
    }
    const uint32_t *table = oa_host_pointer(pages->table + sequence * pages->table_stride);
    const uint32_t page = table[slot / pages->size];
    return (oa_reference_place){page < pages->count, page, head, slot % pages->size};
}

void *oa_reference_row(oa_strided rows, oa_reference_place place) {
    return oa_host_pointer(rows.base + place.outer * rows.batch_stride +
                           place.head * rows.head_stride + place.token * rows.token_stride);
}

/* Neither conversion can fail, since the core has checked the types and the counts. */
void oa_reference_load_row(double *to, const void *from, oa_dtype dtype, int32_t count) {
    (void)oa_convert(to, OA_F64, from, dtype, (size_t)count, NULL);
}

void oa_reference_store_row(void *to, oa_dtype dtype, const double *from, int32_t count) {
    (void)oa_convert(to, dtype, from, OA_F64, (size_t)count, NULL);
}
