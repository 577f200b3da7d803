/* Opening a device on the application's VkDevice, and testing it on the application's queue. */
#include "descriptor.h"
#include "matrix.h"
#include "queue.h"

static oa_status check_queue(const oa_vulkan_queue *queue, oa_error *error) {
    if ((queue->lock == NULL) != (queue->unlock == NULL)) {
        return OA_INVALID(error, "queue.%s is NULL, but the other function is given",
                          queue->lock == NULL ? "lock" : "unlock");
    }
    if (queue->handle == VK_NULL_HANDLE && (queue->family != 0 || queue->lock != NULL)) {
        return OA_INVALID(error, "queue.handle is NULL, but the queue's other fields are given");
    }
    return OA_OK;
}

static oa_status check_borrowed(const oa_vulkan_borrow_desc *borrowed, oa_error *error) {
    OA_TRY(oa_vk_check_handles(borrowed->get_instance_proc_addr, borrowed->instance,
                               borrowed->physical_device, error));
    OA_REQUIRE(borrowed->device);
    OA_REQUIRE(borrowed->create_info);
    const VkAllocationCallbacks *callbacks = borrowed->allocation_callbacks;
    if (callbacks != NULL && (callbacks->pfnAllocation == NULL ||
                              callbacks->pfnReallocation == NULL || callbacks->pfnFree == NULL)) {
        return OA_INVALID(error,
                          "allocation_callbacks needs pfnAllocation, pfnReallocation and pfnFree");
    }
    return check_queue(&borrowed->queue, error);
}

oa_status oa_vulkan_borrow(const oa_vulkan_borrow_desc *borrowed, const oa_device_desc *desc,
                           oa_device **device, oa_error *error) {
    OA_REQUIRE(device);
    *device = NULL;
    oa_vulkan_borrow_desc own;
    OA_TRY(oa_descriptor_read(&own, sizeof own, borrowed, "borrowed", error));
    OA_TRY(check_borrowed(&own, error));
    const oa_vk_origin origin = {.borrowed = &own};
    return oa_device_open_on(&oa_vulkan_backend, desc, &origin, device, error);
}

static oa_status run_tests(oa_device *device, oa_dtype only, oa_error *error) {
    static const oa_dtype dtypes[] = {OA_F16, OA_BF16};
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        if (only == OA_DTYPE_NONE || only == dtypes[i]) {
            OA_TRY(oa_matrix_set_up(device, dtypes[i], error));
        }
    }
    return OA_OK;
}

/* The queue is the own one for the length of the tests, and what was made for it goes with it. */
static oa_status run_tests_on(oa_device *device, const oa_vulkan_set_up_desc *desc,
                              oa_error *error) {
    oa_mutex_lock(&device->queue_lock);
    oa_status status = oa_vk_queue_create(oa_vk(device), &desc->queue, error);
    oa_mutex_unlock(&device->queue_lock);
    if (status == OA_OK) {
        status = run_tests(device, desc->compute_dtype, error);
    }
    oa_mutex_lock(&device->queue_lock);
    oa_vk_queue_destroy(oa_vk(device));
    oa_buffer_destroy(device->queue_workspace);
    device->queue_workspace = NULL;
    oa_mutex_unlock(&device->queue_lock);
    return status;
}

static oa_status check_set_up(const oa_vulkan_set_up_desc *desc, VkQueue own_queue,
                              oa_error *error) {
    const oa_dtype dtype = desc->compute_dtype;
    if (dtype != OA_DTYPE_NONE && dtype != OA_F32 && dtype != OA_F16 && dtype != OA_BF16) {
        return OA_INVALID(error, "compute_dtype is %s, not f32, f16 or bf16", oa_dtype_name(dtype));
    }
    OA_TRY(check_queue(&desc->queue, error));
    VkQueue given = desc->queue.handle;
    if (own_queue == VK_NULL_HANDLE && given == VK_NULL_HANDLE) {
        return OA_INVALID(error, "queue.handle is NULL, and the device has no own queue");
    }
    if (own_queue != VK_NULL_HANDLE && given != VK_NULL_HANDLE && given != own_queue) {
        return OA_INVALID(error, "queue.handle is not the device's own queue, so leave it out");
    }
    return OA_OK;
}

oa_status oa_vulkan_set_up(oa_device *device, const oa_vulkan_set_up_desc *desc, oa_error *error) {
    OA_TRY(oa_vk_check_backend(device, error));
    oa_vulkan_set_up_desc own = {0};
    if (desc != NULL) {
        OA_TRY(oa_descriptor_read(&own, sizeof own, desc, "desc", error));
    }
    VkQueue own_queue = oa_vk(device)->own_queue.handle;
    OA_TRY(check_set_up(&own, own_queue, error));
    OA_TRY(oa_device_check(device, error));
    oa_mutex_lock(&device->compile_lock);
    const oa_status status = own_queue != VK_NULL_HANDLE
                                 ? run_tests(device, own.compute_dtype, error)
                                 : run_tests_on(device, &own, error);
    oa_mutex_unlock(&device->compile_lock);
    return status;
}
