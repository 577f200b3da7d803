// A software device takes seconds to compile each structure for each kernel, so by default it gets
// a set that has every feature somewhere. docs/testing.md describes the rules.
#ifndef OA_TESTS_RATIONS_HPP
#define OA_TESTS_RATIONS_HPP

#include "devices.hpp"
#include "problem.hpp"

namespace oa_test {

// False on a GPU, on the reference and with OMNIATTN_EVERY_KERNEL.
bool is_rationed(const DeviceId &id);

// These two are about the running test.
bool is_left_out();
bool may_compile(const Kernel &kernel, const Problem &problem);

// As "Suite.Test".
std::vector<std::string> tests_that_rations_name();

}  // namespace oa_test

#endif
