#include "allocation.h"

#include <inttypes.h>

#include "labels.h"

enum { NO_TYPE = -1 };

/* Drivers list types best first, so the first that fits is the one to take. */
static int first_type_with(const oa_vk_device *vk, uint32_t allowed, VkMemoryPropertyFlags flags) {
    for (uint32_t i = 0; i < vk->memory.memoryTypeCount; i++) {
        if ((allowed >> i & 1U) && (vk->memory.memoryTypes[i].propertyFlags & flags) == flags) {
            return (int)i;
        }
    }
    return NO_TYPE;
}

static int choose_type(const oa_vk_device *vk, oa_vk_memory_kind kind, uint32_t allowed) {
    if (kind == OA_VK_DEVICE_MEMORY) {
        return first_type_with(vk, allowed, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    }
    const VkMemoryPropertyFlags mappable =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    const int cached = first_type_with(vk, allowed, mappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    return cached != NO_TYPE ? cached : first_type_with(vk, allowed, mappable);
}

/* Passing the driver's limit on allocations is undefined, so they are counted. */
static bool take_allocation(oa_vk_device *vk) {
    oa_mutex_lock(&vk->allocation_lock);
    const bool has_room = vk->allocation_count < vk->capabilities.max_allocations;
    vk->allocation_count += has_room ? 1 : 0;
    oa_mutex_unlock(&vk->allocation_lock);
    return has_room;
}

static void return_allocation(oa_vk_device *vk) {
    oa_mutex_lock(&vk->allocation_lock);
    vk->allocation_count--;
    oa_mutex_unlock(&vk->allocation_lock);
}

static const char *name_of(oa_vk_memory_kind kind) {
    return kind == OA_VK_DEVICE_MEMORY ? "buffer" : "staging";
}

static oa_status create_buffer(const oa_vk_device *vk, oa_vk_memory_kind kind, oa_vk_memory *memory,
                               oa_error *error) {
    if (memory->bytes > vk->capabilities.max_buffer_bytes) {
        return OA_FAIL(error, OA_ERROR_OUT_OF_DEVICE_MEMORY,
                       "bytes is %" PRIu64 ", but a buffer of this device holds at most %" PRIu64,
                       memory->bytes, vk->capabilities.max_buffer_bytes);
    }
    VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = memory->bytes,
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    if (kind == OA_VK_DEVICE_MEMORY) {
        info.usage |=
            VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    }
    VkBuffer buffer = VK_NULL_HANDLE;
    OA_TRY(OA_VK_CALL(vk, error, CreateBuffer, vk->handle, &info, vk->callbacks, &buffer));
    oa_vk_name(vk, VK_OBJECT_TYPE_BUFFER, &buffer, name_of(kind));
    memory->buffer = buffer;
    return OA_OK;
}

static oa_status allocate(oa_vk_device *vk, oa_vk_memory_kind kind, oa_vk_memory *memory,
                          oa_error *error) {
    VkMemoryRequirements needs;
    vk->call.GetBufferMemoryRequirements(vk->handle, memory->buffer, &needs);
    const int type = choose_type(vk, kind, needs.memoryTypeBits);
    if (type == NO_TYPE) {
        return OA_FAIL(error, OA_ERROR_DRIVER, "the driver has no memory type for a buffer");
    }
    const uint64_t heap = vk->memory.memoryHeaps[vk->memory.memoryTypes[type].heapIndex].size;
    if (needs.size > heap || memory->bytes > heap) {
        return OA_FAIL(error, OA_ERROR_OUT_OF_DEVICE_MEMORY,
                       "bytes is %" PRIu64 ", but the device's memory holds %" PRIu64,
                       memory->bytes, heap);
    }
    if (!take_allocation(vk)) {
        return OA_FAIL(error, OA_ERROR_OUT_OF_DEVICE_MEMORY,
                       "the device allows at most %u buffers; put several tensors in one",
                       vk->capabilities.max_allocations);
    }
    const VkMemoryAllocateFlagsInfo addressable = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                       .pNext = kind == OA_VK_DEVICE_MEMORY ? &addressable : NULL,
                                       .allocationSize = needs.size,
                                       .memoryTypeIndex = (uint32_t)type};
    VkDeviceMemory allocation = VK_NULL_HANDLE;
    const oa_status status =
        OA_VK_CALL(vk, error, AllocateMemory, vk->handle, &info, vk->callbacks, &allocation);
    if (status != OA_OK) {
        return_allocation(vk);
        return status;
    }
    oa_vk_name(vk, VK_OBJECT_TYPE_DEVICE_MEMORY, &allocation, name_of(kind));
    memory->allocation = allocation;
    return OA_OK;
}

static oa_status build(oa_vk_device *vk, oa_vk_memory_kind kind, oa_vk_memory *memory,
                       oa_error *error) {
    OA_TRY(create_buffer(vk, kind, memory, error));
    OA_TRY(allocate(vk, kind, memory, error));
    OA_TRY(
        OA_VK_CALL(vk, error, BindBufferMemory, vk->handle, memory->buffer, memory->allocation, 0));
    if (kind == OA_VK_DEVICE_MEMORY) {
        return OA_OK;
    }
    return OA_VK_CALL(vk, error, MapMemory, vk->handle, memory->allocation, 0, VK_WHOLE_SIZE, 0,
                      &memory->mapped);
}

oa_status oa_vk_memory_create(oa_vk_device *vk, oa_vk_memory_kind kind, uint64_t bytes,
                              oa_vk_memory *memory, oa_error *error) {
    *memory = (oa_vk_memory){.bytes = bytes};
    const oa_status status = build(vk, kind, memory, error);
    if (status != OA_OK) {
        oa_vk_memory_destroy(vk, memory);
    }
    return status;
}

void oa_vk_memory_destroy(oa_vk_device *vk, oa_vk_memory *memory) {
    vk->call.DestroyBuffer(vk->handle, memory->buffer, vk->callbacks);
    if (memory->allocation != VK_NULL_HANDLE) {
        vk->call.FreeMemory(vk->handle, memory->allocation, vk->callbacks);
        return_allocation(vk);
    }
    *memory = (oa_vk_memory){0};
}

oa_status oa_vk_allocate(oa_buffer *buffer, oa_error *error) {
    oa_vk_device *vk = oa_vk(buffer->device);
    oa_vk_memory *memory = oa_allocate(&buffer->device->desc.allocator, 1, sizeof *memory);
    if (memory == NULL) {
        return OA_NO_MEMORY(error, "a buffer");
    }
    const oa_status status =
        oa_vk_memory_create(vk, OA_VK_DEVICE_MEMORY, buffer->memory.bytes, memory, error);
    if (status != OA_OK) {
        oa_release(memory);
        return status;
    }
    const VkBufferDeviceAddressInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                            .buffer = memory->buffer};
    buffer->native = memory;
    buffer->memory.address = vk->call.GetBufferDeviceAddress(vk->handle, &info);
    buffer->memory.native_buffer = oa_vk_buffer_bits(memory->buffer);
    buffer->memory.native_offset = 0;
    return OA_OK;
}

void oa_vk_release_buffer(oa_buffer *buffer) {
    oa_vk_memory_destroy(oa_vk(buffer->device), buffer->native);
    oa_release(buffer->native);
}
