#include <inttypes.h>

#include "backend.h"
#include "error.h"

oa_status oa_buffer_create(oa_device *device, uint64_t bytes, oa_buffer **buffer, oa_error *error) {
    OA_REQUIRE(buffer);
    *buffer = NULL;
    OA_REQUIRE(device);
    OA_TRY(oa_device_check(device, error));
    if (bytes > SIZE_MAX / 2) { /* leaves backends room to round up */
        return OA_FAIL(error, OA_ERROR_OUT_OF_DEVICE_MEMORY,
                       "bytes is %" PRIu64 ", which no device can hold", bytes);
    }
    oa_buffer *created = oa_allocate(&device->desc.allocator, 1, sizeof *created);
    if (created == NULL) {
        return OA_NO_MEMORY(error, "a buffer");
    }
    created->device = device;
    created->memory.bytes = bytes;
    const oa_status status = bytes == 0 ? OA_OK : device->backend->allocate(created, error);
    if (status != OA_OK) {
        oa_release(created);
        return status;
    }
    *buffer = created;
    return OA_OK;
}

void oa_buffer_destroy(oa_buffer *buffer) {
    if (buffer != NULL && buffer->memory.bytes != 0) {
        buffer->device->backend->release_buffer(buffer);
    }
    oa_release(buffer);
}

oa_workspace oa_buffer_workspace(const oa_buffer *buffer) {
    return buffer != NULL ? buffer->memory : (oa_workspace){0};
}

oa_range oa_buffer_range(const oa_buffer *buffer) {
    const oa_workspace memory = oa_buffer_workspace(buffer);
    return (oa_range){memory.address, memory.bytes};
}

static oa_status check_copy(const oa_buffer *buffer, uint64_t offset, size_t bytes,
                            oa_error *error) {
    OA_REQUIRE(buffer);
    if (offset > buffer->memory.bytes || bytes > buffer->memory.bytes - offset) {
        return OA_INVALID(
            error, "%zu bytes at offset %" PRIu64 " pass the end of a buffer of %" PRIu64 " bytes",
            bytes, offset, buffer->memory.bytes);
    }
    return oa_device_check(buffer->device, error);
}

oa_status oa_buffer_upload(oa_buffer *buffer, uint64_t offset, const void *from, size_t bytes,
                           oa_error *error) {
    OA_TRY(check_copy(buffer, offset, bytes, error));
    if (bytes == 0) {
        return OA_OK;
    }
    OA_REQUIRE(from);
    oa_device *device = buffer->device;
    oa_mutex_lock(&device->queue_lock);
    const oa_status status = device->backend->upload(buffer, offset, from, bytes, error);
    oa_mutex_unlock(&device->queue_lock);
    return status;
}

oa_status oa_buffer_download(const oa_buffer *buffer, uint64_t offset, void *to, size_t bytes,
                             oa_error *error) {
    OA_TRY(check_copy(buffer, offset, bytes, error));
    if (bytes == 0) {
        return OA_OK;
    }
    OA_REQUIRE(to);
    oa_device *device = buffer->device;
    oa_mutex_lock(&device->queue_lock);
    const oa_status status = device->backend->download(buffer, offset, to, bytes, error);
    oa_mutex_unlock(&device->queue_lock);
    return status;
}
