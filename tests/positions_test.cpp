// Lengths, offsets and windows, as scalars and in device memory.
#include "support/fixture.hpp"

namespace oa_test {
namespace {

SUITE_ON_EVERY_KERNEL(Positions);

constexpr int32_t int32_most = INT32_MAX;
constexpr int32_t int32_least = INT32_MIN;
constexpr Shape one_head{1, 1, 1, 140, 200, 64};

TEST_P(Positions, DiagonalsAtEveryDistanceFromATile) {
    for (const int32_t offset :
         {-500, -140, -139, -128, -65, -1, 0, 1, 63, 64, 127, 198, 199, 999}) {
        check({.shape = one_head, .causal = true, .q_offset = offset});
        check({.shape = one_head, .window_left = 64, .q_offset = offset + 7, .kv_offset = 7});
    }
}

TEST_P(Positions, KvOffsetMovesTheDefaultQOffset) {
    check({.shape = one_head, .causal = true, .kv_offset = 1000});
    check({.shape = {2, 1, 1, 70, 200, 64},
           .causal = true,
           .window_left = 50,
           .kv_lens = {200, 40},
           .kv_offsets = {-9, 77}});
}

TEST_P(Positions, CausalOverridesAWiderRightSide) {
    check({.shape = one_head, .causal = true, .window_left = 9, .window_right = 30});
}

TEST_P(Positions, EachSequenceHasItsOwn) {
    const Shape shape{4, 2, 1, 70, 200, 64};
    check({.shape = shape, .causal = true, .q_offsets = {0, -30, 130, 500}});
    check({.shape = shape, .causal = true, .q_offset = 64, .kv_offsets = {0, -30, 130, 500}});
    check({.shape = shape,
           .window_left = 33,
           .window_right = 5,
           .kv_lens = {200, 1, 128, 65},
           .q_offsets = {1100, 0, -64, 90},
           .kv_offsets = {1000, 20, -128, 0}});
}

TEST_P(Positions, DeviceLengthsOutOfRangeAreClamped) {
    const Shape shape{6, 1, 1, 9, 150, 64};
    const std::vector<int32_t> lengths{-1, int32_least, 151, int32_most, 1 << 20, 150};
    check({.shape = shape, .kv_lens = lengths});
    check({.shape = shape, .causal = true, .window_left = 20, .kv_lens = lengths});
}

TEST_P(Positions, SumsPassThirtyTwoBits) {
    const Shape shape{1, 1, 1, 70, 150, 64};
    for (Problem problem : std::vector<Problem>{
             // Positions overflow, but their differences are small.
             {.shape = shape, .causal = true, .q_offset = int32_most, .kv_offset = int32_most - 20},
             {.shape = shape, .causal = true, .kv_offset = int32_most},
             {.shape = shape, .window_left = 30, .q_offset = int32_least, .kv_offset = int32_least},
             {.shape = {1, 1, 1, 150, 70, 64}, .causal = true, .kv_offset = int32_least},
             // Differences overflow: every key is visible, or none is.
             {.shape = shape, .causal = true, .q_offset = int32_most, .kv_offset = int32_least},
             {.shape = shape, .causal = true, .q_offset = int32_least, .kv_offset = int32_most},
             {.shape = shape,
             .window_left = int32_most,
             .q_offset = int32_most,
             .kv_offset = int32_least},
             {.shape = shape,
             .window_right = int32_most,
             .q_offset = int32_least,
             .kv_offset = int32_most},
             {.shape = shape,
             .window_left = int32_most,
             .window_right = int32_most,
             .kv_offset = 0},
             {.shape = shape,
             .window_right = int32_most,
             .q_offset = int32_most,
             .kv_offset = int32_least},
             // A huge window brings its edge back among the keys.
             {.shape = shape,
             .window_left = int32_most,
             .q_offset = int32_most - 50,
             .kv_offset = -60},
             {.shape = shape,
             .window_right = int32_most,
             .q_offset = int32_least,
             .kv_offset = -40},
             {.shape = shape,
             .window_right = int32_most - 3,
             .q_offset = 20,
             .kv_offset = int32_most}}) {
        check(problem);
        problem.kv_offsets = {problem.kv_offset.value_or(0)};
        if (problem.q_offset) {
            problem.q_offsets = {*problem.q_offset};
        }
        problem.q_offset = problem.kv_offset = std::nullopt;
        check(problem);
    }
}

}  // namespace
}  // namespace oa_test
