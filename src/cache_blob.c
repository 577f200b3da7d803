/* The cache as bytes. docs/cache.md gives the format, which every later release must go on reading.
 */
#include <inttypes.h>
#include <string.h>

#include "backend.h"
#include "descriptor.h"
#include "error.h"
#include "stored.h"

/* The words before an entry's name. */
enum { KIND, TARGET, REVISION_LOW, REVISION_HIGH, NAME_BYTES, VALUE_BYTES, FIELDS };
enum { HEADER_BYTES = OA_MAGIC_BYTES + 2 * OA_WORD_BYTES, FIELD_BYTES = FIELDS * OA_WORD_BYTES };

static const oa_stored_format format = {"cache blob", OA_CACHE_MAGIC, 1,
                                        HEADER_BYTES + OA_WORD_BYTES};

#define DAMAGED(error, ...) \
    OA_FAIL(error, OA_ERROR_DAMAGED_DATA, "the cache blob is damaged: " __VA_ARGS__)

/* ---- Exporting ---- */

static bool is_wanted(const oa_cache_entry *entry, oa_cache_contents contents) {
    return contents == OA_CACHE_ALL || entry->key.revision == oa_kernel_revision;
}

static void put_entry(unsigned char **at, const oa_cache_entry *entry) {
    const oa_cache_key *key = &entry->key;
    const uint32_t fields[FIELDS] = {
        [KIND] = key->kind,
        [TARGET] = key->target,
        [REVISION_LOW] = (uint32_t)key->revision,
        [REVISION_HIGH] = (uint32_t)(key->revision >> 32),
        [NAME_BYTES] = key->name_bytes,
        [VALUE_BYTES] = entry->value_bytes,
    };
    for (int i = 0; i < FIELDS; i++) {
        oa_put_word(at, fields[i]);
    }
    memcpy(*at, key->name, key->name_bytes);
    *at += key->name_bytes;
    memcpy(*at, entry->value, entry->value_bytes);
    *at += entry->value_bytes;
}

static oa_status export_entries(const oa_cache *cache, oa_cache_contents contents, void *to,
                                size_t capacity, size_t *bytes, oa_error *error) {
    uint32_t count = 0;
    *bytes = format.least_bytes;
    for (size_t i = 0; i < cache->count; i++) {
        const oa_cache_entry *entry = cache->entries[i];
        if (is_wanted(entry, contents)) {
            count++;
            *bytes += (size_t)FIELD_BYTES + entry->key.name_bytes + entry->value_bytes;
        }
    }
    if (to == NULL) {
        return OA_OK;
    }
    if (capacity < *bytes) {
        return OA_INVALID(error, "capacity is %zu bytes, but the cache blob needs %zu", capacity,
                          *bytes);
    }
    unsigned char *at = oa_stored_begin(&format, to);
    oa_put_word(&at, count);
    for (size_t i = 0; i < cache->count; i++) {
        if (is_wanted(cache->entries[i], contents)) {
            put_entry(&at, cache->entries[i]);
        }
    }
    oa_stored_seal(to, *bytes);
    return OA_OK;
}

oa_status oa_cache_export(oa_device *device, oa_cache_contents contents, void *to, size_t capacity,
                          size_t *bytes, oa_error *error) {
    OA_REQUIRE(bytes);
    *bytes = 0;
    OA_REQUIRE(device);
    if ((unsigned)contents > OA_CACHE_CURRENT) {
        return OA_INVALID(error, "contents is %d, which is not an oa_cache_contents",
                          (int)contents);
    }
    oa_mutex_lock(&device->compile_lock);
    const oa_status status = export_entries(&device->cache, contents, to, capacity, bytes, error);
    oa_mutex_unlock(&device->compile_lock);
    return status;
}

/* ---- Importing ---- */

/* The result points into the blob. False if the entry passes `end`. */
static bool take_entry(const unsigned char **at, const unsigned char *end, oa_cache_entry *entry) {
    if (end - *at < FIELD_BYTES) {
        return false;
    }
    uint32_t fields[FIELDS];
    for (int i = 0; i < FIELDS; i++) {
        fields[i] = oa_take_word(at);
    }
    if ((uint64_t)fields[NAME_BYTES] + fields[VALUE_BYTES] > (uint64_t)(end - *at)) {
        return false;
    }
    const uint64_t revision = (uint64_t)fields[REVISION_HIGH] << 32 | fields[REVISION_LOW];
    entry->key = (oa_cache_key){fields[KIND], fields[TARGET], revision, *at, fields[NAME_BYTES]};
    *at += fields[NAME_BYTES];
    entry->value = *at;
    entry->value_bytes = fields[VALUE_BYTES];
    *at += fields[VALUE_BYTES];
    return true;
}

/* `read` starts empty, and must be cleared after a failure. */
static oa_status read_entries(const oa_allocator *allocator, const unsigned char *from,
                              size_t bytes, oa_cache *read, oa_error *error) {
    OA_TRY(oa_stored_check(&format, from, bytes, error));
    const unsigned char *at = from + HEADER_BYTES - OA_WORD_BYTES;
    const unsigned char *end = from + bytes - OA_WORD_BYTES;
    const uint32_t count = oa_take_word(&at);
    if (count > (size_t)(end - at) / FIELD_BYTES) {
        return DAMAGED(error, "its %zu bytes cannot hold %" PRIu32 " entries", bytes, count);
    }
    read->entries = (oa_cache_entry **)oa_allocate(allocator, count, sizeof *read->entries);
    if (read->entries == NULL) {
        return OA_NO_MEMORY(error, "the cache");
    }
    for (uint32_t i = 0; i < count; i++) {
        oa_cache_entry entry;
        if (!take_entry(&at, end, &entry)) {
            return DAMAGED(error, "entry %" PRIu32 " runs past its end", i);
        }
        if (i > 0 && oa_cache_compare(&read->entries[i - 1]->key, &entry.key) >= 0) {
            return DAMAGED(error, "entry %" PRIu32 " is out of order", i);
        }
        read->entries[i] =
            oa_cache_entry_create(allocator, &entry.key, entry.value, entry.value_bytes);
        if (read->entries[i] == NULL) {
            return OA_NO_MEMORY(error, "an entry of the cache");
        }
        read->count++;
    }
    return at == end ? OA_OK : DAMAGED(error, "%td bytes follow its last entry", end - at);
}

/* Takes the entries of `read`. Where both have a key, the device's own stays. */
static oa_status merge(oa_device *device, oa_cache *read, oa_error *error) {
    oa_cache *own = &device->cache;
    oa_cache_entry **both = (oa_cache_entry **)oa_allocate(&device->desc.allocator,
                                                           own->count + read->count, sizeof *both);
    if (both == NULL) {
        return OA_NO_MEMORY(error, "the cache");
    }
    size_t count = 0;
    for (size_t mine = 0, theirs = 0; mine < own->count || theirs < read->count;) {
        int order = mine < own->count ? -1 : 1;
        if (mine < own->count && theirs < read->count) {
            order = oa_cache_compare(&own->entries[mine]->key, &read->entries[theirs]->key);
        }
        both[count++] = order <= 0 ? own->entries[mine++] : read->entries[theirs++];
        if (order == 0) {
            oa_release(read->entries[theirs++]);
        }
    }
    oa_release((void *)own->entries);
    own->entries = both;
    own->count = count;
    read->count = 0;
    return OA_OK;
}

static oa_cache_info count_entries(const oa_device *device, const oa_cache *read) {
    oa_cache_info info = {0};
    for (size_t i = 0; i < read->count; i++) {
        info.usable_entries += oa_cache_is_usable(device, &read->entries[i]->key);
    }
    info.foreign_entries = read->count - info.usable_entries;
    return info;
}

oa_status oa_cache_import(oa_device *device, const void *from, size_t bytes, oa_cache_info *info,
                          oa_error *error) {
    OA_REQUIRE(device);
    OA_REQUIRE(from);
    if (info != NULL) {
        OA_TRY(oa_descriptor_check(info, "info", error));
    }
    oa_cache read = {0};
    oa_status status = read_entries(&device->desc.allocator, from, bytes, &read, error);
    const oa_cache_info found = count_entries(device, &read);
    if (status == OA_OK) {
        oa_mutex_lock(&device->compile_lock);
        status = merge(device, &read, error);
        oa_mutex_unlock(&device->compile_lock);
    }
    oa_cache_clear(&read);
    OA_TRY(status);
    if (found.foreign_entries != 0) {
        oa_log(device, found.usable_entries == 0 ? OA_LOG_WARNING : OA_LOG_INFO,
               "%" PRIu64 " of the cache blob's %" PRIu64
               " entries are for another kind of device or version of the kernels, and "
               "will not be used",
               found.foreign_entries, found.foreign_entries + found.usable_entries);
    }
    return info != NULL ? oa_descriptor_write(info, &found, sizeof found, "info", error) : OA_OK;
}
