/* The reference device: host memory, and one kernel that runs on the calling thread. */
#include <stdio.h>
#include <string.h>

#include "backend.h"
#include "backward.h"
#include "error.h"
#include "forward.h"
#include "tensor.h"
#include "utility.h"

enum { BUFFER_ALIGNMENT = 16, MOST_ROWS = 256, FEWEST_KEYS = 16, MOST_KEYS = 1 << 14 };

/* The tile's rows share one conversion of K and V. Its width has no effect. */
static oa_status configure(const oa_device *device, const oa_problem *problem,
                           oa_settings *settings, oa_error *reason) {
    (void)device;
    const int32_t block_q = problem->structure.mask_block_q;
    const bool small_block = block_q != 0 && block_q < MOST_ROWS;
    oa_setting_default(settings, OA_TILE_Q, small_block ? block_q : MOST_ROWS);
    oa_setting_default(settings, OA_TILE_KV,
                       problem->structure.backward == OA_KEY_GRADIENTS ? MOST_KEYS : FEWEST_KEYS);
    if (settings->value[OA_TILE_Q] < 1 || settings->value[OA_TILE_KV] < 1) {
        return OA_UNSUPPORTED(reason, "tile_q is %d and tile_kv is %d, but both must be at least 1",
                              settings->value[OA_TILE_Q], settings->value[OA_TILE_KV]);
    }
    return OA_OK;
}

static oa_status compile(oa_device *device, oa_program *program, oa_error *error) {
    (void)device;
    (void)error;
    program->native = NULL;
    program->resident_groups = 0;
    return OA_OK;
}

static void release_program(oa_device *device, oa_program *program) {
    (void)device;
    (void)program;
}

static oa_status open_device(oa_device *device, const void *borrowed, oa_error *error) {
    (void)borrowed;
    if (device->desc.index != 0) {
        return OA_FAIL(error, OA_ERROR_NO_DEVICE, "index is %d, but the only reference device is 0",
                       device->desc.index);
    }
    (void)snprintf(device->name, sizeof device->name, "f64 on the host");
    (void)snprintf(device->driver, sizeof device->driver, "omniattn %s", oa_version());
    device->is_software = true;
    return OA_OK;
}

static void close_device(oa_device *device) { (void)device; }

static oa_status allocate(oa_buffer *buffer, oa_error *error) {
    const uint64_t bytes = buffer->memory.bytes;
    const size_t malloc_alignment = 2 * sizeof(void *); /* MSVC's C has no name for it */
    const size_t slack = malloc_alignment < BUFFER_ALIGNMENT ? BUFFER_ALIGNMENT - 1 : 0;
    buffer->native =
        bytes <= PTRDIFF_MAX - slack
            ? oa_allocate_unzeroed(&buffer->device->desc.allocator, (size_t)bytes + slack)
            : NULL;
    if (buffer->native == NULL) {
        return OA_FAIL(error, OA_ERROR_OUT_OF_DEVICE_MEMORY,
                       "the host cannot allocate a buffer of %llu bytes",
                       (unsigned long long)bytes);
    }
    buffer->memory.address = ((uintptr_t)buffer->native + slack) & ~(uintptr_t)slack;
    return OA_OK;
}

static void release_buffer(oa_buffer *buffer) { oa_release(buffer->native); }

static oa_status upload(oa_buffer *buffer, uint64_t offset, const void *from, size_t bytes,
                        oa_error *error) {
    (void)error;
    memcpy(oa_host_pointer(buffer->memory.address + offset), from, bytes);
    return OA_OK;
}

static oa_status download(const oa_buffer *buffer, uint64_t offset, void *to, size_t bytes,
                          oa_error *error) {
    (void)error;
    memcpy(to, oa_host_pointer(buffer->memory.address + offset), bytes);
    return OA_OK;
}

static void run_utility(const oa_dispatch *dispatch) {
    switch (dispatch->program->settings.value[OA_UTILITY]) {
        case OA_SCHEDULE:
            oa_reference_schedule(&dispatch->schedule_arguments);
            break;
        case OA_KV_APPEND:
            oa_reference_kv_append(&dispatch->kv_append_arguments);
            break;
        case OA_MERGE:
            oa_reference_merge(&dispatch->merge_arguments);
            break;
        case OA_ROW_TERMS:
            oa_reference_row_terms(&dispatch->row_terms_arguments);
            break;
        case OA_SINK_GRADIENTS:
            oa_reference_sink_gradients(&dispatch->sink_gradients_arguments);
            break;
        case OA_ZERO:
            oa_reference_zero(&dispatch->zero_arguments);
            break;
        case OA_MASK_COLUMNS:
            oa_reference_mask_columns(&dispatch->mask_columns_arguments);
            break;
        default:
            oa_reference_make_mask(dispatch);
    }
}

static oa_status submit(oa_device *device, const oa_dispatch *dispatches, size_t count,
                        double *seconds, oa_error *error) {
    const double start = oa_host_seconds();
    for (size_t i = 0; i < count; i++) {
        if (dispatches[i].utility_bytes != 0) {
            run_utility(&dispatches[i]);
        } else if (dispatches[i].program->structure.backward != OA_NO_GRADIENTS) {
            OA_TRY(oa_reference_backward(device, &dispatches[i], error));
        } else {
            OA_TRY(oa_reference_forward(device, &dispatches[i], error));
        }
    }
    if (seconds != NULL) {
        *seconds = oa_host_seconds() - start;
    }
    return OA_OK;
}

static const char *const no_settings[] = {NULL};

static const oa_kernel reference_kernel = {
    .name = "reference",
    .own_settings = no_settings,
    .configure = configure,
    .compile = compile,
};

static const oa_kernel utility_kernel = {.name = "utility", .compile = compile};

static const oa_kernel *const kernels[] = {&reference_kernel, NULL};

const oa_backend_table oa_reference_backend = {
    .id = OA_BACKEND_REFERENCE,
    .native_target = OA_TARGET_OWN_QUEUE,
    .kernels = kernels,
    .backward_kernels = kernels,
    .utility = &utility_kernel,
    .open = open_device,
    .close = close_device,
    .release_program = release_program,
    .allocate = allocate,
    .release_buffer = release_buffer,
    .upload = upload,
    .download = download,
    .submit = submit,
};
