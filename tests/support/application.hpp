// The application's side of Vulkan: an instance, a device and command buffers of its own.
#ifndef OA_TESTS_APPLICATION_HPP
#define OA_TESTS_APPLICATION_HPP

#include <omniattn/vulkan.h>

#include "fixture.hpp"
#include "owned_device.hpp"

// A Vulkan function of the oa_vulkan_handles named `vk`.
#define VK(name) reinterpret_cast<PFN_vk##name>(vk.get_instance_proc_addr(vk.instance, "vk" #name))

namespace oa_test {

using Requirements =
    std::unique_ptr<oa_vulkan_requirements, Destroy<oa_vulkan_requirements_destroy>>;

std::vector<Kernel> vulkan_kernels();
std::vector<Kernel> vulkan_devices();

void must(VkResult result);
oa_vulkan_handles handles_of(const oa_device *device);
Requirements make_requirements(const oa_vulkan_requirements_desc &desc);
OwnedDevice borrow(const oa_vulkan_borrow_desc &borrowed, const oa_device_desc *desc = nullptr);

// An error of the validation layer fails the test, and so does an object that outlives the device.
class Application {
public:
    // Its physical device is that of `opened`.
    explicit Application(const oa_device *opened, uint32_t api_version = VK_API_VERSION_1_3,
                         bool validate = true);
    Application(const Application &) = delete;
    Application &operator=(const Application &) = delete;
    ~Application();

    oa_vulkan_handles vk;
    VkDeviceCreateInfo create_info{};  // starts with one queue and nothing else

    [[nodiscard]] oa_vulkan_requirements_desc requirements_desc() const;

    // Merges into create_info, which then points into the result.
    oa_vulkan_requirements *merge(const oa_vulkan_requirements_desc &desc);
    oa_vulkan_requirements *merge() { return merge(requirements_desc()); }

    void create_device();
    void destroy_device();  // and starts create_info afresh

    [[nodiscard]] oa_vulkan_queue queue() const { return {vk.queue, vk.queue_family}; }
    [[nodiscard]] oa_vulkan_borrow_desc without_queue() const;
    [[nodiscard]] oa_vulkan_borrow_desc with_queue() const;

private:
    void create_instance(bool validate);
    void find_physical_device(const oa_vulkan_handles &like);

    VkDebugUtilsMessengerEXT messenger_ = VK_NULL_HANDLE;
    VkDeviceQueueCreateInfo queue_info_{};
    std::vector<Requirements> merged_;
};

// A command buffer that is recording until it is first submitted.
class Commands {
public:
    explicit Commands(const oa_vulkan_handles &handles);
    explicit Commands(const oa_device *device) : Commands(handles_of(device)) {}
    Commands(const Commands &) = delete;
    Commands &operator=(const Commands &) = delete;
    ~Commands();

    oa_target target{};

    void fill(const oa_buffer *buffer, uint32_t word) const;
    void copy(const oa_buffer *from, const oa_buffer *to) const;
    void submit();
    void run();  // also waits
    void restart();

private:
    oa_vulkan_handles vk;
    VkCommandPool pool_ = VK_NULL_HANDLE;
    VkCommandBuffer handle_ = VK_NULL_HANDLE;
    bool recording_ = false;
};

}  // namespace oa_test

#endif
