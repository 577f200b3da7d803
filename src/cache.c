#include "cache.h"

#include <string.h>

#include "backend.h"
#include "crc32.h"
#include "error.h"

static int order_of(uint64_t a, uint64_t b) { return (a > b) - (a < b); }

int oa_cache_compare(const oa_cache_key *a, const oa_cache_key *b) {
    const int orders[] = {order_of(a->kind, b->kind), order_of(a->target, b->target),
                          order_of(a->revision, b->revision),
                          order_of(a->name_bytes, b->name_bytes)};
    for (size_t i = 0; i < sizeof orders / sizeof *orders; i++) {
        if (orders[i] != 0) {
            return orders[i];
        }
    }
    return memcmp(a->name, b->name, a->name_bytes);
}

static oa_cache_key code_key(const oa_device *device, const char *name) {
    return (oa_cache_key){device->backend->cache_kind, device->cache.target, oa_kernel_revision,
                          name, (uint32_t)strlen(name)};
}

/* The name tells the device too. The target only lets an import count what is foreign. */
static oa_cache_key tuning_key(const oa_device *device, const char *name) {
    oa_cache_key key = code_key(device, name);
    key.kind = OA_CACHE_TUNING;
    key.target = oa_crc32(device->name, strlen(device->name)) ^ device->driver_version;
    return key;
}

bool oa_cache_is_usable(const oa_device *device, const oa_cache_key *key) {
    const oa_cache_key own = (key->kind == OA_CACHE_TUNING ? tuning_key : code_key)(device, "");
    return own.kind != 0 && key->kind == own.kind && key->target == own.target &&
           key->revision == own.revision;
}

oa_cache_entry *oa_cache_entry_create(const oa_allocator *allocator, const oa_cache_key *key,
                                      const void *value, uint32_t value_bytes) {
    const size_t head_bytes = (sizeof(oa_cache_entry) + 7) / 8 * 8;
    oa_cache_entry *entry =
        oa_allocate_unzeroed(allocator, head_bytes + value_bytes + key->name_bytes);
    if (entry != NULL) {
        char *data = (char *)entry + head_bytes;
        *entry = (oa_cache_entry){*key, memcpy(data, value, value_bytes), value_bytes};
        entry->key.name = memcpy(data + value_bytes, key->name, key->name_bytes);
    }
    return entry;
}

/* Where the key is, or else where it belongs. */
static bool locate(const oa_cache *cache, const oa_cache_key *key, size_t *place) {
    *place = 0;
    for (size_t end = cache->count; *place < end;) {
        const size_t middle = *place + (end - *place) / 2;
        if (oa_cache_compare(&cache->entries[middle]->key, key) < 0) {
            *place = middle + 1;
        } else {
            end = middle;
        }
    }
    return *place < cache->count && oa_cache_compare(&cache->entries[*place]->key, key) == 0;
}

static const oa_cache_entry *find(const oa_device *device, oa_cache_key key) {
    size_t place = 0;
    return locate(&device->cache, &key, &place) ? device->cache.entries[place] : NULL;
}

static oa_status store(oa_device *device, oa_cache_key key, const void *value, size_t bytes,
                       oa_error *error) {
    const oa_allocator *allocator = &device->desc.allocator;
    oa_cache *cache = &device->cache;
    oa_cache_entry **entries = (oa_cache_entry **)oa_resize(allocator, (void *)cache->entries,
                                                            cache->count + 1, sizeof *entries);
    if (entries == NULL) {
        return OA_NO_MEMORY(error, "the cache");
    }
    cache->entries = entries;
    oa_cache_entry *entry = oa_cache_entry_create(allocator, &key, value, (uint32_t)bytes);
    if (entry == NULL) {
        return OA_NO_MEMORY(error, "an entry of the cache");
    }
    size_t place = 0;
    if (locate(cache, &key, &place)) {
        oa_release(entries[place]);
    } else {
        memmove((void *)(entries + place + 1), (const void *)(entries + place),
                (cache->count++ - place) * sizeof *entries);
    }
    entries[place] = entry;
    return OA_OK;
}

const oa_cache_entry *oa_cache_find(const oa_device *device, const char *name) {
    return find(device, code_key(device, name));
}

oa_status oa_cache_store(oa_device *device, const char *name, const void *code, size_t bytes,
                         oa_error *error) {
    return store(device, code_key(device, name), code, bytes, error);
}

const oa_cache_entry *oa_cache_find_tuning(const oa_device *device, const char *name) {
    return find(device, tuning_key(device, name));
}

oa_status oa_cache_store_tuning(oa_device *device, const char *name, const char *value,
                                oa_error *error) {
    return store(device, tuning_key(device, name), value, strlen(value), error);
}

oa_status oa_cache_may_compile(const oa_device *device, oa_error *error) {
    if (device->desc.cached_only) {
        return OA_FAIL(error, OA_ERROR_NOT_CACHED,
                       "the device is cached_only, and no imported blob has code for this");
    }
    return OA_OK;
}

void oa_cache_clear(oa_cache *cache) {
    for (size_t i = 0; i < cache->count; i++) {
        oa_release(cache->entries[i]);
    }
    oa_release((void *)cache->entries);
    cache->entries = NULL;
    cache->count = 0;
}
