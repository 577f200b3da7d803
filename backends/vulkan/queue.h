/* The device's own queue: copies, and work that the caller waits for. */
#ifndef OA_VULKAN_QUEUE_H
#define OA_VULKAN_QUEUE_H

#include "device.h"

/* Before the VkDevice exists. */
oa_status oa_vk_queue_choose_family(oa_device *device, oa_error *error);

oa_status oa_vk_queue_create(oa_vk_device *vk, oa_error *error);
void oa_vk_queue_destroy(oa_vk_device *vk);

/* The rest need the queue lock. Between these two, commands go to vk->queue.commands. */
oa_status oa_vk_queue_begin(const oa_vk_device *vk, oa_error *error);
oa_status oa_vk_queue_finish(const oa_vk_device *vk, oa_error *error);

oa_status oa_vk_upload(oa_buffer *buffer, uint64_t offset, const void *from, size_t bytes,
                       oa_error *error);
oa_status oa_vk_download(const oa_buffer *buffer, uint64_t offset, void *to, size_t bytes,
                         oa_error *error);
oa_status oa_vk_submit(oa_device *device, const oa_dispatch *dispatches, size_t count,
                       double *seconds, oa_error *error);

#endif
