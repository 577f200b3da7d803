/* Buffers and their memory. */
#ifndef OA_VULKAN_ALLOCATION_H
#define OA_VULKAN_ALLOCATION_H

#include <string.h>

#include "device.h"

typedef enum oa_vk_memory_kind { OA_VK_DEVICE_MEMORY, OA_VK_STAGING_MEMORY } oa_vk_memory_kind;

/* Leaves `memory` zeroed on failure, and a zeroed one is safe to destroy. */
oa_status oa_vk_memory_create(oa_vk_device *vk, oa_vk_memory_kind kind, uint64_t bytes,
                              oa_vk_memory *memory, oa_error *error);
void oa_vk_memory_destroy(oa_vk_device *vk, oa_vk_memory *memory);

oa_status oa_vk_allocate(oa_buffer *buffer, oa_error *error);
void oa_vk_release_buffer(oa_buffer *buffer);

/* A VkBuffer has 64 bits everywhere, but is a pointer on some platforms and an integer on others.
 */
static inline uint64_t oa_vk_buffer_bits(VkBuffer buffer) {
    uint64_t bits = 0;
    memcpy(&bits, (const void *)&buffer, sizeof bits);
    return bits;
}

static inline VkBuffer oa_vk_buffer_of(const oa_workspace *memory) {
    VkBuffer buffer = VK_NULL_HANDLE;
    memcpy((void *)&buffer, &memory->native_buffer, sizeof memory->native_buffer);
    return buffer;
}

#endif
