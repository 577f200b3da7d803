/* Stores a call's arguments with a dispatch. On NVIDIA's driver that is far quicker than
 * vkCmdUpdateBuffer. */
#ifndef OA_VULKAN_WRITER_H
#define OA_VULKAN_WRITER_H

#include "device.h"

enum { OA_VK_WRITER_PUSH_BYTES = 256 };

/* Whether the device stores arguments this way, and so needs that many push constants. */
bool oa_vk_uses_writer(const oa_vk_capabilities *capabilities);

/* Sets the device's `writer`, if it uses one. */
oa_status oa_vk_writer_create(oa_device *device, oa_error *error);

/* As vkCmdUpdateBuffer, but in the compute stage. `bytes` is a multiple of 4. */
void oa_vk_record_write(const oa_vk_device *vk, VkCommandBuffer commands, uint64_t address,
                        const void *from, size_t bytes);

#endif
