// The devices and kernels under test.
#ifndef OA_TESTS_DEVICES_HPP
#define OA_TESTS_DEVICES_HPP

#include "common.hpp"

namespace oa_test {

struct DeviceId {
    oa_backend backend = OA_BACKEND_REFERENCE;
    int32_t index = 0;
    uint32_t max_shared_bytes = 0;
    bool no_matrix_units = false;
    bool models_blackwell = false;  // see tcgen05/model.hpp

    bool operator==(const DeviceId &) const = default;
};

struct Kernel {
    DeviceId device;
    const char *name = nullptr;  // null lets the plan choose
    bool decode = false;         // the decode pass alone, with `name` as its base or as "decode"
};

// Its own, or else OMNIATTN_MAX_SHARED_BYTES; 0 for none.
uint32_t shared_limit(const DeviceId &id);

// "vulkan", "cuda1", "vulkan_matrix", "cuda_portable_decode", "reference": the ends of test names.
std::string label(const DeviceId &id);
std::string label(const Kernel &kernel);
std::ostream &operator<<(std::ostream &stream, const DeviceId &id);
std::ostream &operator<<(std::ostream &stream, const Kernel &kernel);

// The first device of each backend, present or not, and any further ones that are present.
const std::vector<DeviceId> &all_devices();
std::vector<Kernel> all_kernels();

struct Device {
    oa_device *handle = nullptr;  // null if opening failed
    oa_error error{};
    oa_device_info info = OA_DEVICE_INFO();
    int compiles = 0;  // by its log

    [[nodiscard]] bool offers(const std::string &kernel) const;

    // Its kernels but "decode" and the opt-in "blackwell", fastest first.
    [[nodiscard]] std::vector<std::string> prefill_kernels() const;
};

// Opens it on first use, under validation, and keeps it until the program ends. Any error that it
// logs fails the running test.
const Device &open_device(const DeviceId &id);

// The handle, or an exception.
oa_device *require_device(const DeviceId &id);
inline oa_device *reference_device() { return require_device({}); }

// Whether OMNIATTN_REQUIRE names this label, or the device that it starts with.
bool is_required(const std::string &wanted);

}  // namespace oa_test

#endif
