/* The host's side of shaders/utility.comp. */
#ifndef OA_VULKAN_UTILITY_H
#define OA_VULKAN_UTILITY_H

#include "backend.h"

extern const oa_kernel oa_vk_utility_kernel;

#endif
