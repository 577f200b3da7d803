// Keys in a pool of pages. The harness shuffles them, and leaves NaN in every unused slot.
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

class Paged : public KernelTest {
protected:
    void check_page_size(int32_t size, int32_t dim = 64) {
        for (const int64_t rows : {1, 70}) {
            check_split({.shape = {4, 4, 2, rows, 600, dim},
                         .causal = true,
                         .kv_lens = {600, 257, 0, 31},
                         .pages = Pages{size}});
        }
    }
};
OA_INSTANTIATE(Paged, all_kernels());

TEST_P(Paged, WholePages) {
    check({.shape = {1, 1, 1, 1, 16, 64}, .pages = Pages{16}});
    check_split({.shape = {2, 4, 2, 3, 256, 64}, .pages = Pages{16}});
}

TEST_P(Paged, Of16) { check_page_size(16); }
TEST_P(Paged, Of1) { check_page_size(1); }
TEST_P(Paged, Of4) { check_page_size(4); }
TEST_P(Paged, Of64) { check_page_size(64); }
TEST_P(Paged, Of512) { check_page_size(512); }
TEST_P(Paged, Of16WithHeadSize128) { check_page_size(16, 128); }

TEST_P(Paged, EveryLengthOfALastPage) {
    std::vector<int32_t> lengths;
    for (int32_t length = 112; length <= 145; length++) {
        lengths.push_back(length);
    }
    check_split(
        {.shape = {std::ssize(lengths), 2, 1, 1, 160, 64}, .kv_lens = lengths, .pages = Pages{16}},
        {1, 2});
}

TEST_P(Paged, PoolsInAnyLayout) {
    Problem problem{.shape = {2, 4, 2, 5, 300, 64}, .kv_len = 270, .pages = Pages{16}};
    problem.k_layout = {"bth"};
    problem.v_layout = {.order = "hbt", .row_gap = 16};
    check_split(problem);
    problem.k_layout = {.order = "tbh"};
    problem.v_layout = {.spare_tokens = 3};
    check_split(problem);
}

TEST_P(Paged, SequencesShareAPrefix) {
    check_split({.shape = {3, 4, 2, 2, 320, 64},
                 .causal = true,
                 .kv_lens = {320, 145, 100},
                 .pages = Pages{.size = 16, .shared = 9}});
}

TEST_P(Paged, UnusedSlotsAndPlacementChangeNoBit) {
    for (const int64_t rows : {1, 70}) {
        Problem problem{
            .shape = {5, 8, 8, rows, 128, 64}, .kv_lens = {32, 64, 96, 48, 71}, .pages = Pages{16}};
        const auto amid_nan = check(problem);
        problem.zero_unused_keys = true;
        problem.pages = Pages{.size = 16, .seed = 1, .pool = 100};
        const auto amid_zeros = check(problem);
        EXPECT_TRUE(!amid_nan || same_bits(*amid_nan, *amid_zeros)) << context(problem);
    }
}

TEST_P(Paged, APageOutsideThePoolReadsAsZeros) {
    constexpr int32_t wraps_to_byte_zero = 1 << 20;  // pages of 4 KiB
    const Pages pages{.size = 16,
                      .pool = 40,
                      .lost = {{0, 0, 40},
                               {0, 3, -1},
                               {0, 9, INT32_MAX},
                               {0, 18, wraps_to_byte_zero},
                               {1, 2, INT32_MIN},
                               {2, 0, 41}}};
    for (const int64_t rows : {1, 70}) {
        Problem problem{
            .shape = {3, 4, 2, rows, 304, 64}, .kv_lens = {300, 150, 9}, .pages = pages};
        check_split(problem);
        problem.separate_buffers = true;
        check(problem);
    }
}

TEST_P(Paged, AQuantisedPageOutsideThePoolReadsAsZeros) {
    check_split({.shape = {2, 4, 2, 3, 304, 64},
                 .types = {.k = OA_Q4_0, .v = OA_F8_E4M3},
                 .pages = Pages{.size = 16, .lost = {{0, 3, -1}, {1, 18, INT32_MAX}}}});
}

TEST_P(Paged, AnEmptyTable) {
    check_split({.shape = {2, 2, 1, 3, 0, 64}, .pages = Pages{16}});
    check_split(
        {.shape = {2, 2, 1, 3, 0, 64}, .kv_lens = {0, 5}, .pages = Pages{.size = 16, .pool = 0}});
}

TEST_P(Paged, LengthsPastTheCapacityAreClamped) {
    Problem problem{.shape = {5, 2, 1, 2, 144, 64},
                    .causal = true,
                    .kv_lens = {145, -1, INT32_MAX, INT32_MIN, 1 << 20},
                    .pages = Pages{16},
                    .separate_buffers = true};
    check_split(problem);
    problem.max_kv_len = 70;
    check_split(problem);
}

TEST_P(Paged, WindowsStartInsideAPage) {
    check_split({.shape = {3, 4, 2, 9, 800, 64},
                 .causal = true,
                 .window_left = 203,
                 .kv_lens = {800, 500, 100},
                 .pages = Pages{16}});
}

// Shifted keys put tiles across pages.
TEST_P(Paged, UnderAMaskByPosition) {
    Mask mask = patchwork(5, 64);
    mask.positions = {700, 700};
    for (const int64_t rows : {1, 70}) {
        check_split({.shape = {4, 4, 2, rows, 500, 64},
                     .kv_lens = {500, 301, 77, 256},
                     .kv_offsets = {0, 5, 127, -37},
                     .mask = mask,
                     .pages = Pages{16}});
    }
}

TEST_P(Paged, InAPackedBatch) {
    check_split({.shape = {5, 4, 2, 140, 500, 64},
                 .causal = true,
                 .kv_lens = {500, 140, 301, 0, 77},
                 .q_packing = packed({1, 140, 4, 0, 20}, 1, 1),
                 .pages = Pages{16}});
}

TEST_P(Paged, BuffersOfExactlyTheirSize) {
    check_split({.shape = {2, 2, 1, 3, 48, 64},
                 .pages = Pages{.size = 16, .pool = 6},
                 .separate_buffers = true});
}

}  // namespace
}  // namespace oa_test
