/* Compiles the backward matrix kernel. It rests on the same layouts as forward, so that kernel's
 * probe and known-answer test serve both. */
#include <stdio.h>
#include <string.h>

#include "backward.h"
#include "matrix.h"
#include "matrix_backward_settings.h"
#include "pipeline.h"

static oa_status available(const oa_device *device, oa_error *reason) {
    return oa_vk_matrix_kernel.available(device, reason);
}

static oa_status prepare(oa_device *device, const oa_structure *structure, oa_error *error) {
    return oa_vk_matrix_kernel.prepare(device, structure, error);
}

static oa_status configure(const oa_device *device, const oa_problem *problem,
                           oa_settings *settings, oa_error *reason) {
    const oa_matrix_method method =
        oa_matrix_default_method(device, problem->structure.compute_dtype);
    return oa_matrix_backward_configure(oa_vk_capabilities_of(device), device->shared_bytes,
                                        problem, method, settings, reason);
}

/* The layout's constants have the ids that they have in forward. */
_Static_assert(sizeof(oa_backward_geometry) <= sizeof(oa_matrix_geometry), "constant ids collide");

static oa_status compile(oa_device *device, oa_program *program, oa_error *error) {
    const oa_vk_capabilities *capabilities = oa_vk_capabilities_of(device);
    const oa_dtype dtype = program->structure.compute_dtype;
    const oa_matrix_method method = oa_matrix_method_of(&program->settings);
    OA_TRY(oa_matrix_confirm(device, dtype, method, error));
    const oa_backward_geometry geometry =
        oa_backward_geometry_of(capabilities, &program->structure, &program->settings);
    const oa_matrix_layout layout = oa_matrix_layout_of(device, dtype, method);

    int32_t derived[(sizeof(oa_matrix_geometry) + sizeof layout) / sizeof(int32_t)] = {0};
    memcpy(derived, &geometry, sizeof geometry);
    memcpy(derived + sizeof(oa_matrix_geometry) / sizeof(int32_t), &layout, sizeof layout);
    char name[64];
    (void)snprintf(name, sizeof name, "matrix_backward_%s_%s",
                   method.orientation == OA_MATRIX_DIRECT ? "direct" : "transposed",
                   oa_dtype_name(dtype));
    const oa_vk_pipeline_desc desc = {
        .shader = name,
        .program = program,
        .derived = derived,
        .derived_count = sizeof derived / sizeof derived[0],
        .subgroup_size = capabilities->subgroup_size_control ? (uint32_t)geometry.lanes : 0,
        .full_subgroups = true,
    };
    oa_vk_pipeline *pipeline = NULL;
    OA_TRY(oa_vk_pipeline_create(device, &desc, &pipeline, error));
    program->native = pipeline;
    return OA_OK;
}

const oa_kernel oa_vk_matrix_backward_kernel = {
    .name = "matrix",
    .tuned_settings =
        "tile_q=16|32|64|128,tile_kv=16|32|64|128,"
        "subgroup_lines=8|16|32,step=16|32,shared_operands=0|1|2,"
        "prefetch=0|1|2",
    .has_matrix_units = true,
    .own_settings = oa_matrix_backward_setting_names,
    .available = available,
    .prepare = prepare,
    .configure = configure,
    .compile = compile,
};
