// Plans, recordings and workspaces that are used more than once.
#include <thread>

#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

SUITE_ON_EVERY_KERNEL(Reuse);

TEST_P(Reuse, OnePlanServesEveryLengthAndWindow) {
    Problem problem{.shape = {1, 1, 1, 1, 1, 64}, .window_left = 0};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    const Device &opened = open_device(kernel.device);
    const int compiles = opened.compiles;
    ASSERT_GT(compiles, 0) << "the log no longer tells of compiles";
    for (int32_t length = 1; length <= 200 && !HasFailure(); length++) {
        problem.shape.kv_len = length;
        problem.shape.q_len = 1 + length * 7 % 23;
        problem.window_left = length * 37 % 200;
        problem.window_right = length % 5;
        check_with(plan.get(), problem);
    }
    EXPECT_EQ(opened.compiles, compiles);
    EXPECT_TRUE(plan_for(problem));
    EXPECT_EQ(opened.compiles, compiles) << "an equal plan must share the kernel";
}

TEST_P(Reuse, ReplayReadsLengthsAfresh) {
    Problem problem{.shape = {1, 4, 2, 1, 4097, 64}, .causal = true, .kv_lens = {4097}};
    Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    Call call(device(), plan.get(), problem);
    call.reset({129});
    const Recording recording = make_recording(device());
    const oa_target target = oa_recording_target(recording.get());
    call.send(&target);
    call.expect_nothing_written();
    plan.reset();  // recorded work outlives its plan
    for (const int32_t length : {129, 0, 1, 4097}) {
        problem.kv_lens = {length};
        call.reset(problem.kv_lens);
        double seconds = -1;
        MUST(oa_recording_run(recording.get(), &seconds, &error));
        EXPECT_GE(seconds, 0);
        EXPECT_TRUE(within_bounds(problem, call.collect(), expected(problem))) << context(problem);
    }
}

TEST_P(Reuse, RecordedCallsSeeEarlierResultsAndShareAWorkspace) {
    const Problem first{.shape = {on_gpu() ? 40 : 1, 4, 1, 131, 150, 64}, .causal = true};
    const Plan plan = plan_for(first);
    ASSERT_TRUE(plan);
    Problem second = first;
    second.scale = 1;
    second.q_offset = 60;
    Call producer(device(), plan.get(), first);
    Call consumer(device(), plan.get(), second);
    consumer.args.q = producer.args.out;
    consumer.args.workspace = producer.args.workspace;

    const Recording recording = make_recording(device());
    const oa_target target = oa_recording_target(recording.get());
    producer.send(&target);
    consumer.send(&target);
    MUST(oa_recording_run(recording.get(), nullptr, &error));

    const Results between = producer.collect();
    EXPECT_TRUE(within_bounds(first, between, expected(first)));
    const Shape &shape = first.shape;
    second.q = [&](int64_t batch, int64_t head, int64_t row, int64_t d) {
        return between.out[((batch * shape.q_heads + head) * shape.q_len + row) * shape.dim + d];
    };
    EXPECT_TRUE(within_bounds(second, consumer.collect(), expected(second)));
}

TEST_P(Reuse, QueueAndRecordingBringTheirOwnWorkspace) {
    const Problem problem{.shape = {on_gpu() ? 40 : 1, 8, 1, 9, 70, 64}, .causal = true};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    const Results wanted = check_with(plan.get(), problem);
    Call call(device(), plan.get(), problem);
    call.args.workspace = {};
    EXPECT_TRUE(same_bits(call.run(), wanted));

    const Recording recording = make_recording(device());
    const oa_target target = oa_recording_target(recording.get());
    call.send(&target);
    for (int run = 0; run < 2; run++) {
        call.reset();
        MUST(oa_recording_run(recording.get(), nullptr, &error));
        EXPECT_TRUE(same_bits(call.collect(), wanted));
    }
}

TEST_P(Reuse, SameBitsOnEveryRun) {
    const int64_t batch = on_gpu() ? 24 : 1;
    for (const Problem &problem : std::vector<Problem>{
             {.shape = {batch, 4, 2, 200, 400, 128}, .causal = true},
             {.shape = {batch, 4, 2, 200, 400, 64}, .mask = with_axes(patchwork(1), batch, 1)}}) {
        const Plan plan = plan_for(problem);
        if (!plan) {
            continue;
        }
        Call call(device(), plan.get(), problem);
        const Results first = call.run();
        for (int run = 0; run < (on_gpu() ? 8 : 2); run++) {
            call.reset();
            ASSERT_TRUE(same_bits(first, call.run())) << context(problem);
        }
    }
}

TEST_P(Reuse, ThreadsShareAPlanAndItsDevice) {
    constexpr int thread_count = 4;
    std::vector<Problem> problems;
    std::vector<Results> wanted;
    for (int64_t i = 0; i < thread_count; i++) {
        problems.push_back({.shape = {1, 2, 1, 20 + i, 50 + 30 * i, 64}, .causal = true});
        wanted.push_back(expected(problems.back()));
    }
    const Plan shared = plan_for(problems[0]);
    ASSERT_TRUE(shared);
    oa_device *const handle = device();
    const auto work = [&](int index) {
        const Problem &problem = problems[index];
        for (int round = 0; round < 6; round++) {
            const Plan own = make_plan(handle, plan_desc_of(problem, kernel));
            Call call(handle, round % 3 == 2 ? own.get() : shared.get(), problem);
            if (round % 2 == 0) {
                call.args.workspace = {};
            }
            EXPECT_TRUE(within_bounds(problem, call.run(), wanted[index])) << describe(problem);
        }
    };
    std::vector<std::jthread> threads;
    threads.reserve(thread_count);
    for (int index = 0; index < thread_count; index++) {
        threads.emplace_back([&, index] { EXPECT_NO_THROW(work(index)); });
    }
}

TEST_P(Reuse, WorkspaceIsLinearAndServesSmallerCalls) {
    Problem problem{.shape = {2, 8, 8, 4096, 4096, 128}, .mask = patchwork(1)};
    const Plan plan = plan_for(problem);
    if (!plan) {
        return;
    }
    const auto workspace_at = [&](int64_t length) {
        problem.shape.q_len = problem.shape.kv_len = length;
        const oa_forward_args args = args_of(problem);
        oa_call_info info = OA_CALL_INFO();
        MUST(oa_forward_query(plan.get(), &args, &info, &error));
        EXPECT_GE(info.dispatches, 1U);
        EXPECT_LE(info.dispatches, 4U);
        return info.workspace_bytes;
    };
    EXPECT_LE(workspace_at(1 << 20), 256 * workspace_at(4096));
    for (const int64_t length : {1, 100, 4095}) {
        EXPECT_LE(workspace_at(length), workspace_at(4096));
    }
}

}  // namespace
}  // namespace oa_test
