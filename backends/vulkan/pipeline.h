/* Compute pipelines from the embedded shaders. */
#ifndef OA_VULKAN_PIPELINE_H
#define OA_VULKAN_PIPELINE_H

#include "device.h"

/* Specialization constants, as shaders/common/structure.glsl declares them: the fields of
 * oa_structure from id 0, a program's settings from 32, and a kernel's derived values from 48. */
enum {
    OA_VK_FIRST_SETTING_ID = 32,
    OA_VK_FIRST_DERIVED_ID = 48,
    OA_VK_MAX_DERIVED = 80,
    OA_VK_PUSH_BYTES = 128
};

typedef struct oa_vk_pipeline_desc {
    const char *shader;        /* as named to omniattn_shader() */
    const oa_program *program; /* gives the structure and the settings; may be NULL */
    const int32_t *derived;
    uint32_t derived_count;
    uint32_t subgroup_size; /* required, if not 0; needs subgroup_size_control */
    bool full_subgroups;    /* needs the capability of that name */
} oa_vk_pipeline_desc;

typedef struct oa_vk_pipeline {
    VkPipeline handle;
} oa_vk_pipeline;

/* A kernel's compile stores the result in program->native, which the backend then owns. */
oa_status oa_vk_pipeline_create(oa_device *device, const oa_vk_pipeline_desc *desc,
                                oa_vk_pipeline **pipeline, oa_error *error);
void oa_vk_pipeline_destroy(oa_device *device, oa_vk_pipeline *pipeline);

/* Runs `groups` workgroups on the own queue, with `constants` pushed as they are, and waits.
 * Takes the queue lock. */
oa_status oa_vk_pipeline_run(oa_device *device, const oa_vk_pipeline *pipeline,
                             const void *constants, uint32_t constant_bytes, uint32_t groups,
                             oa_error *error);

#endif
