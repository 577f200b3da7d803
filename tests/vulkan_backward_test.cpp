// The Vulkan backward kernels under their settings. The other suites run them with their defaults.
#include "support/backward.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

// Gives each setting to both programs.
std::string for_both(const std::string &settings) {
    std::string both;
    std::istringstream list(settings);
    for (std::string one; std::getline(list, one, ',');) {
        both.append(both.empty() ? "dq." : ",dq.").append(one).append(",dkv.").append(one);
    }
    return both;
}

// Whole, partial and absent tiles, rows with no key, shared KV heads and padded sizes.
Problem varied(const std::string &settings) {
    return {.shape = {2, 2, 1, 140, 300, 24, 40},
            .causal = true,
            .scale = -0.4F,
            .kv_lens = {297, 131},
            .mask = patchwork(5),
            .settings = for_both(settings),
            .backward = Backward{}};
}

class VulkanBackwardTest : public BackwardTest {
protected:
    void expect_refusal(const std::string &settings, const std::string &part) const {
        const Problem problem = varied(settings);
        const oa_plan_desc desc = plan_desc_of(problem, kernel.name);
        oa_plan *plan = nullptr;
        oa_error error{};
        EXPECT_EQ(oa_plan_create(device(), &desc, &plan, &error), OA_ERROR_UNSUPPORTED);
        oa_plan_destroy(plan);
        EXPECT_NE(std::string(error.message).find(part), std::string::npos) << error.message;
    }
};

std::vector<Kernel> on_vulkan(const char *name) {
    std::vector<Kernel> kernels = kernels_named(name);
    std::erase_if(kernels, [](const Kernel &k) { return k.device.backend != OA_BACKEND_VULKAN; });
    return kernels;
}

class BackwardMatrix : public VulkanBackwardTest {};
OA_INSTANTIATE(BackwardMatrix, on_vulkan("matrix"));

TEST_P(BackwardMatrix, SplitsTheHeadOverTwoBuffers) {
    check_backward(varied("transposed=0,splits=2,tile_q=32,tile_kv=32,buffers=2,prefetch=1"));
}

TEST_P(BackwardMatrix, TakesTheSharedRouteWithSharedOperands) {
    check_backward(varied("shared_route=1,transposed=0,shared_operands=1,step=16,prefetch=2"));
}

// Each subgroup then sees only a part of a lane's cells, and must still find their rows and keys.
TEST_P(BackwardMatrix, WeighsInSharesWithModifiers) {
    Problem problem = varied("transposed=1,splits=4,tile_q=16,tile_kv=16,step=16,adds_apart=1");
    problem.softcap = 3.0F;
    problem.alibi_slopes = {0.02F, 0.3F};
    problem.dropout = Dropout{0.25F};
    problem.bias = Bias{standard_normal(5)};
    problem.backward = Backward{.dbias = true};
    check_backward(problem);
}

TEST_P(BackwardMatrix, TakesTheOtherSettings) {
    if (!on_gpu()) {
        GTEST_SKIP() << "each would cost three compiles";
    }
    check_backward(varied("transposed=1,shared_operands=2,buffers=1,prefetch=0"));
    check_backward(varied("shared_route=1,transposed=1,splits=2,tile_q=32,tile_kv=32,compact=1"));
}

TEST_P(BackwardMatrix, RefusesBadSettingsByName) {
    expect_refusal("tile_q=256", "tile_q is 256");  // larger than the mask's blocks
    expect_refusal("transposed=0,adds_apart=1", "adds_apart is 1");
    expect_refusal("step=64", "step is 64");
    expect_refusal("splits=3", "splits is 3");
    expect_refusal("shared_operands=3", "shared_operands is 3");
    expect_refusal("tile_q=128,tile_kv=128,buffers=2,splits=16", "subgroups");
    expect_refusal("tile_q=128,tile_kv=128,buffers=2,splits=2,shared_operands=2", "shared memory");
}

class BackwardPortable : public VulkanBackwardTest {};
OA_INSTANTIATE(BackwardPortable, on_vulkan("portable"));

TEST_P(BackwardPortable, RunsUnrolledWithMoreThanAWordOfLines) {
    check_backward(varied("tile_q=64,tile_kv=64,columns=16,slice_dim=8,unroll=2,compact=0"));
}

// Equal terms all round the same way, so their errors add up rather than cancel.
TEST_P(BackwardPortable, KeepsTheF32BoundOverManyEqualTerms) {
    check_backward({.shape = {1, 1, 1, 1 << 16, 1, 4},
                    .types = {OA_F32},
                    .q = constant(0),
                    .backward = Backward{.dout = constant(0.1)}});
}

TEST_P(BackwardPortable, RefusesBadSettingsByName) {
    expect_refusal("lines=1", "lines is 1");
    expect_refusal("columns=4", "columns is 4");
    expect_refusal("columns=8,tile_kv=128", "tile_kv is 128");
    expect_refusal("tile_q=128,tile_kv=128,columns=16,slice_dim=64", "shared memory");
}

}  // namespace
}  // namespace oa_test
