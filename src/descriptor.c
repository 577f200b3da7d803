#include "descriptor.h"

#include <inttypes.h>
#include <string.h>

#include "error.h"

/* Far above any descriptor, so that an uninitialised size is caught before it is trusted. */
enum { LARGEST_SIZE = 1 << 14 };

static size_t size_of(const void *descriptor) {
    uint64_t size = 0;
    memcpy(&size, descriptor, sizeof size);
    return (size_t)size;
}

oa_status oa_descriptor_check(const void *theirs, const char *name, oa_error *error) {
    if (theirs == NULL) {
        return OA_INVALID(error, "%s is NULL", name);
    }
    uint64_t size = 0;
    memcpy(&size, theirs, sizeof size);
    if (size < sizeof size || size > LARGEST_SIZE || size % 4 != 0) {
        return OA_INVALID(error,
                          "%s.size is %" PRIu64
                          ", which is not the struct's size: start it with its OA_...() macro",
                          name, size);
    }
    return OA_OK;
}

oa_status oa_descriptor_read(void *own, size_t own_size, const void *theirs, const char *name,
                             oa_error *error) {
    OA_TRY(oa_descriptor_check(theirs, name, error));
    const size_t size = size_of(theirs);
    for (size_t at = own_size; at < size; at++) {
        if (((const unsigned char *)theirs)[at] != 0) {
            return OA_UNSUPPORTED(error,
                                  "%s.size is %zu and a field at byte %zu is set, but omniattn %s "
                                  "knows only %zu bytes: it needs a newer library",
                                  name, size, at, oa_version(), own_size);
        }
    }
    memset(own, 0, own_size);
    memcpy(own, theirs, size < own_size ? size : own_size);
    const uint64_t full_size = own_size;
    memcpy(own, &full_size, sizeof full_size);
    return OA_OK;
}

oa_status oa_descriptor_write(void *theirs, const void *own, size_t own_size, const char *name,
                              oa_error *error) {
    OA_TRY(oa_descriptor_check(theirs, name, error));
    const size_t size = size_of(theirs);
    const size_t header = sizeof(uint64_t);
    char *fields = (char *)theirs + header;
    memset(fields, 0, size - header);
    memcpy(fields, (const char *)own + header, (size < own_size ? size : own_size) - header);
    return OA_OK;
}
