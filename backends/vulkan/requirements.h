/* The extensions and features that the backend wants of a physical device, and what they give it.
 */
#ifndef OA_VULKAN_REQUIREMENTS_H
#define OA_VULKAN_REQUIREMENTS_H

#include "device.h"
#include "extensions.h"

/* `core` heads a chain of those of the others that the device knows, so this must not be moved. */
typedef struct oa_vk_requirements {
    uint32_t api_version;
    oa_vk_extension_names extensions;
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceMaintenance4Features maintenance4;
    VkPhysicalDeviceSubgroupSizeControlFeatures subgroups;
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices;
    VkPhysicalDeviceCooperativeMatrix2FeaturesNV flexible_matrices;
    VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloat16;
    bool lists_multiprocessors; /* VK_NV_shader_sm_builtins */
    bool lists_compute_units;   /* VK_AMD_shader_core_properties */
} oa_vk_requirements;

/* Fails with OA_ERROR_UNSUPPORTED, naming it, if something that every kernel needs is missing. */
oa_status oa_vk_find_requirements(const oa_device *device, oa_vk_requirements *wanted,
                                  oa_error *error);

/* Fills the capabilities and the memory types, and the core's description of the device. */
oa_status oa_vk_read_capabilities(oa_device *device, const oa_vk_requirements *enabled,
                                  oa_error *error);

/* Inserts the zeroed Vulkan struct `link`, of `type`, after `head` in its pNext chain. */
void oa_vk_chain(void *head, void *link, VkStructureType type);

#endif
