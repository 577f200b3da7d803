#include <stdio.h>

#include "device.h"

/* VK_COMPONENT_TYPE_FLOAT8_E4M3_EXT, which the oldest headers that will do name otherwise. */
#define E4M3_COMPONENTS ((VkComponentTypeKHR)1000491002)

typedef struct device_properties {
    VkPhysicalDeviceProperties2 core;
    VkPhysicalDeviceVulkan11Properties v11;
    VkPhysicalDeviceVulkan12Properties v12;
    VkPhysicalDeviceMaintenance4Properties maintenance4;
    VkPhysicalDeviceSubgroupSizeControlProperties subgroups;
    VkPhysicalDeviceShaderIntegerDotProductProperties dot_products;
    VkPhysicalDeviceCooperativeMatrixPropertiesKHR matrices;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV multiprocessors;
    VkPhysicalDeviceShaderCorePropertiesAMD compute_units;
} device_properties;

static void query_properties(const oa_vk_device *vk, const oa_vk_need_set *enabled,
                             device_properties *has) {
    *has = (device_properties){.core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    oa_vk_chain(&has->core, &has->v11, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
    oa_vk_chain(&has->core, &has->v12, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
    if (enabled->has[OA_VK_MAINTENANCE4]) {
        oa_vk_chain(&has->core, &has->maintenance4,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES);
    }
    /* These two tell a chip's generation, even where their features are off. */
    const bool has_1_3 = enabled->api_version >= VK_API_VERSION_1_3;
    if (has_1_3) {
        oa_vk_chain(&has->core, &has->dot_products,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES);
    }
    if (has_1_3 || enabled->has[OA_VK_SUBGROUP_SIZES]) {
        oa_vk_chain(&has->core, &has->subgroups,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES);
    }
    if (enabled->has[OA_VK_MATRICES]) {
        oa_vk_chain(&has->core, &has->matrices,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_PROPERTIES_KHR);
    }
    if (enabled->has[OA_VK_MULTIPROCESSORS]) {
        oa_vk_chain(&has->core, &has->multiprocessors,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV);
    }
    if (enabled->has[OA_VK_COMPUTE_UNITS]) {
        oa_vk_chain(&has->core, &has->compute_units,
                    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_AMD);
    }
    vk->call.GetPhysicalDeviceProperties2(vk->physical, &has->core);
}

static void read_limits(const device_properties *has, oa_vk_capabilities *to) {
    const VkPhysicalDeviceLimits *limits = &has->core.properties.limits;
    to->max_invocations = limits->maxComputeWorkGroupInvocations;
    if (limits->maxComputeWorkGroupSize[0] < to->max_invocations) {
        to->max_invocations = limits->maxComputeWorkGroupSize[0];
    }
    to->shared_bytes = limits->maxComputeSharedMemorySize;
    to->push_bytes = limits->maxPushConstantsSize;
    to->max_buffer_bytes = has->v11.maxMemoryAllocationSize;
    const uint64_t buffer_limit = has->maintenance4.maxBufferSize;
    if (buffer_limit != 0 && buffer_limit < to->max_buffer_bytes) {
        to->max_buffer_bytes = buffer_limit;
    }
    to->max_allocations = limits->maxMemoryAllocationCount;
    to->seconds_per_tick = 1e-9 * (double)limits->timestampPeriod;
}

static oa_vk_identity identity_of(const device_properties *has) {
    const uint32_t narrowest = has->subgroups.minSubgroupSize;
    return (oa_vk_identity){
        .vendor_id = has->core.properties.vendorID,
        .type = has->core.properties.deviceType,
        .driver_id = has->v12.driverID,
        .driver_version = has->core.properties.driverVersion,
        .narrowest_subgroup = narrowest != 0 ? narrowest : has->v11.subgroupSize,
        .has_mixed_sign_dot_products =
            has->dot_products.integerDotProduct4x8BitPackedMixedSignednessAccelerated};
}

static oa_vk_processors processors_of(const device_properties *has,
                                      const oa_vk_architecture *architecture) {
    const VkPhysicalDeviceShaderSMBuiltinsPropertiesNV *nvidia = &has->multiprocessors;
    const VkPhysicalDeviceShaderCorePropertiesAMD *amd = &has->compute_units;
    oa_vk_processors processors = architecture->processors;
    if (nvidia->shaderSMCount != 0) {
        processors.count = nvidia->shaderSMCount;
    } else if (amd->shaderEngineCount != 0) {
        processors.count = amd->shaderEngineCount * amd->shaderArraysPerEngineCount *
                           amd->computeUnitsPerShaderArray;
        processors.registers = amd->simdPerComputeUnit * amd->vgprsPerSimd * amd->wavefrontSize;
    } else if (processors.count == 0) {
        processors.count =
            has->core.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 32 : 8;
    }
    return processors;
}

/* Where the driver counts no processors, a discrete GPU passes for ten, and any other for one. */
static uint64_t safe_submit_flops_of(const device_properties *has, uint32_t processors) {
    const uint64_t least = OA_SAFE_FLOPS_OF_A_PROCESSOR;
    if (has->multiprocessors.shaderSMCount != 0 || has->compute_units.shaderEngineCount != 0) {
        return least * processors;
    }
    const VkPhysicalDeviceType type = has->core.properties.deviceType;
    if (type == VK_PHYSICAL_DEVICE_TYPE_CPU) {
        return 0;
    }
    return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 10 * least : least;
}

static void read_subgroups(const device_properties *has, const oa_vk_need_set *enabled,
                           oa_vk_capabilities *to) {
    const bool has_range = enabled->has[OA_VK_SUBGROUP_SIZES];
    to->subgroup_size = has->v11.subgroupSize;
    to->min_subgroup_size = has_range ? has->subgroups.minSubgroupSize : to->subgroup_size;
    to->max_subgroup_size = has_range ? has->subgroups.maxSubgroupSize : to->subgroup_size;
    to->max_subgroups = has->subgroups.maxComputeWorkgroupSubgroups;
    if (has->v11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) {
        to->subgroup_operations = has->v11.subgroupSupportedOperations;
    }
    to->subgroup_size_control =
        has_range && (has->subgroups.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
    to->full_subgroups = enabled->has[OA_VK_FULL_SUBGROUPS];
}

/* The type of a product that the kernels can use, or OA_DTYPE_NONE. */
static oa_dtype operand_dtype(const oa_vk_need_set *enabled, VkScopeKHR scope,
                              const VkComponentTypeKHR types[4]) {
    if (scope != VK_SCOPE_SUBGROUP_KHR || types[0] != types[1] ||
        types[2] != VK_COMPONENT_TYPE_FLOAT32_KHR || types[3] != VK_COMPONENT_TYPE_FLOAT32_KHR) {
        return OA_DTYPE_NONE;
    }
    if (types[0] == VK_COMPONENT_TYPE_BFLOAT16_KHR && enabled->has[OA_VK_BFLOAT16_MATRICES]) {
        return OA_BF16;
    }
    return types[0] == VK_COMPONENT_TYPE_FLOAT16_KHR ? OA_F16 : OA_DTYPE_NONE;
}

static void add_shape(oa_vk_matrix_shape *shapes, uint32_t *count, oa_vk_matrix_shape shape) {
    if (shape.dtype != OA_DTYPE_NONE && *count < OA_VK_MAX_MATRIX_SHAPES) {
        shapes[(*count)++] = shape;
    }
}

/* A driver that fails a query has no shapes, and so no matrix kernel, unless memory ran out. */
static oa_status check_shape_query(VkResult result, oa_error *error) {
    const bool may_pass =
        result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
    return may_pass ? oa_vk_check(result, "listing the matrix shapes", error) : OA_OK;
}

static oa_status read_shapes(oa_vk_device *vk, const oa_vk_need_set *enabled, oa_error *error) {
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR query =
        vk->call.GetPhysicalDeviceCooperativeMatrixPropertiesKHR;
    uint32_t count = 0;
    VkResult result = query != NULL ? query(vk->physical, &count, NULL) : VK_ERROR_UNKNOWN;
    if (result < VK_SUCCESS) {
        return check_shape_query(result, error);
    }
    VkCooperativeMatrixPropertiesKHR *list = oa_allocate(vk->allocator, count + 1, sizeof *list);
    if (list == NULL) {
        return OA_NO_MEMORY(error, "the list of matrix shapes");
    }
    for (uint32_t i = 0; i < count; i++) {
        list[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR;
    }
    result = query(vk->physical, &count, list);
    if (result < VK_SUCCESS) {
        count = 0;
    }
    for (const VkCooperativeMatrixPropertiesKHR *entry = list; entry < list + count; entry++) {
        const VkComponentTypeKHR types[] = {entry->AType, entry->BType, entry->CType,
                                            entry->ResultType};
        add_shape(vk->capabilities.matrix_shapes, &vk->capabilities.matrix_shape_count,
                  (oa_vk_matrix_shape){operand_dtype(enabled, entry->scope, types), entry->MSize,
                                       entry->NSize, entry->KSize});
        vk->capabilities.identity.lists_matrices = true;
        vk->capabilities.identity.lists_8_bit_float_matrices |= entry->AType == E4M3_COMPONENTS;
    }
    oa_release(list);
    return check_shape_query(result, error);
}

static oa_status read_flexible_shapes(oa_vk_device *vk, const oa_vk_need_set *enabled,
                                      oa_error *error) {
    PFN_vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV query =
        vk->call.GetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV;
    uint32_t count = 0;
    VkResult result = query != NULL ? query(vk->physical, &count, NULL) : VK_ERROR_UNKNOWN;
    if (result < VK_SUCCESS) {
        return check_shape_query(result, error);
    }
    VkCooperativeMatrixFlexibleDimensionsPropertiesNV *list =
        oa_allocate(vk->allocator, count + 1, sizeof *list);
    if (list == NULL) {
        return OA_NO_MEMORY(error, "the list of matrix shapes");
    }
    for (uint32_t i = 0; i < count; i++) {
        list[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_FLEXIBLE_DIMENSIONS_PROPERTIES_NV;
    }
    result = query(vk->physical, &count, list);
    if (result < VK_SUCCESS) {
        count = 0;
    }
    for (uint32_t i = 0; i < count; i++) {
        const VkCooperativeMatrixFlexibleDimensionsPropertiesNV *entry = &list[i];
        const VkComponentTypeKHR types[] = {entry->AType, entry->BType, entry->CType,
                                            entry->ResultType};
        add_shape(
            vk->capabilities.flexible_shapes, &vk->capabilities.flexible_shape_count,
            (oa_vk_matrix_shape){operand_dtype(enabled, entry->scope, types), entry->MGranularity,
                                 entry->NGranularity, entry->KGranularity});
    }
    oa_release(list);
    return check_shape_query(result, error);
}

static void describe_device(oa_device *device, const device_properties *has) {
    const oa_vk_device *vk = oa_vk(device);
    (void)snprintf(device->name, sizeof device->name, "%s", has->core.properties.deviceName);
    (void)snprintf(device->driver, sizeof device->driver, "%.100s %.150s", has->v12.driverName,
                   has->v12.driverInfo);
    device->shared_bytes = vk->capabilities.shared_bytes;
    device->is_software = vk->capabilities.identity.type == VK_PHYSICAL_DEVICE_TYPE_CPU;
    for (uint32_t i = 0; i < vk->memory.memoryHeapCount; i++) {
        const VkMemoryHeap *heap = &vk->memory.memoryHeaps[i];
        if ((heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) && heap->size > device->memory_bytes) {
            device->memory_bytes = heap->size;
        }
    }
}

oa_status oa_vk_read_capabilities(oa_device *device, const oa_vk_need_set *enabled,
                                  oa_error *error) {
    oa_vk_device *vk = oa_vk(device);
    device_properties has;
    query_properties(vk, enabled, &has);
    vk->call.GetPhysicalDeviceMemoryProperties(vk->physical, &vk->memory);
    vk->capabilities =
        (oa_vk_capabilities){.api_version = enabled->api_version,
                             .identity = identity_of(&has),
                             .preserves_infinities = has.v12.shaderSignedZeroInfNanPreserveFloat32,
                             .float16 = enabled->has[OA_VK_FLOAT16],
                             .int16 = enabled->has[OA_VK_INT16],
                             .int64 = enabled->has[OA_VK_INT64],
                             .memory_model = enabled->has[OA_VK_MEMORY_MODEL],
                             .pipeline_statistics = enabled->has[OA_VK_STATISTICS]};
    read_limits(&has, &vk->capabilities);
    read_subgroups(&has, enabled, &vk->capabilities);
    describe_device(device, &has);
    device->driver_version = has.core.properties.driverVersion;

    if ((has.matrices.cooperativeMatrixSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
        vk->capabilities.float16 && vk->capabilities.memory_model) {
        if (enabled->has[OA_VK_FLEXIBLE_MATRICES]) {
            OA_TRY(read_flexible_shapes(vk, enabled, error));
        }
        OA_TRY(read_shapes(vk, enabled, error));
    }
    vk->capabilities.architecture = oa_vk_architecture_of(&vk->capabilities.identity);
    vk->capabilities.processors = processors_of(&has, vk->capabilities.architecture);
    device->safe_submit_flops = safe_submit_flops_of(&has, vk->capabilities.processors.count);
    oa_log(device, OA_LOG_INFO, "%s takes the tiles of the architecture \"%s\"", device->name,
           vk->capabilities.architecture->name);
    return OA_OK;
}
