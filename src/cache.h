/* What a device has compiled or imported. docs/cache.md describes the entries. All of this is used
 * under the compile lock. */
#ifndef OA_CACHE_H
#define OA_CACHE_H

#include "allocator.h"

/* Stored in blobs, so the numbers never change. */
enum { OA_CACHE_SPIRV = 1, OA_CACHE_CUBIN = 2, OA_CACHE_TUNING = 3 };

/* A digest of the kernels' sources, from cmake/Revision.cmake. */
extern const uint64_t oa_kernel_revision;

typedef struct oa_cache_key {
    uint32_t kind;
    uint32_t target;
    uint64_t revision;
    const void *name;
    uint32_t name_bytes;
} oa_cache_key;

/* One allocation, with what it points to. */
typedef struct oa_cache_entry {
    oa_cache_key key;
    const void *value; /* aligned to 8 bytes */
    uint32_t value_bytes;
} oa_cache_entry;

typedef struct oa_cache {
    uint32_t target; /* set by the backend's open, if such code does not serve every device */
    oa_cache_entry **entries; /* in the order of their keys */
    size_t count;
} oa_cache;

int oa_cache_compare(const oa_cache_key *a, const oa_cache_key *b);
bool oa_cache_is_usable(const oa_device *device, const oa_cache_key *key);

/* NULL if memory runs out. Give it to oa_release. */
oa_cache_entry *oa_cache_entry_create(const oa_allocator *allocator, const oa_cache_key *key,
                                      const void *value, uint32_t value_bytes);

/* The device's own code of that name, or NULL. It lasts until the cache changes. */
const oa_cache_entry *oa_cache_find(const oa_device *device, const char *name);

/* Copies the code, in place of any of that name. */
oa_status oa_cache_store(oa_device *device, const char *name, const void *code, size_t bytes,
                         oa_error *error);

/* Likewise for what tuning chose on this model of device, with this driver. */
const oa_cache_entry *oa_cache_find_tuning(const oa_device *device, const char *name);
oa_status oa_cache_store_tuning(oa_device *device, const char *name, const char *value,
                                oa_error *error);

/* Fails, with OA_ERROR_NOT_CACHED, if the device is cached_only. */
oa_status oa_cache_may_compile(const oa_device *device, oa_error *error);

void oa_cache_clear(oa_cache *cache);

#endif
