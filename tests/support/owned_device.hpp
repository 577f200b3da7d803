// A device that a test opens for itself, rather than sharing that of devices.hpp.
#ifndef OA_TESTS_OWNED_DEVICE_HPP
#define OA_TESTS_OWNED_DEVICE_HPP

#include "common.hpp"

namespace oa_test {

using OwnedDevice = std::unique_ptr<oa_device, Destroy<oa_device_close>>;

}  // namespace oa_test

#endif
