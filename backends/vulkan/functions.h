/* The table through which a device makes every Vulkan call. */
#ifndef OA_VULKAN_FUNCTIONS_H
#define OA_VULKAN_FUNCTIONS_H

#include <vulkan/vulkan_core.h>

#include "omniattn/omniattn.h"

typedef struct oa_vk_functions {
#define OA_VK_INSTANCE(name) PFN_vk##name name;
#define OA_VK_DEVICE(name) PFN_vk##name name;
#include "functions.def"
#undef OA_VK_INSTANCE
#undef OA_VK_DEVICE
} oa_vk_functions;

/* Each fills its half of the table, or names a core function that is missing. */
oa_status oa_vk_load_instance_functions(PFN_vkGetInstanceProcAddr find, VkInstance instance,
                                        oa_vk_functions *call, oa_error *error);
oa_status oa_vk_load_device_functions(VkDevice device, oa_vk_functions *call, oa_error *error);

/* Refuses the first of these fields of a descriptor that is NULL. */
oa_status oa_vk_check_handles(PFN_vkGetInstanceProcAddr get_instance_proc_addr, VkInstance instance,
                              VkPhysicalDevice physical_device, oa_error *error);

/* OA_OK for a success code. Otherwise the nearest status, with a message that names `function`. */
oa_status oa_vk_check(VkResult result, const char *function, oa_error *error);

#endif
