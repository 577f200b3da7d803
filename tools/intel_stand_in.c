/* Stands in for Intel's kernel driver, so that Mesa's Vulkan driver opens a chip that is not there.
 * Every request succeeds and nothing executes. mesa-chip builds and preloads it, and names the chip
 * by its PCI device id in OMNIATTN_INTEL_DEVICE. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <i915_drm.h>
#include <linux/dma-buf.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xf86drm.h>

enum { SUBSLICES = 8, UNITS_PER_SUBSLICE = 16, CLOCK_HZ = 19200000, MAP_BY_OFFSET_VERSION = 4 };

/* Mapping any part of it gives fresh memory, which is all that a buffer needs here. */
static char node[] = "/dev/zero";

/* ---- libdrm's list of devices ---- */

static drmDevicePtr the_device(void) {
    static char *nodes[DRM_NODE_MAX] = {node, node, node};
    static drmPciBusInfo place = {.dev = 2};
    static drmPciDeviceInfo identity = {.vendor_id = 0x8086, .revision_id = 8};
    static drmDevice device = {.nodes = nodes,
                               .available_nodes = 1 << DRM_NODE_RENDER,
                               .bustype = DRM_BUS_PCI,
                               .businfo.pci = &place,
                               .deviceinfo.pci = &identity};
    const char *id = getenv("OMNIATTN_INTEL_DEVICE");
    identity.device_id = id != NULL ? (uint16_t)strtoul(id, NULL, 16) : 0;
    return &device;
}

int drmGetDevices2(uint32_t flags, drmDevicePtr devices[], int max_devices) {
    (void)flags;
    if (devices != NULL && max_devices > 0) {
        devices[0] = the_device();
    }
    return 1;
}

int drmGetDevice2(int fd, uint32_t flags, drmDevicePtr *device) {
    (void)fd;
    (void)flags;
    *device = the_device();
    return 0;
}

void drmFreeDevice(drmDevicePtr *device) { *device = NULL; }

void drmFreeDevices(drmDevicePtr devices[], int count) {
    (void)devices;
    (void)count;
}

drmVersionPtr drmGetVersion(int fd) {
    static char name[] = "i915";
    static drmVersion version = {.version_major = 1, .name_len = sizeof name - 1, .name = name};
    (void)fd;
    return &version;
}

void drmFreeVersion(drmVersionPtr version) { (void)version; }

/* ---- Queries. Each is asked first for its size, and then for its answer. ---- */

static void answer(struct drm_i915_query_item *item, const void *head, size_t head_bytes,
                   const void *entries, size_t entry_bytes) {
    if ((size_t)item->length >= head_bytes + entry_bytes) {
        char *to = (char *)(uintptr_t)item->data_ptr;
        memcpy(to, head, head_bytes);
        memcpy(to + head_bytes, entries, entry_bytes);
    }
    item->length = (int32_t)(head_bytes + entry_bytes);
}

/* One slice in which everything is present. The compiler does not depend on a chip's size. */
static void answer_topology(struct drm_i915_query_item *item) {
    const struct drm_i915_query_topology_info head = {.max_slices = 1,
                                                      .max_subslices = SUBSLICES,
                                                      .max_eus_per_subslice = UNITS_PER_SUBSLICE,
                                                      .subslice_offset = 1,
                                                      .subslice_stride = 1,
                                                      .eu_offset = 2,
                                                      .eu_stride = UNITS_PER_SUBSLICE / 8};
    uint8_t masks[2 + SUBSLICES * UNITS_PER_SUBSLICE / 8];
    memset(masks, 0xff, sizeof masks);
    masks[0] = 1;
    answer(item, &head, sizeof head, masks, sizeof masks);
}

static void answer_memory(struct drm_i915_query_item *item) {
    const uint64_t bytes = 8ULL << 30;
    const struct drm_i915_query_memory_regions head = {.num_regions = 2};
    const struct drm_i915_memory_region_info regions[] = {
        {.region = {I915_MEMORY_CLASS_SYSTEM, 0}, .probed_size = bytes, .unallocated_size = bytes},
        {.region = {I915_MEMORY_CLASS_DEVICE, 0}, .probed_size = bytes, .unallocated_size = bytes}};
    answer(item, &head, sizeof head, regions, sizeof regions);
}

static void answer_engines(struct drm_i915_query_item *item) {
    const struct drm_i915_query_engine_info head = {.num_engines = 1};
    const struct drm_i915_engine_info engine = {.engine = {I915_ENGINE_CLASS_RENDER, 0}};
    answer(item, &head, sizeof head, &engine, sizeof engine);
}

static void answer_queries(const struct drm_i915_query *query) {
    struct drm_i915_query_item *items = (void *)(uintptr_t)query->items_ptr;
    for (struct drm_i915_query_item *item = items; item < items + query->num_items; item++) {
        switch (item->query_id) {
            case DRM_I915_QUERY_TOPOLOGY_INFO:
            case DRM_I915_QUERY_GEOMETRY_SUBSLICES:
                answer_topology(item);
                break;
            case DRM_I915_QUERY_MEMORY_REGIONS:
                answer_memory(item);
                break;
            case DRM_I915_QUERY_ENGINE_INFO:
                answer_engines(item);
                break;
            default:
                item->length = -EINVAL;
        }
    }
}

/* ---- Requests ---- */

/* The rest ask whether the kernel has some feature. */
static int parameter(int name) {
    switch (name) {
        case I915_PARAM_CS_TIMESTAMP_FREQUENCY:
            return CLOCK_HZ;
        case I915_PARAM_MMAP_GTT_VERSION:
            return MAP_BY_OFFSET_VERSION;
        case I915_PARAM_REVISION:
            return the_device()->deviceinfo.pci->revision_id;
        case I915_PARAM_PERF_REVISION:
            return 0;
        default:
            return 1;
    }
}

static uint32_t new_handle(void) {
    static atomic_uint last;
    return ++last;
}

/* Requests that only the GPU would notice need no answer. */
static void serve(unsigned int request, void *argument) {
    switch (request) {
        case DRM_IOCTL_GET_CAP:
            ((struct drm_get_cap *)argument)->value = 1;
            break;
        case DRM_IOCTL_SYNCOBJ_CREATE:
            ((struct drm_syncobj_create *)argument)->handle = new_handle();
            break;
        case DRM_IOCTL_I915_GEM_CREATE:
        case DRM_IOCTL_I915_GEM_CREATE_EXT: /* which starts with the same fields */
            ((struct drm_i915_gem_create *)argument)->handle = new_handle();
            break;
        case DRM_IOCTL_PRIME_HANDLE_TO_FD:
            ((struct drm_prime_handle *)argument)->fd = open(node, O_RDWR | O_CLOEXEC);
            break;
        case DMA_BUF_IOCTL_EXPORT_SYNC_FILE:
            ((struct dma_buf_export_sync_file *)argument)->fd = open(node, O_RDWR | O_CLOEXEC);
            break;
        case DRM_IOCTL_I915_GETPARAM: {
            const struct drm_i915_getparam *asked = argument;
            *asked->value = parameter(asked->param);
            break;
        }
        case DRM_IOCTL_I915_GEM_CONTEXT_GETPARAM: {
            struct drm_i915_gem_context_param *asked = argument;
            asked->value = asked->param == I915_CONTEXT_PARAM_GTT_SIZE ? 1ULL << 48 : 0;
            break;
        }
        case DRM_IOCTL_I915_QUERY:
            answer_queries(argument);
            break;
        default:
            break;
    }
}

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) != DRM_IOCTL_BASE && _IOC_TYPE(request) != DMA_BUF_BASE) {
        return (int)syscall(SYS_ioctl, fd, request, argument);
    }
    serve((unsigned int)request, argument);
    return 0;
}
