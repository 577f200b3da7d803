#include "instance.h"

#include "extensions.h"
#include "loader.h"
#include "queue.h"

#define GLOBAL_FUNCTION(vk, name) ((PFN_vk##name)(vk)->get_instance_proc_addr(NULL, "vk" #name))
#define INSTANCE_FUNCTION(vk, name) \
    ((PFN_vk##name)(vk)->get_instance_proc_addr((vk)->instance, "vk" #name))

static const char *const validation_layer = "VK_LAYER_KHRONOS_validation";

typedef struct extension_names {
    const char *names[3]; /* one for portability and two for validation */
    uint32_t count;
} extension_names;

/* The chain of a VkInstanceCreateInfo that turns validation on. */
typedef struct validation_request {
    VkDebugUtilsMessengerCreateInfoEXT messenger;
    VkLayerSettingsCreateInfoEXT settings;
    VkLayerSettingEXT synchronization;
} validation_request;

static VKAPI_ATTR VkBool32 VKAPI_CALL log_finding(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                                  VkDebugUtilsMessageTypeFlagsEXT types,
                                                  const VkDebugUtilsMessengerCallbackDataEXT *data,
                                                  void *device) {
    (void)types;
    const bool is_error = severity == VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT;
    oa_log(device, is_error ? OA_LOG_ERROR : OA_LOG_WARNING, "%s: %s",
           data->pMessageIdName != NULL ? data->pMessageIdName : "validation", data->pMessage);
    return VK_FALSE;
}

static oa_status list_extensions(const oa_vk_device *vk, const char *layer,
                                 oa_vk_extension_list *list, oa_error *error) {
    PFN_vkEnumerateInstanceExtensionProperties enumerate =
        GLOBAL_FUNCTION(vk, EnumerateInstanceExtensionProperties);
    *list = (oa_vk_extension_list){0};
    VkResult result = enumerate(layer, &list->count, NULL);
    if (result >= VK_SUCCESS) {
        list->entries = oa_allocate(vk->allocator, list->count, sizeof *list->entries);
        if (list->entries == NULL) {
            return OA_NO_MEMORY(error, "the list of Vulkan extensions");
        }
        result = enumerate(layer, &list->count, list->entries);
    }
    if (result >= VK_SUCCESS) {
        return OA_OK;
    }
    oa_release(list->entries);
    *list = (oa_vk_extension_list){0};
    /* Other failures say that the layer or the drivers are absent, which later steps report. */
    return result == VK_ERROR_OUT_OF_HOST_MEMORY
               ? oa_vk_check(result, "vkEnumerateInstanceExtensionProperties", error)
               : OA_OK;
}

/* Adds `name` to `enabled` if it is offered, and tells whether it is. */
static bool enable_extension(const oa_vk_extension_list *offered, const char *name,
                             extension_names *enabled) {
    if (!oa_vk_offers_extension(offered, name)) {
        return false;
    }
    enabled->names[enabled->count++] = name;
    return true;
}

static oa_status fail_without_layer(const char *state, oa_error *error) {
    return OA_UNSUPPORTED(error,
                          "validate is set, but %s %s; install the Vulkan validation layers "
                          "(1.3.272 or later), or point VK_LAYER_PATH at them",
                          validation_layer, state);
}

static oa_status request_validation(oa_device *device, validation_request *request,
                                    extension_names *enabled, oa_error *error) {
    static const VkBool32 on = VK_TRUE;
    oa_vk_extension_list offered;
    OA_TRY(list_extensions(oa_vk(device), validation_layer, &offered, error));
    const bool usable = enable_extension(&offered, VK_EXT_DEBUG_UTILS_EXTENSION_NAME, enabled) &&
                        enable_extension(&offered, VK_EXT_LAYER_SETTINGS_EXTENSION_NAME, enabled);
    oa_release(offered.entries);
    if (!usable) {
        return fail_without_layer("is absent or too old", error);
    }
    request->synchronization = (VkLayerSettingEXT){.pLayerName = validation_layer,
                                                   .pSettingName = "validate_sync",
                                                   .type = VK_LAYER_SETTING_TYPE_BOOL32_EXT,
                                                   .valueCount = 1,
                                                   .pValues = &on};
    request->messenger = (VkDebugUtilsMessengerCreateInfoEXT){
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                           VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        .pfnUserCallback = log_finding,
        .pUserData = device};
    request->settings =
        (VkLayerSettingsCreateInfoEXT){.sType = VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
                                       .pNext = &request->messenger,
                                       .settingCount = 1,
                                       .pSettings = &request->synchronization};
    return OA_OK;
}

/* The loader hides drivers such as MoltenVK unless it is asked for them. */
static oa_status request_portability(const oa_vk_device *vk, VkInstanceCreateInfo *info,
                                     extension_names *enabled, oa_error *error) {
    oa_vk_extension_list offered;
    OA_TRY(list_extensions(vk, NULL, &offered, error));
    if (enable_extension(&offered, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME, enabled)) {
        info->flags |= VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    }
    oa_release(offered.entries);
    return OA_OK;
}

static oa_status open_loader(oa_vk_device *vk, uint32_t *api_version, oa_error *error) {
    if (vk->get_instance_proc_addr == NULL) {
        vk->get_instance_proc_addr = oa_vk_find_loader();
    }
    if (vk->get_instance_proc_addr == NULL) {
        return OA_FAIL(error, OA_ERROR_NO_DEVICE, "the Vulkan loader is not installed");
    }
    PFN_vkEnumerateInstanceVersion get_version = GLOBAL_FUNCTION(vk, EnumerateInstanceVersion);
    uint32_t version = VK_API_VERSION_1_0;
    if (get_version != NULL) {
        OA_TRY(oa_vk_check(get_version(&version), "vkEnumerateInstanceVersion", error));
    }
    if (version < VK_API_VERSION_1_2) {
        return OA_FAIL(error, OA_ERROR_NO_DEVICE, "the Vulkan loader is 1.%u, and 1.2 is needed",
                       VK_API_VERSION_MINOR(version));
    }
    *api_version = version < VK_API_VERSION_1_3 ? VK_API_VERSION_1_2 : VK_API_VERSION_1_3;
    return OA_OK;
}

static oa_status create_instance(oa_device *device, uint32_t api_version, oa_error *error) {
    oa_vk_device *vk = oa_vk(device);
    const VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
        .pEngineName = "omniattn",
        .engineVersion =
            VK_MAKE_API_VERSION(0, OA_VERSION_MAJOR, OA_VERSION_MINOR, OA_VERSION_PATCH),
        .apiVersion = api_version};
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application};
    extension_names enabled = {0};
    validation_request validation = {0};
    OA_TRY(request_portability(vk, &info, &enabled, error));
    if (device->desc.validate) {
        OA_TRY(request_validation(device, &validation, &enabled, error));
        info.pNext = &validation.settings;
        info.enabledLayerCount = 1;
        info.ppEnabledLayerNames = &validation_layer;
    }
    info.enabledExtensionCount = enabled.count;
    info.ppEnabledExtensionNames = enabled.names;

    VkInstance instance = VK_NULL_HANDLE;
    const VkResult result = GLOBAL_FUNCTION(vk, CreateInstance)(&info, NULL, &instance);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER) {
        return OA_FAIL(error, OA_ERROR_NO_DEVICE, "no Vulkan driver is installed");
    }
    if (result == VK_ERROR_LAYER_NOT_PRESENT && device->desc.validate) {
        return fail_without_layer("did not load", error);
    }
    OA_TRY(oa_vk_check(result, "vkCreateInstance", error));
    vk->instance = instance;
    OA_TRY(oa_vk_load_instance_functions(vk->get_instance_proc_addr, instance, &vk->call, error));
    if (!device->desc.validate) {
        return OA_OK;
    }
    VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
    OA_TRY(oa_vk_check(INSTANCE_FUNCTION(vk, CreateDebugUtilsMessengerEXT)(
                           instance, &validation.messenger, NULL, &messenger),
                       "vkCreateDebugUtilsMessengerEXT", error));
    vk->messenger = messenger;
    return OA_OK;
}

enum { RANK_COUNT = 5 };

static int rank_of(const oa_vk_device *vk, VkPhysicalDevice physical) {
    VkPhysicalDeviceProperties properties;
    vk->call.GetPhysicalDeviceProperties(physical, &properties);
    switch (properties.deviceType) {
        case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU:
            return 0;
        case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU:
            return 1;
        case VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU:
            return 2;
        case VK_PHYSICAL_DEVICE_TYPE_CPU:
            return RANK_COUNT - 1;
        default:
            return 3;
    }
}

static oa_status pick_physical_device(oa_vk_device *vk, int32_t index, oa_error *error) {
    enum { MAX_DEVICES = 256 };
    VkPhysicalDevice devices[MAX_DEVICES];
    uint32_t count = MAX_DEVICES;
    const VkResult result =
        INSTANCE_FUNCTION(vk, EnumeratePhysicalDevices)(vk->instance, &count, devices);
    if (result == VK_ERROR_INITIALIZATION_FAILED) { /* no installed driver found its hardware */
        count = 0;
    } else {
        OA_TRY(oa_vk_check(result, "vkEnumeratePhysicalDevices", error));
    }
    int32_t position = 0;
    for (int rank = 0; rank < RANK_COUNT; rank++) {
        for (uint32_t i = 0; i < count; i++) {
            if (rank_of(vk, devices[i]) == rank && position++ == index) {
                vk->physical = devices[i];
                return OA_OK;
            }
        }
    }
    return OA_FAIL(error, OA_ERROR_NO_DEVICE, "index is %d, but Vulkan has %u device%s", index,
                   count, count == 1 ? "" : "s");
}

/* The loader may skip a layer whose library fails to load, and still succeed. */
static oa_status check_validation_runs(const oa_vk_device *vk, oa_error *error) {
    enum { MAX_TOOLS = 8 };
    VkPhysicalDeviceToolProperties tools[MAX_TOOLS];
    for (int i = 0; i < MAX_TOOLS; i++) {
        tools[i] = (VkPhysicalDeviceToolProperties){
            .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TOOL_PROPERTIES};
    }
    PFN_vkGetPhysicalDeviceToolPropertiesEXT list =
        INSTANCE_FUNCTION(vk, GetPhysicalDeviceToolPropertiesEXT);
    uint32_t count = 0;
    if (list != NULL) {
        count = MAX_TOOLS;
        OA_TRY(oa_vk_check(list(vk->physical, &count, tools),
                           "vkGetPhysicalDeviceToolPropertiesEXT", error));
    }
    for (uint32_t i = 0; i < count; i++) {
        if (strcmp(tools[i].layer, validation_layer) == 0) {
            return OA_OK;
        }
    }
    return fail_without_layer("did not load", error);
}

static oa_status create_device_from(oa_device *device, oa_vulkan_requirements *requirements,
                                    uint32_t api_version, oa_vulkan_queue *queue, oa_error *error) {
    oa_vk_device *vk = oa_vk(device);
    const float priority = 1.0F;
    const VkDeviceQueueCreateInfo queue_info = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                                .queueFamilyIndex = queue->family,
                                                .queueCount = 1,
                                                .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue_info};
    OA_TRY(oa_vulkan_requirements_merge(requirements, &info, error));
    OA_TRY(oa_vk_note_enabled(device, api_version, &info, error));
    VkDevice handle = VK_NULL_HANDLE;
    OA_TRY(oa_vk_check(INSTANCE_FUNCTION(vk, CreateDevice)(vk->physical, &info, NULL, &handle),
                       "vkCreateDevice", error));
    vk->handle = handle;
    INSTANCE_FUNCTION(vk, GetDeviceQueue)(handle, queue->family, 0, &queue->handle);
    return OA_OK;
}

/* As an application would. */
static oa_status create_device(oa_device *device, uint32_t api_version, oa_vulkan_queue *queue,
                               oa_error *error) {
    const oa_vk_device *vk = oa_vk(device);
    const oa_vulkan_requirements_desc desc =
        OA_VULKAN_REQUIREMENTS_DESC(.get_instance_proc_addr = vk->get_instance_proc_addr,
                                    .instance = vk->instance, .physical_device = vk->physical,
                                    .api_version = api_version,
                                    .no_matrix_units = device->desc.no_matrix_units,
                                    .statistics = device->desc.log != NULL,
                                    .allocator = device->desc.allocator);
    oa_vulkan_requirements *requirements = NULL;
    OA_TRY(oa_vulkan_requirements_create(&desc, &requirements, error));
    oa_status status = oa_vk_queue_choose_family(vk, &queue->family, error);
    if (status == OA_OK) {
        status = create_device_from(device, requirements, api_version, queue, error);
    }
    oa_vulkan_requirements_destroy(requirements);
    return status;
}

oa_status oa_vk_handles_create(oa_device *device, oa_vulkan_queue *queue, oa_error *error) {
    oa_vk_device *vk = oa_vk(device);
    uint32_t api_version = 0;
    OA_TRY(open_loader(vk, &api_version, error));
    OA_TRY(create_instance(device, api_version, error));
    OA_TRY(pick_physical_device(vk, device->desc.index, error));
    if (device->desc.validate) {
        OA_TRY(check_validation_runs(vk, error));
        vk->has_debug_utils = true;
    }
    return create_device(device, api_version, queue, error);
}

void oa_vk_handles_destroy(oa_vk_device *vk) {
    if (vk->handle != VK_NULL_HANDLE) {
        INSTANCE_FUNCTION(vk, DestroyDevice)(vk->handle, NULL);
    }
    if (vk->messenger != VK_NULL_HANDLE) {
        INSTANCE_FUNCTION(vk, DestroyDebugUtilsMessengerEXT)(vk->instance, vk->messenger, NULL);
    }
    if (vk->instance != VK_NULL_HANDLE) {
        INSTANCE_FUNCTION(vk, DestroyInstance)(vk->instance, NULL);
    }
}
