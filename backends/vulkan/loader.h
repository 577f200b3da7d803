/* The system's Vulkan loader, found at run time. */
#ifndef OA_VULKAN_LOADER_H
#define OA_VULKAN_LOADER_H

#include <vulkan/vulkan_core.h>

/* NULL if there is none. It stays loaded, since drivers do not all survive being unloaded. */
PFN_vkGetInstanceProcAddr oa_vk_find_loader(void);

#endif
