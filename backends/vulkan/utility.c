#include "utility.h"

#include <stdio.h>

#include "pipeline.h"

_Static_assert(sizeof(oa_mask_arguments) <= OA_VK_PUSHED_ARGUMENT_BYTES,
               "BEGIN_ARGUMENTS reads push constants");
_Static_assert(sizeof(oa_sink_gradients_arguments) > OA_VK_PUSHED_ARGUMENT_BYTES &&
                   sizeof(oa_zero_arguments) > OA_VK_PUSHED_ARGUMENT_BYTES &&
                   sizeof(oa_merge_splits_arguments) > OA_VK_PUSHED_ARGUMENT_BYTES,
               "BEGIN_STORED_ARGUMENTS reads the workspace");

static oa_status compile(oa_device *device, oa_program *program, oa_error *error) {
    char shader[32];
    snprintf(shader, sizeof shader, "utility_%d", program->settings.value[OA_UTILITY]);
    const oa_vk_pipeline_desc desc = {.shader = shader, .program = program};
    oa_vk_pipeline *pipeline = NULL;
    OA_TRY(oa_vk_pipeline_create(device, &desc, &pipeline, error));
    program->native = pipeline;
    return OA_OK;
}

const oa_kernel oa_vk_utility_kernel = {.name = "utility", .compile = compile};
