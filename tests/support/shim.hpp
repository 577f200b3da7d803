// A vkGetInstanceProcAddr that stands before the real one, to watch, fail or disguise the driver.
#ifndef OA_TESTS_SHIM_HPP
#define OA_TESTS_SHIM_HPP

#include <set>

#include "application.hpp"
#include "faults.hpp"

namespace oa_test {

// Only one exists at a time, and only one thread at a time may call through it.
class Shim {
public:
    explicit Shim(PFN_vkGetInstanceProcAddr real);
    Shim(const Shim &) = delete;
    Shim &operator=(const Shim &) = delete;
    ~Shim();

    static VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL entry(VkInstance instance, const char *name);

    template <typename Desc>
    static Desc through(Desc desc) {
        desc.get_instance_proc_addr = entry;
        return desc;
    }

    // As oa_device_open on index 0, with the shim as the loader.
    static oa_status open(const oa_device_desc &desc, oa_device **device, oa_error *error);

    // What it sees.
    std::map<std::string, int64_t> calls;
    int64_t live_objects = 0;
    std::vector<std::string> labels;  // with "end" for each end
    std::vector<std::string> names;
    std::set<VkPipelineCache> pipeline_caches;
    std::set<const void *> callback_users;  // pUserData of each create and destroy, or null
    std::function<void(const std::string &)> before_call;

    // Among the functions that return a VkResult. A failure leaves a wild handle in its output.
    Fault fault;
    VkResult failure = VK_ERROR_OUT_OF_HOST_MEMORY;
    std::string always_failing;

    // What it pretends.
    std::string missing_function;
    uint32_t device_version = 0;
    bool lacks_16bit_storage = false;
    bool is_portability_driver = false;

    // Keeps shader modules and pipelines until the shim goes, and gives equal ones out again, so
    // that a scenario can run many times without compiling. They must be of one VkDevice.
    bool reuses_pipelines = false;
};

}  // namespace oa_test

#endif
