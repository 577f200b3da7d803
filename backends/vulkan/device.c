#include "device.h"

#include "compiler.h"
#include "instance.h"
#include "labels.h"
#include "pipeline.h"
#include "queue.h"
#include "record.h"
#include "writer.h"

oa_status oa_vk_check_backend(const oa_device *device, oa_error *error) {
    OA_REQUIRE(device);
    if (device->backend != &oa_vulkan_backend) {
        return OA_INVALID(error, "the device's backend is %s, not vulkan",
                          oa_backend_name(device->backend->id));
    }
    return OA_OK;
}

oa_status oa_vk_check_on(const oa_vk_device *vk, VkResult result, const char *function,
                         oa_error *error) {
    if (result == VK_ERROR_DEVICE_LOST) {
        oa_flag_raise(vk->lost);
    }
    return oa_vk_check(result, function, error);
}

static oa_status fail_without(oa_vk_need need, const char *remark, oa_error *error) {
    return OA_UNSUPPORTED(error,
                          "the borrowed device's create_info does not enable %s%s; "
                          "oa_vulkan_requirements_merge adds it where the device has it",
                          oa_vk_needs[need].name, remark);
}

oa_status oa_vk_note_enabled(oa_device *device, uint32_t api_version,
                             const VkDeviceCreateInfo *info, oa_error *error) {
    oa_vk_device *vk = oa_vk(device);
    oa_vk_need_set *enabled = &vk->enabled;
    VkPhysicalDeviceProperties properties;
    vk->call.GetPhysicalDeviceProperties(vk->physical, &properties);
    OA_TRY(oa_vk_start_set(api_version, &properties, enabled, error));
    OA_TRY(oa_vk_check_create_info(info, enabled->api_version, error));
    oa_vk_read_enabled(info, enabled);
    for (oa_vk_need need = 0; need < OA_VK_NEED_COUNT; need++) {
        if (oa_vk_needs[need].use == OA_VK_USE_REQUIRED && !enabled->has[need]) {
            return fail_without(need, "", error);
        }
    }
    if (oa_vk_enables(info, OA_VK_MEMORY_MODEL) && !enabled->has[OA_VK_DEVICE_SCOPE]) {
        return fail_without(OA_VK_DEVICE_SCOPE, ", which atomics need beside vulkanMemoryModel",
                            error);
    }
    if (device->desc.no_matrix_units) {
        oa_vk_drop_use(enabled, OA_VK_USE_MATRIX_UNITS);
    }
    if (properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU) {
        oa_vk_drop_use(enabled, OA_VK_USE_SOFTWARE);
    }
    if (device->desc.log == NULL) {
        oa_vk_drop_use(enabled, OA_VK_USE_STATISTICS);
    }
    return OA_OK;
}

oa_status oa_vk_check_enabled(const oa_device *device, const oa_vk_need *needs, oa_error *reason) {
    const oa_vk_device *vk = oa_vk(device);
    for (; vk->is_borrowed && *needs != OA_VK_NOTHING; needs++) {
        const oa_vk_need missing = oa_vk_first_missing(&vk->enabled, *needs);
        if (missing != OA_VK_NOTHING) {
            return fail_without(missing, "", reason);
        }
    }
    return OA_OK;
}

static oa_status take_handles(oa_device *device, const oa_vulkan_borrow_desc *borrowed,
                              oa_error *error) {
    oa_vk_device *vk = oa_vk(device);
    vk->is_borrowed = true;
    if (device->desc.validate) {
        return OA_INVALID(error,
                          "validate is set, but the layers of a borrowed device are the "
                          "application's to turn on");
    }
    vk->get_instance_proc_addr = borrowed->get_instance_proc_addr;
    vk->instance = borrowed->instance;
    vk->physical = borrowed->physical_device;
    vk->handle = borrowed->device;
    vk->own_queue = borrowed->queue;
    vk->pipeline_cache = borrowed->pipeline_cache;
    if (borrowed->allocation_callbacks != NULL) {
        vk->copied_callbacks = *borrowed->allocation_callbacks;
        vk->callbacks = &vk->copied_callbacks;
    }
    OA_TRY(
        oa_vk_load_instance_functions(vk->get_instance_proc_addr, vk->instance, &vk->call, error));
    if (borrowed->debug_utils && !oa_vk_has_label_functions(&vk->call)) {
        return OA_INVALID(error, "debug_utils is set, but the instance lacks VK_EXT_debug_utils");
    }
    vk->has_debug_utils = borrowed->debug_utils;
    return oa_vk_note_enabled(device, borrowed->api_version, borrowed->create_info, error);
}

static oa_status create_layout(oa_vk_device *vk, oa_error *error) {
    const VkPushConstantRange range = {
        .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT,
        .size = oa_vk_uses_writer(&vk->capabilities) ? OA_VK_WRITER_PUSH_BYTES : OA_VK_PUSH_BYTES};
    const VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             .pushConstantRangeCount = 1,
                                             .pPushConstantRanges = &range};
    VkPipelineLayout layout = VK_NULL_HANDLE;
    OA_TRY(OA_VK_CALL(vk, error, CreatePipelineLayout, vk->handle, &info, vk->callbacks, &layout));
    oa_vk_name(vk, VK_OBJECT_TYPE_PIPELINE_LAYOUT, &layout, "layout");
    vk->layout = layout;
    return OA_OK;
}

oa_status oa_vk_open(oa_device *device, const void *origin, oa_error *error) {
    const oa_vk_origin from = origin != NULL ? *(const oa_vk_origin *)origin : (oa_vk_origin){0};
    oa_vk_device *vk = oa_allocate(&device->desc.allocator, 1, sizeof *vk);
    if (vk == NULL) {
        return OA_NO_MEMORY(error, "a Vulkan device");
    }
    device->native = vk;
    device->reserved_workspace_bytes = OA_VK_RESERVED_BYTES;
    vk->allocator = &device->desc.allocator;
    vk->lost = &device->lost;
    vk->get_instance_proc_addr = from.loader;
    oa_mutex_init(&vk->allocation_lock);

    OA_TRY(from.borrowed != NULL ? take_handles(device, from.borrowed, error)
                                 : oa_vk_handles_create(device, &vk->own_queue, error));
    OA_TRY(oa_vk_load_device_functions(vk->handle, &vk->call, error));
    OA_TRY(oa_vk_read_capabilities(device, &vk->enabled, error));
    OA_TRY(create_layout(vk, error));
    OA_TRY(oa_vk_writer_create(device, error));
    return vk->own_queue.handle != VK_NULL_HANDLE ? oa_vk_queue_create(vk, &vk->own_queue, error)
                                                  : OA_OK;
}

void oa_vk_close(oa_device *device) {
    oa_vk_device *vk = oa_vk(device);
    if (vk == NULL) {
        return;
    }
    if (vk->layout != VK_NULL_HANDLE) { /* the first object that is made */
        oa_vk_queue_destroy(vk);
        oa_vk_pipeline_destroy(device, vk->writer);
        vk->call.DestroyPipelineLayout(vk->handle, vk->layout, vk->callbacks);
    }
    if (!vk->is_borrowed) {
        oa_vk_handles_destroy(vk);
    }
    oa_mutex_destroy(&vk->allocation_lock);
    oa_vk_compiler_close(vk);
    oa_release(vk->matrix_state);
    oa_release(vk);
    device->native = NULL;
}
