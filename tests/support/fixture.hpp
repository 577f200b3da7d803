// The fixtures that run a test on every kernel or on every device. docs/testing.md has an example.
#ifndef OA_TESTS_FIXTURE_HPP
#define OA_TESTS_FIXTURE_HPP

#include "call.hpp"
#include "devices.hpp"

namespace oa_test {

// Skips if the device or the kernel is absent, and if the kernel declines all of a test's problems.
class KernelTest : public testing::TestWithParam<Kernel> {
protected:
    void SetUp() override;
    void TearDown() override;

    // The test's parameter. A test may restrict its device further, or let the plan choose.
    Kernel kernel;

    // On a software device, unless OMNIATTN_EVERY_KERNEL is set: see rations.hpp.
    bool rationed = false;

    [[nodiscard]] oa_device *device() const { return require_device(kernel.device); }

    // Whether to use sizes that suit a GPU. OMNIATTN_GPU_SIZES asks for them on any device.
    [[nodiscard]] bool on_gpu() const;

    // Null if the problem is beyond the device's ration, or if the kernel declines. That fails the
    // test if it promises to take the problem.
    Plan plan_for(const Problem &problem);

    // What the kernel must compute: by the reference backend, but by the formula for that backend
    // and for caches, whose lowering all backends share.
    [[nodiscard]] Results expected(const Problem &problem) const;

    // Runs the problem and compares it with `wanted`, or with expected(). Empty if declined.
    std::optional<Results> check(const Problem &problem, const Results *wanted = nullptr);

    // Like check, once for each number of splits unless the kernel is a prefill one. 0 is the
    // default.
    void check_split(Problem problem, std::initializer_list<int32_t> splits = {1, 3, 0},
                     const Results *wanted = nullptr);

    // Like check, with a plan that the test already has.
    Results check_with(const oa_plan *plan, const Problem &problem,
                       const Results *wanted = nullptr);

    // The lines that a failure prints about a problem.
    [[nodiscard]] std::string context(const Problem &problem) const;

private:
    int accepted_ = 0;
    std::string declined_;
};

// Points into `problem`.
oa_plan_desc plan_desc_of(const Problem &problem, const Kernel &kernel);

// Those that oa_device_info lists by this name.
std::vector<Kernel> kernels_named(const std::string &name);
std::vector<Kernel> decode_kernels();
std::vector<Kernel> one_per_device();
std::vector<Kernel> kernels_and_devices();  // both of the kinds of parameter

inline std::string name_of_test(const testing::TestParamInfo<Kernel> &info) {
    return label(info.param);
}

}  // namespace oa_test

// For a class derived from KernelTest. Its TEST_Ps get names like Suite.Test/vulkan_matrix.
#define OA_INSTANTIATE(Suite, kernels)                    \
    GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite); \
    INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(kernels), oa_test::name_of_test)

// These declare the class too.
#define OA_SUITE(Suite, kernels)                 \
    class Suite : public oa_test::KernelTest {}; \
    OA_INSTANTIATE(Suite, kernels)
#define SUITE_ON_EVERY_KERNEL(Suite) OA_SUITE(Suite, oa_test::all_kernels())
#define SUITE_ON_KERNEL(Suite, name) OA_SUITE(Suite, oa_test::kernels_named(name))
#define SUITE_ON_DECODE(Suite) OA_SUITE(Suite, oa_test::decode_kernels())
// Its plans choose their own kernel.
#define SUITE_ON_EVERY_DEVICE(Suite) OA_SUITE(Suite, oa_test::one_per_device())

#endif
