// Attention under block masks. mask_test.cpp tests the masks themselves.
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

SUITE_ON_EVERY_KERNEL(Masked);

constexpr Shape append{1, 32, 8, 512, 1664, 128};

Mask append_mask() {
    return {"causal", [](int64_t, int64_t, int64_t q, int64_t kv) { return kv <= q + 1664 - 512; }};
}

// Empty, full and noisy squares of two sizes.
Mask coarse_and_fine() {
    const Visible coarse = patchwork(6, 256).visible;
    const Visible fine = patchwork(7, 16).visible;
    return {"coarse and fine", [=](int64_t batch, int64_t head, int64_t q, int64_t kv) {
                return (q < 256 && kv < 256) ||
                       (kv < 400 ? fine(batch, head, q, kv) : coarse(batch, head, q, kv));
            }};
}

TEST(MaskedPlan, CountsEachBlockAsPartialOrFullButNotBoth) {
    const Problem problem{.shape = append, .mask = append_mask()};
    const Plan plan = make_plan(reference_device(), plan_desc_of(problem, nullptr));
    const MaskLists lists = packed_lists(append, *problem.mask, plan.get());
    std::vector<uint32_t> partial;
    std::vector<uint32_t> full;
    for (const oa_mask_row &row : lists.rows) {
        partial.push_back(row.partial_count);
        full.push_back(0);
        for (uint32_t run = 0; run < row.run_count; run++) {
            full.back() += lists.runs.at(row.first_run + run).column_count;
        }
    }
    EXPECT_EQ(partial, (std::vector<uint32_t>{1, 1, 1, 1}));
    EXPECT_EQ(full, (std::vector<uint32_t>{9, 10, 11, 12}));
}

TEST_P(Masked, CausalAsABlockMask) {
    if (!on_gpu()) {
        GTEST_SKIP() << "too large for a software device";
    }
    const Results wanted = expected({.shape = append, .causal = true});
    check({.shape = append, .mask = append_mask()}, &wanted);
}

// A thousand calls with a mask each. Together they equal one causal call on a repeated query.
TEST_P(Masked, PaddingOfEveryLengthInBf16) {
    constexpr int64_t keys = 1000;
    const Problem all{.shape = {1, 1, 1, keys, keys, 64},
                      .types = {OA_BF16},
                      .causal = true,
                      .q = standard_normal(1, 5),
                      .k = standard_normal(2, 5),
                      .v = standard_normal(3, 5),
                      .q_layout = {.repeat = "t"}};
    Problem one = all;
    one.shape.q_len = 1;
    one.causal = false;
    one.mask = Mask{"the first n keys"};
    const Plan plan = plan_for(one);
    if (!plan) {
        return;
    }
    Memory memory(device());
    std::vector<PlacedMask> masks;
    for (int64_t n = 1; n <= keys; n++) {
        const Mask mask = keys_where("", [n](int64_t kv) { return kv < n; });
        masks.emplace_back(memory, one.shape, mask, plan.get());
    }
    memory.upload();

    Call call(device(), plan.get(), all);
    const Recording recording = make_recording(device());
    const oa_target target = oa_recording_target(recording.get());
    for (int64_t row = 0; row < keys; row++) {
        oa_forward_args args = call.args;
        for (oa_tensor *tensor : {&args.q, &args.out, &args.lse, &args.row_max}) {
            tensor->address += row * tensor->strides[2];
            tensor->bytes -= row * tensor->strides[2];
            tensor->shape[2] = 1;
        }
        masks[row].resolve(memory);
        args.mask = &masks[row].view;
        MUST(oa_forward(plan.get(), &args, &target, &error));
    }
    MUST(oa_recording_run(recording.get(), nullptr, &error));
    const Results actual = call.collect();
    const Results wanted = expected(all);
    for (int64_t row = 0; row < keys; row++) {
        ASSERT_TRUE(
            within_bounds(one, slice(actual, all.shape, row, 1), slice(wanted, all.shape, row, 1)))
            << "n is " << row + 1 << " with " << context(one);
    }
}

TEST_P(Masked, NothingAndEverything) {
    const Shape shape{2, 1, 1, 131, 300, 64};
    check({.shape = shape, .mask = keys_where("none", [](int64_t) { return false; })});
    check({.shape = shape, .mask = keys_where("all", [](int64_t) { return true; })});
}

// Each row sees one key, so any bit that is read from the wrong place gives a wrong row.
TEST_P(Masked, OneKeyInEachRow) {
    const auto visible = [](int64_t, int64_t head, int64_t q, int64_t kv) {
        return kv == (q * 37 + head * 101) % 257;
    };
    check({.shape = {1, 2, 2, 257, 257, 64}, .mask = with_axes({"permutation", visible}, 1, 2)});
}

TEST_P(Masked, EveryBroadcastOfBatchAndHeads) {
    for (const int64_t batch : {1, 2}) {
        for (const int64_t heads : {1, 2, 4}) {
            check(
                {.shape = {2, 4, 2, 131, 260, 64}, .mask = with_axes(patchwork(8), batch, heads)});
        }
    }
}

TEST_P(Masked, CausalWindowAndLengthsApplyInsideBlocks) {
    const Shape shape{3, 2, 1, 200, 400, 64};
    for (const Mask &mask :
         {with_axes(patchwork(9), 3, 2), keys_where("all", [](int64_t) { return true; })}) {
        check({.shape = shape, .causal = true, .kv_lens = {400, 201, 0}, .mask = mask});
        check({.shape = shape,
               .window_left = 70,
               .window_right = 40,
               .kv_len = 333,
               .q_offsets = {0, 150, -90},
               .kv_offsets = {0, 7, 5},
               .mask = mask});
    }
}

TEST_P(Masked, WideHeads) {
    check({.shape = {1, 2, 1, 300, 300, 128}, .mask = documents({100, 117, 290})});
    check({.shape = {1, 1, 1, 140, 400, 256}, .causal = true, .mask = patchwork(10)});
}

TEST_P(Masked, ManyEntriesInARow) {
    const auto visible = [](int64_t kv) { return kv / 128 % 2 == 0 || kv % 128 == kv / 128 % 97; };
    check({.shape = {1, 1, 1, 3, int64_t{128} * 140, 64}, .mask = keys_where("stripes", visible)});
}

TEST_P(Masked, OtherBlockSizesAreReblocked) {
    for (const auto &[block_q, block_kv] :
         {std::pair{16, 16}, {32, 32}, {64, 64}, {256, 256}, {64, 128}, {1, 1000}, {43, 7}}) {
        Mask mask = coarse_and_fine();
        mask.built_block_q = block_q;
        mask.built_block_kv = block_kv;
        check({.shape = {1, 1, 1, 300, 800, 64}, .mask = mask});
    }
}

TEST_P(Masked, UploadInOneStep) {
    const Problem problem{.shape = {1, 1, 1, 131, 300, 64}, .mask = patchwork(11, 32)};
    const Plan plan = plan_for(problem);
    if (!plan) {
        return;
    }
    Call call(device(), plan.get(), problem);
    oa_buffer *buffer = nullptr;
    oa_mask_view view = OA_MASK_VIEW();
    MUST(oa_mask_upload(build_mask(problem.shape, *problem.mask).get(), plan.get(), &buffer, &view,
                        &error));
    const Buffer owner(buffer);
    call.args.mask = &view;
    EXPECT_TRUE(within_bounds(problem, call.run(), expected(problem)));
}

class PlanBlocks : public KernelTest {
protected:
    void check_blocks(int32_t block_q, int32_t block_kv) {
        Problem problem{.shape = {1, 1, 1, 300, 800, 64},
                        .mask = with_blocks(coarse_and_fine(), block_q, block_kv)};
        check(problem);
        problem.causal = true;
        problem.kv_len = 555;
        check(problem);
    }
};
OA_INSTANTIATE(PlanBlocks, all_kernels());

TEST_P(PlanBlocks, Of16) { check_blocks(16, 16); }
TEST_P(PlanBlocks, Of32) { check_blocks(32, 32); }
TEST_P(PlanBlocks, Of64) { check_blocks(64, 64); }
TEST_P(PlanBlocks, Of256) { check_blocks(256, 256); }
TEST_P(PlanBlocks, Of64By128) { check_blocks(64, 128); }
TEST_P(PlanBlocks, Of1024By64) { check_blocks(1024, 64); }
TEST_P(PlanBlocks, Of16By1024) { check_blocks(16, 1024); }

}  // namespace
}  // namespace oa_test
