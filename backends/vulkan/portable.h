/* The kernel that runs every plan on every Vulkan device: shaders/portable.comp. */
#ifndef OA_VULKAN_PORTABLE_H
#define OA_VULKAN_PORTABLE_H

#include "backend.h"

extern const oa_kernel oa_vk_portable_kernel;

#endif
