/* The kernel on cooperative matrices. */
#ifndef OA_VULKAN_MATRIX_H
#define OA_VULKAN_MATRIX_H

#include "backend.h"
#include "matrix_settings.h"

extern const oa_kernel oa_vk_matrix_kernel;

/* Runs now every probe and test that a plan of this type with default settings could need. */
oa_status oa_matrix_set_up(oa_device *device, oa_dtype compute_dtype, oa_error *error);

/* These three follow the kernel's prepare for the type. */
oa_matrix_method oa_matrix_default_method(const oa_device *device, oa_dtype compute_dtype);

/* OA_ERROR_UNSUPPORTED and the reason unless the method gives right answers on this device. */
oa_status oa_matrix_confirm(oa_device *device, oa_dtype dtype, oa_matrix_method method,
                            oa_error *error);

oa_matrix_layout oa_matrix_layout_of(const oa_device *device, oa_dtype compute_dtype,
                                     oa_matrix_method method);

/* For tests and tools, before the device's first plan: takes `probe` as the device's answer for
 * this type and shape. With `trusted` the known-answer test is skipped too, for drivers that
 * compile but do not execute. */
oa_status oa_matrix_assume(oa_device *device, oa_dtype compute_dtype, oa_matrix_shape shape,
                           const oa_matrix_probe *probe, bool trusted, oa_error *error);

#endif
