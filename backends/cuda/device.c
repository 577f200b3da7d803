/* Opening a device, its memory, and the backend's table. */
#include "device.h"

#include <inttypes.h>
#include <stdio.h>

#include "descriptor.h"
#include "error.h"
#include "kernel.h"
#include "launch.h"
#include "omniattn/cuda.h"

oa_status oa_cuda_enter(const oa_cuda_device *cuda, oa_error *error) {
    return OA_CU(&cuda->driver, cuCtxPushCurrent, cuda->context);
}

void oa_cuda_leave(const oa_cuda_device *cuda) {
    oa_cu_handle popped = NULL;
    cuda->driver.cuCtxPopCurrent(&popped);
}

static oa_status describe(oa_device *device, oa_error *error) {
    oa_cuda_device *cuda = oa_cuda(device);
    const oa_cu_driver *driver = &cuda->driver;
    int major = 0;
    int minor = 0;
    int cache_bytes = 0;
    int shared_bytes = 0;
    int has_watchdog = 0;
    const struct {
        int attribute;
        int *value;
    } wanted[] = {
        {OA_CU_DEVICE_HAS_WATCHDOG, &has_watchdog},
        {OA_CU_DEVICE_MAJOR, &major},
        {OA_CU_DEVICE_MINOR, &minor},
        {OA_CU_DEVICE_L2_BYTES, &cache_bytes},
        {OA_CU_DEVICE_SHARED_BYTES_OPT_IN, &shared_bytes},
        {OA_CU_DEVICE_MULTIPROCESSORS, &cuda->multiprocessors},
    };
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
        OA_TRY(OA_CU(driver, cuDeviceGetAttribute, wanted[i].value, wanted[i].attribute,
                     cuda->ordinal));
    }
    size_t memory_bytes = 0;
    OA_TRY(OA_CU(driver, cuDeviceTotalMem, &memory_bytes, cuda->ordinal));
    OA_TRY(OA_CU(driver, cuDeviceGetName, device->name, sizeof device->name, cuda->ordinal));
    cuda->architecture = 10 * major + minor;
    device->memory_bytes = memory_bytes;
    device->cache_bytes = (uint64_t)cache_bytes;
    device->shared_bytes = (uint32_t)shared_bytes;
    device->safe_submit_flops =
        has_watchdog ? OA_SAFE_FLOPS_OF_A_PROCESSOR * (uint64_t)cuda->multiprocessors : 0;
    device->driver_version = (uint32_t)driver->version;
    device->cache.target = (uint32_t)cuda->architecture;
    char compiler[32] = "no NVRTC";
    if (!device->desc.cached_only) {
        cuda->nvrtc.allocator = &device->desc.allocator;
        OA_TRY(oa_nvrtc_open(&cuda->nvrtc, driver->version / 1000, error));
        snprintf(compiler, sizeof compiler, "NVRTC %d.%d", cuda->nvrtc.major, cuda->nvrtc.minor);
    }
    snprintf(device->driver, sizeof device->driver, "CUDA %d.%d, %s, sm_%d", driver->version / 1000,
             driver->version % 1000 / 10, compiler, cuda->architecture);
    const int least_architecture = cuda->nvrtc.major >= 13 ? 75 : 70;
    if (cuda->architecture < least_architecture) {
        return OA_UNSUPPORTED(error, "%s is sm_%d, but with %s the least is sm_%d", device->name,
                              cuda->architecture, compiler, least_architecture);
    }
    return OA_OK;
}

static oa_status retain_primary_context(oa_device *device, oa_error *error) {
    oa_cuda_device *cuda = oa_cuda(device);
    const oa_cu_driver *driver = &cuda->driver;
    int count = 0;
    OA_TRY(OA_CU(driver, cuDeviceGetCount, &count));
    if (device->desc.index >= count) {
        return OA_FAIL(error, OA_ERROR_NO_DEVICE, "index is %d, but CUDA has %d device%s",
                       device->desc.index, count, count == 1 ? "" : "s");
    }
    OA_TRY(OA_CU(driver, cuDeviceGet, &cuda->ordinal, device->desc.index));
    OA_TRY(describe(device, error));
    return OA_CU(driver, cuDevicePrimaryCtxRetain, &cuda->context, cuda->ordinal);
}

/* In the borrowed context. */
static oa_status check_borrowed(oa_cuda_device *cuda, oa_error *error) {
    OA_TRY(OA_CU(&cuda->driver, cuCtxGetDevice, &cuda->ordinal));
    oa_cu_handle owner = cuda->context;
    if (cuda->stream != NULL) {
        OA_TRY(OA_CU(&cuda->driver, cuStreamGetCtx, cuda->stream, &owner));
    }
    return owner == cuda->context ? OA_OK : OA_INVALID(error, "stream belongs to another context");
}

static oa_status borrow_context(oa_device *device, const oa_cuda_borrow_desc *borrowed,
                                oa_error *error) {
    oa_cuda_device *cuda = oa_cuda(device);
    cuda->is_borrowed = true;
    cuda->context = borrowed->context;
    cuda->stream = borrowed->stream;
    if (cuda->context == NULL) {
        OA_TRY(OA_CU(&cuda->driver, cuCtxGetCurrent, &cuda->context));
    }
    if (cuda->context == NULL) {
        return OA_INVALID(error, "context is NULL, and this thread has no current one");
    }
    OA_TRY(oa_cuda_enter(cuda, error));
    const oa_status status = check_borrowed(cuda, error);
    oa_cuda_leave(cuda);
    OA_TRY(status);
    device->desc.index = cuda->ordinal;
    return describe(device, error);
}

static oa_status create_queue(oa_cuda_device *cuda, oa_error *error) {
    OA_TRY(OA_CU(&cuda->driver, cuStreamCreate, &cuda->private_stream, OA_CU_STREAM_NON_BLOCKING));
    cuda->stream = cuda->stream != NULL ? cuda->stream : cuda->private_stream;
    OA_TRY(OA_CU(&cuda->driver, cuEventCreate, &cuda->started, 0));
    return OA_CU(&cuda->driver, cuEventCreate, &cuda->finished, 0);
}

static oa_status open_device(oa_device *device, const void *borrowed, oa_error *error) {
    oa_cuda_device *cuda = oa_allocate(&device->desc.allocator, 1, sizeof *cuda);
    if (cuda == NULL) {
        return OA_NO_MEMORY(error, "a device");
    }
    device->native = cuda;
    OA_TRY(oa_cu_driver_open(&cuda->driver, error));
    OA_TRY(borrowed != NULL ? borrow_context(device, borrowed, error)
                            : retain_primary_context(device, error));
    OA_TRY(oa_cuda_enter(cuda, error));
    const oa_status status = create_queue(cuda, error);
    oa_cuda_leave(cuda);
    return status;
}

oa_status oa_cuda_borrow(const oa_cuda_borrow_desc *borrowed, const oa_device_desc *desc,
                         oa_device **device, oa_error *error) {
    OA_REQUIRE(device);
    *device = NULL;
    oa_cuda_borrow_desc own;
    OA_TRY(oa_descriptor_read(&own, sizeof own, borrowed, "borrowed", error));
    return oa_device_open_on(&oa_cuda_backend, desc, &own, device, error);
}

static void destroy_queue(const oa_cuda_device *cuda) {
    if (cuda->private_stream != NULL) {
        cuda->driver.cuStreamDestroy(cuda->private_stream);
    }
    if (cuda->started != NULL) {
        cuda->driver.cuEventDestroy(cuda->started);
    }
    if (cuda->finished != NULL) {
        cuda->driver.cuEventDestroy(cuda->finished);
    }
}

static void close_device(oa_device *device) {
    oa_cuda_device *cuda = oa_cuda(device);
    if (cuda == NULL) {
        return;
    }
    if (cuda->context != NULL && oa_cuda_enter(cuda, NULL) == OA_OK) {
        destroy_queue(cuda);
        oa_cuda_leave(cuda);
    }
    if (cuda->context != NULL && !cuda->is_borrowed) {
        cuda->driver.cuDevicePrimaryCtxRelease(cuda->ordinal);
    }
    oa_nvrtc_close(&cuda->nvrtc);
    oa_cu_driver_close(&cuda->driver);
    oa_release(cuda);
}

static oa_status allocate(oa_buffer *buffer, oa_error *error) {
    const oa_cuda_device *cuda = oa_cuda(buffer->device);
    OA_TRY(oa_cuda_enter(cuda, error));
    const oa_status status =
        OA_CU(&cuda->driver, cuMemAlloc, &buffer->memory.address, (size_t)buffer->memory.bytes);
    oa_cuda_leave(cuda);
    if (status == OA_ERROR_OUT_OF_DEVICE_MEMORY) {
        return OA_FAIL(error, status, "out of device memory for a buffer of %" PRIu64 " bytes",
                       buffer->memory.bytes);
    }
    return status;
}

static void release_buffer(oa_buffer *buffer) {
    const oa_cuda_device *cuda = oa_cuda(buffer->device);
    if (oa_cuda_enter(cuda, NULL) == OA_OK) {
        cuda->driver.cuMemFree(buffer->memory.address);
        oa_cuda_leave(cuda);
    }
}

static oa_status finish_copy(const oa_cuda_device *cuda, oa_status status, oa_error *error) {
    if (status == OA_OK) {
        status = OA_CU(&cuda->driver, cuStreamSynchronize, cuda->stream);
    }
    oa_cuda_leave(cuda);
    return status;
}

static oa_status upload(oa_buffer *buffer, uint64_t offset, const void *from, size_t bytes,
                        oa_error *error) {
    const oa_cuda_device *cuda = oa_cuda(buffer->device);
    OA_TRY(oa_cuda_enter(cuda, error));
    const uint64_t to = buffer->memory.address + offset;
    return finish_copy(cuda, OA_CU(&cuda->driver, cuMemcpyHtoDAsync, to, from, bytes, cuda->stream),
                       error);
}

static oa_status download(const oa_buffer *buffer, uint64_t offset, void *to, size_t bytes,
                          oa_error *error) {
    const oa_cuda_device *cuda = oa_cuda(buffer->device);
    OA_TRY(oa_cuda_enter(cuda, error));
    const uint64_t from = buffer->memory.address + offset;
    return finish_copy(cuda, OA_CU(&cuda->driver, cuMemcpyDtoHAsync, to, from, bytes, cuda->stream),
                       error);
}

static const oa_kernel *const kernels[] = {&oa_cuda_blackwell.base, &oa_cuda_hopper.base,
                                           &oa_cuda_mma.base, &oa_cuda_portable.base, NULL};
static const oa_kernel *const backward_kernels[] = {&oa_cuda_hopper_backward.base,
                                                    &oa_cuda_mma_backward.base,
                                                    &oa_cuda_portable_backward.base, NULL};

const oa_backend_table oa_cuda_backend = {
    .id = OA_BACKEND_CUDA,
    .native_target = OA_TARGET_CUDA_STREAM,
    .cache_kind = OA_CACHE_CUBIN,
    .kernels = kernels,
    .backward_kernels = backward_kernels,
    .utility = &oa_cuda_utility.base,
    .open = open_device,
    .close = close_device,
    .release_program = oa_cuda_release_program,
    .allocate = allocate,
    .release_buffer = release_buffer,
    .upload = upload,
    .download = download,
    .submit = oa_cuda_submit,
    .record = oa_cuda_record,
};
