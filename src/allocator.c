#include "allocator.h"

#include <stdlib.h>
#include <string.h>

#include "error.h"

/* Lies just before the bytes that it describes. */
typedef union header {
    struct {
        void (*release)(void *user, void *memory, size_t bytes); /* NULL for free */
        void *user;
        size_t bytes; /* with the header */
    };
    unsigned char keeps_alignment[32];
} header;

oa_status oa_allocator_check(const oa_allocator *allocator, oa_error *error) {
    if ((allocator->allocate == NULL) != (allocator->release == NULL)) {
        return OA_INVALID(error, "allocator.%s is NULL, but the other function is given",
                          allocator->allocate == NULL ? "allocate" : "release");
    }
    return OA_OK;
}

static bool uses_malloc(const oa_allocator *allocator) {
    return allocator == NULL || allocator->allocate == NULL;
}

/* 0 on overflow. */
static size_t bytes_with_header(size_t count, size_t bytes_each) {
    const size_t most = PTRDIFF_MAX - sizeof(header);
    return bytes_each != 0 && count > most / bytes_each ? 0 : count * bytes_each + sizeof(header);
}

static void *start_block(header *block, const oa_allocator *allocator, size_t bytes) {
    if (block == NULL) {
        return NULL;
    }
    block->release = uses_malloc(allocator) ? NULL : allocator->release;
    block->user = uses_malloc(allocator) ? NULL : allocator->user;
    block->bytes = bytes;
    return block + 1;
}

void *oa_allocate(const oa_allocator *allocator, size_t count, size_t bytes_each) {
    const size_t bytes = bytes_with_header(count, bytes_each);
    if (bytes == 0) {
        return NULL;
    }
    if (uses_malloc(allocator)) {
        return start_block(calloc(1, bytes), allocator, bytes);
    }
    header *block = allocator->allocate(allocator->user, bytes);
    return start_block(block != NULL ? memset(block, 0, bytes) : NULL, allocator, bytes);
}

void *oa_resize(const oa_allocator *allocator, void *memory, size_t count, size_t bytes_each) {
    header *old = memory != NULL ? (header *)memory - 1 : NULL;
    const size_t bytes = bytes_with_header(count, bytes_each);
    if (bytes == 0) {
        return NULL;
    }
    if (uses_malloc(allocator)) {
        return start_block(realloc(old, bytes), allocator, bytes);
    }
    header *block = allocator->allocate(allocator->user, bytes);
    if (block != NULL && old != NULL) {
        memcpy(block, old, old->bytes < bytes ? old->bytes : bytes);
        oa_release(memory);
    }
    return start_block(block, allocator, bytes);
}

void oa_release(void *memory) {
    if (memory == NULL) {
        return;
    }
    header *block = (header *)memory - 1;
    if (block->release == NULL) {
        free(block);
    } else {
        block->release(block->user, block, block->bytes);
    }
}
