// Counts the library's own allocations, and none of a driver's.
#ifndef OA_TESTS_ALLOCATIONS_HPP
#define OA_TESTS_ALLOCATIONS_HPP

#include "common.hpp"

namespace oa_test {

// On this thread so far. Empty where the linker cannot redirect malloc.
std::optional<int64_t> allocations();

}  // namespace oa_test

#endif
