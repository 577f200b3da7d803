/* The kernel that runs every plan on every Vulkan device: shaders/portable.comp. */
#ifndef OA_VULKAN_PORTABLE_H
#define OA_VULKAN_PORTABLE_H

#include "backend.h"

extern const oa_kernel oa_vk_portable_kernel;

/* Compiles the forward or the backward shader, at the architecture's subgroup size. */
oa_status oa_vk_portable_compile(oa_device *device, const char *shader, int32_t workgroup_size,
                                 oa_program *program, oa_error *error);

#endif
