// Caches that hold only the latest keys, each in its index modulo the capacity.
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

SUITE_ON_EVERY_KERNEL(Rings);

TEST_P(Rings, BeforeAndAfterTheyWrap) {
    for (const int32_t length : {0, 100, 256, 257, 300, 512, 1000}) {
        check_split({.shape = {1, 4, 2, 1, 256, 64}, .kv_len = length, .ring = true});
    }
}

TEST_P(Rings, OfAnyCapacity) {
    for (const int32_t capacity : {1, 7, 100, 129, 333}) {
        for (const int64_t rows : {2, 70}) {
            check_split({.shape = {5, 2, 1, rows, capacity, 64},
                         .causal = true,
                         .kv_lens = {capacity - 1, capacity, capacity + 1, 2 * capacity + 63, 5000},
                         .ring = true,
                         .separate_buffers = true},
                        {1, 3});
        }
    }
    check_split({.shape = {2, 2, 1, 2, 0, 64}, .kv_lens = {0, 500}, .ring = true});
}

TEST_P(Rings, UnderASlidingWindow) {
    for (const int32_t window : {0, 130, 299, 1000}) {
        check_split({.shape = {3, 4, 2, 5, 300, 64},
                     .causal = true,
                     .window_left = window,
                     .kv_lens = {200, 301, 100000},
                     .ring = true});
    }
}

// A kernel that walked over the keys that are gone would take minutes.
TEST_P(Rings, AtTheLongestLength) {
    Problem problem{.shape = {5, 2, 1, 3, 200, 64},
                    .causal = true,
                    .kv_lens = {OA_MAX_LENGTH, OA_MAX_LENGTH - 77, INT32_MAX, -1, (1 << 24) + 1},
                    .ring = true};
    check_split(problem);
    problem.max_kv_len = 1234;
    check_split(problem);
}

TEST_P(Rings, InPagesAndAPackedBatch) {
    Problem problem{.shape = {5, 4, 2, 140, 208, 64},
                    .causal = true,
                    .kv_lens = {208, 1000, 215, 30, 70001},
                    .q_packing = packed({1, 140, 4, 20, 1}),
                    .pages = Pages{16},
                    .ring = true};
    check_split(problem);
    problem.window_left = 100;
    problem.pages->lost = {{1, 9, -1}};
    check_split(problem);
}

TEST_P(Rings, MasksAndModifiersGoByTheKeyAndNotItsSlot) {
    for (const int64_t rows : {2, 70}) {
        check_split({.shape = {3, 2, 1, rows, 300, 64},
                     .kv_lens = {900, 301, 640},
                     .mask = patchwork(6, 64),
                     .alibi_slopes = {0.01F, 0.1F},
                     .bias = Bias{standard_normal(5), OA_F16, "h"},
                     .dropout = Dropout{0.2F, 77},
                     .ring = true,
                     .max_kv_len = 900});
    }
}

TEST_P(Rings, UnderAMaskByPosition) {
    Mask mask = patchwork(7, 64);
    mask.positions = {1000, 1000};
    check_split({.shape = {3, 2, 1, 3, 300, 64},
                 .kv_lens = {900, 301, 1100},
                 .kv_offsets = {0, 77, -130},
                 .mask = mask,
                 .ring = true});
}

}  // namespace
}  // namespace oa_test
