// A software device takes seconds to compile each structure for each kernel, so there the kernels
// of a test share out its problems. docs/testing.md gives the rule.
#ifndef OA_TESTS_TURNS_HPP
#define OA_TESTS_TURNS_HPP

#include "devices.hpp"
#include "problem.hpp"

namespace oa_test {

// False on a GPU, on the reference and with OMNIATTN_EVERY_KERNEL.
bool kernels_take_turns(const DeviceId &id);

// `rivals` are all that run the test on this device. At least one that promises to take the problem
// has its turn.
bool has_turn(const Kernel &kernel, const std::vector<Kernel> &rivals, const Problem &problem);

// Those that the running test has on this device.
std::vector<Kernel> kernels_of_this_test(const DeviceId &id);

}  // namespace oa_test

#endif
