/* All host memory comes through here. A block remembers the allocator that made it, and a NULL
 * allocator is the default one. */
#ifndef OA_ALLOCATOR_H
#define OA_ALLOCATOR_H

#include "omniattn/omniattn.h"

oa_status oa_allocator_check(const oa_allocator *allocator, oa_error *error);

/* Zeroed and aligned as malloc's is. NULL only on failure, which includes overflow. */
void *oa_allocate(const oa_allocator *allocator, size_t count, size_t bytes_each);

/* As realloc: `memory` is NULL or from this allocator, is kept on failure, and grows unzeroed. */
void *oa_resize(const oa_allocator *allocator, void *memory, size_t count, size_t bytes_each);

static inline void *oa_allocate_unzeroed(const oa_allocator *allocator, size_t bytes) {
    return oa_resize(allocator, NULL, 1, bytes);
}

void oa_release(void *memory);

#endif
