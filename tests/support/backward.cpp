#include "backward.hpp"

namespace oa_test {

std::optional<Gradients> BackwardTest::check_backward(Problem problem) {
    problem.backward = problem.backward.value_or(Backward{});
    const Plan plan = plan_for(problem);
    if (!plan) {
        return std::nullopt;
    }
    SCOPED_TRACE(context(problem));
    try {
        const Results forward = expected(problem);
        const Gradients wanted = reference_gradients(problem, forward);
        if (kernel.device.backend == OA_BACKEND_REFERENCE && differentiates) {
            EXPECT_TRUE(match_finite_differences(problem, forward, wanted));
        }
        BackwardCall call(device(), plan.get(), problem, forward);
        SCOPED_TRACE(std::string(call.info.kernel) + " with " + call.info.kernel_settings);
        if (kernel.name != nullptr) {
            EXPECT_STREQ(call.info.kernel, kernel.name);
        }
        Gradients actual = call.run();
        EXPECT_TRUE(within_bounds(problem, forward, actual, wanted));
        return actual;
    } catch (const std::runtime_error &failure) {
        // GoogleTest would catch it too, but only after the trace is gone.
        ADD_FAILURE() << failure.what();
        throw;
    }
}

std::vector<Kernel> backward_kernels() {
    std::vector<Kernel> kernels = all_kernels();
    std::erase_if(kernels, [](const Kernel &kernel) {
        return kernel.decode || std::string_view(kernel.name) == "blackwell";
    });
    return kernels;
}

}  // namespace oa_test
