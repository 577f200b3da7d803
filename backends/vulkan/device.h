/* The Vulkan side of an oa_device. */
#ifndef OA_VULKAN_DEVICE_H
#define OA_VULKAN_DEVICE_H

#include <vulkan/vulkan_core.h>

#include "backend.h"
#include "capabilities.h"
#include "error.h"

typedef struct oa_vk_functions {
#define OA_VK_INSTANCE(name) PFN_vk##name name;
#define OA_VK_DEVICE(name) PFN_vk##name name;
#include "functions.def"
#undef OA_VK_INSTANCE
#undef OA_VK_DEVICE
} oa_vk_functions;

/* A buffer with an allocation of its own. */
typedef struct oa_vk_memory {
    VkBuffer buffer;
    VkDeviceMemory allocation;
    uint64_t bytes;
    void *mapped; /* staging memory only */
} oa_vk_memory;

/* Used under the queue lock. */
typedef struct oa_vk_queue {
    VkQueue handle;
    uint32_t family;
    uint32_t timestamp_bits; /* 0 if the queue has no clock */
    VkCommandPool pool;
    VkCommandBuffer commands;
    VkQueryPool timestamps;
    oa_vk_memory staging;
} oa_vk_queue;

typedef struct oa_vk_device {
    const oa_allocator *allocator; /* the oa_device's */
    oa_vk_functions call;
    PFN_vkGetInstanceProcAddr get_instance_proc_addr;
    VkInstance instance;
    uint32_t instance_version;
    VkDebugUtilsMessengerEXT messenger;
    VkPhysicalDevice physical;
    VkDevice handle;
    oa_vk_capabilities capabilities;
    VkPhysicalDeviceMemoryProperties memory;
    oa_mutex allocation_lock;
    uint32_t allocation_count;
    VkPipelineLayout layout;       /* of every pipeline: push constants and nothing else */
    struct oa_vk_pipeline *writer; /* NULL where vkCmdUpdateBuffer stores arguments */
    oa_vk_queue queue;
    struct oa_glslang *glslang; /* NULL until a plan needs it */
    void *matrix_state;         /* the matrix kernel's, from oa_allocate; freed with the device */
} oa_vk_device;

static inline oa_vk_device *oa_vk(const oa_device *device) {
    return (oa_vk_device *)device->native;
}

static inline const oa_vk_capabilities *oa_vk_capabilities_of(const oa_device *device) {
    return &oa_vk(device)->capabilities;
}

/* OA_OK for a success code. Otherwise the nearest status, with a message that names `function`. */
oa_status oa_vk_check(VkResult result, const char *function, oa_error *error);

oa_status oa_vk_open(oa_device *device, const void *borrowed, oa_error *error);
void oa_vk_close(oa_device *device);

#endif
