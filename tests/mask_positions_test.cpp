// Masks whose rows and columns are positions.
#include "support/fixture.hpp"
#include "support/masks.hpp"
#include "support/refusal.hpp"

namespace oa_test {
namespace {

SUITE_ON_EVERY_KERNEL(MaskPositions);

Mask over(int64_t q_len, int64_t kv_len, Mask mask) {
    mask.positions = {q_len, kv_len};
    return mask;
}

Mask everything() {
    return keys_where("all", [](int64_t) { return true; });
}

TEST_P(MaskPositions, OneMaskServesEveryStepAndChunk) {
    const Mask mask = over(600, 600, documents({100, 117, 420, 600}));
    for (const int64_t rows : {1, 3, 150}) {
        check({.shape = {6, 2, 1, rows, 600, 64},
               .kv_lens = {150, 256, 257, 385, 421, 600},
               .mask = mask});
    }
}

// Each row sees a few keys, so a bit that is read from the wrong place gives a wrong row.
TEST_P(MaskPositions, EveryKindOfShiftWithinABlock) {
    const auto visible = [](int64_t, int64_t, int64_t q, int64_t kv) {
        return (q * 37 + kv) % 61 == 0;
    };
    check({.shape = {9, 1, 1, 140, 200, 64},
           .q_offsets = {0, 1, 63, 64, 127, 128, 200, 17, 255},
           .kv_offsets = {1, 31, 32, 33, 64, 97, 127, 128, 0},
           .mask = over(400, 400, {"diagonals", visible})});
}

TEST_P(MaskPositions, WhatLiesOutsideIsHidden) {
    for (const Mask &mask : {everything(), patchwork(1, 64)}) {
        check({.shape = {8, 1, 1, 140, 300, 64},
               .q_offsets = {-5, -139, -140, 150, 256, 0, 255, 3},
               .kv_offsets = {-7, -130, 0, 100, 0, -300, 255, 256},
               .mask = over(256, 256, mask),
               .separate_buffers = true});
    }
}

TEST_P(MaskPositions, RunsStopAtTheMasksOwnLengths) {
    Mask mask = over(200, 300, everything());
    mask.edit = [](MaskLists &lists) {
        lists = {.rows = {{0, 1, 0, 0}, {0, 1, 0, 0}}, .runs = {{0, UINT32_MAX}}};
    };
    check({.shape = {3, 1, 1, 140, 400, 64},
           .q_offsets = {100, 199, 128},
           .kv_offsets = {0, -50, 299},
           .mask = mask,
           .separate_buffers = true});
}

TEST_P(MaskPositions, OffsetsAtTheLimitsOfInt32) {
    constexpr int32_t low = INT32_MIN;
    constexpr int32_t high = INT32_MAX;
    const Shape shape{5, 1, 1, 70, 130, 64};
    const Mask mask = over(256, 256, everything());
    check({.shape = shape,
           .q_offsets = {low, high, 0, 0, high - 3},
           .kv_offsets = {0, 0, low, high, high},
           .mask = mask});
    check({.shape = shape, .kv_offsets = {low, high, high - 59, low + 5, 9}, .mask = mask});
}

TEST_P(MaskPositions, EmptyMasksAndSequences) {
    const Shape shape{2, 1, 1, 5, 130, 64};
    check({.shape = shape, .mask = over(0, 200, everything())});
    check({.shape = shape, .mask = over(200, 0, everything())});
    check({.shape = shape, .kv_len = 0, .kv_offset = 5, .mask = over(200, 200, everything())});
}

TEST_P(MaskPositions, RandomOffsetsWithCausalWindowsAndLengths) {
    for (uint64_t seed = 0; seed < (on_gpu() ? 60U : 8U); seed++) {
        Random random(seed);
        const auto three = [&](int low, int high) {
            return std::vector{random.between(low, high), random.between(low, high),
                               random.between(low, high)};
        };
        const Mask mask = with_axes(patchwork(seed, random.pick({16, 128, 256})),
                                    random.pick({1, 3}), random.pick({1, 2}));
        Problem problem{.shape = {3, 2, 1, random.pick({1, 7, 128, 129, 270}), 400, 64},
                        .causal = random.one_in(2),
                        .kv_lens = three(0, 400),
                        .kv_offsets = three(-150, 250),
                        .mask = over(random.between(300, 600), random.between(300, 600), mask),
                        .seed = seed};
        if (random.one_in(2)) {
            problem.q_offsets = three(-100, 450);
        }
        if (random.one_in(3)) {
            problem.window_left = random.between(0, 200);
        }
        check(problem);
    }
}

TEST_P(MaskPositions, ModifiersKeepTheirOwnIndices) {
    check({.shape = {3, 2, 1, 140, 200, 64},
           .causal = true,
           .kv_lens = {200, 171, 150},
           .kv_offsets = {0, 77, -30},
           .mask = over(300, 300, patchwork(2, 64)),
           .alibi_slopes = {0.01F, 0.1F},
           .bias = Bias{standard_normal(3)},
           .sinks = {0.5F, -1},
           .dropout = Dropout{0.25F, 4},
           .separate_buffers = true});
}

TEST_P(MaskPositions, AScoreExpressionKeepsItsIndices) {
    const auto formula = [](double score, const Point &at) {
        return score + static_cast<double>((at.q + 2 * at.kv) % 5 - (at.q_pos + 3 * at.kv_pos) % 3);
    };
    check({.shape = {2, 1, 1, 140, 200, 64},
           .q_offsets = {100, 1},
           .kv_offsets = {77, -30},
           .mask = over(300, 300, patchwork(2, 64)),
           .score = Score{"score + ((q + 2 * kv) % 5 - (q_pos + 3 * kv_pos) % 3)", formula}});
}

// A weight of 0 does not cancel NaN, so a visit to these keys would show.
TEST_P(MaskPositions, AbsentBlocksAreSkippedAtAnyOffset) {
    const auto is_listed = [](int64_t kv_pos) { return kv_pos / 128 % 2 == 1; };
    Problem problem{.shape = {3, 1, 1, 140, 500, 64},
                    .q_offsets = {0, 77, 127},
                    .kv_offsets = {0, 50, -50},
                    .mask = over(512, 512, keys_where("odd blocks", is_listed))};
    const std::optional<Results> wanted = check(problem);
    problem.v = [&, finite = values_of(problem, Role::v)](int64_t b, int64_t h, int64_t key,
                                                          int64_t d) {
        return is_listed(key + problem.kv_offsets[b]) ? finite(b, h, key, d) : std::nan("");
    };
    if (wanted) {
        EXPECT_TRUE(same_bits(*wanted, Call(device(), plan_for(problem).get(), problem).run()));
    }
}

TEST_P(MaskPositions, UnusedMemoryChangesNoBit) {
    Problem problem{.shape = {3, 1, 1, 70, 300, 64},
                    .kv_lens = {3, 131, 250},
                    .q_offsets = {100, 7, 190},
                    .kv_offsets = {5, 120, -3},
                    .mask = over(400, 400, patchwork(5))};
    const std::optional<Results> beside_nan = check(problem);
    problem.zero_unused_keys = true;
    if (beside_nan) {
        EXPECT_TRUE(same_bits(*beside_nan, check(problem).value_or(Results{})));
    }
}

TEST_P(MaskPositions, ReplayFollowsTheLengthsOnTheDevice) {
    Problem problem{.shape = {2, 2, 1, 4, 400, 64},
                    .kv_lens = {400, 400},
                    .mask = over(400, 400, patchwork(6, 32))};
    const Plan plan = plan_for(problem);
    if (!plan) {
        return;
    }
    Call call(device(), plan.get(), problem);
    const Recording recording = make_recording(device());
    const oa_target target = oa_recording_target(recording.get());
    call.send(&target);
    for (const int32_t length : {2, 128, 130, 399}) {
        problem.kv_lens = {length, 400 - length};
        call.reset(problem.kv_lens);
        MUST(oa_recording_run(recording.get(), nullptr, &error));
        EXPECT_TRUE(within_bounds(problem, call.collect(), expected(problem))) << context(problem);
    }
}

TEST_P(MaskPositions, OtherBlockSizesAndHeads) {
    struct Case {
        int32_t block_q;
        int32_t block_kv;
        int32_t dim;
    };
    std::vector<Case> cases{{16, 16, 64}};
    if (on_gpu()) {
        cases.insert(
            cases.end(),
            {{32, 32, 64}, {256, 512, 64}, {64, 64, 64}, {128, 128, 128}, {128, 128, 256}});
    }
    for (const Case &one : cases) {
        check({.shape = {4, 1, 1, 140, 300, one.dim},
               .q_offsets = {0, 5, 250, -20},
               .kv_offsets = {3, 300, 47, -9},
               .mask = over(500, 700, with_blocks(patchwork(7, 48), one.block_q, one.block_kv))});
    }
}

TEST(MaskPositionsErrors, NameTheField) {
    oa_plan *refused = nullptr;
    const oa_plan_desc desc =
        OA_PLAN_DESC(.dtype = OA_F16, .q_heads = 1, .qk_dim = 8, .mask_by_position = true);
    EXPECT_INVALID(oa_plan_create(reference_device(), &desc, &refused, &error), "mask_by_position",
                   "mask is false");

    const Problem problem{.shape = {1024, 1, 1, 1, 1, 8},
                          .mask = over(16, 16, with_blocks(everything(), 16, 16))};
    const Plan plan = make_plan(reference_device(), plan_desc_of(problem, nullptr));
    Call call(reference_device(), plan.get(), problem);
    oa_mask_view view = *call.args.mask;
    call.args.mask = &view;
    view.q_len = 17;
    EXPECT_INVALID(oa_forward(plan.get(), &call.args, nullptr, &error), "mask.rows.bytes", "32");
    view.q_len = -1;
    EXPECT_INVALID(oa_forward(plan.get(), &call.args, nullptr, &error), "mask.q_len", "-1");
    view.q_len = OA_MAX_LENGTH;
    view.batch = 1024;
    EXPECT_INVALID(oa_forward(plan.get(), &call.args, nullptr, &error), "block rows", "limit");
    view.kv_len = OA_MAX_LENGTH + 1;
    EXPECT_INVALID(oa_forward(plan.get(), &call.args, nullptr, &error), "mask.kv_len");
    call.expect_nothing_written();
}

}  // namespace
}  // namespace oa_test
