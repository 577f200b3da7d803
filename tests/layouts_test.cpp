// Strided views, which must behave as their contiguous copies do.
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

SUITE_ON_EVERY_KERNEL(Layouts);

constexpr Shape small{2, 4, 2, 37, 70, 64};

Problem all_laid_out(Problem problem, const Layout &layout) {
    problem.q_layout = problem.k_layout = problem.v_layout = problem.out_layout = layout;
    return problem;
}

TEST_P(Layouts, EveryOrderOfAxes) {
    const char *const orders[] = {"bht", "bth", "hbt", "htb", "tbh", "thb"};
    for (int i = 0; i < 6; i++) {
        check({.shape = small,
               .causal = true,
               .q_layout = {orders[i]},
               .k_layout = {orders[(i + 1) % 6]},
               .v_layout = {orders[(i + 2) % 6]},
               .out_layout = {orders[(i + 3) % 6]},
               .summary_layout = {orders[(i + 4) % 6]}});
    }
}

TEST_P(Layouts, SlicesOfLongerBuffers) {
    check(all_laid_out({.shape = small}, {.spare_tokens = 29}));
    check(all_laid_out({.shape = small}, {.row_gap = 16}));
    check({.shape = small,
           .k_layout = {.order = "bth", .row_gap = 256, .spare_tokens = 1},
           .v_layout = {.row_gap = 48},
           .out_layout = {.order = "bth", .row_gap = 80, .spare_tokens = 3},
           .summary_layout = {.row_gap = 8, .spare_tokens = 5, .shift = 4}});
}

TEST_P(Layouts, StrideZeroOnEveryAxis) {
    for (const char *axes : {"b", "h", "t", "bht"}) {
        check({.shape = small, .causal = true, .q_layout = {.repeat = axes}});
        check({.shape = small, .causal = true, .k_layout = {.repeat = axes}});
        check({.shape = small, .kv_lens = {9, 66}, .v_layout = {.repeat = axes}});
    }
    check({.shape = {1, 1, 1, 200, 300, 64},
           .q_layout = {.repeat = "t"},
           .k_layout = {.repeat = "t"},
           .v_layout = {.repeat = "t"}});
    check({.shape = small, .causal = true, .kv_lens = {40}, .q_offsets = {9}, .kv_offsets = {2}});
}

TEST_P(Layouts, StridesOfAxesOfSizeOneAreIgnored) {
    const Problem problem{.shape = {1, 1, 1, 1, 1, 64}};
    if (const Plan plan = plan_for(problem)) {
        Call call(device(), plan.get(), problem);
        oa_forward_args &args = call.args;
        for (oa_tensor *tensor : {&args.q, &args.k, &args.v, &args.out, &args.lse}) {
            tensor->strides[0] = int64_t{1} << 50;
            tensor->strides[1] = 3;
            tensor->strides[2] = 0;
        }
        EXPECT_TRUE(within_bounds(problem, call.run(), expected(problem)));
    }
}

TEST_P(Layouts, BasesMovedByOneElement) {
    check(all_laid_out({.shape = small, .causal = true}, {.shift = 2}));
    check(all_laid_out({.shape = small, .causal = true}, {.row_gap = 2}));
    check(all_laid_out({.shape = small, .types = {OA_F32}}, {.row_gap = 4, .shift = 4}));
}

TEST_P(Layouts, AlignmentOfFourAndEight) {
    check(all_laid_out({.shape = small}, {.row_gap = 4, .shift = 12}));
    check(all_laid_out({.shape = small}, {.row_gap = 8, .shift = 8}));
}

TEST_P(Layouts, AlignmentOfOne) {
    check(all_laid_out({.shape = {2, 2, 2, 37, 70, 7}, .types = {OA_BF16}, .alignment = 1},
                       {.shift = 6}));
}

// A wide load would take in the NaN after each row, and a wide store would overwrite it.
TEST_P(Layouts, OddHeadsInAlignedRows) {
    check(all_laid_out({.shape = {2, 2, 2, 37, 70, 13}}, {.row_gap = 6}));
    check(all_laid_out({.shape = {2, 2, 2, 37, 70, 6}, .types = {OA_F32}}, {.row_gap = 8}));
}

TEST_P(Layouts, ValuesThatAreTheKeys) {
    const Problem problem{.shape = small, .k = standard_normal(1), .v = standard_normal(1)};
    if (const Plan plan = plan_for(problem)) {
        Call call(device(), plan.get(), problem);
        call.args.v = call.args.k;
        EXPECT_TRUE(within_bounds(problem, call.run(), expected(problem)));
    }
}

// Guard bands show stray writes. Stray reads show here, under ASan or compute-sanitizer.
TEST_P(Layouts, BuffersOfExactlyTheirSize) {
    check({.shape = {1, 1, 1, 1, 1, 64}, .separate_buffers = true});
    check({.shape = small, .kv_lens = {1000, 69}, .separate_buffers = true});
    check({.shape = {2, 2, 1, 131, 300, 64},
           .q_offsets = {0, 200},
           .kv_offsets = {5, 7},
           .mask = with_axes(patchwork(5, 32), 2, 2),
           .separate_buffers = true});
    check({.shape = {1, 1, 1, 3, 3, 5}, .separate_buffers = true});
}

}  // namespace
}  // namespace oa_test
