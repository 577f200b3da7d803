/* What the backend wants of a physical device, whether the application or the library opens it. */
#include "descriptor.h"
#include "device.h"
#include "extensions.h"

/* What one merge left a VkDeviceCreateInfo pointing to. */
typedef struct merged {
    struct merged *earlier;
    oa_vk_feature_storage features;
    const char *extensions[];
} merged;

typedef struct listing {
    oa_vulkan_requirement entries[OA_VK_NEED_COUNT];
    size_t count;
} listing;

struct oa_vulkan_requirements {
    oa_allocator allocator;
    oa_vk_need_set wanted;
    bool offers_device_scope;
    listing extensions;
    listing features;
    merged *merges;
};

static bool is_required(oa_vk_need need) {
    const oa_vk_use use = oa_vk_needs[need].use;
    return use == OA_VK_USE_REQUIRED || use == OA_VK_USE_IF_OFFERED;
}

/* `set` gets every feature, and the extensions that the device has. */
static oa_status find_extensions(const oa_vulkan_requirements_desc *desc,
                                 const oa_vk_functions *call, oa_vk_need_set *set,
                                 oa_error *error) {
    static const char function[] = "vkEnumerateDeviceExtensionProperties";
    PFN_vkEnumerateDeviceExtensionProperties enumerate = call->EnumerateDeviceExtensionProperties;
    oa_vk_extension_list offered = {0};
    OA_TRY(
        oa_vk_check(enumerate(desc->physical_device, NULL, &offered.count, NULL), function, error));
    offered.entries = oa_allocate(&desc->allocator, offered.count, sizeof *offered.entries);
    if (offered.entries == NULL) {
        return OA_NO_MEMORY(error, "the list of Vulkan extensions");
    }
    const VkResult result = enumerate(desc->physical_device, NULL, &offered.count, offered.entries);
    for (oa_vk_need need = 0; need < OA_VK_NEED_COUNT && result >= VK_SUCCESS; need++) {
        set->has[need] = oa_vk_is_feature(need) || oa_vk_is_core(set, need) ||
                         oa_vk_offers_extension(&offered, oa_vk_needs[need].name);
    }
    oa_release(offered.entries);
    return oa_vk_check(result, function, error);
}

static oa_status find_offered(const oa_vulkan_requirements_desc *desc, oa_vk_need_set *set,
                              oa_error *error) {
    oa_vk_functions call = {0};
    OA_TRY(
        oa_vk_load_instance_functions(desc->get_instance_proc_addr, desc->instance, &call, error));
    VkPhysicalDeviceProperties properties;
    call.GetPhysicalDeviceProperties(desc->physical_device, &properties);
    OA_TRY(oa_vk_start_set(desc->api_version, &properties, set, error));
    OA_TRY(find_extensions(desc, &call, set, error));
    if (desc->no_matrix_units) {
        oa_vk_drop_use(set, OA_VK_USE_MATRIX_UNITS);
    }
    if (properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU) {
        oa_vk_drop_use(set, OA_VK_USE_SOFTWARE);
    }
    if (!desc->statistics) {
        oa_vk_drop_use(set, OA_VK_USE_STATISTICS);
    }
    oa_vk_keep_supported(call.GetPhysicalDeviceFeatures2, desc->physical_device, set);
    for (oa_vk_need need = 0; need < OA_VK_NEED_COUNT; need++) {
        if (oa_vk_needs[need].use == OA_VK_USE_REQUIRED && !set->has[need]) {
            return OA_UNSUPPORTED(error, "%s lacks the Vulkan feature %s", properties.deviceName,
                                  oa_vk_needs[need].name);
        }
    }
    return OA_OK;
}

static bool is_excluded(const oa_vulkan_requirements_desc *desc, oa_vk_need need) {
    for (size_t i = 0; i < desc->excluded_count; i++) {
        if (strcmp(desc->excluded[i], oa_vk_needs[need].name) == 0) {
            return true;
        }
    }
    return false;
}

static oa_status drop_unwanted(const oa_vulkan_requirements_desc *desc, oa_vk_need_set *set,
                               oa_error *error) {
    for (oa_vk_need need = 0; need < OA_VK_NEED_COUNT; need++) {
        if (is_required(need) && set->has[need] && is_excluded(desc, need)) {
            return OA_INVALID(error, "excluded has %s, which is required", oa_vk_needs[need].name);
        }
        if (!is_required(need) && (desc->required_only || is_excluded(desc, need))) {
            oa_vk_drop(set, need);
        }
    }
    return OA_OK;
}

static void list_wanted(oa_vulkan_requirements *requirements) {
    const oa_vk_need_set *wanted = &requirements->wanted;
    for (oa_vk_need need = 0; need < OA_VK_NEED_COUNT; need++) {
        listing *to = oa_vk_is_feature(need) ? &requirements->features : &requirements->extensions;
        if (wanted->has[need] && !oa_vk_is_core(wanted, need)) {
            to->entries[to->count++] = (oa_vulkan_requirement){
                oa_vk_needs[need].name, oa_vk_needs[need].purpose, is_required(need)};
        }
    }
}

static oa_status check_desc(const oa_vulkan_requirements_desc *desc, oa_error *error) {
    OA_TRY(oa_vk_check_handles(desc->get_instance_proc_addr, desc->instance, desc->physical_device,
                               error));
    for (size_t i = 0; i < desc->excluded_count; i++) {
        if (desc->excluded == NULL || desc->excluded[i] == NULL) {
            return OA_INVALID(error, "excluded has no name %zu of %zu", i, desc->excluded_count);
        }
    }
    return oa_allocator_check(&desc->allocator, error);
}

oa_status oa_vulkan_requirements_create(const oa_vulkan_requirements_desc *desc,
                                        oa_vulkan_requirements **requirements, oa_error *error) {
    OA_REQUIRE(requirements);
    *requirements = NULL;
    oa_vulkan_requirements_desc own;
    OA_TRY(oa_descriptor_read(&own, sizeof own, desc, "desc", error));
    OA_TRY(check_desc(&own, error));
    oa_vulkan_requirements found = {.allocator = own.allocator};
    OA_TRY(find_offered(&own, &found.wanted, error));
    found.offers_device_scope = found.wanted.has[OA_VK_DEVICE_SCOPE];
    OA_TRY(drop_unwanted(&own, &found.wanted, error));
    list_wanted(&found);
    *requirements = oa_allocate(&own.allocator, 1, sizeof found);
    if (*requirements == NULL) {
        return OA_NO_MEMORY(error, "the Vulkan requirements");
    }
    **requirements = found;
    return OA_OK;
}

void oa_vulkan_requirements_destroy(oa_vulkan_requirements *requirements) {
    while (requirements != NULL && requirements->merges != NULL) {
        merged *latest = requirements->merges;
        requirements->merges = latest->earlier;
        oa_release(latest);
    }
    oa_release(requirements);
}

oa_status oa_vulkan_requirements_get_info(const oa_vulkan_requirements *requirements,
                                          oa_vulkan_requirements_info *info, oa_error *error) {
    OA_REQUIRE(requirements);
    const oa_vulkan_requirements_info own = {.api_version = requirements->wanted.api_version,
                                             .extensions = requirements->extensions.entries,
                                             .extension_count = requirements->extensions.count,
                                             .features = requirements->features.entries,
                                             .feature_count = requirements->features.count};
    return oa_descriptor_write(info, &own, sizeof own, "info", error);
}

/* `names` has room for the application's and the set's. */
static void add_extensions(const oa_vk_need_set *set, const char **names,
                           VkDeviceCreateInfo *info) {
    uint32_t count = 0;
    for (; count < info->enabledExtensionCount; count++) {
        names[count] = info->ppEnabledExtensionNames[count];
    }
    for (oa_vk_need need = 0; need < OA_VK_NEED_COUNT; need++) {
        if (set->has[need] && !oa_vk_is_feature(need) && !oa_vk_is_core(set, need) &&
            !oa_vk_enables(info, need)) {
            names[count++] = oa_vk_needs[need].name;
        }
    }
    if (count > info->enabledExtensionCount) {
        info->enabledExtensionCount = count;
        info->ppEnabledExtensionNames = names;
    }
}

oa_status oa_vulkan_requirements_merge(oa_vulkan_requirements *requirements,
                                       VkDeviceCreateInfo *create_info, oa_error *error) {
    OA_REQUIRE(requirements);
    OA_REQUIRE(create_info);
    oa_vk_need_set wanted = requirements->wanted;
    OA_TRY(oa_vk_check_create_info(create_info, wanted.api_version, error));
    if (oa_vk_enables(create_info, OA_VK_MEMORY_MODEL)) {
        if (!requirements->offers_device_scope) {
            return OA_UNSUPPORTED(error,
                                  "create_info has vulkanMemoryModel, with which atomics need "
                                  "vulkanMemoryModelDeviceScope, and the device lacks that");
        }
        wanted.has[OA_VK_DEVICE_SCOPE] = true;
    }
    const size_t names = (size_t)create_info->enabledExtensionCount + OA_VK_NEED_COUNT;
    merged *storage =
        oa_allocate(&requirements->allocator, 1, sizeof *storage + names * sizeof(const char *));
    if (storage == NULL) {
        return OA_NO_MEMORY(error, "the merged extensions and features");
    }
    storage->earlier = requirements->merges;
    requirements->merges = storage;
    add_extensions(&wanted, storage->extensions, create_info);
    oa_vk_add_features(&wanted, &storage->features, create_info);
    return OA_OK;
}
