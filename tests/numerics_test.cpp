// Values that strain the arithmetic.
#include "support/fixture.hpp"
#include "support/formula.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

SUITE_ON_EVERY_KERNEL(Numerics);

// Dim 0 holds `lead`. The rest are multiples of 1/8, so that dot products are exact in any order.
Values led_by(uint64_t seed, const std::function<double(double)> &lead) {
    return [=](int64_t batch, int64_t head, int64_t token, int64_t d) {
        const double value =
            d == 0 ? lead(static_cast<double>(token)) : normal(hash(seed, batch, head, token, d));
        return std::round(8 * value) / 8;
    };
}

// Scores follow `trend` of the key in a third of the rows, oppose it in a third and ignore it in
// the rest, so that the rows of one tile disagree about rescaling.
Problem trending(oa_dtype dtype, const std::function<double(double)> &trend) {
    return {.shape = {1, 1, 1, 70, 700, 64},
            .types = {dtype},
            .q = led_by(1, [](double row) { return 8 * (std::fmod(row, 3) - 1); }),
            .k = led_by(2, trend)};
}

std::vector<Problem> moving_maxima(oa_dtype dtype) {
    return {trending(dtype, [](double key) { return key / 100; }),
            trending(dtype, [](double key) { return key / 24; }),
            trending(dtype, [](double key) { return key / 2; }),
            trending(dtype, [](double key) { return 5.5 * std::floor(key / 128); }),
            trending(dtype, [](double key) { return std::fmod(key, 150) / 5; }),
            trending(dtype, [](double key) { return key == 699 ? 100 : 0; })};
}

TEST_P(Numerics, MaximaThatGrowAndShrinkInF16) {
    for (const Problem &problem : moving_maxima(OA_F16)) {
        check(problem);
    }
}

TEST_P(Numerics, MaximaThatGrowAndShrinkInBf16) {
    for (const Problem &problem : moving_maxima(OA_BF16)) {
        check(problem);
    }
}

TEST_P(Numerics, MaximaThatGrowAndShrinkInF32) {
    for (const Problem &problem : moving_maxima(OA_F32)) {
        check(problem);
    }
}

// A kernel may skip looking for maxima that nobody asked for.
TEST_P(Numerics, AskingForTheRowMaximumChangesNoOtherBit) {
    for (Problem problem : moving_maxima(OA_F16)) {
        std::optional<Results> with = check(problem);
        problem.row_max = false;
        const std::optional<Results> without = check(problem);
        if (with && without) {
            with->row_max.clear();
            EXPECT_TRUE(same_bits(*with, *without)) << context(problem);
        }
    }
}

TEST_P(Numerics, HiddenKeysDoNotRaiseTheMaximum) {
    Problem problem = trending(OA_F16, [](double key) { return key > 660 ? 1000 : 0; });
    problem.causal = true;
    problem.q_offset = 590;
    check(problem);
    problem.causal = false;
    problem.mask = keys_where("up to 660", [](int64_t kv) { return kv <= 660; });
    check(problem);
}

TEST_P(Numerics, LseAndRowMaximumOfLargeScores) {
    check({.shape = {1, 1, 1, 1024, 1024, 32}, .scale = 1});
}

TEST_P(Numerics, AnyFiniteScale) {
    for (const float scale : {0.0F, -0.125F, -2.0F, 1e-42F, -1e-30F, 1e-6F, 300.0F, -1e4F, 1e30F}) {
        Problem problem{.shape = {1, 1, 1, 70, 270, 64}, .causal = true, .scale = scale};
        problem.q = led_by(1, [](double) { return 0; });
        problem.k = led_by(2, [](double) { return 0; });
        check(problem);
        problem.mask = patchwork(2, 32);
        check(problem);
    }
}

TEST_P(Numerics, TinyAndHugeSoftCaps) {
    Problem problem{.shape = {1, 1, 1, 70, 200, 64}, .causal = true};
    for (const float cap : {1e-42F, 1e-20F, 1e-3F, 1.0F, 30.0F, 1e3F, 1e6F, 1e20F, 3.4e38F}) {
        problem.softcap = cap;
        for (const float scale : {0.125F, -1.0F}) {
            problem.scale = scale;
            check(problem);
        }
    }
    problem.softcap = 30;
    for (const float scale : {0.0F, 4.0F}) {
        problem.scale = scale;
        check(problem);
    }
}

TEST_P(Numerics, SoftCapInF32) {
    for (const float cap : {0.5F, 5.0F, 50.0F, 1e5F}) {
        check({.shape = {1, 1, 1, 70, 200, 64}, .types = {OA_F32}, .scale = 0.5, .softcap = cap});
    }
}

TEST_P(Numerics, F32MatchesUnfusedArithmetic) {
    const Problem problem{.shape = {4, 1, 1, 16, 16, 256}, .types = {OA_F32}};
    const Results wanted = formula(problem);
    const auto first = check(problem, &wanted);
    if (!first) {
        return;
    }
    for (size_t i = 0; i < wanted.out.size(); i++) {
        ASSERT_NEAR(first->out[i], wanted.out[i], 1e-5 + 1e-4 * std::abs(wanted.out[i])) << i;
    }
    EXPECT_TRUE(same_bits(*first, check(problem, &wanted).value_or(Results{})));
}

// V's mean makes the sums grow. One running f32 sum over a million keys misses the bound.
TEST_P(Numerics, LongSumsInF32) {
    check({.shape = {1, 1, 1, 2, on_gpu() ? 1 << 20 : 1 << 18, 4},
           .types = {OA_F32},
           .v = standard_normal(1, 1, 3)});
}

TEST_P(Numerics, LongSumsInF16) {
    check({.shape = {1, 1, 1, 2, on_gpu() ? 1 << 17 : 1 << 14, 64}, .v = standard_normal(1, 1, 3)});
}

TEST_P(Numerics, ValuesNearTheEndsOfTheirRange) {
    const Shape shape{1, 1, 1, 40, 300, 64};
    check({.shape = shape, .v = standard_normal(1, 1e4)});
    check({.shape = shape, .v = standard_normal(1, 1e-2)});
    check({.shape = shape, .types = {OA_BF16}, .v = standard_normal(1, 1e30)});
    check({.shape = shape,
           .types = {OA_BF16},
           .q = standard_normal(1, 0x1p60),
           .k = standard_normal(2, 0x1p-60),
           .v = standard_normal(3, 1e-25)});
}

TEST_P(Numerics, UnusedMemoryChangesNoBit) {
    for (Problem problem : std::vector<Problem>{
             {.shape = {4, 8, 8, 1, 128, 64}, .kv_lens = {32, 64, 96, 48}},
             {.shape = {3, 2, 1, 70, 300, 64}, .causal = true, .kv_lens = {1, 131, 299}},
             {.shape = {2, 1, 1, 70, 300, 64}, .kv_lens = {7, 250}, .mask = patchwork(4, 32)},
             {.shape = {1, 1, 1, 70, 300, 64}, .kv_len = 77}}) {
        const auto amid_nan = check(problem);
        problem.zero_unused_keys = true;
        const auto amid_zeros = check(problem);
        if (amid_nan && amid_zeros) {
            EXPECT_TRUE(same_bits(*amid_nan, *amid_zeros)) << context(problem);
        }
    }
}

}  // namespace
}  // namespace oa_test
