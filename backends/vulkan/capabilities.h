/* What a Vulkan device offers and has enabled, as plain data: all that a kernel's choices read. */
#ifndef OA_VULKAN_CAPABILITIES_H
#define OA_VULKAN_CAPABILITIES_H

#include "architectures.h"

enum { OA_VK_MAX_MATRIX_SHAPES = 32 };

/* A subgroup's product of an m x k and a k x n matrix of `dtype`, accumulated in f32. */
typedef struct oa_vk_matrix_shape {
    oa_dtype dtype; /* OA_F16 or OA_BF16 */
    uint32_t m;
    uint32_t n;
    uint32_t k;
} oa_vk_matrix_shape;

typedef struct oa_vk_capabilities {
    uint32_t api_version; /* in use: 1.2 or 1.3 */
    oa_vk_identity identity;
    const oa_vk_architecture *architecture;

    uint32_t max_invocations; /* of a workgroup that has one axis */
    uint32_t shared_bytes;    /* the device's own limit; kernels obey oa_device's */
    uint32_t push_bytes;
    uint64_t max_buffer_bytes;
    uint32_t max_allocations;
    double seconds_per_tick;
    oa_vk_processors processors;

    uint32_t subgroup_size; /* the default */
    uint32_t min_subgroup_size;
    uint32_t max_subgroup_size;
    uint32_t max_subgroups;                     /* in a workgroup, when a size is required */
    VkSubgroupFeatureFlags subgroup_operations; /* in compute shaders */
    bool subgroup_size_control;                 /* a compute pipeline may require a size */
    bool full_subgroups;

    bool float16;      /* shaderFloat16 */
    bool int16;        /* shaderInt16 */
    bool int64;        /* shaderInt64 */
    bool memory_model; /* vulkanMemoryModel */
    bool pipeline_statistics;
    bool preserves_infinities; /* shaderSignedZeroInfNanPreserveFloat32 */

    /* Both lists are empty without matrix units, or without float16 and the memory model. */
    uint32_t matrix_shape_count;
    oa_vk_matrix_shape matrix_shapes[OA_VK_MAX_MATRIX_SHAPES];
    /* VK_NV_cooperative_matrix2, on software devices only: any multiple of these shapes runs. */
    uint32_t flexible_shape_count;
    oa_vk_matrix_shape flexible_shapes[OA_VK_MAX_MATRIX_SHAPES];
} oa_vk_capabilities;

static inline bool oa_vk_has_quirk(const oa_vk_capabilities *capabilities, oa_vk_quirk quirk) {
    return (capabilities->architecture->quirks & (uint32_t)quirk) != 0;
}

/* The size nearest to `wanted` that a pipeline can require. */
static inline uint32_t oa_vk_nearest_lanes(const oa_vk_capabilities *capabilities,
                                           uint32_t wanted) {
    const uint32_t least = capabilities->min_subgroup_size;
    const uint32_t most = capabilities->max_subgroup_size;
    return wanted < least ? least : wanted > most ? most : wanted;
}

#endif
