#include "functions.h"

#include <string.h>

#include "error.h"

/* Remembers a core function that was not found. An extension's ends in KHR, EXT or NV. */
static PFN_vkVoidFunction noted(PFN_vkVoidFunction found, const char *name, const char **missing) {
    if (found == NULL && strchr("RTV", name[strlen(name) - 1]) == NULL) {
        *missing = name;
    }
    return found;
}

oa_status oa_vk_load_instance_functions(PFN_vkGetInstanceProcAddr find, VkInstance instance,
                                        oa_vk_functions *call, oa_error *error) {
    const char *missing = NULL;
#define OA_VK_INSTANCE(name) \
    call->name = (PFN_vk##name)noted(find(instance, "vk" #name), "vk" #name, &missing);
#define OA_VK_DEVICE(name)
#include "functions.def"
#undef OA_VK_INSTANCE
#undef OA_VK_DEVICE
    return missing == NULL ? OA_OK
                           : OA_UNSUPPORTED(error, "vkGetInstanceProcAddr finds no %s", missing);
}

oa_status oa_vk_load_device_functions(VkDevice device, oa_vk_functions *call, oa_error *error) {
    const char *missing = NULL;
#define OA_VK_INSTANCE(name)
#define OA_VK_DEVICE(name) \
    call->name =           \
        (PFN_vk##name)noted(call->GetDeviceProcAddr(device, "vk" #name), "vk" #name, &missing);
#include "functions.def"
#undef OA_VK_INSTANCE
#undef OA_VK_DEVICE
    return missing == NULL ? OA_OK
                           : OA_UNSUPPORTED(error, "vkGetDeviceProcAddr finds no %s", missing);
}

oa_status oa_vk_check_handles(PFN_vkGetInstanceProcAddr get_instance_proc_addr, VkInstance instance,
                              VkPhysicalDevice physical_device, oa_error *error) {
    OA_REQUIRE(get_instance_proc_addr);
    OA_REQUIRE(instance);
    OA_REQUIRE(physical_device);
    return OA_OK;
}

oa_status oa_vk_check(VkResult result, const char *function, oa_error *error) {
    static const struct {
        VkResult result;
        oa_status status;
        const char *meaning;
    } known[] = {
        {VK_ERROR_OUT_OF_HOST_MEMORY, OA_ERROR_OUT_OF_HOST_MEMORY, "out of host memory"},
        {VK_ERROR_OUT_OF_DEVICE_MEMORY, OA_ERROR_OUT_OF_DEVICE_MEMORY, "out of device memory"},
        {VK_ERROR_TOO_MANY_OBJECTS, OA_ERROR_OUT_OF_DEVICE_MEMORY, "too many objects"},
        {VK_ERROR_DEVICE_LOST, OA_ERROR_DEVICE_LOST, "the device is lost"},
        {VK_ERROR_INITIALIZATION_FAILED, OA_ERROR_DRIVER, "initialisation failed"},
        {VK_ERROR_MEMORY_MAP_FAILED, OA_ERROR_DRIVER, "memory could not be mapped"},
        {VK_ERROR_EXTENSION_NOT_PRESENT, OA_ERROR_UNSUPPORTED, "an extension is missing"},
        {VK_ERROR_FEATURE_NOT_PRESENT, OA_ERROR_UNSUPPORTED, "a feature is missing"},
    };
    if (result >= VK_SUCCESS) {
        return OA_OK;
    }
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (known[i].result == result) {
            return OA_FAIL(error, known[i].status, "%s: %s (VkResult %d)", function,
                           known[i].meaning, (int)result);
        }
    }
    return OA_FAIL(error, OA_ERROR_DRIVER, "%s failed with VkResult %d", function, (int)result);
}
