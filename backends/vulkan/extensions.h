/* Choosing among the extensions that an instance, a layer or a device lists. */
#ifndef OA_VULKAN_EXTENSIONS_H
#define OA_VULKAN_EXTENSIONS_H

#include <stdbool.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

enum { OA_VK_MAX_EXTENSIONS = 16 };

typedef struct oa_vk_extension_names {
    const char *names[OA_VK_MAX_EXTENSIONS];
    uint32_t count;
} oa_vk_extension_names;

typedef struct oa_vk_extension_list {
    VkExtensionProperties *entries; /* from oa_allocate */
    uint32_t count;
} oa_vk_extension_list;

/* Adds `name` to `enabled` if it is offered, and tells whether it is. */
static inline bool oa_vk_enable_extension(const oa_vk_extension_list *offered, const char *name,
                                          oa_vk_extension_names *enabled) {
    for (uint32_t i = 0; i < offered->count && enabled->count < OA_VK_MAX_EXTENSIONS; i++) {
        if (strcmp(offered->entries[i].extensionName, name) == 0) {
            enabled->names[enabled->count++] = name;
            return true;
        }
    }
    return false;
}

#endif
