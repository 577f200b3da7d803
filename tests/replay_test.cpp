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

class StepReplay : public Replay {};
OA_INSTANTIATE(StepReplay, one_per_device());

TEST_P(StepReplay, AppendsAndThenAttends) { check_generation(); }

}  // namespace
}  // namespace oa_test
