// Drivers that misreport, imitated by changing what a fresh device believes about itself.
#include "support/backward.hpp"

extern "C" {
#include "device.h"
#include "known_chips.h"
#include "matrix.h"
#include "matrix_settings.h"
}

namespace oa_test {
namespace {

bool contains(const std::string &text, const std::string &part) {
    return text.find(part) != std::string::npos;
}

class MatrixFallback : public KernelTest {
protected:
    void SetUp() override {
        KernelTest::SetUp();
        if (IsSkipped() || HasFailure()) {
            return;
        }
        const oa_device_desc desc =
            OA_DEVICE_DESC(.backend = OA_BACKEND_VULKAN, .index = kernel.device.index,
                           .validate = true, .log = keep_warnings, .log_user = &warnings);
        MUST(oa_device_open(&desc, &fresh, &error));
        MUST(oa_matrix_best_shape(&capabilities(), OA_F16, &shape, &error));
    }

    void TearDown() override { oa_device_close(fresh); }

    static void keep_warnings(void *user, oa_log_level level, const char *message) {
        EXPECT_NE(level, OA_LOG_ERROR) << message;
        if (level == OA_LOG_WARNING) {
            *static_cast<std::string *>(user) += std::string(message) + '\n';
        }
    }

    oa_vk_capabilities &capabilities() { return oa_vk(fresh)->capabilities; }

    void assume(const oa_matrix_probe &probe) {
        MUST(oa_matrix_assume(fresh, OA_F16, shape, &probe, false, &error));
    }

    // Lets the plan choose, checks its results, and tells what ran and what was passed over.
    std::string run() {
        const Plan plan = make_plan(fresh, plan_desc_of(problem, nullptr));
        Call call(fresh, plan.get(), problem);
        EXPECT_TRUE(within_bounds(problem, call.run(), reference(problem)));
        return std::string(call.info.kernel) + " with " + call.info.kernel_settings + '\n' +
               call.info.passed_over;
    }

    // Likewise for the backward pass.
    std::string run_backward() {
        Problem both = problem;
        both.backward = Backward{};
        const Plan plan = make_plan(fresh, plan_desc_of(both, nullptr));
        const Results forward = reference(both);
        BackwardCall call(fresh, plan.get(), both, forward);
        EXPECT_TRUE(within_bounds(both, forward, call.run(), reference_gradients(both, forward)));
        return std::string(call.info.kernel) + " with " + call.info.kernel_settings + '\n' +
               call.info.passed_over;
    }

    // The shaders then see another subgroup size than they were told, and write nothing.
    bool misreport_subgroup_size() {
        capabilities().subgroup_size_control = false;
        capabilities().subgroup_size *= 2;
        return oa_matrix_best_shape(&capabilities(), OA_F16, &shape, nullptr) == OA_OK;
    }

    std::string refusal(const char *settings) {
        oa_plan_desc desc = plan_desc_of(problem, "matrix");
        desc.kernel_settings = settings;
        oa_plan *plan = nullptr;
        oa_error error{};
        EXPECT_EQ(oa_plan_create(fresh, &desc, &plan, &error), OA_ERROR_UNSUPPORTED);
        oa_plan_destroy(plan);
        return error.message;
    }

    Problem problem{.shape = {1, 1, 1, 50, 90, 32}, .causal = true};
    oa_device *fresh = nullptr;
    oa_matrix_shape shape{};
    std::string warnings;
};
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(MatrixFallback);
INSTANTIATE_TEST_SUITE_P(, MatrixFallback, testing::ValuesIn(kernels_named("matrix")),
                         name_of_test);

// Regular enough to classify, but no driver's: each lane holds a run of a row.
void fill_by_rows(oa_matrix_holding &holding, uint32_t rows, uint32_t columns, uint32_t lanes) {
    holding.elements = rows * columns / lanes;
    for (uint32_t index = 0; index < rows * columns; index++) {
        holding.place[index / holding.elements][index % holding.elements] =
            index / columns * OA_MATRIX_MAX_SIDE + index % columns;
    }
}

TEST_P(MatrixFallback, AnHonestDriverTakesTheRegisterRoute) {
    EXPECT_PRED2(contains, run(), "shared_route=0");
    EXPECT_EQ(warnings, "");
}

TEST_P(MatrixFallback, AWrongLayoutFailsTheKnownAnswer) {
    oa_matrix_probe probe{};
    probe.lanes = oa_matrix_lanes(&capabilities(), shape);
    fill_by_rows(probe.a, shape.m, shape.k, probe.lanes);
    fill_by_rows(probe.b, shape.k, shape.n, probe.lanes);
    fill_by_rows(probe.product, shape.m, shape.n, probe.lanes);
    assume(probe);
    EXPECT_PRED2(contains, run(), "shared_route=1");
    EXPECT_PRED2(contains, warnings, "the known-answer test gave");
    EXPECT_PRED2(contains, run_backward(), "dkv.shared_route=1");
    EXPECT_PRED2(contains, refusal("shared_route=0,transposed=0"), "the known-answer test gave");
    EXPECT_PRED2(contains, refusal("shared_route=0,transposed=1"), "the known-answer test gave");
}

TEST_P(MatrixFallback, AnUnknownLayoutTakesTheSharedRoute) {
    oa_matrix_probe probe{};
    probe.lanes = oa_matrix_lanes(&capabilities(), shape);
    assume(probe);
    EXPECT_PRED2(contains, run(), "shared_route=1");
    EXPECT_PRED2(contains, warnings, "a product has an unknown layout");
}

TEST_P(MatrixFallback, NoControlOfSubgroupSizeTakesTheSharedRoute) {
    capabilities().subgroup_size_control = false;
    EXPECT_PRED2(contains, run(), "shared_route=1");
    EXPECT_PRED2(contains, refusal("shared_route=0"), "needs control of subgroup size");
}

TEST_P(MatrixFallback, AWrongSubgroupSizeTakesThePortableKernel) {
    if (!misreport_subgroup_size()) {
        GTEST_SKIP() << "the kernel declines such wide subgroups before it runs";
    }
    const std::string outcome = run();
    EXPECT_TRUE(outcome.starts_with("portable")) << outcome;
    EXPECT_PRED2(contains, outcome, "matrix: the shared route fails");
    EXPECT_PRED2(contains, warnings, "the kernel is off");

    warnings.clear();
    EXPECT_PRED2(contains, refusal(nullptr), "the known-answer test gave");
    EXPECT_EQ(warnings, "") << "the verdict is remembered";
}

TEST_P(MatrixFallback, BackwardGivesWayWhenItIsTheFirstPlan) {
    if (!misreport_subgroup_size()) {
        GTEST_SKIP() << "the kernel declines such wide subgroups before it runs";
    }
    const std::string outcome = run_backward();
    EXPECT_TRUE(outcome.starts_with("portable")) << outcome;
    EXPECT_PRED2(contains, outcome, "matrix: the shared route fails");
    EXPECT_PRED2(contains, warnings, "the known-answer test gave");
    EXPECT_PRED2(contains, warnings, "the kernel is off");
}

TEST_P(MatrixFallback, EmulatedMatricesArePassedOver) {
    capabilities().architecture = oa_vk_architecture_of(&known_chip_named("navi21")->identity);
    EXPECT_PRED2(contains, refusal(nullptr), "RDNA2 has no matrix units");
}

}  // namespace
}  // namespace oa_test
