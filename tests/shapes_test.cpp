// Head sizes, head counts, lengths at the edges of tiles, and types. Each head size and each set of
// types compiles a kernel, so they are spread over tests that shards can share out.
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

class HeadSizes : public KernelTest {
protected:
    void check_size(int32_t dim, int32_t v_dim, oa_dtype dtype = OA_F16) {
        check({.shape = {1, 2, 1, 70, 150, dim, v_dim}, .types = {dtype}, .causal = true});
        check({.shape = {2, 2, 2, 1, 137, dim, v_dim}, .types = {dtype}, .kv_lens = {137, 66}});
    }
};
OA_INSTANTIATE(HeadSizes, all_kernels());

TEST_P(HeadSizes, Of1And5) {
    check({.shape = {2, 2, 2, 70, 150, 1}, .causal = true});
    check_size(5, 5);
}

TEST_P(HeadSizes, Of8And40) {
    check_size(8, 8);
    check_size(40, 40);
}

TEST_P(HeadSizes, Of72And80) {
    check_size(72, 72);
    check_size(80, 80);
}

TEST_P(HeadSizes, Of96And100) {
    check_size(96, 96);
    check_size(100, 100);
}

TEST_P(HeadSizes, Of192Over128) { check_size(192, 128); }

TEST_P(HeadSizes, ValuesWiderThanKeys) { check_size(24, 200); }

TEST_P(HeadSizes, ValuesMuchNarrowerThanKeys) { check_size(248, 8, OA_BF16); }

TEST_P(HeadSizes, Of576Over512) { check_size(576, 512); }

TEST_P(HeadSizes, LargestInF32) { check_size(575, 576, OA_F32); }

SUITE_ON_EVERY_KERNEL(Shapes);

TEST_P(Shapes, OddGroupsOfQueryHeads) {
    for (const auto &[q_heads, kv_heads] : {std::pair{12, 2}, {28, 4}, {40, 8}}) {
        check({.shape = {1, q_heads, kv_heads, 33, 70, 64}, .causal = true});
        check({.shape = {2, q_heads, kv_heads, 1, 70, 64}, .causal = true});
    }
}

TEST_P(Shapes, LengthsAtTheEdgesOfTiles) {
    for (const int64_t edge : {8, 16, 32, 64, 80, 128, 176, 192, 256}) {
        for (const int64_t length : {edge - 1, edge, edge + 1}) {
            check({.shape = {1, 1, 1, length, 9, 64}});
            check({.shape = {1, 1, 1, 9, length, 64}});
            check({.shape = {1, 1, 1, length, length, 64}, .causal = true});
        }
    }
}

TEST_P(Shapes, HintsDoNotLimitCalls) {
    const Problem decode{.shape = {3, 4, 1, 1, 500, 64}, .causal = true, .hints = true};
    if (const Plan plan = plan_for(decode)) {
        check_with(plan.get(), decode);
        check_with(plan.get(), {.shape = {1, 4, 1, 150, 170, 64}, .causal = true});
    }
}

TEST_P(Shapes, HintedLongSequences) {
    if (!on_gpu()) {
        GTEST_SKIP() << "too large for a software device";
    }
    const Problem longest{.shape = {2, 2, 1, 3100, 410, 128}, .kv_lens = {410, 83}, .hints = true};
    if (const Plan plan = plan_for(longest)) {
        check_with(plan.get(), longest);
        check_with(plan.get(), {.shape = {1, 2, 1, 5, 170, 128}});
    }
}

class MixedTypes : public KernelTest {
protected:
    void check_types(const Types &types, int32_t dim = 64) {
        check({.shape = {2, 2, 1, 131, 150, dim},
               .types = types,
               .causal = true,
               .kv_lens = {150, 77},
               .out_layout = {.order = "bth"}});
    }
};
OA_INSTANTIATE(MixedTypes, all_kernels());

// The order is Q, K, V, output, compute.
TEST_P(MixedTypes, F32QueriesAndOutputOverF16) {
    check_types({OA_F32, OA_F16, OA_F16, OA_F32, OA_F16});
    check_types({OA_F32, OA_F16, OA_F16, OA_F32, OA_F16}, 256);
}

TEST_P(MixedTypes, F32QueriesAndOutputOverBf16) {
    check_types({OA_F32, OA_BF16, OA_BF16, OA_F32, OA_BF16}, 72);
}

TEST_P(MixedTypes, F32OutputAlone) { check_types({OA_F16, OA_F16, OA_F16, OA_F32, OA_F16}, 128); }

TEST_P(MixedTypes, QueriesAndOutputOfTheOtherHalfType) {
    check_types({OA_BF16, OA_F16, OA_F16, OA_BF16, OA_F16});
    check_types({OA_F16, OA_BF16, OA_BF16, OA_F16, OA_BF16});
}

TEST_P(MixedTypes, KeysAndValuesAreRoundedToTheComputeType) {
    check_types({OA_F32, OA_F32, OA_BF16, OA_F32, OA_F16});
    check_types({OA_F32, OA_F16, OA_F32, OA_F32, OA_BF16});
}

TEST_P(MixedTypes, HalfInputsComputedInF32) {
    check_types({OA_F16, OA_BF16, OA_F16, OA_F32, OA_F32});
}

}  // namespace
}  // namespace oa_test
