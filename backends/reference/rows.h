/* Finds, loads and stores the rows of host tensors. */
#ifndef OA_REFERENCE_ROWS_H
#define OA_REFERENCE_ROWS_H

#include "backend.h"

/* Indices on a tensor's first three axes. */
typedef struct oa_reference_place {
    bool exists;
    uint64_t outer;
    uint64_t head;
    uint64_t token;
} oa_reference_place;

/* A size of 0 means that there are none. */
typedef struct oa_reference_pages {
    uint64_t table;
    uint64_t table_stride;
    uint32_t size;
    uint32_t count;
} oa_reference_pages;

/* It exists unless its page is outside the pool. */
oa_reference_place oa_reference_find_slot(const oa_reference_pages *pages, uint64_t sequence,
                                          uint64_t head, uint64_t slot);

void *oa_reference_row(oa_strided rows, oa_reference_place place);

/* For any type of K. Storing rounds once. */
void oa_reference_load_row(double *to, const void *from, oa_dtype dtype, int32_t count);
void oa_reference_store_row(void *to, oa_dtype dtype, const double *from, int32_t count);

#endif
