#include "fixture.hpp"

#include <cstdlib>

#include "formula.hpp"
#include "promises.hpp"

namespace oa_test {

void KernelTest::SetUp() {
    kernel = GetParam();
    const Device &opened = open_device(kernel.device);
    std::string absence;
    if (opened.handle == nullptr) {
        absence = opened.error.message;
        const oa_status status = opened.error.status;
        ASSERT_TRUE(status == OA_ERROR_NO_DEVICE || status == OA_ERROR_UNSUPPORTED) << absence;
    } else if (kernel.name != nullptr && !opened.offers(kernel.name)) {
        absence = std::string(opened.info.name) + " has no kernel " + kernel.name;
    } else {
        return;
    }
    ASSERT_FALSE(is_required(label(kernel))) << "OMNIATTN_REQUIRE names this, but: " << absence;
    GTEST_SKIP() << absence;
}

void KernelTest::TearDown() {
    if (accepted_ == 0 && !declined_.empty() && !HasFailure()) {
        GTEST_SKIP() << declined_;
    }
}

bool KernelTest::on_gpu() const {
    return !open_device(kernel.device).info.is_software ||
           std::getenv("OMNIATTN_GPU_SIZES") != nullptr;
}

std::string KernelTest::context(const Problem &problem) const {
    const oa_device_info &info = open_device(kernel.device).info;
    return label(kernel) + " on " + info.name + " with " + std::to_string(info.shared_bytes) +
           " shared bytes\n" + describe(problem);
}

Plan KernelTest::plan_for(const Problem &problem) {
    const oa_plan_desc desc = plan_desc_of(problem, kernel.name);
    oa_plan *plan = nullptr;
    oa_error error{};
    const oa_status status = oa_plan_create(device(), &desc, &plan, &error);
    const bool may_lack_glslang =
        std::strstr(error.message, "needs glslang") != nullptr && !is_required(label(kernel));
    if (status == OA_OK) {
        accepted_++;
    } else if (status == OA_ERROR_UNSUPPORTED && (may_lack_glslang || !promises(kernel, problem))) {
        declined_ = error.message;
    } else {
        ADD_FAILURE() << "No plan: " << oa_status_name(status) << ": " << error.message << '\n'
                      << context(problem);
    }
    return Plan(plan);
}

Results KernelTest::expected(const Problem &problem) const {
    return kernel.device.backend == OA_BACKEND_REFERENCE ? formula(problem) : reference(problem);
}

std::optional<Results> KernelTest::check(const Problem &problem, const Results *wanted) {
    const Plan plan = plan_for(problem);
    if (!plan) {
        return std::nullopt;
    }
    return check_with(plan.get(), problem, wanted);
}

Results KernelTest::check_with(const oa_plan *plan, const Problem &problem, const Results *wanted) {
    SCOPED_TRACE(context(problem));
    try {
        Call call(device(), plan, problem);
        SCOPED_TRACE(std::string(call.info.kernel) + " with " + call.info.kernel_settings);
        if (kernel.name != nullptr) {
            EXPECT_STREQ(call.info.kernel, kernel.name);
        }
        Results actual = call.run();
        EXPECT_TRUE(
            within_bounds(problem, actual, wanted != nullptr ? *wanted : expected(problem)));
        return actual;
    } catch (const std::runtime_error &failure) {
        // GoogleTest would catch it too, but only after the trace is gone.
        ADD_FAILURE() << failure.what();
        throw;
    }
}

std::vector<Kernel> kernels_named(const std::string &name) {
    std::vector<Kernel> kernels = all_kernels();
    std::erase_if(kernels, [&](const Kernel &kernel) { return kernel.name != name; });
    return kernels;
}

std::vector<Kernel> one_per_device() {
    std::vector<Kernel> kernels;
    for (const DeviceId &id : all_devices()) {
        kernels.push_back({id});
    }
    return kernels;
}

}  // namespace oa_test
