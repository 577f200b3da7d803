#include "gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fail(const char *what, const char *why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(1);
}

void check_vulkan(VkResult result, const char *call) {
    char why[32];
    if (result < VK_SUCCESS) {
        snprintf(why, sizeof why, "VkResult %d", (int)result);
        fail(call, why);
    }
}

static VKAPI_ATTR VkBool32 VKAPI_CALL count_error(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                                  VkDebugUtilsMessageTypeFlagsEXT types,
                                                  const VkDebugUtilsMessengerCallbackDataEXT *data,
                                                  void *self) {
    (void)severity;
    (void)types;
    fprintf(stderr, "%s\n", data->pMessage);
    ((gpu *)self)->validation_errors++;
    return VK_FALSE;
}

static void create_instance(gpu *self, bool validate) {
    const char *const layer = "VK_LAYER_KHRONOS_validation";
    const char *const extensions[] = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                                      VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME,
                                      VK_EXT_LAYER_SETTINGS_EXTENSION_NAME};
    const VkBool32 on = VK_TRUE;
    const VkLayerSettingEXT setting = {layer, "validate_sync", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1,
                                       &on};
    const VkLayerSettingsCreateInfoEXT settings = {
        .sType = VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
        .settingCount = 1,
        .pSettings = &setting};
    const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .apiVersion = API_VERSION};
    const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pNext = validate ? &settings : NULL,
                                       .flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR,
                                       .pApplicationInfo = &application,
                                       .enabledLayerCount = validate ? 1 : 0,
                                       .ppEnabledLayerNames = &layer,
                                       .enabledExtensionCount = validate ? 3 : 2,
                                       .ppEnabledExtensionNames = extensions};
    VK(volkInitialize());
    VK(vkCreateInstance(&info, NULL, &self->instance));
    volkLoadInstance(self->instance);
    const VkDebugUtilsMessengerCreateInfoEXT messenger = {
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        .pfnUserCallback = count_error,
        .pUserData = self};
    VK(vkCreateDebugUtilsMessengerEXT(self->instance, &messenger, NULL, &self->messenger));
}

/* Takes the first that omniattn can run on. The loader lists the preferred GPU first. */
static oa_vulkan_requirements *choose_physical_device(gpu *self) {
    VkPhysicalDevice candidates[16];
    uint32_t count = sizeof candidates / sizeof(VkPhysicalDevice);
    VK(vkEnumeratePhysicalDevices(self->instance, &count, candidates));
    oa_error error = {.message = "there is none"};
    for (uint32_t i = 0; i < count; i++) {
        const oa_vulkan_requirements_desc desc =
            OA_VULKAN_REQUIREMENTS_DESC(.get_instance_proc_addr = vkGetInstanceProcAddr,
                                        .instance = self->instance,
                                        .physical_device = candidates[i],
                                        .api_version = API_VERSION);
        oa_vulkan_requirements *requirements = NULL;
        if (oa_vulkan_requirements_create(&desc, &requirements, &error) == OA_OK) {
            self->physical_device = candidates[i];
            return requirements;
        }
    }
    fail("no usable GPU", error.message);
    return NULL;
}

static uint32_t compute_family(VkPhysicalDevice physical_device) {
    VkQueueFamilyProperties families[16];
    uint32_t count = sizeof families / sizeof *families;
    vkGetPhysicalDeviceQueueFamilyProperties(physical_device, &count, families);
    for (uint32_t i = 0; i < count; i++) {
        if (families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) {
            return i;
        }
    }
    fail("no usable GPU", "it has no compute queue");
    return 0;
}

/* The engine describes the device that it wants, and omniattn adds to that and then borrows it. */
static void create_device(gpu *self, const gpu_options *options) {
    oa_vulkan_requirements *requirements = choose_physical_device(self);
    self->queue_family = compute_family(self->physical_device);
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = self->queue_family,
                                           .queueCount = 1,
                                           .pQueuePriorities = &priority};
    VkPhysicalDeviceVulkan12Features features = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .timelineSemaphore = VK_TRUE};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &features,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue};
    OA(oa_vulkan_requirements_merge(requirements, &info, &error));
    VK(vkCreateDevice(self->physical_device, &info, NULL, &self->device));
    volkLoadDevice(self->device);
    vkGetDeviceQueue(self->device, self->queue_family, 0, &self->queue);

    const VkPipelineCacheCreateInfo cache = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                             .initialDataSize = options->pipeline_cache_bytes,
                                             .pInitialData = options->pipeline_cache};
    VK(vkCreatePipelineCache(self->device, &cache, NULL, &self->pipeline_cache));

    /* It gets no queue to keep, so it submits only in the set-up call. */
    const oa_vulkan_borrow_desc borrowed =
        OA_VULKAN_BORROW_DESC(.get_instance_proc_addr = vkGetInstanceProcAddr,
                              .instance = self->instance, .physical_device = self->physical_device,
                              .api_version = API_VERSION, .device = self->device,
                              .create_info = &info, .pipeline_cache = self->pipeline_cache,
                              .debug_utils = true);
    OA(oa_vulkan_borrow(&borrowed, &options->attention, &self->attention, &error));
    oa_vulkan_requirements_destroy(requirements);
    const oa_vulkan_set_up_desc set_up =
        OA_VULKAN_SET_UP_DESC(.queue = {self->queue, self->queue_family}, .compute_dtype = OA_F16);
    OA(oa_vulkan_set_up(self->attention, &set_up, &error));
}

static void create_allocator(gpu *self) {
    const VmaVulkanFunctions functions = {.vkGetInstanceProcAddr = vkGetInstanceProcAddr,
                                          .vkGetDeviceProcAddr = vkGetDeviceProcAddr};
    const VmaAllocatorCreateInfo info = {.flags = VMA_ALLOCATOR_CREATE_BUFFER_DEVICE_ADDRESS_BIT,
                                         .physicalDevice = self->physical_device,
                                         .device = self->device,
                                         .pVulkanFunctions = &functions,
                                         .instance = self->instance,
                                         .vulkanApiVersion = API_VERSION};
    VK(vmaCreateAllocator(&info, &self->allocator));
}

static void create_frame(const gpu *self, frame *made) {
    const VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .queueFamilyIndex = self->queue_family};
    VK(vkCreateCommandPool(self->device, &pool, NULL, &made->pool));
    const VkCommandBufferAllocateInfo commands = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = made->pool,
        .commandBufferCount = 1};
    VK(vkAllocateCommandBuffers(self->device, &commands, &made->commands));
    const VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO,
                                     .flags = VK_FENCE_CREATE_SIGNALED_BIT};
    VK(vkCreateFence(self->device, &fence, NULL, &made->done));
}

void gpu_create(gpu *self, const gpu_options *options) {
    memset(self, 0, sizeof *self);
    create_instance(self, options->validate);
    create_device(self, options);
    create_allocator(self);
    for (int i = 0; i < FRAMES_IN_FLIGHT; i++) {
        create_frame(self, &self->frames[i]);
    }
}

void gpu_destroy(gpu *self) {
    oa_device_close(self->attention);
    for (int i = 0; i < FRAMES_IN_FLIGHT; i++) {
        vkDestroyFence(self->device, self->frames[i].done, NULL);
        vkDestroyCommandPool(self->device, self->frames[i].pool, NULL);
    }
    vmaDestroyAllocator(self->allocator);
    vkDestroyPipelineCache(self->device, self->pipeline_cache, NULL);
    vkDestroyDevice(self->device, NULL);
    vkDestroyDebugUtilsMessengerEXT(self->instance, self->messenger, NULL);
    vkDestroyInstance(self->instance, NULL);
}

VkCommandBuffer gpu_begin_frame(const gpu *self, uint32_t slot) {
    const frame *next = &self->frames[slot];
    const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                           .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    VK(vkWaitForFences(self->device, 1, &next->done, VK_TRUE, UINT64_MAX));
    VK(vkResetFences(self->device, 1, &next->done));
    VK(vkResetCommandPool(self->device, next->pool, 0));
    VK(vkBeginCommandBuffer(next->commands, &info));
    return next->commands;
}

void gpu_submit_frame(const gpu *self, uint32_t slot) {
    const frame *ready = &self->frames[slot];
    const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                               .commandBufferCount = 1,
                               .pCommandBuffers = &ready->commands};
    VK(vkEndCommandBuffer(ready->commands));
    VK(vkQueueSubmit(self->queue, 1, &info, ready->done));
}

gpu_buffer gpu_create_buffer(const gpu *self, VkDeviceSize bytes, bool mapped) {
    const VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                     .size = bytes,
                                     .usage = VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                                              VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                              VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    VmaAllocationCreateInfo memory = {.usage = VMA_MEMORY_USAGE_AUTO};
    if (mapped) {
        memory.flags =
            VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT | VMA_ALLOCATION_CREATE_MAPPED_BIT;
        memory.requiredFlags = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    }
    gpu_buffer buffer = {.bytes = bytes};
    VmaAllocationInfo placed;
    VK(vmaCreateBufferWithAlignment(self->allocator, &info, &memory, 16, &buffer.handle,
                                    &buffer.allocation, &placed));
    const VkBufferDeviceAddressInfo address = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, .buffer = buffer.handle};
    buffer.address = vkGetBufferDeviceAddress(self->device, &address);
    buffer.mapped = placed.pMappedData;
    return buffer;
}

void gpu_destroy_buffer(const gpu *self, const gpu_buffer *buffer) {
    vmaDestroyBuffer(self->allocator, buffer->handle, buffer->allocation);
}
