#include "requirements.h"

void oa_vk_chain(void *head, void *link, VkStructureType type) {
    /* Copied as bytes, since C does not let one struct type alias another. */
    VkBaseOutStructure first;
    memcpy(&first, head, sizeof first);
    const VkBaseOutStructure second = {.sType = type, .pNext = first.pNext};
    first.pNext = link;
    memcpy(link, &second, sizeof second);
    memcpy(head, &first, sizeof first);
}

static oa_status list_extensions(const oa_vk_device *vk, oa_vk_extension_list *list,
                                 oa_error *error) {
    static const char function[] = "vkEnumerateDeviceExtensionProperties";
    PFN_vkEnumerateDeviceExtensionProperties enumerate =
        vk->call.EnumerateDeviceExtensionProperties;
    OA_TRY(oa_vk_check(enumerate(vk->physical, NULL, &list->count, NULL), function, error));
    list->entries = oa_allocate(vk->allocator, list->count + 1, sizeof *list->entries);
    if (list->entries == NULL) {
        return OA_NO_MEMORY(error, "the list of Vulkan extensions");
    }
    return oa_vk_check(enumerate(vk->physical, NULL, &list->count, list->entries), function, error);
}

static void choose_matrix_extensions(const oa_vk_extension_list *offered, bool is_software,
                                     oa_vk_requirements *wanted) {
    oa_vk_extension_names *enabled = &wanted->extensions;
    if (!oa_vk_enable_extension(offered, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, enabled)) {
        return;
    }
    oa_vk_chain(&wanted->core, &wanted->matrices,
                VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
    if (oa_vk_enable_extension(offered, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME, enabled)) {
        oa_vk_chain(&wanted->core, &wanted->bfloat16,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR);
    }
    /* Lets a software device run the shapes of real chips, which tests rely on. */
    if (is_software &&
        oa_vk_enable_extension(offered, VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME, enabled)) {
        oa_vk_chain(&wanted->core, &wanted->flexible_matrices,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV);
    }
}

static void choose_extensions(const oa_device *device, const oa_vk_extension_list *offered,
                              bool is_software, oa_vk_requirements *wanted) {
    oa_vk_extension_names *enabled = &wanted->extensions;
    const bool has_1_3 = wanted->api_version >= VK_API_VERSION_1_3;
    wanted->core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
    oa_vk_chain(&wanted->core, &wanted->v11, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES);
    oa_vk_chain(&wanted->core, &wanted->v12, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
    /* Whoever uses a device that lists this one must enable it. */
    (void)oa_vk_enable_extension(offered, "VK_KHR_portability_subset", enabled);
    if (has_1_3 || oa_vk_enable_extension(offered, VK_KHR_MAINTENANCE_4_EXTENSION_NAME, enabled)) {
        oa_vk_chain(&wanted->core, &wanted->maintenance4,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_FEATURES);
    }
    if (has_1_3 ||
        oa_vk_enable_extension(offered, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, enabled)) {
        oa_vk_chain(&wanted->core, &wanted->subgroups,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES);
    }
    if (device->desc.log != NULL &&
        oa_vk_enable_extension(offered, VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME,
                               enabled)) {
        oa_vk_chain(&wanted->core, &wanted->statistics,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR);
    }
    wanted->lists_multiprocessors =
        oa_vk_enable_extension(offered, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME, enabled);
    wanted->lists_compute_units =
        oa_vk_enable_extension(offered, VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME, enabled);
    if (!device->desc.no_matrix_units) {
        choose_matrix_extensions(offered, is_software, wanted);
    }
}

#define KEEP_ONLY(type, features, ...) \
    (features) = (type) { .sType = (features).sType, .pNext = (features).pNext, __VA_ARGS__ }

/* The query turns on all that the device has, and some of that, like robust access, costs time. */
static void drop_unused_features(oa_vk_requirements *wanted) {
    const oa_vk_requirements has = *wanted;
    wanted->core.features = (VkPhysicalDeviceFeatures){
        .shaderInt16 = has.core.features.shaderInt16, .shaderInt64 = has.core.features.shaderInt64};
    KEEP_ONLY(VkPhysicalDeviceVulkan11Features, wanted->v11,
              .storageBuffer16BitAccess = has.v11.storageBuffer16BitAccess);
    KEEP_ONLY(VkPhysicalDeviceVulkan12Features, wanted->v12, .shaderFloat16 = has.v12.shaderFloat16,
              .bufferDeviceAddress = has.v12.bufferDeviceAddress,
              .vulkanMemoryModel = has.v12.vulkanMemoryModel,
              .vulkanMemoryModelDeviceScope = has.v12.vulkanMemoryModelDeviceScope);
    wanted->matrices.cooperativeMatrixRobustBufferAccess = VK_FALSE;
    wanted->bfloat16.shaderBFloat16DotProduct = VK_FALSE;
    KEEP_ONLY(VkPhysicalDeviceCooperativeMatrix2FeaturesNV, wanted->flexible_matrices,
              .cooperativeMatrixFlexibleDimensions =
                  has.flexible_matrices.cooperativeMatrixFlexibleDimensions);
}

oa_status oa_vk_find_requirements(const oa_device *device, oa_vk_requirements *wanted,
                                  oa_error *error) {
    const oa_vk_device *vk = oa_vk(device);
    VkPhysicalDeviceProperties properties;
    vk->call.GetPhysicalDeviceProperties(vk->physical, &properties);
    if (properties.apiVersion < VK_API_VERSION_1_2) {
        return OA_UNSUPPORTED(error, "%s has Vulkan 1.%u, and 1.2 is needed", properties.deviceName,
                              VK_API_VERSION_MINOR(properties.apiVersion));
    }
    *wanted = (oa_vk_requirements){.api_version = properties.apiVersion < VK_API_VERSION_1_3
                                                      ? VK_API_VERSION_1_2
                                                      : vk->instance_version};
    oa_vk_extension_list offered = {0};
    const oa_status listed = list_extensions(vk, &offered, error);
    if (listed == OA_OK) {
        choose_extensions(device, &offered, properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU,
                          wanted);
    }
    oa_release(offered.entries);
    OA_TRY(listed);

    vk->call.GetPhysicalDeviceFeatures2(vk->physical, &wanted->core);
    drop_unused_features(wanted);
    if (!wanted->v12.bufferDeviceAddress) {
        return OA_UNSUPPORTED(error, "%s lacks the Vulkan feature bufferDeviceAddress",
                              properties.deviceName);
    }
    if (!wanted->v11.storageBuffer16BitAccess) {
        return OA_UNSUPPORTED(error, "%s lacks the Vulkan feature storageBuffer16BitAccess",
                              properties.deviceName);
    }
    return OA_OK;
}
