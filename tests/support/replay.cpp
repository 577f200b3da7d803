#include "replay.hpp"

#include "allocations.hpp"
#include "append.hpp"

namespace oa_test {
namespace {

// Its rows take both passes.
Problem packed_in_pages() {
    return {.shape = {4, 4, 2, 40, 1200, 64},
            .causal = true,
            .kv_lens = {1200, 40, 5, 700},
            .q_packing = packed({1, 40, 2, 1}, 0, 16),
            .pages = Pages{16}};
}

}  // namespace

void ReplayTest::check_steps(const std::vector<Problem> &steps) {
    Plan plan = plan_for(steps[0]);
    if (!plan) {
        return;
    }
    Call call(device(), plan.get(), steps[0]);
    const oa_target target = begin();
    call.send(&target);
    end();
    call.expect_nothing_written();
    plan.reset();
    for (const Problem &step : steps) {
        call.load(step);
        run();
        EXPECT_TRUE(within_bounds(step, call.collect(), expected(step))) << context(step);
    }
}

void ReplayTest::check_decode() {
    std::vector<Problem> steps;
    for (const int32_t length : {129, 0, 1, 4097, 129}) {
        steps.push_back({.shape = {1, 4, 2, 1, 4097, 64},
                         .causal = true,
                         .kv_lens = {length},
                         .pages = Pages{.size = 16, .seed = steps.size()}});
    }
    check_steps(steps);
}

void ReplayTest::check_packed_batch() {
    std::vector<Problem> steps(5, packed_in_pages());
    steps[1].q_packing = packed({1, 1, 1, 1}, 0, 56);
    steps[1].kv_lens = {1200, 1200, 1199, 1};
    steps[2].q_packing = packed({20, 0, 23, 17});
    steps[3].q_packing = packed({0, 0, 0, 0}, 0, 60);
    steps[4].q_packing = packed({16, 16, 16, 12});
    steps[4].kv_lens = {1200, 0, 1200, 600};
    for (size_t i = 0; i < steps.size(); i++) {
        steps[i].pages->seed = i;
    }
    check_steps(steps);
}

// Attention reads what the append before it wrote, with no barrier of the application's.
void ReplayTest::check_generation() {
    Problem step = as_appended({.shape = {2, 4, 2, 1, 320, 64},
                                .types = cache_of(OA_Q8_0, OA_Q8_0),
                                .causal = true,
                                .kv_lens = {1, 1},
                                .pages = Pages{16},
                                .passes = OA_PASS_DECODE | OA_PASS_KV_APPEND},
                               {});
    const Plan plan = plan_for(step);
    ASSERT_TRUE(plan);
    Append append(device(), plan.get(), step, {});
    Call call(device(), plan.get(), step);
    call.args.k = append.args.k;
    call.args.v = append.args.v;
    call.args.kv_lens = append.args.kv_lens;
    call.args.page_table = append.args.page_table;
    const oa_target target = begin();
    append.send(&target);
    call.send(&target);
    end();
    append.expect_nothing_written();
    for (const int32_t length : {1, 2, 16, 17, 33}) {
        step.kv_lens = {length, 287 + length};
        append.load(step);
        call.reset();
        run();
        append.expect_appended();
        EXPECT_TRUE(within_bounds(step, call.collect(), expected(step))) << context(step);
    }
}

void ReplayTest::check_no_allocation() {
    if (!allocations()) {
        GTEST_SKIP() << "this linker cannot count allocations";
    }
    Problem problem = as_appended(packed_in_pages(), {});
    problem.passes = OA_PASS_FORWARD | OA_PASS_KV_APPEND | OA_PASS_MERGE;
    const int64_t at_start = *allocations();
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    ASSERT_GT(*allocations(), at_start) << "allocations are no longer counted";
    Append append(device(), plan.get(), problem, {});
    Call call(device(), plan.get(), problem);
    const oa_partial whole{call.args.out, call.args.lse};
    const oa_merge_args merge = OA_MERGE_ARGS(.parts = &whole, .part_count = 1, .result = whole,
                                              .workspace = append.args.workspace);
    const oa_target target = begin();
    const int64_t before = *allocations();
    append.send(&target);
    call.send(&target);
    MUST(oa_merge(plan.get(), &merge, &target, &error));
    EXPECT_EQ(*allocations(), before);
    end();
}

}  // namespace oa_test
