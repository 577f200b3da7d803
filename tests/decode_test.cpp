// What the decode pass adds: heads that share a tile, and keys in parts. Simplest first.
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

SUITE_ON_DECODE(Decode);

std::vector<float> for_each_head(int32_t heads, float first, float step) {
    std::vector<float> values(heads);
    for (int32_t head = 0; head < heads; head++) {
        values[head] = first + step * static_cast<float>(head);
    }
    return values;
}

TEST_P(Decode, OneRowInOnePart) {
    check({.shape = {1, 1, 1, 1, 128, 64}, .kv_splits = 1});
    check({.shape = {2, 2, 2, 1, 301, 64}, .kv_splits = 1});
}

TEST_P(Decode, HeadsShareATile) {
    check({.shape = {1, 4, 1, 1, 128, 64}, .kv_splits = 1});
    check({.shape = {2, 8, 2, 1, 301, 64}, .kv_splits = 1});
    check({.shape = {2, 8, 2, 3, 301, 64}, .causal = true, .kv_splits = 1});
}

TEST_P(Decode, KeysInParts) {
    check_split({.shape = {1, 1, 1, 1, 1024, 64}}, {2, 3, 7});
    check_split({.shape = {2, 8, 2, 3, 901, 64}, .causal = true}, {2, 3, 7, 0});
}

TEST_P(Decode, MorePartsThanTiles) {
    check_split({.shape = {1, 2, 1, 2, 1, 64}}, {2, 33});
    check_split({.shape = {1, 2, 1, 1, 300, 64}}, {64, 129, OA_MAX_KV_SPLITS});
    check_split({.shape = {2, 2, 1, 1, 300, 64}, .kv_lens = {300, 2}}, {64, OA_MAX_KV_SPLITS});
}

TEST_P(Decode, LengthsOnTheDevice) {
    const Shape shape{6, 4, 2, 2, 1100, 64};
    check_split({.shape = shape, .causal = true, .kv_lens = {1100, 0, 1, 129, 640, 17}});
    check_split({.shape = shape, .kv_lens = {0}});
    check_split({.shape = shape, .kv_lens = {-1, INT32_MIN, 1101, INT32_MAX, 0, 1}});
}

TEST_P(Decode, HeadSize128) {
    check_split({.shape = {2, 32, 8, 1, 700, 128}, .kv_lens = {700, 333}, .hints = true});
}

TEST_P(Decode, EveryNumberOfRows) {
    for (int64_t rows = 1; rows <= OA_MAX_DECODE_ROWS + 1; rows++) {
        check_split({.shape = {1, 3, 1, rows, 257 + rows / 2, 64}, .causal = true}, {1, 2});
    }
}

TEST_P(Decode, AnyRatioOfHeads) {
    Problem problem{.shape = {1, 4, 1, 1, 1, 64}, .causal = true};
    for (const auto &[q_heads, kv_heads] :
         {std::pair{12, 2}, {28, 4}, {40, 8}, {3, 3}, {17, 1}, {34, 2}, {71, 1}, {260, 2}}) {
        for (const int64_t rows : {1, 5}) {
            problem.shape = {2, q_heads, kv_heads, rows, 140, 64};
            problem.kv_lens = rows == 1 ? std::vector<int32_t>{} : std::vector{140, 67};
            check_split(problem, {1, 2});
        }
    }
}

TEST_P(Decode, HintedRowsOfSpeculation) {
    Problem problem{.shape = {2, 16, 2, 8, 300, 64}, .causal = true, .hints = true};
    check_split(problem);
    if (const Plan plan = plan_for(problem)) {
        problem.shape.q_len = 1;
        check_with(plan.get(), problem);
    }
}

TEST_P(Decode, WindowsAndOffsets) {
    const Shape shape{4, 6, 2, 5, 1500, 64};
    check_split({.shape = shape, .causal = true, .window_left = 300});
    check_split({.shape = shape, .window_left = 0, .window_right = 0, .q_offset = 638});
    check_split({.shape = shape,
                 .causal = true,
                 .window_left = 400,
                 .kv_lens = {1500, 700, 3, 1024},
                 .q_offsets = {1000, -3, 0, 5000},
                 .kv_offsets = {100, 0, -1, 0}});
}

// Parts differ in weight by more than f32 can hold, in both directions.
TEST_P(Decode, PartsOfVeryDifferentWeight) {
    const Values sign = [](int64_t, int64_t head, int64_t, int64_t) { return head % 3 - 1; };
    for (const double slope : {1 / 512.0, 1 / 8.0}) {
        const Values ramp = [=](int64_t, int64_t, int64_t key, int64_t) {
            return slope * static_cast<double>(key);
        };
        check_split({.shape = {1, 3, 1, 1, 1024, 64}, .q = sign, .k = ramp}, {2, 8});
    }
}

TEST_P(Decode, ResultsInAnyLayoutOrLeftOut) {
    Problem problem{.shape = {2, 6, 2, 3, 400, 64},
                    .q_layout = {.order = "tbh", .row_gap = 32},
                    .out_layout = {.order = "bth", .row_gap = 16, .spare_tokens = 1},
                    .summary_layout = {.order = "thb", .row_gap = 4, .shift = 4}};
    check_split(problem);
    problem.lse = false;
    check_split(problem);
    problem.row_max = false;
    check_split(problem);
}

// The merge writes each type, and rows of parts are padded to eight elements.
TEST_P(Decode, PartsOfOtherTypesAndSizes) {
    check_split({.shape = {2, 4, 2, 2, 400, 64}, .types = {OA_BF16}});
    check_split({.shape = {2, 4, 2, 2, 400, 64}, .types = {OA_F32}});
    check_split({.shape = {2, 4, 2, 2, 400, 5}, .separate_buffers = true});
}

TEST_P(Decode, OneLongSequenceAmongShortOnes) {
    const int32_t longest = on_gpu() ? 32768 : 4096;
    std::vector<int32_t> lengths(on_gpu() ? 64 : 9, on_gpu() ? 512 : 70);
    lengths[5] = longest;
    check({.shape = {std::ssize(lengths), 4, 1, 1, longest, 64},
           .kv_lens = lengths,
           .k_layout = {.repeat = "b"},
           .v_layout = {.repeat = "b"}});
}

TEST_P(Decode, UnderAMaskOfAnyHeads) {
    for (const int64_t heads : {1, 2, 6}) {
        for (const int64_t rows : {1, 7}) {
            check_split({.shape = {2, 6, 2, rows, 1400, 64},
                         .kv_lens = {1400, 901},
                         .mask = with_axes(patchwork(heads), 2, heads)});
        }
    }
    // Rows of a tile read different lines of a bit tile, and the last rows another block.
    const auto diagonal = [](int64_t, int64_t, int64_t q, int64_t kv) {
        return (q + kv) % 61 == 0;
    };
    check_split({.shape = {1, 3, 1, 140, 500, 64}, .mask = Mask{"diagonals", diagonal}});
}

TEST_P(Decode, UnderAMaskByPosition) {
    for (const int64_t heads : {1, 2, 6}) {
        Mask mask = with_axes(patchwork(heads, 64), 1, heads);
        mask.positions = {900, 900};
        for (const int64_t rows : {1, 6}) {
            check_split({.shape = {5, 6, 2, rows, 800, 64},
                         .causal = true,
                         .kv_lens = {800, 128, 130, 515, 2},
                         .kv_offsets = {0, 0, 127, 33, -1},
                         .mask = mask});
        }
    }
}

TEST_P(Decode, ModifiersFollowEachRowsHead) {
    for (const auto &[heads, rows] : {std::pair{6, 1}, {6, 5}, {38, 2}}) {
        check_split({.shape = {2, heads, 2, rows, 500, 64, 40},
                     .causal = true,
                     .softcap = 3,
                     .kv_lens = {500, 211},
                     .mask = patchwork(2, 32),
                     .alibi_slopes = for_each_head(heads, 0.001F, 0.002F),
                     .bias = Bias{standard_normal(5), OA_BF16},
                     .sinks = for_each_head(heads, 6, -0.5F),
                     .dropout = Dropout{0.2F, 77, false, 3, 5}});
    }
}

TEST_P(Decode, AnExpressionSeesEachRowsIndices) {
    const auto formula = [](double score, const Point &at) {
        const int64_t sum = at.b + 2 * at.h + 3 * at.q + 5 * at.kv + at.q_pos + 6 * at.kv_pos;
        return at.h == 1 && at.kv < 300 ? -infinity : score + static_cast<double>(sum % 7);
    };
    const Score score{
        "h == 1 && kv < 300 ? -inf : score + (b + 2 * h + 3 * q + 5 * kv + q_pos + 6 * kv_pos) % 7",
        formula};
    check_split({.shape = {2, 6, 2, 3, 500, 64},
                 .kv_lens = {500, 211},
                 .kv_offsets = {3, 1000},
                 .score = score});
}

// The merge must not take NaN for a part without keys.
TEST_P(Decode, NanInOnePartSpoilsOnlyItsRow) {
    const auto formula = [](double score, const Point &) { return score; };
    Problem problem{.shape = {1, 3, 1, 2, 600, 64},
                    .score = Score{"h == 1 && q == 0 && kv == 400 ? inf : score", formula},
                    .kv_splits = 4};
    if (const Plan plan = plan_for(problem)) {
        const Results clean = expected({.shape = problem.shape});
        Results results = Call(device(), plan.get(), problem).run();
        const auto out = results.out.begin() + int64_t{2} * 64;
        EXPECT_TRUE(std::all_of(out, out + 64, [](float x) { return std::isnan(x); }));
        EXPECT_TRUE(std::isnan(results.lse[2]));
        std::copy_n(clean.out.begin() + int64_t{2} * 64, 64, out);
        results.lse[2] = clean.lse[2];
        results.row_max[2] = clean.row_max[2];
        EXPECT_TRUE(within_bounds(problem, results, clean));
    }
}

}  // namespace
}  // namespace oa_test
