// Which plans a row of a built-in table serves. The tests of each kernel's settings hold the real
// tables to what it accepts.
#include "support/built_in.hpp"

extern "C" {
#include "problem.h"
}

namespace oa_test::built_in {
namespace {

const oa_built_in_row rows[] = {
    {64, OA_DENSE, OA_LONG, "long"},    {64, OA_DENSE, OA_SHORT, "short"},
    {64, OA_DENSE, OA_SMALL, "small"},  {64, OA_CAUSAL, OA_LONG, "causal"},
    {64, OA_MASKED, OA_LONG, "masked"}, {},
};
const oa_built_in_table tables[] = {{"X9", "fast", rows}, {}};

class BuiltIn : public testing::Test {
protected:
    void SetUp() override {
        std::ranges::copy("Maker X9 80GB", device.name);
        device.shared_bytes = 1 << 16;
    }

    std::string row_for(const std::function<void(oa_plan_desc &)> &change = [](auto &) {}) {
        oa_plan_desc desc = plan_of_class(rows[0]);
        change(desc);
        oa_problem problem;
        MUST(oa_problem_from_desc(&desc, &problem, &error));
        problem.structure.backward = gradients;
        const char *settings = oa_built_in_settings(tables, &device, &kernel, &problem);
        return settings != nullptr ? settings : "none";
    }

    oa_device device{};
    oa_kernel kernel{.name = "fast"};
    oa_gradients gradients = OA_NO_GRADIENTS;
};

TEST_F(BuiltIn, HintsChooseACoarseClass) {
    const std::tuple<int64_t, int64_t, int64_t, const char *> cases[] = {
        {2, 2048, 2048, "long"},  {999, 1 << 20, 0, "long"}, {0, 4096, 4096, "long"},
        {3, 2047, 9000, "short"}, {3, 9000, 2047, "short"},  {16, 256, 256, "short"},
        {1, 4095, 4095, "small"}, {15, 256, 256, "small"},   {99, 255, 4096, "none"},
        {99, 4096, 77, "none"},   {0, 0, 0, "none"},
    };
    for (const auto &sizes : cases) {
        const auto hint = [&](oa_plan_desc &d) {
            std::tie(d.typical_batch, d.typical_q_len, d.typical_kv_len, std::ignore) = sizes;
        };
        EXPECT_EQ(row_for(hint), std::get<3>(sizes)) << testing::PrintToString(sizes);
    }
}

TEST_F(BuiltIn, ARowServesOnlyTheStructureThatWasTimed) {
    EXPECT_EQ(row_for([](auto &d) { d.dtype = OA_BF16; }), "long");
    EXPECT_EQ(row_for([](auto &d) { d.kv_heads = 2; }), "long");
    EXPECT_EQ(row_for([](auto &d) { d.causal = true; }), "causal");
    EXPECT_EQ(row_for([](auto &d) { d.mask = d.causal = true; }), "masked");
    const std::function<void(oa_plan_desc &)> changes[] = {
        [](auto &d) { d.dtype = OA_F32; },
        [](auto &d) { d.out_dtype = OA_F32; },
        [](auto &d) { d.k_dtype = OA_Q8_0; },
        [](auto &d) { d.qk_dim = 72; },
        [](auto &d) { d.v_dim = 32; },
        [](auto &d) { d.softcap = true; },
        [](auto &d) { d.score = "score"; },
        [](auto &d) { d.page_size = 16; },
        [](auto &d) { d.window = true; },
        [](auto &d) { d.batch_invariant = true; },
        [](auto &d) { d.mask = true, d.mask_block_kv = 64; },
    };
    for (size_t i = 0; i < std::size(changes); i++) {
        EXPECT_EQ(row_for(changes[i]), "none") << i;
    }
    gradients = OA_QUERY_GRADIENTS;
    EXPECT_EQ(row_for(), "none");
}

TEST_F(BuiltIn, ATableServesOnlyItsChipAndKernel) {
    device.desc.max_shared_bytes = device.shared_bytes;
    EXPECT_EQ(row_for(), "none");
    device.desc.max_shared_bytes = 2 * device.shared_bytes;
    EXPECT_EQ(row_for(), "long");
    std::ranges::copy("Maker X8", device.name);
    EXPECT_EQ(row_for(), "none");
    std::ranges::copy("1.0, for X9", device.driver);
    EXPECT_EQ(row_for(), "long");
    kernel.name = "plain";
    EXPECT_EQ(row_for(), "none");
}

}  // namespace
}  // namespace oa_test::built_in
