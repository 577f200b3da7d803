// What every test uses. This header is precompiled.
#ifndef OA_TESTS_COMMON_HPP
#define OA_TESTS_COMMON_HPP

#include <gtest/gtest.h>
#include <omniattn/omniattn.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

// Runs a call whose last argument is `&error`. A failure throws, which fails the test.
#define MUST(call)                                                                                \
    do {                                                                                          \
        oa_error error{};                                                                         \
        if ((call) != OA_OK) {                                                                    \
            throw std::runtime_error(std::string(#call " gave ") + oa_status_name(error.status) + \
                                     ": " + error.message);                                       \
        }                                                                                         \
    } while (false)

namespace oa_test {

template <auto destroy>
struct Destroy {
    template <typename Handle>
    void operator()(Handle *handle) const {
        destroy(handle);
    }
};

using Buffer = std::unique_ptr<oa_buffer, Destroy<oa_buffer_destroy>>;
using HostMask = std::unique_ptr<oa_mask, Destroy<oa_mask_destroy>>;
using Plan = std::unique_ptr<oa_plan, Destroy<oa_plan_destroy>>;
using Recording = std::unique_ptr<oa_recording, Destroy<oa_recording_destroy>>;

inline Buffer make_buffer(oa_device *device, uint64_t bytes) {
    oa_buffer *buffer = nullptr;
    MUST(oa_buffer_create(device, bytes, &buffer, &error));
    return Buffer(buffer);
}

inline Plan make_plan(oa_device *device, const oa_plan_desc &desc) {
    oa_plan *plan = nullptr;
    MUST(oa_plan_create(device, &desc, &plan, &error));
    return Plan(plan);
}

inline Recording make_recording(oa_device *device) {
    oa_recording *recording = nullptr;
    MUST(oa_recording_create(device, &recording, &error));
    return Recording(recording);
}

// NOLINTNEXTLINE(performance-no-int-to-ptr)
inline uint8_t *host_pointer(uint64_t address) { return reinterpret_cast<uint8_t *>(address); }

inline int64_t size_of(oa_dtype dtype) { return static_cast<int64_t>(oa_dtype_bytes(dtype, 1)); }

inline bool is_block(oa_dtype dtype) { return dtype == OA_Q8_0 || dtype == OA_Q4_0; }

inline bool is_quantised(oa_dtype dtype) { return is_block(dtype) || dtype == OA_F8_E4M3; }

inline int64_t round_up(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double log2_e = 1.4426950408889634;

}  // namespace oa_test

#endif
