/* What an engine has before it meets omniattn: a device, memory, and frames in flight. */
#ifndef ENGINE_GPU_H
#define ENGINE_GPU_H

/* clang-format off */
#include <volk.h> /* before any other Vulkan header */
#include <omniattn/vulkan.h>
#include <vk_mem_alloc.h>
/* clang-format on */

enum { FRAMES_IN_FLIGHT = 3, API_VERSION = VK_API_VERSION_1_2 };

/* An example may give up at the first failure. OA's call ends in `&error`. */
void fail(const char *what, const char *why);
void check_vulkan(VkResult result, const char *call);
#define VK(call) check_vulkan((call), #call)
#define OA(call)                        \
    do {                                \
        oa_error error;                 \
        if ((call) != OA_OK) {          \
            fail(#call, error.message); \
        }                               \
    } while (0)

typedef struct frame {
    VkCommandPool pool;
    VkCommandBuffer commands;
    VkFence done;
} frame;

typedef struct gpu {
    VkInstance instance;
    VkDebugUtilsMessengerEXT messenger;
    int validation_errors;
    VkPhysicalDevice physical_device;
    VkDevice device;
    VkQueue queue;
    uint32_t queue_family;
    VmaAllocator allocator;
    VkPipelineCache pipeline_cache;
    frame frames[FRAMES_IN_FLIGHT];
    oa_device *attention; /* borrows the above */
} gpu;

typedef struct gpu_options {
    bool validate;
    const void *pipeline_cache; /* an earlier run's */
    size_t pipeline_cache_bytes;
    oa_device_desc attention;
} gpu_options;

void gpu_create(gpu *self, const gpu_options *options);
void gpu_destroy(gpu *self);

/* Waits for the frame that last had this slot, and begins its command buffer again. */
VkCommandBuffer gpu_begin_frame(const gpu *self, uint32_t slot);
void gpu_submit_frame(const gpu *self, uint32_t slot);

typedef struct gpu_buffer {
    VkBuffer handle;
    VmaAllocation allocation;
    VkDeviceAddress address;
    VkDeviceSize bytes;
    void *mapped; /* coherent */
} gpu_buffer;

gpu_buffer gpu_create_buffer(const gpu *self, VkDeviceSize bytes, bool mapped);
void gpu_destroy_buffer(const gpu *self, const gpu_buffer *buffer);

#endif
