/* Vulkan handles in and out of omniattn. A build without the Vulkan backend lacks these functions.
 *
 * A call that goes to a command buffer:
 * - needs one of the device's VkDevice that is recording, outside a render pass, for a queue family
 *   with compute, and needs a workspace if its arguments have one;
 * - leaves its own compute pipeline and push constants bound, and touches no other state;
 * - waits for all earlier compute shaders and transfers on the queue, and sees their writes;
 * - is waited for by all later compute shaders and transfers, which see its results.
 * Any other producer or consumer (graphics, indirect commands, the host, another queue) needs the
 * application's own barrier. To it a call is VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT with shader reads
 * and writes, and for the workspace also VK_PIPELINE_STAGE_TRANSFER_BIT with transfer writes.
 *
 * The arguments are copied into the command buffer, so it may be submitted any number of times
 * while the device and the memory that it names exist.
 */
#ifndef OMNIATTN_VULKAN_H
#define OMNIATTN_VULKAN_H

#include <vulkan/vulkan_core.h>

#include "omniattn/omniattn.h"

#ifdef __cplusplus
extern "C" {
#endif

OA_API oa_target oa_vulkan_target(VkCommandBuffer commands);

/* `bytes` of `buffer` from `offset`. `buffer_address` is that of the buffer's first byte, and the
 * range starts at a multiple of 16. The buffer's usage includes SHADER_DEVICE_ADDRESS,
 * STORAGE_BUFFER and TRANSFER_DST. */
OA_API oa_workspace oa_vulkan_workspace(VkBuffer buffer, VkDeviceAddress buffer_address,
                                        VkDeviceSize offset, VkDeviceSize bytes);

/* The device owns these. Destroy what you create from them before closing it. */
typedef struct oa_vulkan_handles {
    uint64_t size;
    PFN_vkGetInstanceProcAddr get_instance_proc_addr;
    VkInstance instance;
    VkPhysicalDevice physical_device;
    VkDevice device;
    /* The own queue: use it only while no other thread is in a function that does. */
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

#ifdef __cplusplus
}
#endif

#endif
