#include "probe.h"

#include <math.h>

#include "clock.h"

enum { RUNS = 6, MOST_DISPATCHES = 1000 };

/* Long enough to hide the submit, and too short to reach a power limit. */
static const double run_seconds = 0.02;

typedef struct probe {
    const oa_vulkan_handles *vk;
    VkShaderModule module;
    VkPipelineLayout layout;
    VkPipeline pipeline;
    VkCommandPool pool;
    VkCommandBuffer commands;
} probe;

#define VK(name) ((PFN_vk##name)own->vk->get_instance_proc_addr(own->vk->instance, "vk" #name))
#define VK_TRY(name, ...) CLI_TRY(succeeds("vk" #name, VK(name)(__VA_ARGS__), error))

static oa_status succeeds(const char *name, VkResult result, oa_error *error) {
    return result == VK_SUCCESS ? OA_OK : CLI_OTHER_FAILURE(error, "%s gave %d", name, (int)result);
}

static oa_status create_pipeline(probe *own, const probe_shader *shader, oa_error *error) {
    VkDevice device = own->vk->device;
    const VkShaderModuleCreateInfo module = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                             .codeSize = shader->spirv->bytes,
                                             .pCode = shader->spirv->data};
    VK_TRY(CreateShaderModule, device, &module, NULL, &own->module);
    const VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(probe_arguments)};
    const VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                               .pushConstantRangeCount = 1,
                                               .pPushConstantRanges = &range};
    VK_TRY(CreatePipelineLayout, device, &layout, NULL, &own->layout);
    const VkSpecializationMapEntry entries[] = {{0, 0, 4}, {1, 4, 4}, {2, 8, 4}};
    const VkSpecializationInfo constants = {CLI_COUNT(entries), entries, sizeof shader->constants,
                                            shader->constants};
    const VkComputePipelineCreateInfo pipeline = {
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = own->module, .pName = "main",
                  .pSpecializationInfo = &constants},
        .layout = own->layout};
    VK_TRY(CreateComputePipelines, device, VK_NULL_HANDLE, 1, &pipeline, NULL, &own->pipeline);
    return OA_OK;
}

static oa_status create_commands(probe *own, oa_error *error) {
    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .queueFamilyIndex = own->vk->queue_family};
    VK_TRY(CreateCommandPool, own->vk->device, &pool, NULL, &own->pool);
    const VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                             .commandPool = own->pool, .commandBufferCount = 1};
    VK_TRY(AllocateCommandBuffers, own->vk->device, &one, &own->commands);
    return OA_OK;
}

/* Barriers keep dispatches from overlapping, in which one could read what another has cached. */
static oa_status record(const probe *own, const probe_work *work, int dispatches, oa_error *error) {
    const VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    const VkMemoryBarrier barrier = {
        VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
        .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    const VkPipelineStageFlags stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    VK_TRY(ResetCommandPool, own->vk->device, own->pool, 0);
    VK_TRY(BeginCommandBuffer, own->commands, &begin);
    VK(CmdBindPipeline)(own->commands, VK_PIPELINE_BIND_POINT_COMPUTE, own->pipeline);
    VK(CmdPushConstants)
    (own->commands, own->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof work->arguments,
     &work->arguments);
    for (int i = 0; i < dispatches; i++) {
        VK(CmdDispatch)(own->commands, work->workgroups, 1, 1);
        VK(CmdPipelineBarrier)(own->commands, stages, stages, 0, 1, &barrier, 0, NULL, 0, NULL);
    }
    VK_TRY(EndCommandBuffer, own->commands);
    return OA_OK;
}

static oa_status time_runs(const probe *own, const probe_work *work, double *least,
                           oa_error *error) {
    const VkSubmitInfo submit = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                                 .pCommandBuffers = &own->commands};
    *least = INFINITY;
    for (int run = 0; run < RUNS; run++) {
        const int dispatches = (int)fmax(1, fmin(run_seconds / *least, MOST_DISPATCHES));
        CLI_TRY(record(own, work, dispatches, error));
        const double start = cli_wall_seconds();
        VK_TRY(QueueSubmit, own->vk->queue, 1, &submit, VK_NULL_HANDLE);
        VK_TRY(QueueWaitIdle, own->vk->queue);
        *least = fmin(*least, (cli_wall_seconds() - start) / dispatches);
    }
    return OA_OK;
}

oa_status probe_time(const oa_vulkan_handles *vk, const probe_work *work, double *seconds,
                     oa_error *error) {
    probe state = {vk};
    probe *own = &state;
    oa_status status = create_pipeline(own, &work->shader, error);
    if (status == OA_OK) {
        status = create_commands(own, error);
    }
    if (status == OA_OK) {
        status = time_runs(own, work, seconds, error);
    }
    VK(DestroyCommandPool)(vk->device, own->pool, NULL);
    VK(DestroyPipeline)(vk->device, own->pipeline, NULL);
    VK(DestroyPipelineLayout)(vk->device, own->layout, NULL);
    VK(DestroyShaderModule)(vk->device, own->module, NULL);
    return status;
}
