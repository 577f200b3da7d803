/* Names and labels for debuggers and profilers. Without VK_EXT_debug_utils these do nothing. */
#ifndef OA_VULKAN_LABELS_H
#define OA_VULKAN_LABELS_H

#include "device.h"

bool oa_vk_has_label_functions(const oa_vk_functions *call);

/* `handle` points to the object's handle. A failure only leaves it unnamed. */
void oa_vk_name(const oa_vk_device *vk, VkObjectType type, const void *handle, const char *name);

/* Round the dispatches of one call. */
void oa_vk_begin_label(const oa_vk_device *vk, VkCommandBuffer commands,
                       const oa_dispatch *dispatches, size_t count);
void oa_vk_end_label(const oa_vk_device *vk, VkCommandBuffer commands);

#endif
