#include "application.hpp"

namespace oa_test {
namespace {

std::vector<Kernel> only_on_vulkan(std::vector<Kernel> kernels) {
    std::erase_if(kernels, [](const Kernel &k) { return k.device.backend != OA_BACKEND_VULKAN; });
    return kernels;
}

VKAPI_ATTR VkBool32 VKAPI_CALL fail_on_finding(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                               VkDebugUtilsMessageTypeFlagsEXT /*types*/,
                                               const VkDebugUtilsMessengerCallbackDataEXT *data,
                                               void * /*user*/) {
    ADD_FAILURE() << "The validation layer says: " << data->pMessage;
    return VK_FALSE;
}

std::string uuid_of(const oa_vulkan_handles &vk, VkPhysicalDevice physical) {
    VkPhysicalDeviceIDProperties ids{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
    VkPhysicalDeviceProperties2 properties{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                           .pNext = &ids};
    VK(GetPhysicalDeviceProperties2)(physical, &properties);
    return std::string(ids.deviceUUID, ids.deviceUUID + VK_UUID_SIZE) +
           std::string(ids.driverUUID, ids.driverUUID + VK_UUID_SIZE);
}

}  // namespace

std::vector<Kernel> vulkan_kernels() { return only_on_vulkan(all_kernels()); }

std::vector<Kernel> vulkan_devices() { return only_on_vulkan(one_per_device()); }

void must(VkResult result) {
    if (result != VK_SUCCESS) {
        throw std::runtime_error("VkResult " + std::to_string(result));
    }
}

oa_vulkan_handles handles_of(const oa_device *device) {
    oa_vulkan_handles handles = OA_VULKAN_HANDLES();
    MUST(oa_vulkan_get_handles(device, &handles, &error));
    return handles;
}

Requirements make_requirements(const oa_vulkan_requirements_desc &desc) {
    oa_vulkan_requirements *requirements = nullptr;
    MUST(oa_vulkan_requirements_create(&desc, &requirements, &error));
    return Requirements(requirements);
}

OwnedDevice borrow(const oa_vulkan_borrow_desc &borrowed, const oa_device_desc *desc) {
    oa_device *device = nullptr;
    MUST(oa_vulkan_borrow(&borrowed, desc, &device, &error));
    return OwnedDevice(device);
}

Application::Application(const oa_device *opened, uint32_t api_version, bool validate)
    : vk(handles_of(opened)) {
    static const float priority = 1;
    const oa_vulkan_handles like = vk;
    vk.instance = VK_NULL_HANDLE;
    vk.device = VK_NULL_HANDLE;
    vk.api_version = api_version;
    queue_info_ = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                   .queueFamilyIndex = vk.queue_family,
                   .queueCount = 1,
                   .pQueuePriorities = &priority};
    create_instance(validate);
    find_physical_device(like);
    destroy_device();
}

Application::~Application() {
    destroy_device();
    VK(DestroyDebugUtilsMessengerEXT)(vk.instance, messenger_, nullptr);
    VK(DestroyInstance)(vk.instance, nullptr);
}

void Application::create_instance(bool validate) {
    const char *const layer = "VK_LAYER_KHRONOS_validation";
    const char *const extensions[] = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                                      VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME,
                                      VK_EXT_LAYER_SETTINGS_EXTENSION_NAME};
    const VkBool32 on = VK_TRUE;
    const VkLayerSettingEXT setting{layer, "validate_sync", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1,
                                    &on};
    const VkLayerSettingsCreateInfoEXT settings{VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
                                                nullptr, 1, &setting};
    const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                        .apiVersion = vk.api_version};
    const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                    .pNext = validate ? &settings : nullptr,
                                    .flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR,
                                    .pApplicationInfo = &application,
                                    .enabledLayerCount = validate ? 1U : 0U,
                                    .ppEnabledLayerNames = &layer,
                                    .enabledExtensionCount = validate ? 3U : 2U,
                                    .ppEnabledExtensionNames = extensions};
    must(VK(CreateInstance)(&info, nullptr, &vk.instance));
    const VkDebugUtilsMessengerCreateInfoEXT messenger{
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        .pfnUserCallback = fail_on_finding};
    must(VK(CreateDebugUtilsMessengerEXT)(vk.instance, &messenger, nullptr, &messenger_));
}

void Application::find_physical_device(const oa_vulkan_handles &like) {
    uint32_t count = 0;
    must(VK(EnumeratePhysicalDevices)(vk.instance, &count, nullptr));
    std::vector<VkPhysicalDevice> devices(count);
    must(VK(EnumeratePhysicalDevices)(vk.instance, &count, devices.data()));
    for (VkPhysicalDevice physical : devices) {
        if (uuid_of(vk, physical) == uuid_of(like, like.physical_device)) {
            vk.physical_device = physical;
            return;
        }
    }
    throw std::runtime_error("a second instance lacks the physical device");
}

oa_vulkan_requirements_desc Application::requirements_desc() const {
    return OA_VULKAN_REQUIREMENTS_DESC(.get_instance_proc_addr = vk.get_instance_proc_addr,
                                       .instance = vk.instance,
                                       .physical_device = vk.physical_device,
                                       .api_version = vk.api_version);
}

oa_vulkan_requirements *Application::merge(const oa_vulkan_requirements_desc &desc) {
    oa_vulkan_requirements *requirements = merged_.emplace_back(make_requirements(desc)).get();
    MUST(oa_vulkan_requirements_merge(requirements, &create_info, &error));
    return requirements;
}

void Application::create_device() {
    must(VK(CreateDevice)(vk.physical_device, &create_info, nullptr, &vk.device));
    VK(GetDeviceQueue)(vk.device, vk.queue_family, 0, &vk.queue);
}

void Application::destroy_device() {
    if (vk.device != VK_NULL_HANDLE) {
        VK(DestroyDevice)(vk.device, nullptr);
    }
    vk.device = VK_NULL_HANDLE;
    vk.queue = VK_NULL_HANDLE;
    create_info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                   .queueCreateInfoCount = 1,
                   .pQueueCreateInfos = &queue_info_};
}

oa_vulkan_borrow_desc Application::without_queue() const {
    return OA_VULKAN_BORROW_DESC(.get_instance_proc_addr = vk.get_instance_proc_addr,
                                 .instance = vk.instance, .physical_device = vk.physical_device,
                                 .api_version = vk.api_version, .device = vk.device,
                                 .create_info = &create_info, .debug_utils = true);
}

oa_vulkan_borrow_desc Application::with_queue() const {
    oa_vulkan_borrow_desc desc = without_queue();
    desc.queue = queue();
    return desc;
}

Commands::Commands(const oa_vulkan_handles &handles) : vk(handles) {
    const VkCommandPoolCreateInfo pool_info{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                            .queueFamilyIndex = vk.queue_family};
    must(VK(CreateCommandPool)(vk.device, &pool_info, nullptr, &pool_));
    const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                           .commandPool = pool_,
                                           .commandBufferCount = 1};
    must(VK(AllocateCommandBuffers)(vk.device, &info, &handle_));
    target = oa_vulkan_target(handle_);
    restart();
}

Commands::~Commands() { VK(DestroyCommandPool)(vk.device, pool_, nullptr); }

void Commands::restart() {
    const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    must(VK(ResetCommandPool)(vk.device, pool_, 0));
    must(VK(BeginCommandBuffer)(handle_, &begin));
    recording_ = true;
}

void Commands::fill(const oa_buffer *buffer, uint32_t word) const {
    VK(CmdFillBuffer)(handle_, oa_vulkan_buffer(buffer), 0, VK_WHOLE_SIZE, word);
}

void Commands::copy(const oa_buffer *from, const oa_buffer *to) const {
    const VkBufferCopy region{.size = oa_buffer_range(from).bytes};
    VK(CmdCopyBuffer)(handle_, oa_vulkan_buffer(from), oa_vulkan_buffer(to), 1, &region);
}

void Commands::submit() {
    if (recording_) {
        must(VK(EndCommandBuffer)(handle_));
        recording_ = false;
    }
    const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .commandBufferCount = 1,
                            .pCommandBuffers = &handle_};
    must(VK(QueueSubmit)(vk.queue, 1, &info, VK_NULL_HANDLE));
}

void Commands::run() {
    submit();
    must(VK(QueueWaitIdle)(vk.queue));
}

}  // namespace oa_test
