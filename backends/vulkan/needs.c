/* Chains are read and written as bytes, since C does not let one struct type alias another. */
#include "needs.h"

#include <string.h>

#include "error.h"

/* The structs that needs.def names. */
#define AT(type, tag, member) \
    { VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##tag, offsetof(VkPhysicalDevice##type, member) }
/* clang-format off */
#define IN_None(m) {0}
#define IN_Vulkan10(m) AT(Features2, FEATURES_2, features.m)
#define IN_Vulkan11(m) AT(Vulkan11Features, VULKAN_1_1_FEATURES, m)
#define IN_Vulkan12(m) AT(Vulkan12Features, VULKAN_1_2_FEATURES, m)
#define IN_Vulkan13(m) AT(Vulkan13Features, VULKAN_1_3_FEATURES, m)
#define IN_16BitStorage(m) AT(16BitStorageFeatures, 16BIT_STORAGE_FEATURES, m)
#define IN_BufferDeviceAddress(m) AT(BufferDeviceAddressFeatures, BUFFER_DEVICE_ADDRESS_FEATURES, m)
#define IN_CooperativeMatrix(m) AT(CooperativeMatrixFeaturesKHR, COOPERATIVE_MATRIX_FEATURES_KHR, m)
#define IN_CooperativeMatrix2(m) AT(CooperativeMatrix2FeaturesNV, COOPERATIVE_MATRIX_2_FEATURES_NV, m)
#define IN_Maintenance4(m) AT(Maintenance4Features, MAINTENANCE_4_FEATURES, m)
#define IN_PipelineExecutableProperties(m) \
    AT(PipelineExecutablePropertiesFeaturesKHR, PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR, m)
#define IN_ShaderBfloat16(m) AT(ShaderBfloat16FeaturesKHR, SHADER_BFLOAT16_FEATURES_KHR, m)
#define IN_ShaderFloat16Int8(m) AT(ShaderFloat16Int8Features, SHADER_FLOAT16_INT8_FEATURES, m)
#define IN_SubgroupSizeControl(m) AT(SubgroupSizeControlFeatures, SUBGROUP_SIZE_CONTROL_FEATURES, m)
#define IN_VulkanMemoryModel(m) AT(VulkanMemoryModelFeatures, VULKAN_MEMORY_MODEL_FEATURES, m)
/* clang-format on */

_Static_assert(sizeof(VkPhysicalDeviceCooperativeMatrix2FeaturesNV) <= sizeof(oa_vk_feature_struct),
               "it is the largest of the features' own structs");

const oa_vk_need_info oa_vk_needs[OA_VK_NEED_COUNT] = {
#define EXTENSION(id, name, core_version, use, after, purpose) \
    {name, purpose, OA_VK_USE_##use, OA_VK_##after, core_version, {0}, {0}},
#define FEATURE(id, member, own, core, use, after, purpose) \
    {#member, purpose, OA_VK_USE_##use, OA_VK_##after, 0, IN_##own(member), IN_##core(member)},
#include "needs.def"
#undef EXTENSION
#undef FEATURE
};

/* ---- Sets ---- */

bool oa_vk_is_core(const oa_vk_need_set *set, oa_vk_need need) {
    const uint32_t version = oa_vk_needs[need].core_version;
    return version != 0 && version <= set->api_version;
}

oa_vk_need oa_vk_first_missing(const oa_vk_need_set *set, oa_vk_need need) {
    oa_vk_need missing = OA_VK_NOTHING;
    for (; need != OA_VK_NOTHING; need = oa_vk_needs[need].after) {
        missing = set->has[need] ? missing : need;
    }
    return missing;
}

static void drop_dependants(oa_vk_need_set *set) {
    for (oa_vk_need need = 0; need < OA_VK_NEED_COUNT; need++) {
        set->has[need] = oa_vk_first_missing(set, need) == OA_VK_NOTHING;
    }
}

void oa_vk_drop(oa_vk_need_set *set, oa_vk_need need) {
    set->has[need] = false;
    drop_dependants(set);
}

void oa_vk_drop_use(oa_vk_need_set *set, oa_vk_use use) {
    for (oa_vk_need need = 0; need < OA_VK_NEED_COUNT; need++) {
        if (oa_vk_needs[need].use == use) {
            oa_vk_drop(set, need);
        }
    }
}

oa_status oa_vk_start_set(uint32_t application_version, const VkPhysicalDeviceProperties *device,
                          oa_vk_need_set *set, oa_error *error) {
    if (application_version < VK_API_VERSION_1_2) {
        return OA_INVALID(
            error, "api_version is %u.%u, but the instance's apiVersion must be 1.2 or later",
            VK_API_VERSION_MAJOR(application_version), VK_API_VERSION_MINOR(application_version));
    }
    if (device->apiVersion < VK_API_VERSION_1_2) {
        return OA_UNSUPPORTED(error, "%s has Vulkan 1.%u, and 1.2 is needed", device->deviceName,
                              VK_API_VERSION_MINOR(device->apiVersion));
    }
    const bool has_1_3 =
        application_version >= VK_API_VERSION_1_3 && device->apiVersion >= VK_API_VERSION_1_3;
    *set = (oa_vk_need_set){.api_version = has_1_3 ? VK_API_VERSION_1_3 : VK_API_VERSION_1_2};
    return OA_OK;
}

/* ---- Chains ---- */

static VkBaseInStructure header_of(const void *link) {
    VkBaseInStructure header;
    memcpy(&header, link, sizeof header);
    return header;
}

void oa_vk_chain(void *head, void *link, VkStructureType type) {
    VkBaseInStructure first = header_of(head);
    const VkBaseInStructure second = {.sType = type, .pNext = first.pNext};
    first.pNext = link;
    memcpy(link, &second, sizeof second);
    memcpy(head, &first, sizeof first);
}

static const void *find_struct(const VkDeviceCreateInfo *info, VkStructureType type) {
    const void *link = info->pNext;
    while (link != NULL && header_of(link).sType != type) {
        link = header_of(link).pNext;
    }
    return link;
}

static const void *find_place(const VkDeviceCreateInfo *info, oa_vk_place place) {
    const char *link = place.offset != 0 ? find_struct(info, place.type) : NULL;
    return link != NULL ? link + place.offset : NULL;
}

/* The feature's VkBool32, or NULL if the chain has no struct for it. */
static const void *find_in_chain(const VkDeviceCreateInfo *info, oa_vk_need need) {
    const void *in_core = find_place(info, oa_vk_needs[need].core);
    return in_core != NULL ? in_core : find_place(info, oa_vk_needs[need].own);
}

static bool is_of_vulkan10(oa_vk_need need) {
    return oa_vk_needs[need].own.type == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
}

static size_t offset_in_vulkan10(oa_vk_need need) {
    return oa_vk_needs[need].own.offset - offsetof(VkPhysicalDeviceFeatures2, features);
}

static bool names_extension(const VkDeviceCreateInfo *info, const char *name) {
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++) {
        if (strcmp(info->ppEnabledExtensionNames[i], name) == 0) {
            return true;
        }
    }
    return false;
}

bool oa_vk_enables(const VkDeviceCreateInfo *info, oa_vk_need need) {
    if (!oa_vk_is_feature(need)) {
        return names_extension(info, oa_vk_needs[need].name);
    }
    const void *place = is_of_vulkan10(need) && info->pEnabledFeatures != NULL
                            ? (const char *)info->pEnabledFeatures + offset_in_vulkan10(need)
                            : find_in_chain(info, need);
    VkBool32 value = VK_FALSE;
    if (place != NULL) {
        memcpy(&value, place, sizeof value);
    }
    return value != VK_FALSE;
}

void oa_vk_read_enabled(const VkDeviceCreateInfo *info, oa_vk_need_set *set) {
    for (oa_vk_need need = 0; need < OA_VK_NEED_COUNT; need++) {
        set->has[need] = oa_vk_is_core(set, need) || oa_vk_enables(info, need);
    }
    drop_dependants(set);
}

/* A core version's struct is never added: beside one, Vulkan forbids the structs of what that
 * version took in, and demands the features of such extensions. */
static void *make_place(oa_vk_need need, oa_vk_feature_storage *storage, VkDeviceCreateInfo *info) {
    const void *in_chain = find_in_chain(info, need);
    if (in_chain != NULL) {
        return (void *)in_chain; /* the header gives leave to write it */
    }
    if (is_of_vulkan10(need)) {
        if (info->pEnabledFeatures != NULL) {
            storage->vulkan10 = *info->pEnabledFeatures;
        }
        info->pEnabledFeatures = &storage->vulkan10;
        return (char *)&storage->vulkan10 + offset_in_vulkan10(need);
    }
    oa_vk_chain(info, &storage->structs[need], oa_vk_needs[need].own.type);
    return (char *)&storage->structs[need] + oa_vk_needs[need].own.offset;
}

void oa_vk_add_features(const oa_vk_need_set *set, oa_vk_feature_storage *storage,
                        VkDeviceCreateInfo *info) {
    const VkBool32 on = VK_TRUE;
    for (oa_vk_need need = 0; need < OA_VK_NEED_COUNT; need++) {
        if (set->has[need] && oa_vk_is_feature(need) && !oa_vk_enables(info, need)) {
            memcpy(make_place(need, storage, info), &on, sizeof on);
        }
    }
}

void oa_vk_keep_supported(PFN_vkGetPhysicalDeviceFeatures2 query, VkPhysicalDevice physical,
                          oa_vk_need_set *set) {
    oa_vk_feature_storage storage = {0};
    VkPhysicalDeviceFeatures2 answer = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
    const VkDeviceCreateInfo as_info = {.pNext = &answer};
    drop_dependants(set);
    for (oa_vk_need need = 0; need < OA_VK_NEED_COUNT; need++) {
        if (set->has[need] && oa_vk_is_feature(need) && find_in_chain(&as_info, need) == NULL) {
            oa_vk_chain(&answer, &storage.structs[need], oa_vk_needs[need].own.type);
        }
    }
    query(physical, &answer);
    for (oa_vk_need need = 0; need < OA_VK_NEED_COUNT; need++) {
        if (oa_vk_is_feature(need) && !oa_vk_enables(&as_info, need)) {
            oa_vk_drop(set, need);
        }
    }
}

/* ---- Checks ---- */

static oa_status check_extensions(const VkDeviceCreateInfo *info, oa_error *error) {
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++) {
        if (info->ppEnabledExtensionNames == NULL || info->ppEnabledExtensionNames[i] == NULL) {
            return OA_INVALID(error, "create_info.ppEnabledExtensionNames has no name %u of %u", i,
                              info->enabledExtensionCount);
        }
    }
    if (names_extension(info, VK_EXT_BUFFER_DEVICE_ADDRESS_EXTENSION_NAME)) {
        return OA_INVALID(error,
                          "create_info has VK_EXT_buffer_device_address, which conflicts with "
                          "Vulkan 1.2's bufferDeviceAddress: use that in its place");
    }
    return OA_OK;
}

static oa_status check_chain(const VkDeviceCreateInfo *info, uint32_t api_version,
                             oa_error *error) {
    enum { LONGEST_CHAIN = 4096 }; /* several times the types that Vulkan has for it */
    int length = 0;
    for (const void *link = info->pNext; link != NULL; link = header_of(link).pNext) {
        if (++length > LONGEST_CHAIN) {
            return OA_INVALID(error, "create_info.pNext is a chain that never ends");
        }
    }
    if (info->pEnabledFeatures != NULL &&
        find_struct(info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2) != NULL) {
        return OA_INVALID(error,
                          "create_info has both pEnabledFeatures and a VkPhysicalDeviceFeatures2");
    }
    if (api_version < VK_API_VERSION_1_3 &&
        find_struct(info, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES) != NULL) {
        return OA_INVALID(error,
                          "create_info has a VkPhysicalDeviceVulkan13Features, but api_version and "
                          "the physical device allow only Vulkan 1.2");
    }
    for (oa_vk_need need = 0; need < OA_VK_NEED_COUNT; need++) {
        const oa_vk_need_info *row = &oa_vk_needs[need];
        if (find_place(info, row->own) != NULL && find_place(info, row->core) != NULL) {
            return OA_INVALID(error,
                              "create_info.pNext has %s twice: in its own struct and in that of "
                              "its Vulkan version",
                              row->name);
        }
    }
    return OA_OK;
}

oa_status oa_vk_check_create_info(const VkDeviceCreateInfo *info, uint32_t api_version,
                                  oa_error *error) {
    if (info->sType != VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO) {
        return OA_INVALID(error,
                          "create_info.sType is %d, not VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO",
                          (int)info->sType);
    }
    OA_TRY(check_extensions(info, error));
    return check_chain(info, api_version, error);
}
