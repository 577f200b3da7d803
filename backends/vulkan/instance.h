/* The instance and VkDevice of a device that the library opens itself. */
#ifndef OA_VULKAN_INSTANCE_H
#define OA_VULKAN_INSTANCE_H

#include "device.h"

/* Makes them for the physical device that desc.index names. Destroy follows a failure too. */
oa_status oa_vk_handles_create(oa_device *device, oa_vulkan_queue *queue, oa_error *error);
void oa_vk_handles_destroy(oa_vk_device *vk);

#endif
