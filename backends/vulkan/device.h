/* The Vulkan side of an oa_device. */
#ifndef OA_VULKAN_DEVICE_H
#define OA_VULKAN_DEVICE_H

#include "backend.h"
#include "capabilities.h"
#include "error.h"
#include "functions.h"
#include "needs.h"
#include "omniattn/vulkan.h"

/* A buffer with an allocation of its own. */
typedef struct oa_vk_memory {
    VkBuffer buffer;
    VkDeviceMemory allocation;
    uint64_t bytes;
    void *mapped; /* staging memory only */
} oa_vk_memory;

/* Used under the queue lock. */
typedef struct oa_vk_queue {
    oa_vulkan_queue given;   /* the own queue, or the one that oa_vulkan_set_up is using */
    uint32_t timestamp_bits; /* 0 if the queue has no clock */
    VkCommandPool pool;
    VkCommandBuffer commands;
    VkFence done;
    VkQueryPool timestamps;
    oa_vk_memory staging;
} oa_vk_queue;

typedef struct oa_vk_device {
    const oa_allocator *allocator; /* the oa_device's */
    oa_flag *lost;                 /* likewise */
    oa_vk_functions call;
    PFN_vkGetInstanceProcAddr get_instance_proc_addr;
    VkInstance instance;
    VkDebugUtilsMessengerEXT messenger;
    VkPhysicalDevice physical;
    VkDevice handle;
    bool is_borrowed;
    bool has_debug_utils;
    const VkAllocationCallbacks *callbacks; /* NULL, or the next field */
    VkAllocationCallbacks copied_callbacks;
    VkPipelineCache pipeline_cache;
    oa_vk_need_set enabled;
    oa_vk_capabilities capabilities;
    VkPhysicalDeviceMemoryProperties memory;
    oa_mutex allocation_lock;
    uint32_t allocation_count;
    VkPipelineLayout layout;       /* of every pipeline: push constants and nothing else */
    struct oa_vk_pipeline *writer; /* NULL where vkCmdUpdateBuffer stores arguments */
    oa_vulkan_queue own_queue;     /* may be absent; unlike the next, it never changes */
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

/* Refuses NULL and another backend's device. */
oa_status oa_vk_check_backend(const oa_device *device, oa_error *error);

/* Like oa_vk_check, and remembers that the device is lost. */
oa_status oa_vk_check_on(const oa_vk_device *vk, VkResult result, const char *function,
                         oa_error *error);

/* Calls vk`name` and gives its result as a status. */
#define OA_VK_CALL(vk, error, name, ...) \
    oa_vk_check_on((vk), (vk)->call.name(__VA_ARGS__), "vk" #name, (error))

/* Fills the capabilities and the memory types, and the core's description of the device. */
oa_status oa_vk_read_capabilities(oa_device *device, const oa_vk_need_set *enabled,
                                  oa_error *error);

/* Sets `enabled` from what the VkDevice is made with, or refuses it. */
oa_status oa_vk_note_enabled(oa_device *device, uint32_t api_version,
                             const VkDeviceCreateInfo *info, oa_error *error);

/* On a borrowed device, OA_ERROR_UNSUPPORTED and the name of the first that was left off. The list
 * ends in OA_VK_NOTHING. */
oa_status oa_vk_check_enabled(const oa_device *device, const oa_vk_need *needs, oa_error *reason);

/* What oa_vk_open takes from oa_device_open_on: one of the two. */
typedef struct oa_vk_origin {
    const oa_vulkan_borrow_desc *borrowed;
    PFN_vkGetInstanceProcAddr loader; /* in place of the system's, so that tests can wrap it */
} oa_vk_origin;

oa_status oa_vk_open(oa_device *device, const void *origin, oa_error *error);
void oa_vk_close(oa_device *device);

#endif
