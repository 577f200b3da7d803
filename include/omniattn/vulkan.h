/* Vulkan handles in and out of omniattn. A build without the Vulkan backend lacks these functions.
 * docs/embedding.md is the manual, and gives the barriers that a call records and needs.
 *
 * An application with a VkDevice of its own calls, in this order:
 *     oa_vulkan_requirements_create, oa_vulkan_requirements_merge, vkCreateDevice,
 *     oa_vulkan_borrow, oa_vulkan_requirements_destroy, oa_vulkan_set_up
 */
#ifndef OMNIATTN_VULKAN_H
#define OMNIATTN_VULKAN_H

#include <vulkan/vulkan_core.h>

#include "omniattn/omniattn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Before vkCreateDevice ---- */

/* The device extensions and features that the library wants of one physical device. It needs no
 * instance extension. Only one thread at a time may use a given one. */
typedef struct oa_vulkan_requirements oa_vulkan_requirements;

typedef struct oa_vulkan_requirements_desc {
    uint64_t size;
    /* These four are required. */
    PFN_vkGetInstanceProcAddr get_instance_proc_addr;
    VkInstance instance;
    VkPhysicalDevice physical_device;
    uint32_t api_version; /* the instance's VkApplicationInfo::apiVersion: 1.2 or later */
    bool required_only;   /* every plan still runs, but on the portable kernel */
    bool no_matrix_units; /* as in oa_device_desc */
    bool statistics;      /* also asks for what lets the log have each pipeline's registers */
    /* Names of optional extensions and features to do without, along with what depends on them.
     * Those that the library never asks for are ignored. */
    const char *const *excluded;
    size_t excluded_count;
    oa_allocator allocator;
} oa_vulkan_requirements_desc;
#define OA_VULKAN_REQUIREMENTS_DESC(...) OA_SIZED(oa_vulkan_requirements_desc, __VA_ARGS__)

/* An extension or a feature. The strings are static. This struct never grows. */
typedef struct oa_vulkan_requirement {
    const char *name;    /* Vulkan's, such as "VK_KHR_cooperative_matrix" or "shaderInt64" */
    const char *purpose; /* for people */
    bool required;
} oa_vulkan_requirement;

/* The physical device has all that is listed. The arrays last as long as the requirements. */
typedef struct oa_vulkan_requirements_info {
    uint64_t size;
    uint32_t api_version; /* the core version that the library would use */
    const oa_vulkan_requirement *extensions;
    size_t extension_count;
    const oa_vulkan_requirement *features;
    size_t feature_count;
} oa_vulkan_requirements_info;
#define OA_VULKAN_REQUIREMENTS_INFO() OA_SIZED(oa_vulkan_requirements_info, )

/* OA_ERROR_UNSUPPORTED names what the physical device lacks, if the library cannot run on it. */
OA_API oa_status oa_vulkan_requirements_create(const oa_vulkan_requirements_desc *desc,
                                               oa_vulkan_requirements **requirements,
                                               oa_error *error);
OA_API void oa_vulkan_requirements_destroy(oa_vulkan_requirements *requirements);
OA_API oa_status oa_vulkan_requirements_get_info(const oa_vulkan_requirements *requirements,
                                                 oa_vulkan_requirements_info *info,
                                                 oa_error *error);

/* Adds all that is listed to `create_info`, and turns nothing off. Call it after everything else
 * that adds to the chain. Of the application's memory it writes only:
 * - `create_info`'s pNext, pEnabledFeatures, ppEnabledExtensionNames and enabledExtensionCount,
 *   which may then point into `requirements`: keep that for as long as `create_info` is used;
 * - VK_TRUE over the VK_FALSE of a listed feature, where a struct in the chain already has it.
 * It also turns on vulkanMemoryModelDeviceScope if the application has vulkanMemoryModel.
 * A failure writes nothing. */
OA_API oa_status oa_vulkan_requirements_merge(oa_vulkan_requirements *requirements,
                                              VkDeviceCreateInfo *create_info, oa_error *error);

/* ---- Borrowing the application's device ---- */

/* A queue of the application's. The library waits for its own submits only, and with a fence.
 * One that is all zero is absent. This struct never grows. */
typedef struct oa_vulkan_queue {
    VkQueue handle;
    uint32_t family; /* which has compute */
    /* Both or neither: called round each use of the handle, for a queue that other threads use.
     * They must not call the library, and a thread that holds that lock may only record. */
    void (*lock)(void *user);
    void (*unlock)(void *user);
    void *user;
} oa_vulkan_queue;

/* The handles must last until oa_device_close, which destroys none of them. */
typedef struct oa_vulkan_borrow_desc {
    uint64_t size;
    /* These six are required. Every Vulkan function that the library calls comes from the first. */
    PFN_vkGetInstanceProcAddr get_instance_proc_addr;
    VkInstance instance;
    VkPhysicalDevice physical_device;
    uint32_t api_version; /* the instance's VkApplicationInfo::apiVersion: 1.2 or later */
    VkDevice device;
    /* What `device` was made with. The library uses only the extensions and features that this
     * enables, and reads nothing else of it. */
    const VkDeviceCreateInfo *create_info;
    /* Becomes the own queue, to which oa_plan_create may also submit the tests of oa_vulkan_set_up.
     * Without it, whatever needs the own queue gives OA_ERROR_UNSUPPORTED. */
    oa_vulkan_queue queue;
    const VkAllocationCallbacks *allocation_callbacks; /* for every object that the library makes */
    /* Used by any thread that makes a plan or a converter, but by one at a time. */
    VkPipelineCache pipeline_cache;
    /* The instance has VK_EXT_debug_utils, so calls get labels and objects get names. */
    bool debug_utils;
} oa_vulkan_borrow_desc;
#define OA_VULKAN_BORROW_DESC(...) OA_SIZED(oa_vulkan_borrow_desc, __VA_ARGS__)

/* Like oa_device_open, and submits nothing. `desc` may be NULL, and has no index or validate. */
OA_API oa_status oa_vulkan_borrow(const oa_vulkan_borrow_desc *borrowed, const oa_device_desc *desc,
                                  oa_device **device, oa_error *error);

typedef struct oa_vulkan_set_up_desc {
    uint64_t size;
    oa_vulkan_queue queue;  /* used only during the call; required unless the device has its own */
    oa_dtype compute_dtype; /* the one that plans will use; all by default */
} oa_vulkan_set_up_desc;
#define OA_VULKAN_SET_UP_DESC(...) OA_SIZED(oa_vulkan_set_up_desc, __VA_ARGS__)

/* Learns how the matrix units behave and tests them against known answers, in a few short submits
 * that it waits for. On a device with no own queue, only plans made afterwards can use them. Units
 * that are absent or fail are no error, and a second call repeats nothing. `desc` may be NULL. */
OA_API oa_status oa_vulkan_set_up(oa_device *device, const oa_vulkan_set_up_desc *desc,
                                  oa_error *error);

/* ---- Recording into the application's command buffers ---- */

/* `commands` is of the device's VkDevice, and is recording, outside a render pass, for a queue
 * family with compute. A call to it needs a workspace if its arguments have one. */
OA_API oa_target oa_vulkan_target(VkCommandBuffer commands);

/* `bytes` of `buffer` from `offset`. `buffer_address` is that of the buffer's first byte, and the
 * range starts at a multiple of 16. The buffer's usage includes SHADER_DEVICE_ADDRESS,
 * STORAGE_BUFFER and TRANSFER_DST. */
OA_API oa_workspace oa_vulkan_workspace(VkBuffer buffer, VkDeviceAddress buffer_address,
                                        VkDeviceSize offset, VkDeviceSize bytes);

/* ---- The handles of a device ---- */

/* Unless it is borrowed, the device owns these: destroy what you create from them before closing
 * it. */
typedef struct oa_vulkan_handles {
    uint64_t size;
    PFN_vkGetInstanceProcAddr get_instance_proc_addr;
    VkInstance instance;
    VkPhysicalDevice physical_device;
    VkDevice device;
    /* The own queue, if there is one: use it only while no other thread is in a function that does.
     */
    VkQueue queue;
    uint32_t queue_family;
    uint32_t api_version; /* the core version that may be used */
} oa_vulkan_handles;
#define OA_VULKAN_HANDLES() OA_SIZED(oa_vulkan_handles, )

OA_API oa_status oa_vulkan_get_handles(const oa_device *device, oa_vulkan_handles *handles,
                                       oa_error *error);

/* The buffer's bytes start at offset 0 of the result, whose usage is SHADER_DEVICE_ADDRESS,
 * STORAGE_BUFFER, TRANSFER_SRC and TRANSFER_DST. VK_NULL_HANDLE for NULL, for a buffer of 0 bytes
 * and for another backend's. */
OA_API VkBuffer oa_vulkan_buffer(const oa_buffer *buffer);

/* Compiles the plan's score expression into its device's cache for every shader that any GPU would
 * choose, and not only this one. An exported blob then replaces glslang everywhere. */
OA_API oa_status oa_vulkan_cache_for_any_gpu(const oa_plan *plan, oa_error *error);

#ifdef __cplusplus
}
#endif

#endif
