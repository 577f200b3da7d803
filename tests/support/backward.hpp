// The fixture that runs a test on every kernel of the backward pass.
#ifndef OA_TESTS_BACKWARD_HPP
#define OA_TESTS_BACKWARD_HPP

#include "backward_call.hpp"
#include "fixture.hpp"

namespace oa_test {

class BackwardTest : public KernelTest {
protected:
    // Runs backward on the right output and LSE, and compares with the reference backend. That in
    // turn is held to finite differences of the formula, when it is the one under test. Empty if
    // declined. A problem without `backward` gets the default one.
    std::optional<Gradients> check_backward(Problem problem);

    // A test clears it where scores are too large for finite differences.
    bool differentiates = true;
};

std::vector<Kernel> backward_kernels();

}  // namespace oa_test

#define SUITE_ON_BACKWARD(Suite)                   \
    class Suite : public oa_test::BackwardTest {}; \
    OA_INSTANTIATE(Suite, oa_test::backward_kernels())

#endif
