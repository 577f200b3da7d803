/* The backward matrix kernel's settings, and what follows from them. Pure functions. */
#ifndef OA_MATRIX_BACKWARD_SETTINGS_H
#define OA_MATRIX_BACKWARD_SETTINGS_H

#include "matrix_settings.h"

/* They start with the method's, as in forward. docs/vulkan-backward.md explains each. */
extern const char *const oa_matrix_backward_setting_names[];

/* As oa_matrix_configure. */
oa_status oa_matrix_backward_configure(const oa_vk_capabilities *capabilities,
                                       uint32_t shared_bytes, const oa_problem *problem,
                                       oa_matrix_method method, oa_settings *settings,
                                       oa_error *reason);

/* The derived constants of shaders/matrix_backward_settings.glsl, in its order. */
typedef struct oa_backward_geometry {
    int32_t lanes;
    int32_t threads;
    int32_t qk_padded;
    int32_t vo_padded;
    /* These count vectors of 16 bytes in shared memory. */
    int32_t walked_vo_start;
    int32_t own_qk_start;
    int32_t own_vo_start;
    int32_t exchange_start;
    int32_t scratch_start;
    int32_t scratch_pitch;
    int32_t shared_vectors;
} oa_backward_geometry;

/* For settings that oa_matrix_backward_configure has accepted. */
oa_backward_geometry oa_backward_geometry_of(const oa_vk_capabilities *capabilities,
                                             const oa_structure *structure,
                                             const oa_settings *settings);

#endif
