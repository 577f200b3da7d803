#include "queue.h"

#include "allocation.h"
#include "labels.h"
#include "record.h"

enum { STAGING_BYTES = 8 << 20, MAX_FAMILIES = 64 };

static uint32_t list_families(const oa_vk_device *vk, VkQueueFamilyProperties *families) {
    uint32_t count = MAX_FAMILIES;
    vk->call.GetPhysicalDeviceQueueFamilyProperties(vk->physical, &count, families);
    return count;
}

oa_status oa_vk_queue_choose_family(const oa_vk_device *vk, uint32_t *family, oa_error *error) {
    VkQueueFamilyProperties families[MAX_FAMILIES];
    const uint32_t count = list_families(vk, families);
    for (*family = 0; *family < count; ++*family) {
        if (families[*family].queueFlags & VK_QUEUE_COMPUTE_BIT) {
            return OA_OK;
        }
    }
    return OA_UNSUPPORTED(error, "the device has no compute queue");
}

static oa_status read_family(oa_vk_device *vk, uint32_t family, oa_error *error) {
    VkQueueFamilyProperties families[MAX_FAMILIES];
    const uint32_t count = list_families(vk, families);
    if (family >= count) {
        return OA_INVALID(error, "queue.family is %u, but the device's last is %u", family,
                          count - 1);
    }
    if (!(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT)) {
        return OA_INVALID(error, "queue.family is %u, which has no compute", family);
    }
    vk->queue.timestamp_bits = families[family].timestampValidBits;
    return OA_OK;
}

static oa_status create_commands(oa_vk_device *vk, uint32_t family, oa_error *error) {
    const VkCommandPoolCreateInfo pool_info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                               .flags = VK_COMMAND_POOL_CREATE_TRANSIENT_BIT,
                                               .queueFamilyIndex = family};
    VkCommandPool pool = VK_NULL_HANDLE;
    OA_TRY(OA_VK_CALL(vk, error, CreateCommandPool, vk->handle, &pool_info, vk->callbacks, &pool));
    oa_vk_name(vk, VK_OBJECT_TYPE_COMMAND_POOL, &pool, "own queue");
    vk->queue.pool = pool;
    const VkCommandBufferAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = pool,
        .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
        .commandBufferCount = 1};
    OA_TRY(OA_VK_CALL(vk, error, AllocateCommandBuffers, vk->handle, &info, &vk->queue.commands));
    oa_vk_name(vk, VK_OBJECT_TYPE_COMMAND_BUFFER, &vk->queue.commands, "own queue");
    return OA_OK;
}

static oa_status create_fence(oa_vk_device *vk, oa_error *error) {
    const VkFenceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    VkFence fence = VK_NULL_HANDLE;
    OA_TRY(OA_VK_CALL(vk, error, CreateFence, vk->handle, &info, vk->callbacks, &fence));
    oa_vk_name(vk, VK_OBJECT_TYPE_FENCE, &fence, "own queue");
    vk->queue.done = fence;
    return OA_OK;
}

static oa_status create_clock(oa_vk_device *vk, oa_error *error) {
    const VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                        .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                        .queryCount = 2};
    VkQueryPool timestamps = VK_NULL_HANDLE;
    OA_TRY(OA_VK_CALL(vk, error, CreateQueryPool, vk->handle, &info, vk->callbacks, &timestamps));
    oa_vk_name(vk, VK_OBJECT_TYPE_QUERY_POOL, &timestamps, "own queue");
    vk->queue.timestamps = timestamps;
    return OA_OK;
}

oa_status oa_vk_queue_create(oa_vk_device *vk, const oa_vulkan_queue *given, oa_error *error) {
    OA_TRY(read_family(vk, given->family, error));
    OA_TRY(create_commands(vk, given->family, error));
    OA_TRY(create_fence(vk, error));
    if (vk->queue.timestamp_bits != 0) {
        OA_TRY(create_clock(vk, error));
    }
    vk->queue.given = *given;
    return OA_OK;
}

void oa_vk_queue_destroy(oa_vk_device *vk) {
    vk->call.DestroyCommandPool(vk->handle, vk->queue.pool, vk->callbacks);
    vk->call.DestroyFence(vk->handle, vk->queue.done, vk->callbacks);
    vk->call.DestroyQueryPool(vk->handle, vk->queue.timestamps, vk->callbacks);
    oa_vk_memory_destroy(vk, &vk->queue.staging);
    vk->queue = (oa_vk_queue){0};
}

oa_status oa_vk_may_test(const oa_device *device, oa_error *reason) {
    if (oa_vk(device)->queue.given.handle == VK_NULL_HANDLE) {
        return OA_UNSUPPORTED(reason,
                              "it is untested on this borrowed device, which has no queue: call "
                              "oa_vulkan_set_up before making the plan, or give oa_vulkan_borrow a "
                              "queue");
    }
    return OA_OK;
}

static oa_status require_queue(const oa_vk_device *vk, oa_error *error) {
    if (vk->queue.given.handle == VK_NULL_HANDLE) {
        return OA_UNSUPPORTED(error,
                              "the device has no own queue, since oa_vulkan_borrow was given none: "
                              "give it a queue, or record into a command buffer with "
                              "oa_vulkan_target");
    }
    return OA_OK;
}

oa_status oa_vk_queue_begin(const oa_vk_device *vk, oa_error *error) {
    const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                           .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    OA_TRY(require_queue(vk, error));
    if (oa_flag_is_raised(vk->lost)) { /* by the thread whose turn this one waited for */
        return oa_vk_check(VK_ERROR_DEVICE_LOST, "an earlier call", error);
    }
    OA_TRY(OA_VK_CALL(vk, error, ResetCommandPool, vk->handle, vk->queue.pool, 0));
    return OA_VK_CALL(vk, error, BeginCommandBuffer, vk->queue.commands, &info);
}

static oa_status submit(const oa_vk_device *vk, oa_error *error) {
    const oa_vulkan_queue *queue = &vk->queue.given;
    const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                               .commandBufferCount = 1,
                               .pCommandBuffers = &vk->queue.commands};
    OA_TRY(OA_VK_CALL(vk, error, ResetFences, vk->handle, 1, &vk->queue.done));
    if (queue->lock != NULL) {
        queue->lock(queue->user);
    }
    const VkResult result = vk->call.QueueSubmit(queue->handle, 1, &info, vk->queue.done);
    if (queue->unlock != NULL) {
        queue->unlock(queue->user);
    }
    return oa_vk_check_on(vk, result, "vkQueueSubmit", error);
}

/* A wait that runs out of memory leaves the work running, on memory that the caller may then free.
 * So it is tried again, and a device that cannot be waited for counts as lost. */
static oa_status wait_for_submit(const oa_vk_device *vk, oa_error *error) {
    enum { MOST_WAITS = 8 };
    VkResult result = VK_NOT_READY;
    for (int i = 0; i < MOST_WAITS && result != VK_SUCCESS && result != VK_ERROR_DEVICE_LOST; i++) {
        result = vk->call.WaitForFences(vk->handle, 1, &vk->queue.done, VK_TRUE, UINT64_MAX);
    }
    return oa_vk_check_on(vk, result == VK_SUCCESS ? VK_SUCCESS : VK_ERROR_DEVICE_LOST,
                          "vkWaitForFences", error);
}

oa_status oa_vk_queue_finish(const oa_vk_device *vk, oa_error *error) {
    const VkMemoryBarrier to_host = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
        .dstAccessMask = VK_ACCESS_HOST_READ_BIT};
    vk->call.CmdPipelineBarrier(
        vk->queue.commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
        VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0, NULL, 0, NULL);
    OA_TRY(OA_VK_CALL(vk, error, EndCommandBuffer, vk->queue.commands));
    OA_TRY(submit(vk, error));
    return wait_for_submit(vk, error);
}

static oa_status ensure_staging(oa_vk_device *vk, oa_error *error) {
    OA_TRY(require_queue(vk, error));
    if (vk->queue.staging.mapped != NULL) {
        return OA_OK;
    }
    return oa_vk_memory_create(vk, OA_VK_STAGING_MEMORY, STAGING_BYTES, &vk->queue.staging, error);
}

static size_t chunk_of(size_t bytes) { return bytes < STAGING_BYTES ? bytes : STAGING_BYTES; }

static oa_status copy(const oa_vk_device *vk, VkBuffer from, VkBuffer to, VkBufferCopy region,
                      oa_error *error) {
    OA_TRY(oa_vk_queue_begin(vk, error));
    oa_vk_record_barrier(vk, vk->queue.commands);
    vk->call.CmdCopyBuffer(vk->queue.commands, from, to, 1, &region);
    oa_vk_record_barrier(vk, vk->queue.commands);
    return oa_vk_queue_finish(vk, error);
}

oa_status oa_vk_upload(oa_buffer *buffer, uint64_t offset, const void *from, size_t bytes,
                       oa_error *error) {
    oa_vk_device *vk = oa_vk(buffer->device);
    const oa_vk_memory *staging = &vk->queue.staging;
    OA_TRY(ensure_staging(vk, error));
    for (size_t done = 0; done < bytes; done += chunk_of(bytes - done)) {
        const VkBufferCopy region = {.dstOffset = offset + done, .size = chunk_of(bytes - done)};
        memcpy(staging->mapped, (const char *)from + done, (size_t)region.size);
        OA_TRY(copy(vk, staging->buffer, oa_vk_buffer_of(&buffer->memory), region, error));
    }
    return OA_OK;
}

oa_status oa_vk_download(const oa_buffer *buffer, uint64_t offset, void *to, size_t bytes,
                         oa_error *error) {
    oa_vk_device *vk = oa_vk(buffer->device);
    const oa_vk_memory *staging = &vk->queue.staging;
    OA_TRY(ensure_staging(vk, error));
    for (size_t done = 0; done < bytes; done += chunk_of(bytes - done)) {
        const VkBufferCopy region = {.srcOffset = offset + done, .size = chunk_of(bytes - done)};
        OA_TRY(copy(vk, oa_vk_buffer_of(&buffer->memory), staging->buffer, region, error));
        memcpy((char *)to + done, staging->mapped, (size_t)region.size);
    }
    return OA_OK;
}

static oa_status read_clock(const oa_vk_device *vk, double *seconds, oa_error *error) {
    uint64_t ticks[2];
    OA_TRY(OA_VK_CALL(vk, error, GetQueryPoolResults, vk->handle, vk->queue.timestamps, 0, 2,
                      sizeof ticks, ticks, sizeof *ticks,
                      VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT));
    const uint64_t valid = UINT64_MAX >> (64 - vk->queue.timestamp_bits);
    *seconds = (double)((ticks[1] - ticks[0]) & valid) * vk->capabilities.seconds_per_tick;
    return OA_OK;
}

oa_status oa_vk_submit(oa_device *device, const oa_dispatch *dispatches, size_t count,
                       double *seconds, oa_error *error) {
    const oa_vk_device *vk = oa_vk(device);
    const oa_vk_queue *queue = &vk->queue;
    const VkPipelineStageFlagBits when_done = VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT;
    const bool uses_clock = seconds != NULL && queue->timestamp_bits != 0;
    OA_TRY(oa_vk_queue_begin(vk, error));
    if (uses_clock) {
        vk->call.CmdResetQueryPool(queue->commands, queue->timestamps, 0, 2);
        vk->call.CmdWriteTimestamp(queue->commands, when_done, queue->timestamps, 0);
    }
    OA_TRY(oa_vk_record(device, queue->commands, dispatches, count, error));
    if (uses_clock) {
        vk->call.CmdWriteTimestamp(queue->commands, when_done, queue->timestamps, 1);
    }
    const double start = oa_host_seconds();
    OA_TRY(oa_vk_queue_finish(vk, error));
    if (uses_clock) {
        return read_clock(vk, seconds, error);
    }
    if (seconds != NULL) {
        *seconds = oa_host_seconds() - start;
    }
    return OA_OK;
}
