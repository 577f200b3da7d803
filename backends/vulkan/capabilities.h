/* What a Vulkan device offers and has enabled, as plain data: all that a kernel's choices read. */
#ifndef OA_VULKAN_CAPABILITIES_H
#define OA_VULKAN_CAPABILITIES_H

#include <vulkan/vulkan_core.h>

#include "omniattn/omniattn.h"

enum {
    OA_VK_VENDOR_AMD = 0x1002,
    OA_VK_VENDOR_NVIDIA = 0x10de,
    OA_VK_VENDOR_INTEL = 0x8086,
    OA_VK_MAX_MATRIX_SHAPES = 32
};

/* A subgroup's product of an m x k and a k x n matrix of `dtype`, accumulated in f32. */
typedef struct oa_vk_matrix_shape {
    oa_dtype dtype; /* OA_F16 or OA_BF16 */
    uint32_t m;
    uint32_t n;
    uint32_t k;
} oa_vk_matrix_shape;

/* NVIDIA's multiprocessors or AMD's compute units, and what each one has. Elsewhere a guess. */
typedef struct oa_vk_processors {
    uint32_t count;
    uint32_t registers; /* of 32 bits */
    uint32_t shared_bytes;
} oa_vk_processors;

typedef struct oa_vk_capabilities {
    uint32_t api_version; /* in use: 1.2 or 1.3 */
    uint32_t vendor_id;
    uint32_t device_id;
    VkDriverId driver_id;
    uint32_t driver_version;
    bool is_software;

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

#endif
