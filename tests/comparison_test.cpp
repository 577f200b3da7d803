// The harness itself: it must notice what it is there to notice.
#include <gtest/gtest-spi.h>

#include "support/backward_call.hpp"
#include "support/devices.hpp"
#include "support/formula.hpp"
#include "support/rations.hpp"

namespace oa_test {
namespace {

// Whether right results still pass after `spoil`. Row 0 is empty.
bool passes(oa_dtype dtype, const std::function<void(Results &)> &spoil) {
    const Problem problem{.shape = {1, 4, 4, 64, 63, 16}, .types = {dtype}, .causal = true};
    const Results right = formula(problem);
    Results spoilt = right;
    spoil(spoilt);
    return within_bounds(problem, spoilt, right);
}

std::function<void(Results &)> scale_by(float factor, size_t first_element = 0) {
    return [=](Results &results) {
        for (size_t i = first_element; i < results.out.size(); i++) {
            results.out[i] *= factor;
        }
    };
}

TEST(Harness, HoldsOutputsToTheBoundOfTheirType) {
    for (const auto &[dtype, bound] :
         {std::pair{OA_F32, 1e-5F}, {OA_F16, 1e-3F}, {OA_BF16, 5e-3F}}) {
        EXPECT_TRUE(passes(dtype, scale_by(1 + 0.9F * bound)));
        EXPECT_FALSE(passes(dtype, scale_by(1 + 1.2F * bound)));
    }
}

TEST(Harness, FindsOneWrongRowThatTheWholeNormHides) {
    EXPECT_FALSE(passes(OA_BF16, scale_by(1.05F, size_t{255} * 16)));
}

TEST(Harness, WantsEmptyRowsExact) {
    EXPECT_FALSE(passes(OA_F16, [](Results &results) { results.out[0] = 1e-30F; }));
    EXPECT_FALSE(passes(OA_F16, [](Results &results) { results.lse[0] = -3e38F; }));
    EXPECT_FALSE(passes(OA_F16, [](Results &results) { results.row_max[0] = 0; }));
}

TEST(Harness, FindsNanAndWrongSummaries) {
    EXPECT_FALSE(passes(OA_F16, [](Results &results) { results.out.back() = NAN; }));
    EXPECT_FALSE(passes(OA_F16, [](Results &results) { results.lse.back() = NAN; }));
    EXPECT_FALSE(passes(OA_F16, [](Results &results) { results.lse.back() *= 1.0002F; }));
    EXPECT_FALSE(passes(OA_F16, [](Results &results) { results.row_max.back() += 0.001F; }));
}

TEST(Harness, FindsAStrayWriteAndAnUnwrittenResult) {
    const Problem problem{.shape = {1, 1, 1, 2, 2, 8}};
    const Plan plan = make_plan(reference_device(), plan_desc_of(problem, nullptr));
    Call call(reference_device(), plan.get(), problem);
    EXPECT_FALSE(within_bounds(problem, call.collect(), formula(problem)));
    call.args.out.address += 16;
    EXPECT_NONFATAL_FAILURE(call.run(), "from byte 32 of out");
}

// Otherwise a test that is renamed would silently stop running on a software device.
TEST(Harness, RationsNameTestsThatExist) {
    const testing::UnitTest &program = *testing::UnitTest::GetInstance();
    std::vector<std::string> unknown = tests_that_rations_name();
    for (int i = 0; i < program.total_test_suite_count(); i++) {
        const testing::TestSuite &suite = *program.GetTestSuite(i);
        for (int test = 0; test < suite.total_test_count(); test++) {
            const std::string name =
                suite.name() + ('.' + std::string(suite.GetTestInfo(test)->name()));
            std::erase(unknown, name.substr(0, name.find('/')));
        }
    }
    const bool has_vulkan =
        std::ranges::count(all_devices(), OA_BACKEND_VULKAN, &DeviceId::backend) > 0;
    if (!has_vulkan || open_device({OA_BACKEND_VULKAN}).handle == nullptr) {
        GTEST_SKIP() << "some of them exist only for Vulkan";
    }
    EXPECT_EQ(unknown, std::vector<std::string>{});
}

TEST(Harness, HoldsGradientsToTheirBounds) {
    const Problem problem{.shape = {1, 4, 2, 64, 70, 16}, .kv_len = 69, .backward = Backward{}};
    const Results forward = formula(problem);
    const Gradients right = reference_gradients(problem, forward);
    const auto scaled = [&](const char *name, float factor, size_t elements = SIZE_MAX) {
        Gradients spoilt = right;
        std::vector<float> &values = spoilt.at(name).values;
        for (size_t i = 0; i < std::min(elements, values.size()); i++) {
            values[i] *= factor;
        }
        return spoilt;
    };
    EXPECT_TRUE(within_bounds(problem, forward, scaled("v", 1.0018F), right));
    EXPECT_FALSE(within_bounds(problem, forward, scaled("v", 1.0022F), right));
    for (const char *name : {"q", "k", "v"}) {
        EXPECT_FALSE(within_bounds(problem, forward, scaled(name, 1.005F), right)) << name;
        EXPECT_FALSE(within_bounds(problem, forward, scaled(name, 1.06F, 16), right)) << name;
        EXPECT_FALSE(within_bounds(problem, forward, scaled(name, NAN, 1), right)) << name;
        EXPECT_FALSE(match_finite_differences(problem, forward, scaled(name, 1.001F))) << name;
    }
    EXPECT_TRUE(match_finite_differences(problem, forward, right));
    Gradients past_the_length = right;
    past_the_length.at("k").values.back() = 1e-6F;
    EXPECT_FALSE(within_bounds(problem, forward, past_the_length, right));
}

}  // namespace
}  // namespace oa_test
