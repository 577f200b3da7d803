/* Vulkan handles in and out of a device that is open. */
#include "allocation.h"
#include "descriptor.h"

oa_target oa_vulkan_target(VkCommandBuffer commands) {
    return (oa_target){.kind = OA_TARGET_VULKAN_COMMAND_BUFFER, .handle = commands};
}

oa_workspace oa_vulkan_workspace(VkBuffer buffer, VkDeviceAddress buffer_address,
                                 VkDeviceSize offset, VkDeviceSize bytes) {
    return (oa_workspace){.address = buffer_address + offset,
                          .bytes = bytes,
                          .native_buffer = oa_vk_buffer_bits(buffer),
                          .native_offset = offset};
}

oa_status oa_vulkan_get_handles(const oa_device *device, oa_vulkan_handles *handles,
                                oa_error *error) {
    OA_TRY(oa_vk_check_backend(device, error));
    const oa_vk_device *vk = oa_vk(device);
    const oa_vulkan_handles own = {.size = sizeof own,
                                   .get_instance_proc_addr = vk->get_instance_proc_addr,
                                   .instance = vk->instance,
                                   .physical_device = vk->physical,
                                   .device = vk->handle,
                                   .queue = vk->own_queue.handle,
                                   .queue_family = vk->own_queue.family,
                                   .api_version = vk->capabilities.api_version};
    return oa_descriptor_write(handles, &own, sizeof own, "handles", error);
}

VkBuffer oa_vulkan_buffer(const oa_buffer *buffer) {
    if (buffer == NULL || buffer->device->backend != &oa_vulkan_backend) {
        return VK_NULL_HANDLE;
    }
    return oa_vk_buffer_of(&buffer->memory);
}
