#include "fixture.hpp"

#include <cstdlib>

#include "formula.hpp"
#include "promises.hpp"
#include "rations.hpp"

namespace oa_test {

constexpr const char *beyond_the_ration =
    "a software device runs this with OMNIATTN_EVERY_KERNEL=1";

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
        rationed = is_rationed(kernel.device);
        if (rationed && is_left_out()) {
            GTEST_SKIP() << beyond_the_ration;
        }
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
    if (rationed && !may_compile(kernel, problem)) {
        declined_ = beyond_the_ration;
        return nullptr;
    }
    const oa_plan_desc desc = plan_desc_of(problem, kernel);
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
    const bool is_reference = kernel.device.backend == OA_BACKEND_REFERENCE;
    return is_reference || has_cache_features(problem) ? formula(problem) : reference(problem);
}

std::optional<Results> KernelTest::check(const Problem &problem, const Results *wanted) {
    const Plan plan = plan_for(problem);
    if (!plan) {
        return std::nullopt;
    }
    return check_with(plan.get(), problem, wanted);
}

void KernelTest::check_split(Problem problem, std::initializer_list<int32_t> splits,
                             const Results *wanted) {
    const Plan plan = plan_for(problem);
    if (!plan) {
        return;
    }
    const Results results = wanted != nullptr ? *wanted : expected(problem);
    if (kernel.name != nullptr && !kernel.decode) {
        check_with(plan.get(), problem, &results);
        return;
    }
    for (const int32_t count : splits) {
        problem.kv_splits = count;
        check_with(plan.get(), problem, &results);
    }
}

Results KernelTest::check_with(const oa_plan *plan, const Problem &problem, const Results *wanted) {
    SCOPED_TRACE(context(problem));
    try {
        Call call(device(), plan, problem);
        SCOPED_TRACE(std::string(call.info.kernel) + " with " + call.info.kernel_settings);
        SCOPED_TRACE(std::string("decode_base \"") + call.info.decode_base + "\" in " +
                     std::to_string(call.info.kv_splits) + " splits");
        if (kernel.name != nullptr) {
            EXPECT_STREQ(call.info.kernel, kernel.decode ? "decode" : kernel.name);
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

oa_plan_desc plan_desc_of(const Problem &problem, const Kernel &kernel) {
    oa_plan_desc desc = plan_desc_of(problem, kernel.name);
    if (kernel.name != nullptr && !problem.backward) {
        desc.passes |= kernel.decode ? OA_PASS_DECODE : OA_PASS_PREFILL;
    }
    return desc;
}

std::vector<Kernel> kernels_named(const std::string &name) {
    std::vector<Kernel> kernels = all_kernels();
    std::erase_if(kernels, [&](const Kernel &kernel) {
        return kernel.name != name || kernel.decode != (name == "decode");
    });
    return kernels;
}

std::vector<Kernel> decode_kernels() {
    std::vector<Kernel> kernels = all_kernels();
    std::erase_if(kernels, [](const Kernel &kernel) { return !kernel.decode; });
    return kernels;
}

std::vector<Kernel> one_per_device() {
    std::vector<Kernel> kernels;
    for (const DeviceId &id : all_devices()) {
        kernels.push_back({id});
    }
    return kernels;
}

std::vector<Kernel> kernels_and_devices() {
    std::vector<Kernel> kernels = all_kernels();
    for (const Kernel &chooser : one_per_device()) {
        if (chooser.device.backend != OA_BACKEND_REFERENCE) {
            kernels.push_back(chooser);
        }
    }
    return kernels;
}

}  // namespace oa_test
