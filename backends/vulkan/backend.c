#include "allocation.h"
#include "backward.h"
#include "matrix.h"
#include "pipeline.h"
#include "portable.h"
#include "queue.h"
#include "record.h"
#include "utility.h"

static const oa_kernel *const kernels[] = {&oa_vk_matrix_kernel, &oa_vk_portable_kernel, NULL};
static const oa_kernel *const backward_kernels[] = {&oa_vk_matrix_backward_kernel,
                                                    &oa_vk_portable_backward_kernel, NULL};

static void release_program(oa_device *device, oa_program *program) {
    oa_vk_pipeline_destroy(device, program->native);
}

const oa_backend_table oa_vulkan_backend = {
    .id = OA_BACKEND_VULKAN,
    .native_target = OA_TARGET_VULKAN_COMMAND_BUFFER,
    .cache_kind = OA_CACHE_SPIRV,
    .kernels = kernels,
    .backward_kernels = backward_kernels,
    .utility = &oa_vk_utility_kernel,
    .open = oa_vk_open,
    .close = oa_vk_close,
    .release_program = release_program,
    .allocate = oa_vk_allocate,
    .release_buffer = oa_vk_release_buffer,
    .upload = oa_vk_upload,
    .download = oa_vk_download,
    .submit = oa_vk_submit,
    .record = oa_vk_record,
};
