#include "devices.hpp"

#include <cstdlib>
#include <deque>
#include <iostream>

#include "tcgen05/model.hpp"

namespace oa_test {
namespace {

constexpr int32_t most_devices = 16;

std::vector<std::string> list_in_environment(const char *variable) {
    const char *text = std::getenv(variable);
    std::istringstream stream(text != nullptr ? text : "");
    std::vector<std::string> entries;
    for (std::string entry; std::getline(stream, entry, ',');) {
        entries.push_back(entry);
    }
    return entries;
}

void log_message(void *user, oa_log_level level, const char *message) {
    if (level == OA_LOG_ERROR) {
        ADD_FAILURE() << "The device logged an error: " << message;
    } else if (level == OA_LOG_WARNING) {
        std::cout << "The device warns: " << message << '\n';
    } else if (std::string_view(message).starts_with("compiled ")) {
        static_cast<Device *>(user)->compiles++;
    }
}

oa_status open_as([[maybe_unused]] const DeviceId &id, const oa_device_desc &desc, Device &device) {
#ifdef WITH_TCGEN05_MODEL
    if (id.models_blackwell) {
        return open_modelled_device(desc, {}, &device.handle, &device.error);
    }
#endif
    return oa_device_open(&desc, &device.handle, &device.error);
}

// Closes the devices while GoogleTest can still count a leak that validation reports.
class OpenDevices : public testing::Environment {
public:
    const Device &get(const DeviceId &id) {
        for (const auto &[known, device] : devices_) {
            if (known == id) {
                return device;
            }
        }
        Device &device = devices_.emplace_back(id, Device{}).second;
        const oa_device_desc desc = OA_DEVICE_DESC(.backend = id.backend, .index = id.index,
                                                   .validate = id.backend == OA_BACKEND_VULKAN,
                                                   .no_matrix_units = id.no_matrix_units,
                                                   .max_shared_bytes = shared_limit(id),
                                                   .log = log_message, .log_user = &device);
        if (open_as(id, desc, device) == OA_OK) {
            MUST(oa_device_get_info(device.handle, &device.info, &error));
        }
        return device;
    }

    void TearDown() override {
        for (const auto &entry : devices_) {
            oa_device_close(entry.second.handle);
        }
        devices_.clear();
    }

private:
    std::deque<std::pair<DeviceId, Device>> devices_;
};

auto *const open_devices =
    dynamic_cast<OpenDevices *>(testing::AddGlobalTestEnvironment(new OpenDevices));

bool exists(const DeviceId &id) {
    const oa_device_desc desc = OA_DEVICE_DESC(.backend = id.backend, .index = id.index);
    oa_device *device = nullptr;
    const oa_status status = oa_device_open(&desc, &device, nullptr);
    oa_device_close(device);
    return status == OA_OK;
}

std::vector<DeviceId> find_devices() {
    const std::vector<std::string> chosen = list_in_environment("OMNIATTN_DEVICES");
    std::vector<DeviceId> devices;
    for (const oa_backend backend : {OA_BACKEND_REFERENCE, OA_BACKEND_VULKAN, OA_BACKEND_CUDA}) {
        for (DeviceId id{backend, 0}; id.index < most_devices; id.index++) {
            if (chosen.empty() && id.index > 0 && !exists(id)) {
                break;
            }
            if (chosen.empty() || std::count(chosen.begin(), chosen.end(), label(id)) > 0) {
                devices.push_back(id);
            }
        }
    }
    return devices;
}

std::vector<Kernel> kernels_of(const DeviceId &id) {
    const Kernel decode{id, "decode", true};
    const Kernel portable{id, "portable"};
    const Kernel portable_decode{id, "portable", true};
    DeviceId modelled = id;
    modelled.models_blackwell = true;
    switch (id.backend) {
        case OA_BACKEND_VULKAN:
            return {{id, "matrix"}, portable, decode, portable_decode};
        case OA_BACKEND_CUDA:
            return {{id, "blackwell"}, {modelled, "blackwell"},
                    {id, "hopper"},    {id, "mma"},
                    portable,          decode,
                    portable_decode};
        default:
            return {{id, "reference"}};
    }
}

}  // namespace

uint32_t shared_limit(const DeviceId &id) {
    const std::vector<std::string> given = list_in_environment("OMNIATTN_MAX_SHARED_BYTES");
    return id.max_shared_bytes != 0 || given.empty() ? id.max_shared_bytes
                                                     : static_cast<uint32_t>(std::stoul(given[0]));
}

std::string label(const DeviceId &id) {
    return oa_backend_name(id.backend) + (id.index == 0 ? "" : std::to_string(id.index));
}

std::string label(const Kernel &kernel) {
    const std::string name = kernel.name != nullptr ? kernel.name : "reference";
    const bool is_base = name != "reference" && name != "decode";
    return label(kernel.device) + (is_base ? "_" + name : "") + (kernel.decode ? "_decode" : "") +
           (kernel.device.models_blackwell ? "_model" : "");
}

std::ostream &operator<<(std::ostream &stream, const DeviceId &id) { return stream << label(id); }

std::ostream &operator<<(std::ostream &stream, const Kernel &kernel) {
    return stream << label(kernel);
}

const std::vector<DeviceId> &all_devices() {
    static const std::vector<DeviceId> devices = find_devices();
    return devices;
}

std::vector<Kernel> all_kernels() {
    std::vector<Kernel> kernels;
    for (const DeviceId &id : all_devices()) {
        for (const Kernel &kernel : kernels_of(id)) {
            kernels.push_back(kernel);
        }
    }
    return kernels;
}

bool Device::offers(const std::string &kernel) const {
    return std::count(info.kernels, info.kernels + info.kernel_count, kernel) > 0;
}

std::vector<std::string> Device::prefill_kernels() const {
    std::vector<std::string> names(info.kernels, info.kernels + info.kernel_count);
    std::erase(names, "decode");
    std::erase(names, "blackwell");
    return names;
}

const Device &open_device(const DeviceId &id) { return open_devices->get(id); }

oa_device *require_device(const DeviceId &id) {
    const Device &device = open_device(id);
    if (device.handle == nullptr) {
        throw std::runtime_error(label(id) + " does not open: " + device.error.message);
    }
    return device.handle;
}

bool is_required(const std::string &wanted) {
    const std::vector<std::string> entries = list_in_environment("OMNIATTN_REQUIRE");
    return std::any_of(entries.begin(), entries.end(), [&](const std::string &entry) {
        // No chip has both hopper and blackwell, so a device's name cannot require both.
        const bool is_implied = !wanted.ends_with("_blackwell") && !entry.ends_with("_blackwell");
        return wanted == entry || (is_implied && wanted.starts_with(entry + "_"));
    });
}

}  // namespace oa_test
