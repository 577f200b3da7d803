/* Sets of the extensions and features in needs.def, and their places in a VkDeviceCreateInfo. */
#ifndef OA_VULKAN_NEEDS_H
#define OA_VULKAN_NEEDS_H

#include <vulkan/vulkan_core.h>

#include "omniattn/omniattn.h"

typedef enum oa_vk_need {
#define EXTENSION(id, ...) OA_VK_##id,
#define FEATURE(id, ...) OA_VK_##id,
#include "needs.def"
#undef EXTENSION
#undef FEATURE
    OA_VK_NEED_COUNT,
    OA_VK_NOTHING = OA_VK_NEED_COUNT
} oa_vk_need;

typedef enum oa_vk_use {
    OA_VK_USE_REQUIRED,
    OA_VK_USE_IF_OFFERED, /* required of a device that has it */
    OA_VK_USE_OPTIONAL,
    OA_VK_USE_MATRIX_UNITS,
    OA_VK_USE_SOFTWARE, /* for matrix units, on software devices only */
    OA_VK_USE_STATISTICS
} oa_vk_use;

/* A feature's VkBool32 within a struct of a pNext chain. The offset is 0 if there is none. */
typedef struct oa_vk_place {
    VkStructureType type;
    uint32_t offset;
} oa_vk_place;

typedef struct oa_vk_need_info {
    const char *name;
    const char *purpose;
    oa_vk_use use;
    oa_vk_need after;
    uint32_t core_version; /* from which an extension is always there; 0 if never */
    oa_vk_place own;       /* a feature's; none for an extension */
    oa_vk_place core;
} oa_vk_need_info;

extern const oa_vk_need_info oa_vk_needs[OA_VK_NEED_COUNT];

static inline bool oa_vk_is_feature(oa_vk_need need) { return oa_vk_needs[need].own.offset != 0; }

typedef struct oa_vk_need_set {
    uint32_t api_version; /* 1.2 or 1.3 */
    bool has[OA_VK_NEED_COUNT];
} oa_vk_need_set;

/* Whether this is an extension that the set's version includes, so that nobody names it. */
bool oa_vk_is_core(const oa_vk_need_set *set, oa_vk_need need);

/* These two also drop whatever depends on something that the set lacks. */
void oa_vk_drop(oa_vk_need_set *set, oa_vk_need need);
void oa_vk_drop_use(oa_vk_need_set *set, oa_vk_use use);

/* The first that the set lacks of `need` and what that depends on, or OA_VK_NOTHING. */
oa_vk_need oa_vk_first_missing(const oa_vk_need_set *set, oa_vk_need need);

/* An empty set with the version that both the application and the physical device allow. */
oa_status oa_vk_start_set(uint32_t application_version, const VkPhysicalDeviceProperties *device,
                          oa_vk_need_set *set, oa_error *error);

/* Stands for any feature's own struct, but for Vulkan 1.0's. */
typedef struct oa_vk_feature_struct {
    VkStructureType sType;
    const void *pNext;
    VkBool32 features[8];
} oa_vk_feature_struct;

/* What a VkDeviceCreateInfo may point to once a set is added to it. It starts as zeros. */
typedef struct oa_vk_feature_storage {
    VkPhysicalDeviceFeatures vulkan10;
    oa_vk_feature_struct structs[OA_VK_NEED_COUNT];
} oa_vk_feature_storage;

/* Keeps those of the set's features that the physical device has. */
void oa_vk_keep_supported(PFN_vkGetPhysicalDeviceFeatures2 query, VkPhysicalDevice physical,
                          oa_vk_need_set *set);

/* Refuses a chain or a list of extensions that could not be read or extended. */
oa_status oa_vk_check_create_info(const VkDeviceCreateInfo *info, uint32_t api_version,
                                  oa_error *error);

/* The rest take an `info` that has passed that check. */
bool oa_vk_enables(const VkDeviceCreateInfo *info, oa_vk_need need);

/* Fills a started set with what `info` enables and the backend can use. */
void oa_vk_read_enabled(const VkDeviceCreateInfo *info, oa_vk_need_set *set);

/* Turns on the set's features in the structs that the chain has, and links others ahead of it. */
void oa_vk_add_features(const oa_vk_need_set *set, oa_vk_feature_storage *storage,
                        VkDeviceCreateInfo *info);

/* Inserts the zeroed Vulkan struct `link`, of `type`, after `head` in its pNext chain. */
void oa_vk_chain(void *head, void *link, VkStructureType type);

#endif
