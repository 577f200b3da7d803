// What each kernel must accept, so that none passes a test by declining it.
#ifndef OA_TESTS_PROMISES_HPP
#define OA_TESTS_PROMISES_HPP

#include "devices.hpp"
#include "problem.hpp"

namespace oa_test {

bool promises(const Kernel &kernel, const Problem &problem);

}  // namespace oa_test

#endif
