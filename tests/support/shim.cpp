#include "shim.hpp"

#include <tuple>

extern "C" {
#include "device.h"
}

namespace oa_test {
namespace {

constexpr std::string_view portability_subset = "VK_KHR_portability_subset";

struct ShimState {
    Shim *shim = nullptr;
    PFN_vkGetInstanceProcAddr real = nullptr;
    std::map<std::string, PFN_vkVoidFunction, std::less<>>
        found;                         // the driver's, as last looked up
    VkDevice device = VK_NULL_HANDLE;  // of the next two
    std::map<std::string, VkShaderModule> modules;
    std::map<std::pair<VkShaderModule, std::string>, VkPipeline> pipelines;
} shim_state;

#define REAL(name) reinterpret_cast<PFN_vk##name>(shim_state.found.at("vk" #name))

// ---- Functions that do more than the driver's ----

namespace disguised {

VKAPI_ATTR VkResult VKAPI_CALL CreateInstance(const VkInstanceCreateInfo *info,
                                              const VkAllocationCallbacks *callbacks,
                                              VkInstance *instance) {
    const auto *names = info->ppEnabledExtensionNames;
    const bool enumerates_portability =
        (info->flags & VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR) != 0 &&
        std::count(names, names + info->enabledExtensionCount,
                   std::string_view(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) == 1;
    if (shim_state.shim->is_portability_driver && !enumerates_portability) {
        return VK_ERROR_INCOMPATIBLE_DRIVER;
    }
    return REAL(CreateInstance)(info, callbacks, instance);
}

VKAPI_ATTR VkResult VKAPI_CALL EnumerateDeviceExtensionProperties(VkPhysicalDevice physical,
                                                                  const char *layer,
                                                                  uint32_t *count,
                                                                  VkExtensionProperties *list) {
    const VkResult result = REAL(EnumerateDeviceExtensionProperties)(physical, layer, count, list);
    if (shim_state.shim->is_portability_driver) {
        if (list != nullptr) {
            list[*count] = {};
            portability_subset.copy(list[*count].extensionName, portability_subset.size());
        }
        ++*count;
    }
    return result;
}

VKAPI_ATTR VkResult VKAPI_CALL CreateDevice(VkPhysicalDevice physical,
                                            const VkDeviceCreateInfo *info,
                                            const VkAllocationCallbacks *callbacks,
                                            VkDevice *device) {
    std::vector<const char *> names(info->ppEnabledExtensionNames,
                                    info->ppEnabledExtensionNames + info->enabledExtensionCount);
    if (shim_state.shim->is_portability_driver) {
        EXPECT_EQ(std::erase(names, portability_subset), 1U) << "a portability driver needs it";
    }
    VkDeviceCreateInfo passed = *info;
    passed.enabledExtensionCount = static_cast<uint32_t>(names.size());
    passed.ppEnabledExtensionNames = names.data();
    return REAL(CreateDevice)(physical, &passed, callbacks, device);
}

VKAPI_ATTR void VKAPI_CALL GetPhysicalDeviceProperties(VkPhysicalDevice physical,
                                                       VkPhysicalDeviceProperties *properties) {
    REAL(GetPhysicalDeviceProperties)(physical, properties);
    if (shim_state.shim->device_version != 0) {
        properties->apiVersion = shim_state.shim->device_version;
    }
}

VKAPI_ATTR void VKAPI_CALL GetPhysicalDeviceFeatures2(VkPhysicalDevice physical,
                                                      VkPhysicalDeviceFeatures2 *features) {
    REAL(GetPhysicalDeviceFeatures2)(physical, features);
    for (auto *link = static_cast<VkBaseOutStructure *>(features->pNext); link != nullptr;
         link = link->pNext) {
        if (shim_state.shim->lacks_16bit_storage &&
            link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES) {
            reinterpret_cast<VkPhysicalDevice16BitStorageFeatures *>(link)
                ->storageBuffer16BitAccess = VK_FALSE;
        }
    }
}

VKAPI_ATTR VkResult VKAPI_CALL CreateShaderModule(VkDevice device,
                                                  const VkShaderModuleCreateInfo *info,
                                                  const VkAllocationCallbacks *callbacks,
                                                  VkShaderModule *module) {
    if (!shim_state.shim->reuses_pipelines) {
        return REAL(CreateShaderModule)(device, info, callbacks, module);
    }
    shim_state.device = device;
    VkShaderModule &kept =
        shim_state.modules[{reinterpret_cast<const char *>(info->pCode), info->codeSize}];
    const VkResult result = kept == VK_NULL_HANDLE
                                ? REAL(CreateShaderModule)(device, info, nullptr, &kept)
                                : VK_SUCCESS;
    *module = kept;
    return result;
}

VKAPI_ATTR VkResult VKAPI_CALL CreateComputePipelines(VkDevice device, VkPipelineCache cache,
                                                      uint32_t count,
                                                      const VkComputePipelineCreateInfo *info,
                                                      const VkAllocationCallbacks *callbacks,
                                                      VkPipeline *pipeline) {
    shim_state.shim->pipeline_caches.insert(cache);
    if (!shim_state.shim->reuses_pipelines) {
        return REAL(CreateComputePipelines)(device, cache, count, info, callbacks, pipeline);
    }
    const VkSpecializationInfo &constants = *info->stage.pSpecializationInfo;
    VkPipeline &kept = shim_state.pipelines[{
        info->stage.module, {static_cast<const char *>(constants.pData), constants.dataSize}}];
    const VkResult result = kept == VK_NULL_HANDLE ? REAL(CreateComputePipelines)(
                                                         device, cache, count, info, nullptr, &kept)
                                                   : VK_SUCCESS;
    *pipeline = kept;
    return result;
}

VKAPI_ATTR void VKAPI_CALL DestroyShaderModule(VkDevice device, VkShaderModule module,
                                               const VkAllocationCallbacks *callbacks) {
    if (!shim_state.shim->reuses_pipelines) {
        REAL(DestroyShaderModule)(device, module, callbacks);
    }
}

VKAPI_ATTR void VKAPI_CALL DestroyPipeline(VkDevice device, VkPipeline pipeline,
                                           const VkAllocationCallbacks *callbacks) {
    if (!shim_state.shim->reuses_pipelines) {
        REAL(DestroyPipeline)(device, pipeline, callbacks);
    }
}

VKAPI_ATTR VkResult VKAPI_CALL
SetDebugUtilsObjectNameEXT(VkDevice device, const VkDebugUtilsObjectNameInfoEXT *info) {
    shim_state.shim->names.emplace_back(info->pObjectName);
    return REAL(SetDebugUtilsObjectNameEXT)(device, info);
}

VKAPI_ATTR void VKAPI_CALL CmdBeginDebugUtilsLabelEXT(VkCommandBuffer commands,
                                                      const VkDebugUtilsLabelEXT *label) {
    shim_state.shim->labels.emplace_back(label->pLabelName);
    REAL(CmdBeginDebugUtilsLabelEXT)(commands, label);
}

VKAPI_ATTR void VKAPI_CALL CmdEndDebugUtilsLabelEXT(VkCommandBuffer commands) {
    shim_state.shim->labels.emplace_back("end");
    REAL(CmdEndDebugUtilsLabelEXT)(commands);
}

VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL GetDeviceProcAddr(VkDevice device, const char *name);

PFN_vkVoidFunction named(const std::string &name) {
#define ENTRY(function) \
    { "vk" #function, reinterpret_cast<PFN_vkVoidFunction>(function) }
    static const std::map<std::string, PFN_vkVoidFunction> functions = {
        ENTRY(CreateInstance),
        ENTRY(EnumerateDeviceExtensionProperties),
        ENTRY(CreateDevice),
        ENTRY(GetPhysicalDeviceProperties),
        ENTRY(GetPhysicalDeviceFeatures2),
        ENTRY(CreateShaderModule),
        ENTRY(CreateComputePipelines),
        ENTRY(DestroyShaderModule),
        ENTRY(DestroyPipeline),
        ENTRY(SetDebugUtilsObjectNameEXT),
        ENTRY(CmdBeginDebugUtilsLabelEXT),
        ENTRY(CmdEndDebugUtilsLabelEXT),
        ENTRY(GetDeviceProcAddr)};
#undef ENTRY
    const auto found = functions.find(name);
    return found != functions.end() ? found->second : shim_state.found.at(name);
}

}  // namespace disguised

// ---- What every function does ----

// Tells whether the call must fail.
bool enter(const std::string &name, bool can_fail) {
    Shim &shim = *shim_state.shim;
    shim.calls[name]++;
    if (shim.before_call) {
        shim.before_call(name);
    }
    const bool has_no_device = name.starts_with("vkEnumerate") || name.starts_with("vkGetPhysical");
    if (has_no_device && shim.failure == VK_ERROR_DEVICE_LOST) {
        return false;
    }
    return can_fail && (shim.fault.strikes() || name == shim.always_failing);
}

void count_objects(const VkAllocationCallbacks *callbacks, int64_t change) {
    shim_state.shim->live_objects += change;
    shim_state.shim->callback_users.insert(callbacks != nullptr ? callbacks->pUserData : nullptr);
}

// Functions that create end in callbacks and a handle's address, and those that destroy in a handle
// and callbacks.
template <typename Function>
struct Hook;

template <typename Result, typename... Arguments>
struct Hook<Result(VKAPI_PTR *)(Arguments...)> {
    static constexpr size_t last = sizeof...(Arguments) - 1;
    static constexpr bool has_callbacks =
        (std::is_same_v<Arguments, const VkAllocationCallbacks *> || ...);

    // `Tag` tells apart functions of one type.
    template <typename Tag>
    static VKAPI_ATTR Result VKAPI_CALL call(Arguments... arguments) {
        const std::string name = Tag{}();
        const auto next =
            reinterpret_cast<Result(VKAPI_PTR *)(Arguments...)>(disguised::named(name));
        [[maybe_unused]] const std::tuple<Arguments...> given(arguments...);
        [[maybe_unused]] const bool fails = enter(name, std::is_same_v<Result, VkResult>);
        if constexpr (has_callbacks && std::is_void_v<Result>) {
            count_objects(std::get<last>(given), std::get<last - 1>(given) ? -1 : 0);
            next(arguments...);
        } else if constexpr (has_callbacks) {
            const VkResult result = fails ? shim_state.shim->failure : next(arguments...);
            count_objects(std::get<last - 1>(given), result == VK_SUCCESS ? 1 : 0);
            if (fails) {
                std::memset(static_cast<void *>(std::get<last>(given)), 0x11, sizeof(void *));
            }
            return result;
        } else if constexpr (std::is_same_v<Result, VkResult>) {
            // A lost device has no work pending, but the real one would.
            const bool must_wait =
                name == "vkWaitForFences" && (shim_state.shim->failure == VK_ERROR_DEVICE_LOST ||
                                              name == shim_state.shim->always_failing);
            const VkResult result = !fails || must_wait ? next(arguments...) : VK_SUCCESS;
            return fails ? shim_state.shim->failure : result;
        } else {
            return next(arguments...);
        }
    }
};

#define HOOK(name)                                     \
    {"vk" #name, reinterpret_cast<PFN_vkVoidFunction>( \
                     Hook<PFN_vk##name>::call<decltype([] { return "vk" #name; })>)},

PFN_vkVoidFunction hooked(const char *name, PFN_vkVoidFunction real) {
    // clang-format off
    static const std::map<std::string, PFN_vkVoidFunction> hooks = {
#define OA_VK_INSTANCE HOOK
#define OA_VK_DEVICE HOOK
#include "functions.def"
#undef OA_VK_INSTANCE
#undef OA_VK_DEVICE
        HOOK(EnumerateInstanceVersion) HOOK(EnumerateInstanceExtensionProperties)
        HOOK(CreateInstance) HOOK(DestroyInstance) HOOK(EnumeratePhysicalDevices)
        HOOK(CreateDebugUtilsMessengerEXT) HOOK(DestroyDebugUtilsMessengerEXT)
        HOOK(GetPhysicalDeviceToolPropertiesEXT) HOOK(CreateDevice) HOOK(DestroyDevice)
        HOOK(GetDeviceQueue)
    };
    // clang-format on
    const auto hook = hooks.find(name);
    EXPECT_TRUE(hook != hooks.end()) << name << " would escape the shim: add it to this list";
    if (real == nullptr || hook == hooks.end() || name == shim_state.shim->missing_function) {
        return nullptr;
    }
    shim_state.found[name] = real;
    return hook->second;
}

VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL disguised::GetDeviceProcAddr(VkDevice device,
                                                                      const char *name) {
    return hooked(name, REAL(GetDeviceProcAddr)(device, name));
}

}  // namespace

Shim::Shim(PFN_vkGetInstanceProcAddr real) { shim_state = {.shim = this, .real = real}; }

Shim::~Shim() {
    EXPECT_EQ(live_objects, 0) << "Vulkan objects were never destroyed";
    for (const auto &[key, pipeline] : shim_state.pipelines) {
        REAL(DestroyPipeline)(shim_state.device, pipeline, nullptr);
    }
    for (const auto &[code, module] : shim_state.modules) {
        REAL(DestroyShaderModule)(shim_state.device, module, nullptr);
    }
    shim_state = {};
}

PFN_vkVoidFunction Shim::entry(VkInstance instance, const char *name) {
    return hooked(name, shim_state.real(instance, name));
}

oa_status Shim::open(const oa_device_desc &desc, oa_device **device, oa_error *error) {
    const oa_vk_origin origin{.loader = entry};
    *device = nullptr;
    return oa_device_open_on(&oa_vulkan_backend, &desc, &origin, device, error);
}

}  // namespace oa_test
