#include "own_shader.h"

#include <stdio.h>

enum { PUSH_BYTES = 128 };

/* The example links no loader, so it asks omniattn's for each function. */
#define VK(name) ((PFN_vk##name)self->vk.get_instance_proc_addr(self->vk.instance, "vk" #name))

#define TRY_VK(name, ...)                              \
    do {                                               \
        const VkResult result = VK(name)(__VA_ARGS__); \
        if (result != VK_SUCCESS) {                    \
            return fail("vk" #name, result, error);    \
        }                                              \
    } while (0)

static oa_status fail(const char *function, VkResult result, oa_error *error) {
    snprintf(error->message, sizeof error->message, "%s gave %d", function, (int)result);
    return error->status = OA_ERROR_DRIVER;
}

static oa_status create_pipeline(own_shader *self, const uint32_t *code, size_t code_bytes,
                                 oa_error *error) {
    const VkShaderModuleCreateInfo module = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                             .codeSize = code_bytes,
                                             .pCode = code};
    TRY_VK(CreateShaderModule, self->vk.device, &module, NULL, &self->module);
    const VkPushConstantRange constants = {VK_SHADER_STAGE_COMPUTE_BIT, 0, PUSH_BYTES};
    const VkPipelineLayoutCreateInfo layout = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
        .pushConstantRangeCount = 1,
        .pPushConstantRanges = &constants};
    TRY_VK(CreatePipelineLayout, self->vk.device, &layout, NULL, &self->layout);
    const VkComputePipelineCreateInfo pipeline = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = self->module,
                  .pName = "main"},
        .layout = self->layout};
    TRY_VK(CreateComputePipelines, self->vk.device, VK_NULL_HANDLE, 1, &pipeline, NULL,
           &self->pipeline);
    return OA_OK;
}

static oa_status begin_commands(own_shader *self, oa_error *error) {
    const VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .queueFamilyIndex = self->vk.queue_family};
    TRY_VK(CreateCommandPool, self->vk.device, &pool, NULL, &self->pool);
    const VkCommandBufferAllocateInfo commands = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = self->pool,
        .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
        .commandBufferCount = 1};
    TRY_VK(AllocateCommandBuffers, self->vk.device, &commands, &self->commands);
    const VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    TRY_VK(BeginCommandBuffer, self->commands, &begin);
    return OA_OK;
}

oa_status own_shader_create(own_shader *self, const oa_device *device, const uint32_t *code,
                            size_t code_bytes, oa_error *error) {
    self->vk = (oa_vulkan_handles)OA_VULKAN_HANDLES();
    oa_status status = oa_vulkan_get_handles(device, &self->vk, error);
    if (status == OA_OK) {
        status = create_pipeline(self, code, code_bytes, error);
    }
    return status == OA_OK ? begin_commands(self, error) : status;
}

void own_shader_destroy(const own_shader *self) {
    if (self->vk.device != VK_NULL_HANDLE) {
        VK(DestroyCommandPool)(self->vk.device, self->pool, NULL);
        VK(DestroyPipeline)(self->vk.device, self->pipeline, NULL);
        VK(DestroyPipelineLayout)(self->vk.device, self->layout, NULL);
        VK(DestroyShaderModule)(self->vk.device, self->module, NULL);
    }
}

void own_shader_dispatch(const own_shader *self, const void *constants, uint32_t constant_bytes,
                         uint32_t groups) {
    const PFN_vkCmdPushConstants push = VK(CmdPushConstants);
    VK(CmdBindPipeline)(self->commands, VK_PIPELINE_BIND_POINT_COMPUTE, self->pipeline);
    push(self->commands, self->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, constant_bytes, constants);
    VK(CmdDispatch)(self->commands, groups, 1, 1);
}

oa_status own_shader_submit(const own_shader *self, oa_error *error) {
    const VkSubmitInfo submit = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                 .commandBufferCount = 1,
                                 .pCommandBuffers = &self->commands};
    TRY_VK(EndCommandBuffer, self->commands);
    TRY_VK(QueueSubmit, self->vk.queue, 1, &submit, VK_NULL_HANDLE);
    TRY_VK(QueueWaitIdle, self->vk.queue);
    return OA_OK;
}
