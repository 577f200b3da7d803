#include "device.h"

#include "compiler.h"
#include "instance.h"
#include "pipeline.h"
#include "queue.h"
#include "record.h"
#include "requirements.h"
#include "writer.h"

oa_status oa_vk_check(VkResult result, const char *function, oa_error *error) {
    static const struct {
        VkResult result;
        oa_status status;
        const char *meaning;
    } known[] = {
        {VK_ERROR_OUT_OF_HOST_MEMORY, OA_ERROR_OUT_OF_HOST_MEMORY, "out of host memory"},
        {VK_ERROR_OUT_OF_DEVICE_MEMORY, OA_ERROR_OUT_OF_DEVICE_MEMORY, "out of device memory"},
        {VK_ERROR_TOO_MANY_OBJECTS, OA_ERROR_OUT_OF_DEVICE_MEMORY, "too many objects"},
        {VK_ERROR_DEVICE_LOST, OA_ERROR_DEVICE_LOST, "the device is lost"},
        {VK_ERROR_INITIALIZATION_FAILED, OA_ERROR_DRIVER, "initialisation failed"},
        {VK_ERROR_MEMORY_MAP_FAILED, OA_ERROR_DRIVER, "memory could not be mapped"},
        {VK_ERROR_EXTENSION_NOT_PRESENT, OA_ERROR_UNSUPPORTED, "an extension is missing"},
        {VK_ERROR_FEATURE_NOT_PRESENT, OA_ERROR_UNSUPPORTED, "a feature is missing"},
    };
    if (result >= VK_SUCCESS) {
        return OA_OK;
    }
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (known[i].result == result) {
            return OA_FAIL(error, known[i].status, "%s: %s (VkResult %d)", function,
                           known[i].meaning, (int)result);
        }
    }
    return OA_FAIL(error, OA_ERROR_DRIVER, "%s failed with VkResult %d", function, (int)result);
}

static void load_device_functions(oa_vk_device *vk) {
#define OA_VK_INSTANCE(name)
#define OA_VK_DEVICE(name) \
    vk->call.name = (PFN_vk##name)vk->call.GetDeviceProcAddr(vk->handle, "vk" #name);
#include "functions.def"
#undef OA_VK_INSTANCE
#undef OA_VK_DEVICE
}

static oa_status create_device(oa_vk_device *vk, const oa_vk_requirements *wanted,
                               oa_error *error) {
    const float priority = 1.0F;
    const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = vk->queue.family,
                                           .queueCount = 1,
                                           .pQueuePriorities = &priority};
    const VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     .pNext = &wanted->core,
                                     .queueCreateInfoCount = 1,
                                     .pQueueCreateInfos = &queue,
                                     .enabledExtensionCount = wanted->extensions.count,
                                     .ppEnabledExtensionNames = wanted->extensions.names};
    VkDevice handle = VK_NULL_HANDLE;
    OA_TRY(oa_vk_check(vk->call.CreateDevice(vk->physical, &info, NULL, &handle), "vkCreateDevice",
                       error));
    vk->handle = handle;
    load_device_functions(vk);
    return OA_OK;
}

static oa_status create_layout(oa_vk_device *vk, oa_error *error) {
    const VkPushConstantRange range = {
        .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT,
        .size = oa_vk_uses_writer(&vk->capabilities) ? OA_VK_WRITER_PUSH_BYTES : OA_VK_PUSH_BYTES};
    const VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             .pushConstantRangeCount = 1,
                                             .pPushConstantRanges = &range};
    VkPipelineLayout layout = VK_NULL_HANDLE;
    OA_TRY(oa_vk_check(vk->call.CreatePipelineLayout(vk->handle, &info, NULL, &layout),
                       "vkCreatePipelineLayout", error));
    vk->layout = layout;
    return OA_OK;
}

oa_status oa_vk_open(oa_device *device, const void *borrowed, oa_error *error) {
    (void)borrowed;
    oa_vk_device *vk = oa_allocate(&device->desc.allocator, 1, sizeof *vk);
    if (vk == NULL) {
        return OA_NO_MEMORY(error, "a Vulkan device");
    }
    device->native = vk;
    vk->allocator = &device->desc.allocator;
    device->reserved_workspace_bytes = OA_VK_RESERVED_BYTES;
    oa_mutex_init(&vk->allocation_lock);

    oa_vk_requirements wanted;
    OA_TRY(oa_vk_instance_create(device, error));
    OA_TRY(oa_vk_find_requirements(device, &wanted, error));
    OA_TRY(oa_vk_read_capabilities(device, &wanted, error));
    OA_TRY(oa_vk_queue_choose_family(device, error));
    OA_TRY(create_device(vk, &wanted, error));
    OA_TRY(create_layout(vk, error));
    OA_TRY(oa_vk_writer_create(device, error));
    return oa_vk_queue_create(vk, error);
}

void oa_vk_close(oa_device *device) {
    oa_vk_device *vk = oa_vk(device);
    if (vk == NULL) {
        return;
    }
    if (vk->handle != VK_NULL_HANDLE) {
        oa_vk_queue_destroy(vk);
        oa_vk_pipeline_destroy(device, vk->writer);
        vk->call.DestroyPipelineLayout(vk->handle, vk->layout, NULL);
        vk->call.DestroyDevice(vk->handle, NULL);
    }
    oa_vk_instance_destroy(vk);
    oa_mutex_destroy(&vk->allocation_lock);
    oa_vk_compiler_close(vk);
    oa_release(vk->matrix_state);
    oa_release(vk);
    device->native = NULL;
}
