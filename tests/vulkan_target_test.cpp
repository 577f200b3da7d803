// Calls recorded into an application's command buffer, through omniattn/vulkan.h.
#include "mask_conversion.hpp"
#include "support/application.hpp"
#include "support/masks.hpp"
#include "support/refusal.hpp"
#include "support/replay.hpp"

namespace oa_test {
namespace {

// The end of a buffer, so that the offset matters.
oa_workspace tail_of(const oa_buffer *buffer, uint64_t bytes) {
    const oa_range range = oa_buffer_range(buffer);
    return oa_vulkan_workspace(oa_vulkan_buffer(buffer), range.address, range.bytes - bytes, bytes);
}

OA_SUITE(VulkanTarget, vulkan_kernels());

TEST_P(VulkanTarget, NothingRunsUntilTheApplicationSubmits) {
    const Problem problem{.shape = {2, 2, 1, 70, 150, 64}, .causal = true};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    Call call(device(), plan.get(), problem);
    const Buffer scratch = make_buffer(device(), 48 + call.info.workspace_bytes);
    call.args.workspace = tail_of(scratch.get(), call.info.workspace_bytes);
    Commands commands(device());
    call.send(&commands.target);
    call.expect_nothing_written();
    commands.run();
    EXPECT_TRUE(within_bounds(problem, call.collect(), expected(problem)));
}

TEST_P(VulkanTarget, CallsShareAWorkspace) {
    const Problem first{.shape = {1, 2, 2, 130, 200, 64}};
    const Problem second{.shape = {2, 2, 2, 33, 90, 64}, .scale = -0.25F, .seed = 1};
    const Plan plan = plan_for(first);
    ASSERT_TRUE(plan);
    Call first_call(device(), plan.get(), first);
    Call second_call(device(), plan.get(), second);
    const Buffer scratch = make_buffer(
        device(), std::max(first_call.info.workspace_bytes, second_call.info.workspace_bytes));
    first_call.args.workspace = second_call.args.workspace = oa_buffer_workspace(scratch.get());
    Commands commands(device());
    commands.fill(scratch.get(), ~0U);
    first_call.send(&commands.target);
    second_call.send(&commands.target);
    commands.fill(scratch.get(), ~0U);
    commands.run();
    EXPECT_TRUE(within_bounds(first, first_call.collect(), expected(first)));
    EXPECT_TRUE(within_bounds(second, second_call.collect(), expected(second)));
}

TEST_P(VulkanTarget, EachSubmissionReadsTheLengthsAfresh) {
    Problem problem{.shape = {2, 2, 2, 3, 200, 64}, .kv_lens = {200, 200}};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    Call call(device(), plan.get(), problem);
    const Buffer scratch = make_buffer(device(), call.info.workspace_bytes);
    call.args.workspace = oa_buffer_workspace(scratch.get());
    Commands commands(device());
    call.send(&commands.target);
    for (const std::vector<int32_t> &lengths : {std::vector{129, 0}, {1, 200}}) {
        problem.kv_lens = lengths;
        call.reset(lengths);
        commands.run();
        EXPECT_TRUE(within_bounds(problem, call.collect(), expected(problem)));
    }
}

TEST_P(VulkanTarget, EachSubmissionConvertsTheMaskAfresh) {
    Problem problem{.shape = {1, 2, 1, 140, 400, 64}, .mask = patchwork(0)};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    Source source = dense(OA_F16, {1, 1, 140, 400});
    Conversion conversion(device(), source);
    Call call(device(), plan.get(), problem);
    call.args.mask = &conversion.view;
    Commands commands(device());
    conversion.send(&commands.target);
    call.send(&commands.target);
    conversion.expect_nothing_written();
    for (const uint64_t seed : {1, 2}) {
        problem.mask = patchwork(seed);
        draw(source, problem.mask->visible);
        conversion.load(source);
        call.reset();
        commands.run();
        EXPECT_TRUE(within_bounds(problem, call.collect(), expected(problem)));
    }
}

TEST_P(VulkanTarget, TransfersAroundACallNeedNoBarrier) {
    constexpr int64_t tokens = 96;
    constexpr int64_t dim = 64;
    constexpr uint16_t f16_three = 0x4200;
    const Plan plan = plan_for({.shape = {1, 1, 1, tokens, tokens, dim}});
    ASSERT_TRUE(plan);
    std::vector<uint16_t> result(tokens * dim);
    const uint64_t bytes = result.size() * sizeof result[0];
    const Buffer input = make_buffer(device(), bytes);
    const Buffer output = make_buffer(device(), bytes);
    const Buffer copy = make_buffer(device(), bytes);
    const auto tensor = [](const Buffer &buffer) {
        return oa_tensor_4d(oa_buffer_range(buffer.get()), OA_F16, 1, 1, tokens, dim);
    };
    oa_forward_args args = OA_FORWARD_ARGS(.q = tensor(input), .k = tensor(input),
                                           .v = tensor(input), .out = tensor(output));
    oa_call_info info = OA_CALL_INFO();
    MUST(oa_forward_query(plan.get(), &args, &info, &error));
    const Buffer scratch = make_buffer(device(), info.workspace_bytes);
    args.workspace = oa_buffer_workspace(scratch.get());

    Commands commands(device());
    commands.fill(input.get(), f16_three * 0x10001U);
    commands.fill(output.get(), ~0U);
    MUST(oa_forward(plan.get(), &args, &commands.target, &error));
    commands.copy(output.get(), copy.get());
    commands.run();
    MUST(oa_buffer_download(copy.get(), 0, result.data(), bytes, &error));
    EXPECT_EQ(std::count(result.begin(), result.end(), f16_three), tokens * dim);
}

TEST_P(VulkanTarget, ARefusedCallRecordsNothing) {
    const Problem problem{.shape = {1, 1, 1, 8, 8, 64}};
    const Plan plan = plan_for(problem);
    ASSERT_TRUE(plan);
    Call call(device(), plan.get(), problem);
    const Buffer scratch = make_buffer(device(), 16 + call.info.workspace_bytes);
    Commands commands(device());
    const auto send = [&](oa_error *error) {
        return oa_forward(plan.get(), &call.args, &commands.target, error);
    };
    call.args.workspace = {};
    EXPECT_INVALID(send(&error), "workspace");
    call.args.workspace = oa_buffer_workspace(scratch.get());
    call.args.workspace.native_offset = 2;
    EXPECT_INVALID(send(&error), "native_offset", "2");
    call.args.workspace.native_buffer = 0;
    EXPECT_INVALID(send(&error), "native_buffer");
    commands.run();
    call.expect_nothing_written();
}

class VulkanReplay : public ReplayTest {
    oa_target begin() override { return commands_.emplace(device()).target; }
    void run() override { commands_->run(); }

    std::optional<Commands> commands_;
};
OA_INSTANTIATE(VulkanReplay, vulkan_devices());

TEST_P(VulkanReplay, OfDecodeAtAnyLength) { check_decode(); }
TEST_P(VulkanReplay, OfAPackedBatchThatChanges) { check_packed_batch(); }
TEST_P(VulkanReplay, OfAGenerationStep) { check_generation(); }
TEST_P(VulkanReplay, IsRecordedWithoutAllocating) { check_no_allocation(); }

TEST(VulkanHandles, AreRefusedForAnotherBackend) {
    oa_vulkan_handles handles = OA_VULKAN_HANDLES();
    EXPECT_INVALID(oa_vulkan_get_handles(reference_device(), &handles, &error), "reference");
    EXPECT_INVALID(oa_vulkan_get_handles(nullptr, &handles, &error), "device");
    EXPECT_TRUE(oa_vulkan_buffer(make_buffer(reference_device(), 16).get()) == VK_NULL_HANDLE);
    EXPECT_TRUE(oa_vulkan_buffer(nullptr) == VK_NULL_HANDLE);
}

}  // namespace
}  // namespace oa_test
