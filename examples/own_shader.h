/* An application's own Vulkan code: one compute shader and one command buffer, on the device that
 * omniattn has opened. */
#ifndef EXAMPLES_OWN_SHADER_H
#define EXAMPLES_OWN_SHADER_H

#include <omniattn/vulkan.h>

typedef struct own_shader {
    oa_vulkan_handles vk;
    VkShaderModule module;
    VkPipelineLayout layout;
    VkPipeline pipeline;
    VkCommandPool pool;
    VkCommandBuffer commands;
} own_shader;

/* `self` starts as zeros, and is destroyed after a failure too. Leaves `commands` recording. */
oa_status own_shader_create(own_shader *self, const oa_device *device, const uint32_t *code,
                            size_t code_bytes, oa_error *error);
void own_shader_destroy(const own_shader *self);

void own_shader_dispatch(const own_shader *self, const void *constants, uint32_t constant_bytes,
                         uint32_t groups);

/* Ends the command buffer, submits it and waits. */
oa_status own_shader_submit(const own_shader *self, oa_error *error);

#endif
