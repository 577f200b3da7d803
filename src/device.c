#include "backend.h"
#include "choice.h"
#include "descriptor.h"
#include "error.h"

#define QUOTE(text) #text
#define VERSION_TEXT(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

/* What every Vulkan device has, and what the portable kernels are built to fit. */
enum { LEAST_SHARED_BYTES = 16384 };

const char *oa_version(void) {
    return VERSION_TEXT(OA_VERSION_MAJOR, OA_VERSION_MINOR, OA_VERSION_PATCH);
}

const char *oa_backend_name(oa_backend backend) {
    static const char *const names[] = {
        [OA_BACKEND_ANY] = "any",
        [OA_BACKEND_VULKAN] = "vulkan",
        [OA_BACKEND_CUDA] = "cuda",
        [OA_BACKEND_REFERENCE] = "reference",
    };
    return (size_t)backend < sizeof names / sizeof *names ? names[backend] : "unknown";
}

/* In the order that OA_BACKEND_ANY tries them; it stops short of the last. */
static const oa_backend_table *const backends[] = {
#ifdef OA_WITH_CUDA
    &oa_cuda_backend,
#endif
#ifdef OA_WITH_VULKAN
    &oa_vulkan_backend,
#endif
    &oa_reference_backend,
};
enum { BACKEND_COUNT = sizeof backends / sizeof backends[0] };

static void list_kernels(oa_device *device) {
    for (const oa_kernel *const *kernel = device->backend->kernels; *kernel != NULL; kernel++) {
        if (oa_kernel_available(*kernel, device, NULL) == OA_OK) {
            device->kernel_names[device->kernel_count++] = (*kernel)->name;
        }
    }
    if (oa_backend_decodes(device->backend)) {
        device->kernel_names[device->kernel_count++] = OA_DECODE_KERNEL;
    }
}

static oa_status open_on(const oa_backend_table *backend, const oa_device_desc *desc,
                         const void *borrowed, oa_device **opened, oa_error *error) {
    oa_device *device = oa_allocate(&desc->allocator, 1, sizeof *device);
    if (device == NULL) {
        return OA_NO_MEMORY(error, "a device");
    }
    device->backend = backend;
    device->desc = *desc;
    device->desc.backend = backend->id;
    oa_mutex_init(&device->compile_lock);
    oa_mutex_init(&device->queue_lock);
    const oa_status status = backend->open(device, borrowed, error);
    if (status != OA_OK) {
        oa_device_close(device);
        return status;
    }
    if (desc->max_shared_bytes != 0 && desc->max_shared_bytes < device->shared_bytes) {
        device->shared_bytes = desc->max_shared_bytes;
    }
    list_kernels(device);
    *opened = device;
    return OA_OK;
}

static oa_status open_any(const oa_device_desc *desc, oa_device **device, oa_error *error) {
    char reasons[sizeof error->message] = "";
    for (const oa_backend_table *const *backend = backends; *backend != &oa_reference_backend;
         backend++) {
        oa_error reason = {0};
        const oa_status status = open_on(*backend, desc, NULL, device, &reason);
        if (status == OA_OK) {
            return OA_OK;
        }
        if (status == OA_ERROR_OUT_OF_HOST_MEMORY) { /* no reason to settle for another backend */
            return OA_FAIL(error, status, "%s", reason.message);
        }
        oa_append(reasons, sizeof reasons, "; %s: %s", oa_backend_name((*backend)->id),
                  reason.message);
    }
    return OA_FAIL(error, OA_ERROR_NO_DEVICE, "no usable GPU%s",
                   reasons[0] != '\0' ? reasons : ": this build has no GPU backend");
}

static oa_status read_desc(const oa_device_desc *desc, oa_device_desc *own, oa_error *error) {
    *own = (oa_device_desc)OA_DEVICE_DESC(.backend = OA_BACKEND_ANY);
    if (desc != NULL) {
        OA_TRY(oa_descriptor_read(own, sizeof *own, desc, "desc", error));
    }
    if ((unsigned)own->backend > OA_BACKEND_REFERENCE) {
        return OA_INVALID(error, "backend is %d, which is not an oa_backend", (int)own->backend);
    }
    if (own->index < 0) {
        return OA_INVALID(error, "index is %d, which is negative", own->index);
    }
    if (own->max_shared_bytes != 0 && own->max_shared_bytes < LEAST_SHARED_BYTES) {
        return OA_INVALID(error, "max_shared_bytes is %u; the least is %d", own->max_shared_bytes,
                          LEAST_SHARED_BYTES);
    }
    return oa_allocator_check(&own->allocator, error);
}

oa_status oa_device_open_on(const oa_backend_table *backend, const oa_device_desc *desc,
                            const void *borrowed, oa_device **device, oa_error *error) {
    oa_device_desc own;
    OA_TRY(read_desc(desc, &own, error));
    if (own.backend != OA_BACKEND_ANY && own.backend != backend->id) {
        return OA_INVALID(error, "backend is %s, but the borrowed device is %s's",
                          oa_backend_name(own.backend), oa_backend_name(backend->id));
    }
    if (own.index != 0) {
        return OA_INVALID(error, "index is %d, but a borrowed device takes none", own.index);
    }
    return open_on(backend, &own, borrowed, device, error);
}

oa_status oa_device_open(const oa_device_desc *desc, oa_device **device, oa_error *error) {
    OA_REQUIRE(device);
    *device = NULL;
    oa_device_desc own;
    OA_TRY(read_desc(desc, &own, error));
    if (own.backend == OA_BACKEND_ANY) {
        return open_any(&own, device, error);
    }
    for (int i = 0; i < BACKEND_COUNT; i++) {
        if (backends[i]->id == own.backend) {
            return open_on(backends[i], &own, NULL, device, error);
        }
    }
    return OA_FAIL(error, OA_ERROR_NO_DEVICE, "this build of omniattn has no %s backend",
                   oa_backend_name(own.backend));
}

oa_status oa_device_check(const oa_device *device, oa_error *error) {
    if (oa_flag_is_raised(&device->lost)) {
        return OA_FAIL(error, OA_ERROR_DEVICE_LOST,
                       "the device is lost: destroy what was made from it, and close it");
    }
    return OA_OK;
}

oa_status oa_device_get_info(const oa_device *device, oa_device_info *info, oa_error *error) {
    OA_REQUIRE(device);
    const oa_device_info own = {
        .backend = device->backend->id,
        .index = device->desc.index,
        .name = device->name,
        .driver = device->driver,
        .memory_bytes = device->memory_bytes,
        .shared_bytes = device->shared_bytes,
        .is_software = device->is_software,
        .kernel_count = device->kernel_count,
        .kernels = device->kernel_names,
    };
    return oa_descriptor_write(info, &own, sizeof own, "info", error);
}

void oa_device_close(oa_device *device) {
    if (device == NULL) {
        return;
    }
    oa_buffer_destroy(device->queue_workspace);
    while (device->programs != NULL) {
        oa_program *program = device->programs;
        device->programs = program->next;
        device->backend->release_program(device, program);
        oa_score_destroy(program->score);
        oa_release(program);
    }
    oa_cache_clear(&device->cache);
    device->backend->close(device);
    oa_mutex_destroy(&device->compile_lock);
    oa_mutex_destroy(&device->queue_lock);
    oa_release(device);
}
