/* The kernel on cooperative matrices. */
#ifndef OA_VULKAN_MATRIX_H
#define OA_VULKAN_MATRIX_H

#include "backend.h"
#include "matrix_layout.h"

extern const oa_kernel oa_vk_matrix_kernel;

/* For tests and tools, before the device's first plan: takes `probe` as the device's answer for
 * this type and shape. With `trusted` the known-answer test is skipped too, for drivers that
 * compile but do not execute. */
oa_status oa_matrix_assume(oa_device *device, oa_dtype compute_dtype, oa_matrix_shape shape,
                           const oa_matrix_probe *probe, bool trusted, oa_error *error);

#endif
