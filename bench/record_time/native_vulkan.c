/* A command buffer that is recorded afresh in each round, as an engine does each frame. */
#include "native.h"
#include "omniattn/vulkan.h"

typedef struct command_buffer {
    oa_vulkan_handles vk;
    VkCommandPool pool;
    VkCommandBuffer commands;
} command_buffer;

#define VK(name) ((PFN_vk##name)own->vk.get_instance_proc_addr(own->vk.instance, "vk" #name))

static oa_status check(VkResult result, oa_error *error) {
    return result == VK_SUCCESS ? OA_OK : CLI_OTHER_FAILURE(error, "VkResult %d", (int)result);
}

static oa_status open_pool(void *state, const cli_device *device, oa_error *error) {
    command_buffer *own = state;
    own->vk = (oa_vulkan_handles)OA_VULKAN_HANDLES();
    CLI_TRY(oa_vulkan_get_handles(device->handle, &own->vk, error));
    const VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .queueFamilyIndex = own->vk.queue_family};
    CLI_TRY(check(VK(CreateCommandPool)(own->vk.device, &pool, NULL, &own->pool), error));
    const VkCommandBufferAllocateInfo one = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = own->pool,
        .commandBufferCount = 1};
    return check(VK(AllocateCommandBuffers)(own->vk.device, &one, &own->commands), error);
}

static void close_pool(void *state) {
    const command_buffer *own = state;
    if (own->pool != VK_NULL_HANDLE) {
        VK(DestroyCommandPool)(own->vk.device, own->pool, NULL);
    }
}

static oa_status begin(void *state, oa_target *target, oa_error *error) {
    const command_buffer *own = state;
    const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    *target = oa_vulkan_target(own->commands);
    CLI_TRY(check(VK(ResetCommandPool)(own->vk.device, own->pool, 0), error));
    return check(VK(BeginCommandBuffer)(own->commands, &info), error);
}

static oa_status end(void *state, oa_error *error) {
    const command_buffer *own = state;
    return check(VK(EndCommandBuffer)(own->commands), error);
}

const bench_native bench_command_buffer = {
    "command buffer", OA_BACKEND_VULKAN, sizeof(command_buffer), open_pool, close_pool, begin, end};
