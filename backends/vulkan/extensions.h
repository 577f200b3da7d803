/* The extensions that an instance, a layer or a device lists. */
#ifndef OA_VULKAN_EXTENSIONS_H
#define OA_VULKAN_EXTENSIONS_H

#include <stdbool.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

typedef struct oa_vk_extension_list {
    VkExtensionProperties *entries; /* from oa_allocate */
    uint32_t count;
} oa_vk_extension_list;

static inline bool oa_vk_offers_extension(const oa_vk_extension_list *offered, const char *name) {
    for (uint32_t i = 0; i < offered->count; i++) {
        if (strcmp(offered->entries[i].extensionName, name) == 0) {
            return true;
        }
    }
    return false;
}

#endif
