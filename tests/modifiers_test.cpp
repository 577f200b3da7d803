// ALiBi, bias, sinks and dropout.
#include <numeric>

#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

SUITE_ON_EVERY_KERNEL(Modifiers);

constexpr auto no_sink = static_cast<float>(-infinity);

TEST_P(Modifiers, AlibiFollowsPositions) {
    Problem problem{.shape = {2, 4, 2, 70, 300, 64}, .alibi_slopes = {0.5F, 0.004F, 0, -0.02F}};
    check(problem);
    problem.causal = true;
    problem.kv_lens = {300, 41};
    check(problem);
    problem.causal = false;
    problem.q_offsets = {INT32_MAX - 100, -7};
    problem.kv_offsets = {INT32_MAX - 250, 90};
    problem.scale = -0.2F;
    check(problem);
    problem.alibi_slopes = {1e-9F, 0, -1e-9F, 1e-10F};
    problem.kv_offsets = {INT32_MIN, INT32_MAX};
    check(problem);
}

TEST_P(Modifiers, BiasBroadcastsOnAnyAxis) {
    for (const char *single : {"", "b", "h", "t", "k", "bht", "bhtk"}) {
        Problem problem{.shape = {2, 2, 1, 37, 43, 64},
                        .bias = Bias{standard_normal(5, 2), OA_F32, single}};
        check(problem);
        problem.bias->keys_outermost = true;
        check(problem);
    }
}

TEST_P(Modifiers, BiasHidesKeysUnlessAboveMinusOneBillion) {
    const Values values = [](int64_t, int64_t, int64_t row, int64_t key) {
        const std::array hiding = {-1e9, -infinity, -3.4e38, -2e9};
        return row % 5 == 0 || (row + key) % 3 == 0 ? hiding[key % 4]
                                                    : 0.01 * static_cast<double>(key);
    };
    check({.shape = {1, 1, 1, 70, 200, 64}, .bias = Bias{values}});

    const auto results = check({.shape = {1, 1, 1, 1, 4, 64},
                                .bias = Bias{constant(-0x1p29)},
                                .q = constant(0),
                                .v = constant(3)});
    EXPECT_TRUE(!results || results->out[0] == 3);
}

TEST_P(Modifiers, BiasLeavesOnlyTheLastKey) {
    const Values last = [](int64_t, int64_t, int64_t, int64_t key) {
        return key == 511 ? 0 : -infinity;
    };
    const Values position = [](int64_t, int64_t, int64_t key, int64_t) {
        return static_cast<double>(key);
    };
    for (const int32_t splits : {1, 4}) {
        const auto results = check({.shape = {1, 1, 1, 1, 512, 64},
                                    .bias = Bias{last},
                                    .kv_splits = kernel.decode ? splits : 0,
                                    .v = position});
        EXPECT_TRUE(!results || results->out == std::vector<float>(64, 511));
    }
}

TEST_P(Modifiers, BiasPastALengthIsUnused) {
    const std::vector<int32_t> lengths = {77, 0, 130};
    const Values values = [&](int64_t batch, int64_t, int64_t row, int64_t key) {
        if (key >= lengths[batch]) {
            return std::numeric_limits<double>::quiet_NaN();
        }
        return key % 7 == 3 ? -infinity : std::sin(static_cast<double>(row * key));
    };
    check({.shape = {3, 1, 1, 20, 150, 64},
           .kv_lens = lengths,
           .bias = Bias{values, OA_F16},
           .separate_buffers = true});
}

TEST_P(Modifiers, SinksJoinOnlyTheSum) {
    Problem problem{.shape = {2, 6, 2, 90, 60, 64},
                    .causal = true,
                    .sinks = {0, 4.5F, -30, 200, no_sink, -1e30F}};
    problem.types.out = OA_F32;
    check(problem);

    problem.shape = {1, 1, 1, 1, 3, 64};
    problem.sinks = {0};
    problem.q = constant(0);
    problem.v = constant(1);
    if (const auto results = check(problem)) {
        EXPECT_NEAR(results->out[0], 0.75, 1e-6);
        EXPECT_NEAR(results->lse[0], 2, 1e-6);
        EXPECT_EQ(results->row_max[0], 0);
    }
}

// With equal scores and V the identity, the output is dropout's own pattern.
Problem showing_pattern(int64_t batch, int32_t heads, int64_t rows, Dropout dropout) {
    const Values identity = [](int64_t, int64_t, int64_t key, int64_t d) {
        return key == d ? 1 : 0;
    };
    return {.shape = {batch, heads, 1, rows, 64, 64},
            .dropout = dropout,
            .q = constant(0),
            .v = identity};
}

TEST_P(Modifiers, DropoutLeavesLseAlone) {
    for (const float share : {0.0F, 0.1F, 0.75F}) {
        Problem problem{.shape = {2, 2, 1, 70, 300, 64},
                        .causal = true,
                        .dropout = Dropout{share, 0xfedcba9876543210}};
        const auto by_value = check(problem);
        problem.dropout->seed_on_device = true;
        const auto from_device = check(problem);
        EXPECT_TRUE(!by_value || same_bits(*by_value, *from_device));
    }
}

TEST_P(Modifiers, DropoutOfAPartIsThatOfTheWhole) {
    Problem whole = showing_pattern(2, 3, 100, {0.5F, 9});
    whole.q_offset = -10;
    whole.kv_offset = 1000;
    Problem part = showing_pattern(1, 1, 60, {0.5F, 9, false, 1, 2});
    part.q_offset = 30;
    part.kv_offset = 1000;
    const auto of_whole = check(whole);
    const auto of_part = check(part);
    EXPECT_TRUE(!of_whole || of_part->out == slice(*of_whole, whole.shape, 540, 60).out);
}

TEST_P(Modifiers, AllAtOnce) {
    for (const oa_dtype dtype : {OA_BF16, OA_F32, OA_F16}) {
        check({.shape = {2, 2, 1, 150, 280, 64, 40},
               .types = {dtype},
               .causal = true,
               .window_left = 200,
               .softcap = 3,
               .kv_lens = {280, 111},
               .mask = patchwork(2, 32),
               .alibi_slopes = {0.03F, 0.25F},
               .bias = Bias{standard_normal(5), OA_BF16, "h"},
               .sinks = {1, -2},
               .dropout = Dropout{0.2F, 77}});
    }
}

// Every kernel is held to the reference's pattern, so its statistics are tested once.
TEST(DropoutPattern, IsUniformAndIndependentAlongEveryAxis) {
    constexpr int64_t heads = 8;
    constexpr int64_t rows = 128;
    constexpr int64_t keys = 64;
    constexpr double share = 0.25;
    std::vector<double> dropped;  // [seed][batch][head][row][key], less the mean
    for (const uint64_t seed : {0ULL, 1ULL, 1ULL << 32}) {
        for (const float value : reference(showing_pattern(4, heads, rows, {share, seed})).out) {
            dropped.push_back((value == 0 ? 1 : 0) - share);
        }
    }
    const double variance = share * (1 - share);
    const auto total = static_cast<double>(dropped.size());
    EXPECT_NEAR(std::reduce(dropped.begin(), dropped.end()) / std::sqrt(variance * total), 0, 4);
    const int64_t head = rows * keys;
    for (const int64_t lag : {int64_t{1}, int64_t{2}, int64_t{8}, int64_t{32}, keys, keys + 1, head,
                              head + keys, heads * head, 4 * heads * head, 8 * heads * head}) {
        const double sum =
            std::transform_reduce(dropped.begin() + lag, dropped.end(), dropped.begin(), 0.0);
        EXPECT_NEAR(sum / variance / std::sqrt(total - static_cast<double>(lag)), 0, 4)
            << "lag " << lag;
    }
}

}  // namespace
}  // namespace oa_test
