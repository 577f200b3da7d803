#include "queue.h"

#include "allocation.h"
#include "record.h"

enum { STAGING_BYTES = 8 << 20 };

oa_status oa_vk_queue_choose_family(oa_device *device, oa_error *error) {
    enum { MAX_FAMILIES = 32 };
    oa_vk_device *vk = oa_vk(device);
    VkQueueFamilyProperties families[MAX_FAMILIES];
    uint32_t count = MAX_FAMILIES;
    vk->call.GetPhysicalDeviceQueueFamilyProperties(vk->physical, &count, families);
    for (uint32_t i = 0; i < count; i++) {
        if (families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) {
            vk->queue.family = i;
            vk->queue.timestamp_bits = families[i].timestampValidBits;
            return OA_OK;
        }
    }
    return OA_UNSUPPORTED(error, "%s has no compute queue", device->name);
}

static oa_status create_commands(oa_vk_device *vk, oa_error *error) {
    const VkCommandPoolCreateInfo pool_info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                               .flags = VK_COMMAND_POOL_CREATE_TRANSIENT_BIT,
                                               .queueFamilyIndex = vk->queue.family};
    VkCommandPool pool = VK_NULL_HANDLE;
    OA_TRY(oa_vk_check(vk->call.CreateCommandPool(vk->handle, &pool_info, NULL, &pool),
                       "vkCreateCommandPool", error));
    vk->queue.pool = pool;
    const VkCommandBufferAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = pool,
        .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
        .commandBufferCount = 1};
    return oa_vk_check(vk->call.AllocateCommandBuffers(vk->handle, &info, &vk->queue.commands),
                       "vkAllocateCommandBuffers", error);
}

oa_status oa_vk_queue_create(oa_vk_device *vk, oa_error *error) {
    vk->call.GetDeviceQueue(vk->handle, vk->queue.family, 0, &vk->queue.handle);
    OA_TRY(create_commands(vk, error));
    if (vk->queue.timestamp_bits == 0) {
        return OA_OK;
    }
    const VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                        .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                        .queryCount = 2};
    VkQueryPool timestamps = VK_NULL_HANDLE;
    OA_TRY(oa_vk_check(vk->call.CreateQueryPool(vk->handle, &info, NULL, &timestamps),
                       "vkCreateQueryPool", error));
    vk->queue.timestamps = timestamps;
    return OA_OK;
}

void oa_vk_queue_destroy(oa_vk_device *vk) {
    vk->call.DestroyCommandPool(vk->handle, vk->queue.pool, NULL);
    vk->call.DestroyQueryPool(vk->handle, vk->queue.timestamps, NULL);
    oa_vk_memory_destroy(vk, &vk->queue.staging);
}

oa_status oa_vk_queue_begin(const oa_vk_device *vk, oa_error *error) {
    const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                           .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    OA_TRY(oa_vk_check(vk->call.ResetCommandPool(vk->handle, vk->queue.pool, 0),
                       "vkResetCommandPool", error));
    return oa_vk_check(vk->call.BeginCommandBuffer(vk->queue.commands, &info),
                       "vkBeginCommandBuffer", error);
}

oa_status oa_vk_queue_finish(const oa_vk_device *vk, oa_error *error) {
    const VkMemoryBarrier to_host = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
        .dstAccessMask = VK_ACCESS_HOST_READ_BIT};
    const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                               .commandBufferCount = 1,
                               .pCommandBuffers = &vk->queue.commands};
    vk->call.CmdPipelineBarrier(
        vk->queue.commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
        VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0, NULL, 0, NULL);
    OA_TRY(oa_vk_check(vk->call.EndCommandBuffer(vk->queue.commands), "vkEndCommandBuffer", error));
    OA_TRY(oa_vk_check(vk->call.QueueSubmit(vk->queue.handle, 1, &info, VK_NULL_HANDLE),
                       "vkQueueSubmit", error));
    return oa_vk_check(vk->call.QueueWaitIdle(vk->queue.handle), "vkQueueWaitIdle", error);
}

static oa_status ensure_staging(oa_vk_device *vk, oa_error *error) {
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
    OA_TRY(oa_vk_check(vk->call.GetQueryPoolResults(
                           vk->handle, vk->queue.timestamps, 0, 2, sizeof ticks, ticks,
                           sizeof *ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                       "vkGetQueryPoolResults", error));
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
