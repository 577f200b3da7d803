// A call that is divided into parts, by its caller or by the own queue, has the whole call's bits.
#include "support/backward.hpp"
#include "support/logged_device.hpp"
#include "support/masks.hpp"
#include "support/refusal.hpp"

namespace oa_test {
namespace {

oa_call_info info_of_parts(const oa_plan *plan, oa_forward_args args, uint64_t max_part_flops) {
    args.max_part_flops = max_part_flops;
    oa_call_info info = OA_CALL_INFO();
    MUST(oa_forward_query(plan, &args, &info, &error));
    return info;
}

template <typename AnyCall>
void send_parts(AnyCall &call, uint64_t parts, const oa_target *target = nullptr) {
    for (call.args.part = 0; call.args.part < parts; call.args.part++) {
        call.send(target);
    }
}

class Parts : public KernelTest {
protected:
    void check_parts(const Problem &problem) {
        const Plan plan = plan_for(problem);
        if (!plan) {
            return;
        }
        SCOPED_TRACE(context(problem));
        Call call(device(), plan.get(), problem);
        const Results whole = call.run();
        EXPECT_TRUE(within_bounds(problem, whole, expected(problem)));
        EXPECT_EQ(call.info.parts, 1U);
        for (const uint64_t most : {call.info.flops / 3, uint64_t{1}}) {
            const oa_call_info info = info_of_parts(plan.get(), call.args, most);
            EXPECT_GE(info.parts, 3U);
            EXPECT_EQ(info.kv_splits, call.info.kv_splits);
            EXPECT_EQ(info.workspace_bytes, call.info.workspace_bytes);
            call.reset();
            call.args.max_part_flops = most;
            const Recording recording = make_recording(device());
            const oa_target target = oa_recording_target(recording.get());
            send_parts(call, info.parts, most == 1 ? &target : nullptr);
            MUST(oa_recording_run(recording.get(), nullptr, &error));
            EXPECT_TRUE(same_bits(whole, call.collect())) << info.parts << " parts";
        }
    }
};
OA_INSTANTIATE(Parts, all_kernels());

TEST_P(Parts, OfPrefill) {
    check_parts({.shape = {2, 2, 1, 150, 170, 64}});
    check_parts({.shape = {2, 2, 1, 150, 170, 64}, .causal = true, .kv_lens = {170, 33}});
    check_parts({.shape = {1, 4, 2, 140, 260, 64}, .mask = patchwork(3)});
}

TEST_P(Parts, KeepTheWholeCallsKeySplits) {
    check_parts({.shape = {3, 4, 2, 1, 700, 64}});
    check_parts({.shape = {3, 4, 2, 2, 700, 64}, .kv_lens = {700, 0, 301}});
    if (kernel.decode) {
        check_parts({.shape = {3, 4, 2, 1, 300, 64}, .kv_splits = 3});
    }
}

TEST_P(Parts, OfAPackedBatchInPages) {
    check_parts({.shape = {4, 2, 1, 140, 400, 64},
                 .causal = true,
                 .kv_lens = {400, 140, 9, 333},
                 .q_packing = packed({1, 140, 0, 3}, 2, 5),
                 .pages = Pages{16}});
}

// A kernel whose workgroups stay resident takes several items each in every part.
TEST_P(Parts, WithMoreItemsThanTheDeviceRunsAtOnce) {
    if (!on_gpu()) {
        GTEST_SKIP() << "needs a GPU";
    }
    check_parts({.shape = {64, 16, 16, 20, 40, 64}});
    check_parts({.shape = {64, 16, 16, 20, 40, 64}, .causal = true});
}

TEST_P(Parts, EachWritesItsShareAndNoMore) {
    const Problem problem{.shape = {8, 1, 1, 17, 20, 64}};
    const Plan plan = plan_for(problem);
    if (!plan || kernel.decode) {
        return;
    }
    Call call(device(), plan.get(), problem);
    call.args.max_part_flops = call.info.flops / 4;
    ASSERT_EQ(info_of_parts(plan.get(), call.args, call.args.max_part_flops).parts, 4U);
    size_t written = 0;
    for (; call.args.part < 4; call.args.part++) {
        const std::vector<float> lse = call.run().lse;
        const size_t now = std::ranges::count_if(lse, [](float x) { return !std::isnan(x); });
        EXPECT_EQ(now - written, lse.size() / 4);
        written = now;
    }
}

SUITE_ON_BACKWARD(BackwardParts);

TEST_P(BackwardParts, HaveTheWholeCallsBits) {
    for (const Problem &problem : std::vector<Problem>{
             {.shape = {2, 2, 1, 140, 150, 64}, .causal = true, .backward = Backward{}},
             {.shape = {3, 2, 1, 70, 80, 64},
             .q_packing = packed({70, 0, 31}),
             .kv_packing = packed({80, 5, 40}),
             .backward = Backward{}},
             {.shape = {2, 2, 1, 70, 80, 64},
             .bias = Bias{standard_normal(1)},
             .sinks = {0.5F, -1},
             .backward = Backward{
                 .grad_dtype = OA_F32, .dbias = true, .dsinks = true, .accumulate = true}}}) {
        const Plan plan = plan_for(problem);
        if (!plan) {
            continue;
        }
        SCOPED_TRACE(context(problem));
        BackwardCall call(device(), plan.get(), problem, expected(problem));
        const Gradients whole = call.run();
        call.reset();
        call.args.max_part_flops = call.info.flops / 5;
        oa_call_info info = OA_CALL_INFO();
        MUST(oa_backward_query(plan.get(), &call.args, &info, &error));
        EXPECT_GE(info.parts, 3U);
        send_parts(call, info.parts);
        for (const auto &[name, gradient] : call.collect()) {
            EXPECT_TRUE(same_bits(whole.at(name), gradient)) << name;
        }
    }
}

SUITE_ON_EVERY_DEVICE(PartsOnDevice);

TEST_P(PartsOnDevice, OfPrefillAndDecodeTogether) {
    const Problem problem{.shape = {3, 2, 1, 140, 600, 64},
                          .kv_lens = {600, 140, 333},
                          .q_packing = packed({1, 140, 3})};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    Call call(device(), plan.get(), problem);
    const Results whole = call.run();
    call.reset();
    call.args.max_part_flops = call.info.flops - 1;
    const uint64_t parts = info_of_parts(plan.get(), call.args, call.info.flops - 1).parts;
    EXPECT_EQ(parts, 2U);
    send_parts(call, parts);
    EXPECT_TRUE(same_bits(whole, call.collect()));
}

TEST_P(PartsOnDevice, WorkIsBoundedByShapesAndTheWindow) {
    Problem problem{.shape = {2, 4, 2, 4096, 8192, 64}, .window_left = 8192};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    const uint64_t dense = uint64_t{2} * 4 * 4096 * 8192 * 4 * 64;
    const oa_call_info whole = info_of_parts(plan.get(), args_of(problem), UINT64_MAX);
    EXPECT_GE(whole.flops, dense);
    EXPECT_LE(whole.flops, dense + dense / 8);
    EXPECT_EQ(whole.parts, 1U);
    EXPECT_EQ(info_of_parts(plan.get(), args_of(problem), whole.flops).parts, 1U);
    const uint64_t parts = info_of_parts(plan.get(), args_of(problem), whole.flops / 10).parts;
    EXPECT_TRUE(parts == 10 || parts == 11) << parts;

    problem.window_left = problem.window_right = 128;
    const uint64_t banded = info_of_parts(plan.get(), args_of(problem), 0).flops;
    EXPECT_GE(banded, dense / 8192 * 257);
    EXPECT_LE(banded, dense / 8);
}

TEST_P(PartsOnDevice, RefuseAPartPastTheLastAndAMissingWorkspace) {
    const Problem problem{.shape = {4, 1, 1, 20, 20, 64}};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    Call call(device(), plan.get(), problem);
    call.args.part = 1;
    EXPECT_INVALID(oa_forward(plan.get(), &call.args, nullptr, &error), "part is 1", "last is 0");
    call.args.max_part_flops = call.info.flops / 2;
    call.args.part = 2;
    EXPECT_INVALID(oa_forward(plan.get(), &call.args, nullptr, &error), "part is 2", "last is 1");
    if (call.info.workspace_bytes != 0) {
        call.args.part = 0;
        call.args.workspace = {};
        EXPECT_INVALID(oa_forward(plan.get(), &call.args, nullptr, &error), "max_part_flops",
                       "workspace");
    }
    call.expect_nothing_written();
}

TEST_P(PartsOnDevice, TheOwnQueueDividesALongCall) {
    const Problem problem{.shape = {2, 3, 1, 150, 170, 64}, .causal = true};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    Call whole(device(), plan.get(), problem);
    const Results wanted = whole.run();

    LoggedDevice hurried(kernel.device, OA_DEVICE_DESC(.max_submit_flops = whole.info.flops / 3));
    const Plan same = make_plan(hurried.get(), plan_desc_of(problem, kernel));
    Call call(hurried.get(), same.get(), problem);
    call.args.workspace = {};
    EXPECT_TRUE(same_bits(wanted, call.run()));
    EXPECT_EQ(hurried.count("a call takes 3 submits"), 1);

    Call brief(hurried.get(), same.get(), {.shape = {1, 3, 1, 20, 20, 64}, .causal = true});
    const Results wanted_brief = brief.run();
    const Recording recording = make_recording(hurried.get());
    const oa_target target = oa_recording_target(recording.get());
    for (Call *each : {&brief, &call, &brief, &brief, &brief, &brief}) {
        each->reset();
        each->send(&target);
    }
    double seconds = 0;
    MUST(oa_recording_run(recording.get(), &seconds, &error));
    EXPECT_GT(seconds, 0);
    EXPECT_TRUE(same_bits(wanted, call.collect()));
    EXPECT_TRUE(same_bits(wanted_brief, brief.collect()));
    EXPECT_EQ(hurried.count(" submits"), 2);
}

// The call that lost an integrated GPU to its watchdog, on the slowest kernel.
TEST_P(PartsOnDevice, NoSubmitOfAHugeCallNearsTheWatchdog) {
    if (kernel.device.backend != OA_BACKEND_VULKAN || open_device(kernel.device).info.is_software) {
        GTEST_SKIP() << "needs a Vulkan GPU";
    }
    LoggedDevice logged(kernel.device);
    const Problem problem{.shape = {1, 24, 4, 2048, 53248, 256}, .types = {OA_F32}};
    const Plan plan = make_plan(logged.get(), plan_desc_of(problem, "portable"));
    oa_forward_args args = args_of(problem);
    args.lse = args.row_max = {};
    std::vector<Buffer> buffers;
    for (oa_tensor *tensor : {&args.q, &args.k, &args.v, &args.out}) {
        buffers.push_back(make_buffer(logged.get(), tensor->bytes));
        const std::vector<uint8_t> zeros(tensor->bytes);
        MUST(oa_buffer_upload(buffers.back().get(), 0, zeros.data(), zeros.size(), &error));
        tensor->address = oa_buffer_range(buffers.back().get()).address;
    }
    const Recording recording = make_recording(logged.get());
    const oa_target target = oa_recording_target(recording.get());
    MUST(oa_forward(plan.get(), &args, &target, &error));
    double seconds = 0;
    MUST(oa_recording_run(recording.get(), &seconds, &error));
    const std::string start = "a call takes ";
    const int submits = std::stoi(logged.line_with(start).substr(start.size()));
    std::cout << submits << " submits of " << seconds / submits << " s\n";
    EXPECT_GT(submits, 1);
    EXPECT_LT(seconds / submits, 1.0);
}

}  // namespace
}  // namespace oa_test
