/* The device's own queue: copies, and work that the caller waits for. */
#ifndef OA_VULKAN_QUEUE_H
#define OA_VULKAN_QUEUE_H

#include "device.h"

/* For a VkDevice that the library is about to create. */
oa_status oa_vk_queue_choose_family(const oa_vk_device *vk, uint32_t *family, oa_error *error);

/* Destroy follows a failed create too. Once the device is open, both need both of its locks. */
oa_status oa_vk_queue_create(oa_vk_device *vk, const oa_vulkan_queue *given, oa_error *error);
void oa_vk_queue_destroy(oa_vk_device *vk);

/* Under the compile lock: OA_ERROR_UNSUPPORTED, and what the application should call, if there is
 * no queue for a kernel's tests. That may change, so it is no verdict on the kernel. */
oa_status oa_vk_may_test(const oa_device *device, oa_error *reason);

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
