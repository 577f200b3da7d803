// A device that one test opens for itself, and what it has logged.
#ifndef OA_TESTS_LOGGED_DEVICE_HPP
#define OA_TESTS_LOGGED_DEVICE_HPP

#include "devices.hpp"

namespace oa_test {

// Runs under validation, and an error in its log fails the test.
class LoggedDevice {
public:
    explicit LoggedDevice(const DeviceId &id, oa_device_desc desc = OA_DEVICE_DESC()) {
        desc.backend = id.backend;
        desc.index = id.index;
        desc.validate = id.backend == OA_BACKEND_VULKAN;
        desc.no_matrix_units = id.no_matrix_units;
        desc.log_user = this;
        desc.log = [](void *user, oa_log_level level, const char *message) {
            EXPECT_NE(level, OA_LOG_ERROR) << message;
            static_cast<LoggedDevice *>(user)->lines_.emplace_back(message);
        };
        MUST(oa_device_open(&desc, &handle_, &error));
    }
    LoggedDevice(const LoggedDevice &) = delete;
    LoggedDevice &operator=(const LoggedDevice &) = delete;
    ~LoggedDevice() { oa_device_close(handle_); }

    [[nodiscard]] oa_device *get() const { return handle_; }

    [[nodiscard]] int64_t count(const std::string &words) const {
        return std::ranges::count_if(
            lines_, [&](const std::string &line) { return line.find(words) != std::string::npos; });
    }

    // The first, or an exception.
    [[nodiscard]] const std::string &line_with(const std::string &words) const {
        for (const std::string &line : lines_) {
            if (line.find(words) != std::string::npos) {
                return line;
            }
        }
        throw std::runtime_error("the log lacks \"" + words + '"');
    }

private:
    std::vector<std::string> lines_;
    oa_device *handle_ = nullptr;
};

}  // namespace oa_test

#endif
