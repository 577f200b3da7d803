#include "pipeline.h"

#include <string.h>

#include "embedded.h"
#include "inflate.h"
#include "labels.h"
#include "queue.h"
#include "record.h"
#include "scored.h"
#include "statistics.h"

extern const oa_embedded_file oa_vk_shaders[];

enum { MAX_CONSTANTS = OA_VK_FIRST_DERIVED_ID + OA_VK_MAX_DERIVED };

_Static_assert(sizeof(oa_structure) / 4 <= OA_VK_FIRST_SETTING_ID, "constant ids collide");
_Static_assert(OA_VK_FIRST_SETTING_ID + OA_MAX_SETTINGS <= OA_VK_FIRST_DERIVED_ID,
               "constant ids collide");

typedef struct constant_table {
    VkSpecializationMapEntry entries[MAX_CONSTANTS];
    int32_t values[MAX_CONSTANTS];
    uint32_t count;
} constant_table;

static void add_constants(constant_table *table, uint32_t first_id, const void *values,
                          size_t count) {
    const uint32_t size = sizeof *table->values;
    for (uint32_t i = 0; i < count; i++) {
        memcpy(&table->values[table->count], (const char *)values + (size_t)i * size, size);
        table->entries[table->count] = (VkSpecializationMapEntry){
            .constantID = first_id + i, .offset = table->count * size, .size = size};
        table->count++;
    }
}

static VkSpecializationInfo specialize(const oa_vk_pipeline_desc *desc, constant_table *table) {
    table->count = 0;
    if (desc->program != NULL) {
        add_constants(table, 0, &desc->program->structure, sizeof(oa_structure) / sizeof(int32_t));
        add_constants(table, OA_VK_FIRST_SETTING_ID, desc->program->settings.value,
                      OA_MAX_SETTINGS);
    }
    add_constants(table, OA_VK_FIRST_DERIVED_ID, desc->derived, desc->derived_count);
    return (VkSpecializationInfo){.mapEntryCount = table->count,
                                  .pMapEntries = table->entries,
                                  .dataSize = table->count * sizeof *table->values,
                                  .pData = table->values};
}

static oa_status module_from(const oa_vk_device *vk, const void *code, size_t bytes,
                             VkShaderModule *module, oa_error *error) {
    const VkShaderModuleCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = bytes, .pCode = code};
    return OA_VK_CALL(vk, error, CreateShaderModule, vk->handle, &info, vk->callbacks, module);
}

static oa_status module_from_embedded(const oa_vk_device *vk, const oa_embedded_file *file,
                                      VkShaderModule *module, oa_error *error) {
    void *code = NULL;
    size_t bytes = 0;
    OA_TRY(oa_inflate(vk->allocator, file->data, file->bytes, &code, &bytes, error));
    const oa_status status = module_from(vk, code, bytes, module, error);
    oa_release(code);
    return status;
}

static oa_status create_module(oa_device *device, const oa_vk_pipeline_desc *desc,
                               VkShaderModule *module, oa_error *error) {
    const oa_vk_device *vk = oa_vk(device);
    const char *shader = desc->shader;
    if (desc->program != NULL && desc->program->score != NULL) {
        oa_spirv spirv;
        OA_TRY(oa_vk_scored_code(device, shader, desc->program->score, &spirv, error));
        const oa_status status = module_from(vk, spirv.words, spirv.bytes, module, error);
        oa_release(spirv.words);
        return status;
    }
    const size_t length = strlen(shader);
    for (const oa_embedded_file *file = oa_vk_shaders; file->name != NULL; file++) {
        if (strncmp(file->name, shader, length) == 0 && strcmp(file->name + length, ".spv") == 0) {
            return module_from_embedded(vk, file, module, error);
        }
    }
    return OA_UNSUPPORTED(error, "this build has no shader named %s", shader);
}

static oa_status compile(const oa_vk_device *vk, const oa_vk_pipeline_desc *desc,
                         VkShaderModule module, VkPipeline *handle, oa_error *error) {
    constant_table constants;
    const VkSpecializationInfo specialization = specialize(desc, &constants);
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = desc->subgroup_size};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .pNext = desc->subgroup_size != 0 ? &subgroup : NULL,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main",
                  .pSpecializationInfo = &specialization},
        .layout = vk->layout};
    if (desc->full_subgroups) {
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    }
    if (vk->capabilities.pipeline_statistics) {
        info.flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
    }
    const VkResult result = vk->call.CreateComputePipelines(vk->handle, vk->pipeline_cache, 1,
                                                            &info, vk->callbacks, handle);
    const oa_status status = oa_vk_check_on(vk, result, "vkCreateComputePipelines", error);
    if (status == OA_ERROR_DRIVER || status == OA_ERROR_UNSUPPORTED) {
        return OA_FAIL(error, OA_ERROR_COMPILE, "the driver rejected the shader %s (VkResult %d)",
                       desc->shader, (int)result);
    }
    return status;
}

oa_status oa_vk_pipeline_create(oa_device *device, const oa_vk_pipeline_desc *desc,
                                oa_vk_pipeline **pipeline, oa_error *error) {
    oa_vk_device *vk = oa_vk(device);
    *pipeline = NULL;
    if (desc->derived_count > OA_VK_MAX_DERIVED) {
        return OA_UNSUPPORTED(error, "the shader %s has %u derived constants, and the limit is %d",
                              desc->shader, desc->derived_count, OA_VK_MAX_DERIVED);
    }
    VkShaderModule module = VK_NULL_HANDLE;
    VkPipeline handle = VK_NULL_HANDLE;
    OA_TRY(create_module(device, desc, &module, error));
    const oa_status status = compile(vk, desc, module, &handle, error);
    vk->call.DestroyShaderModule(vk->handle, module, vk->callbacks);
    OA_TRY(status);

    *pipeline = oa_allocate(&device->desc.allocator, 1, sizeof **pipeline);
    if (*pipeline == NULL) {
        vk->call.DestroyPipeline(vk->handle, handle, vk->callbacks);
        return OA_NO_MEMORY(error, "a pipeline");
    }
    (*pipeline)->handle = handle;
    oa_vk_name(vk, VK_OBJECT_TYPE_PIPELINE, &handle, desc->shader);
    if (vk->capabilities.pipeline_statistics) {
        oa_vk_log_statistics(device, desc->shader, handle);
    }
    return OA_OK;
}

void oa_vk_pipeline_destroy(oa_device *device, oa_vk_pipeline *pipeline) {
    if (pipeline != NULL) {
        const oa_vk_device *vk = oa_vk(device);
        vk->call.DestroyPipeline(vk->handle, pipeline->handle, vk->callbacks);
        oa_release(pipeline);
    }
}

oa_status oa_vk_pipeline_run(oa_device *device, const oa_vk_pipeline *pipeline,
                             const void *constants, uint32_t constant_bytes, uint32_t groups,
                             oa_error *error) {
    const oa_vk_device *vk = oa_vk(device);
    oa_mutex_lock(&device->queue_lock);
    oa_status status = oa_vk_queue_begin(vk, error);
    if (status == OA_OK) {
        oa_vk_record_barrier(vk, vk->queue.commands);
        oa_vk_record_launch(vk, vk->queue.commands, pipeline, constants, constant_bytes, groups);
        status = oa_vk_queue_finish(vk, error);
    }
    oa_mutex_unlock(&device->queue_lock);
    return status;
}
