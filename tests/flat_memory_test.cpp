// A long run on the own queue. vulkan_borrow_test.cpp has one in command buffers.
#include "support/fixture.hpp"
#include "support/owned_device.hpp"
#include "support/scenarios.hpp"

namespace oa_test {
namespace {

SUITE_ON_EVERY_DEVICE(FlatMemory);

// In each frame a plan, a buffer and a recording come and go, and one call goes without the last.
TEST_P(FlatMemory, OverAHundredThousandCalls) {
    if (rationed) {
        GTEST_SKIP() << "a software device runs this with OMNIATTN_EVERY_KERNEL=1";
    }
    WatchedAllocator allocator;
    const oa_device_desc desc =
        OA_DEVICE_DESC(.backend = kernel.device.backend, .index = kernel.device.index,
                       .allocator = allocator.handle);
    Trial trial;
    OwnedDevice opened;
    CREATE(opened, oa_device_open(&desc, &made, &error));
    const Averages averages(trial, opened.get());
    oa_plan_desc plan_desc = Averages::plan_desc();
    plan_desc.passes = OA_PASS_DECODE;
    oa_forward_args args = averages.args(1);
    args.kv_len = OA_GIVEN(2);  // which keeps the reference quick
    args.kv_splits = 1;
    expect_flat_memory(allocator, [&](int64_t /*frame*/) {
        const Plan plan = make_plan(opened.get(), plan_desc);
        const Buffer scratch = make_buffer(opened.get(), OA_MIN_WORKSPACE_BYTES);
        const Recording recording = make_recording(opened.get());
        const oa_target target = oa_recording_target(recording.get());
        args.workspace = oa_buffer_workspace(scratch.get());
        for (int64_t call = 0; call < calls_in_a_frame; call++) {
            MUST(oa_forward(plan.get(), &args, call == 0 ? nullptr : &target, &error));
        }
        MUST(oa_recording_run(recording.get(), nullptr, &error));
    });
    EXPECT_NEAR(averages.download(trial, Averages::out)[0], 0.5, 1e-3);
}

}  // namespace
}  // namespace oa_test
