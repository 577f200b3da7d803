// support/replay.hpp's checks on a recording. The target tests run them on the native targets.
#include "support/replay.hpp"

namespace oa_test {
namespace {

class Replay : public ReplayTest {
    oa_target begin() override {
        recording_ = make_recording(device());
        return oa_recording_target(recording_.get());
    }

    void run() override { MUST(oa_recording_run(recording_.get(), nullptr, &error)); }

    Recording recording_;
};
OA_INSTANTIATE(Replay, kernels_and_devices());

TEST_P(Replay, OfDecodeAtAnyLength) { check_decode(); }
TEST_P(Replay, OfAPackedBatchThatChanges) { check_packed_batch(); }

TEST_P(Replay, OfAGenerationStep) {
    if (kernel.name != nullptr && !kernel.decode && kernel.device.backend != OA_BACKEND_REFERENCE) {
        GTEST_SKIP() << "a step needs only the decode pass";
    }
    check_generation();
}

}  // namespace
}  // namespace oa_test
