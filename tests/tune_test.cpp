// The tuner's search, on a reference device whose clock and faults are scripted, and on real ones.
#include "support/backward_call.hpp"
#include "support/faults.hpp"
#include "support/fixture.hpp"
#include "support/logged_device.hpp"
#include "support/masks.hpp"
#include "support/refusal.hpp"

extern "C" {
#include "problem.h"
}

namespace oa_test::tuning {
namespace {

struct Script {
    std::function<double(int32_t tile_q, int32_t tile_kv)> seconds;
    std::function<bool(int32_t tile_q, int32_t tile_kv)> skips_an_item = [](auto...) {
        return false;
    };
    double drift = 1;  // of the clock, with each submit
    double clock = 1;
    int live_programs = 0;
} script;

oa_status scripted_submit(oa_device *device, const oa_dispatch *dispatches, size_t count,
                          double *seconds, oa_error *error) {
    script.clock *= script.drift;
    for (size_t i = 0; i < count; i++) {
        oa_dispatch dispatch = dispatches[i];
        const int32_t *value = dispatch.program->settings.value;
        const bool is_tuned = dispatch.program->kernel->tuned_settings != nullptr;
        if (seconds != nullptr) {
            const double own = is_tuned ? script.seconds(value[0], value[1]) : 1;
            *seconds += dispatch.utility_bytes == 0 ? own * script.clock : 0;
            continue;
        }
        dispatch.arguments.first_item += is_tuned && script.skips_an_item(value[0], value[1]);
        if (const oa_status status = oa_reference_backend.submit(device, &dispatch, 1, {}, error)) {
            return status;
        }
    }
    return OA_OK;
}

// Puts a kernel with settings to tune, whose default is 32 x 32, in front of the reference's own.
class ScriptedDevice : public LoggedDevice {
public:
    explicit ScriptedDevice(oa_device_desc desc = OA_DEVICE_DESC()) : LoggedDevice({}, desc) {
        static oa_kernel tuned = *oa_reference_backend.kernels[0];
        static const std::array<const oa_kernel *, 3> kernels = {
            &tuned, oa_reference_backend.kernels[0], nullptr};
        static oa_backend_table table = oa_reference_backend;
        tuned.name = "scripted";
        tuned.tuned_settings = "tile_q=8|16|32|64,tile_kv=16|32|64|99";
        tuned.configure = [](const oa_device *, const oa_problem *, oa_settings *settings,
                             oa_error *) {
            oa_setting_default(settings, OA_TILE_Q, 32);
            oa_setting_default(settings, OA_TILE_KV, 32);
            return settings->value[OA_TILE_KV] == 99 ? OA_ERROR_UNSUPPORTED : OA_OK;
        };
        tuned.compile = [](oa_device *, oa_program *program, oa_error *) {
            program->native = &script;
            script.live_programs++;
            return OA_OK;
        };
        table.release_program = [](oa_device *, oa_program *program) {
            script.live_programs -= program->native == &script;
        };
        table.kernels = table.backward_kernels = kernels.data();
        table.submit = scripted_submit;
        get()->backend = &table;
    }
};

struct Outcome {
    oa_tune_info info = OA_TUNE_INFO();
    std::vector<std::string> tried;  // "pass kernel settings", and any rejection
    size_t most_candidates = SIZE_MAX;
};

Outcome tune(oa_device *device, const oa_plan_desc &desc, oa_tune_args args, size_t most = 999) {
    Outcome outcome{.most_candidates = most};
    args.user = &outcome;
    args.progress = [](void *user, const oa_tune_progress *p) {
        auto &own = *static_cast<Outcome *>(user);
        own.tried.push_back(std::string(p->pass) + ' ' + p->kernel + ' ' + p->kernel_settings +
                            (p->rejection != nullptr ? std::string(": ") + p->rejection : ""));
        return own.tried.size() < own.most_candidates;
    };
    MUST(oa_tune(device, &desc, &args, &outcome.info, &error));
    return outcome;
}

class Tune : public testing::Test {
protected:
    void SetUp() override {
        script = {[](int32_t q, int32_t kv) {  // least at 8 x 64
            return 1e-3 * (1 + std::log2(q / 8) / 10 + std::log2(64 / kv) / 10);
        }};
    }

    Outcome tune_problem(oa_tune_args args = OA_TUNE_ARGS(), size_t most = 999) {
        const Plan plan = make_plan(device.get(), desc);
        Call call(device.get(), plan.get(), problem);
        args.forward = &call.args;
        Outcome outcome = tune(device.get(), desc, args, most);
        call.expect_nothing_written();
        return outcome;
    }

    [[nodiscard]] std::string chosen(const LoggedDevice &on, const oa_plan_desc &with) const {
        return query(make_plan(on.get(), with).get(), problem).kernel_settings;
    }

    ScriptedDevice device;
    Problem problem{.shape = {1, 1, 1, 64, 64, 4}, .hints = true};
    oa_plan_desc desc = plan_desc_of(problem, nullptr);
};

TEST_F(Tune, FindsTheFastestAndLeavesNoLoserBehind) {
    const Outcome outcome = tune_problem();
    EXPECT_EQ(chosen(device, desc), "tile_q=8,tile_kv=64");
    EXPECT_EQ(outcome.tried.front(), "prefill scripted tile_q=32,tile_kv=32");
    EXPECT_EQ(outcome.info.timed, 13U);  // with the other kernel's default
    EXPECT_EQ(outcome.info.rejected + outcome.info.untried, 0U);
    EXPECT_NEAR(outcome.info.default_seconds, 1.3e-3, 1e-9);
    EXPECT_NEAR(outcome.info.tuned_seconds, 1e-3, 1e-9);
    EXPECT_EQ(script.live_programs, 2);
}

TEST_F(Tune, ADriftingClockDoesNotFavourEarlyCandidates) {
    script.drift = 1.01;
    tune_problem();
    EXPECT_EQ(chosen(device, desc), "tile_q=8,tile_kv=64");
}

TEST_F(Tune, AFewSlowRoundsDoNotHideTheFastest) {
    script.seconds = [rounds = 0](int32_t q, int32_t kv) mutable {
        return q != 16 || kv != 32 ? 1.0 : ++rounds <= 3 ? 1.1 : 0.9;
    };
    tune_problem();
    EXPECT_EQ(chosen(device, desc), "tile_q=16,tile_kv=32");
}

TEST_F(Tune, RejectsWhatIsFastButWrong) {
    script.skips_an_item = [](int32_t q, int32_t) { return q == 8; };
    const Outcome outcome = tune_problem();
    EXPECT_EQ(chosen(device, desc), "tile_q=16,tile_kv=64");
    EXPECT_EQ(outcome.info.rejected, 3U);
    EXPECT_TRUE(std::ranges::any_of(outcome.tried, [](const std::string &line) {
        return line.starts_with("prefill scripted tile_q=8,tile_kv=64: out differs");
    }));
}

TEST_F(Tune, AWrongDefaultIsAnError) {
    script.skips_an_item = [](int32_t q, int32_t) { return q == 32; };
    const Plan plan = make_plan(device.get(), desc);
    const Call call(device.get(), plan.get(), problem);
    const oa_tune_args args = OA_TUNE_ARGS(.forward = &call.args);
    EXPECT_REFUSAL(oa_tune(device.get(), &desc, &args, nullptr, &error), OA_ERROR_UNSUPPORTED,
                   "the default, scripted", "out differs");
}

TEST_F(Tune, KeepsTheDefaultOverATinyGain) {
    script.seconds = [](int32_t q, int32_t) { return q == 16 ? 0.995e-3 : 1e-3; };
    const Outcome outcome = tune_problem();
    EXPECT_EQ(chosen(device, desc), "tile_q=32,tile_kv=32");
    EXPECT_EQ(outcome.info.default_seconds, outcome.info.tuned_seconds);
}

TEST_F(Tune, StopsWhenToldOrOutOfTimeAndKeepsTheBestSoFar) {
    Outcome outcome = tune_problem(OA_TUNE_ARGS(.max_seconds = 1e-9));
    EXPECT_EQ(outcome.info.timed, 1U);
    EXPECT_EQ(outcome.info.untried, 12U);
    outcome = tune_problem(OA_TUNE_ARGS(), 8);
    EXPECT_EQ(outcome.tried.size(), 8U);
    EXPECT_EQ(chosen(device, desc), "tile_q=8,tile_kv=64");
    tune_problem(OA_TUNE_ARGS(.max_seconds = 1e-9));
    EXPECT_EQ(chosen(device, desc), "tile_q=8,tile_kv=64");
}

TEST_F(Tune, ResultsTravelInTheBlobToTheSameDeviceAndDriver) {
    tune_problem();
    std::vector<uint8_t> blob(4096);
    size_t bytes = 0;
    MUST(oa_cache_export(device.get(), OA_CACHE_CURRENT, blob.data(), blob.size(), &bytes, &error));
    for (const uint32_t driver : {0, 1}) {
        const ScriptedDevice other;
        other.get()->driver_version = driver;
        oa_cache_info info = OA_CACHE_INFO();
        MUST(oa_cache_import(other.get(), blob.data(), bytes, &info, &error));
        EXPECT_EQ(info.foreign_entries, driver);
        EXPECT_EQ(chosen(other, desc),
                  driver == 0 ? "tile_q=8,tile_kv=64" : "tile_q=32,tile_kv=32");
    }
}

TEST_F(Tune, AMasksSpanCountsTheBlocksFromARowsFirstToItsLast) {
    const Shape shape{1, 1, 1, 64, 64, 8};
    problem.mask = with_blocks(documents({20, 48}), 16, 16);
    const HostMask mask = build_mask(shape, *problem.mask);
    desc = plan_desc_of(problem, nullptr);
    desc.typical_mask = mask.get();
    oa_problem summarised{};
    MUST(oa_problem_from_desc(&desc, &summarised, &error));
    EXPECT_EQ(summarised.typical_mask.span_of_a_row, 16 * (1 + 2 + 2 + 1) / 4);
}

TEST_F(Tune, ResultsServeOnlyASimilarPlanAndMask) {
    problem.mask = with_blocks(documents({20, 64}), 16, 16);
    const HostMask mask = build_mask(problem.shape, *problem.mask);
    desc = plan_desc_of(problem, nullptr);
    desc.typical_mask = mask.get();
    tune_problem();
    const auto is_tuned = [&](const std::function<void(oa_plan_desc &)> &change) {
        oa_plan_desc other = desc;
        change(other);
        return chosen(device, other) == "tile_q=8,tile_kv=64";
    };
    const HostMask similar = build_mask(problem.shape, with_blocks(documents({21, 64}), 16, 16));
    const HostMask sparse = build_mask(problem.shape, with_blocks(documents({16, 32, 48}), 16, 16));
    EXPECT_TRUE(is_tuned([&](oa_plan_desc &d) { d.typical_mask = similar.get(); }));
    EXPECT_TRUE(is_tuned([](oa_plan_desc &d) { d.typical_q_len = 60; }));
    EXPECT_FALSE(is_tuned([&](oa_plan_desc &d) { d.typical_mask = sparse.get(); }));
    EXPECT_FALSE(is_tuned([](oa_plan_desc &d) { d.typical_mask = nullptr; }));
    EXPECT_FALSE(is_tuned([](oa_plan_desc &d) { d.typical_kv_len = 128; }));
    EXPECT_FALSE(is_tuned([](oa_plan_desc &d) { d.causal = true; }));
    EXPECT_FALSE(is_tuned([](oa_plan_desc &d) { d.score = "2 * score"; }));
}

TEST_F(Tune, BackwardTunesEachKernelAndLeavesTheGradientsAlone) {
    problem.backward = Backward{};
    desc = plan_desc_of(problem, nullptr);
    const Plan plan = make_plan(device.get(), desc);
    BackwardCall call(device.get(), plan.get(), problem, reference(problem));
    tune(device.get(), desc, OA_TUNE_ARGS(.backward = &call.args));
    call.expect_nothing_written();
    const Plan tuned = make_plan(device.get(), desc);
    oa_call_info info = OA_CALL_INFO();
    MUST(oa_backward_query(tuned.get(), &call.args, &info, &error));
    EXPECT_STREQ(info.kernel_settings, "dq.tile_q=8,dq.tile_kv=64,dkv.tile_q=8,dkv.tile_kv=64");
}

TEST_F(Tune, AnyAllocationMayFail) {
    problem.shape.q_len = problem.shape.kv_len = 4;
    desc = plan_desc_of(problem, nullptr);
    const Plan plan = make_plan(device.get(), desc);
    const Call call(device.get(), plan.get(), problem);
    const oa_tune_args args = OA_TUNE_ARGS(.forward = &call.args, .max_seconds = 1e-9);
    oa_status status = OA_ERROR_OUT_OF_HOST_MEMORY;
    for (int64_t at = 0; status == OA_ERROR_OUT_OF_HOST_MEMORY; at++) {
        WatchedAllocator allocator;
        const ScriptedDevice own(OA_DEVICE_DESC(.allocator = allocator.handle));
        allocator.fault = {.at = at};
        status = oa_tune(own.get(), &desc, &args, nullptr, nullptr);
        if (status == OA_ERROR_OUT_OF_DEVICE_MEMORY) {  // the reference's buffers are on the host
            status = OA_ERROR_OUT_OF_HOST_MEMORY;
        }
        EXPECT_EQ(status, allocator.fault.has_struck() ? OA_ERROR_OUT_OF_HOST_MEMORY : OA_OK) << at;
    }
    EXPECT_EQ(script.live_programs, 1);
}

TEST_F(Tune, RefusesAStandInAndBadArguments) {
    const Plan plan = make_plan(device.get(), desc);
    Call call(device.get(), plan.get(), problem);
    oa_tune_args args = OA_TUNE_ARGS();
    EXPECT_INVALID(oa_tune(device.get(), &desc, &args, nullptr, &error), "exactly one");
    args = OA_TUNE_ARGS(.forward = &call.args, .max_seconds = -1);
    EXPECT_INVALID(oa_tune(device.get(), &desc, &args, nullptr, &error), "max_seconds is -1");
    args.max_seconds = 0;
    oa_plan_desc other = desc;
    other.typical_q_len = 4096;
    EXPECT_INVALID(oa_tune(device.get(), &other, &args, nullptr, &error), "typical_q_len is 4096",
                   "has 64");
    other = desc;
    other.kernel = "scripted";
    other.kernel_settings = "tile_q=8";
    EXPECT_INVALID(oa_tune(device.get(), &other, &args, nullptr, &error), "kernel_settings");
    call.args.out.bytes--;
    EXPECT_INVALID(oa_tune(device.get(), &desc, &args, nullptr, &error), "out.bytes");
}

SUITE_ON_EVERY_DEVICE(TuneOnDevice);

// On a device of its own, since the results would change the plans of other tests.
TEST_P(TuneOnDevice, CandidatesAgreeAndTheWinnerIsRight) {
    if (kernel.device.backend != OA_BACKEND_REFERENCE && !on_gpu()) {
        kernel.device.no_matrix_units = true;  // which would take a software device seconds more
    }
    const LoggedDevice own(kernel.device);
    for (const int64_t rows : {100, 1}) {
        const Problem problem{.shape = {2, 2, 1, rows, 300, 64},
                              .causal = true,
                              .passes = rows == 1 ? OA_PASS_DECODE : OA_PASS_PREFILL};
        const oa_plan_desc desc = plan_desc_of(problem, kernel);
        const Plan plan = make_plan(own.get(), desc);
        Call call(own.get(), plan.get(), problem);
        const size_t candidates = on_gpu() ? 5 : 1 + (rows != 1);
        const Outcome outcome =
            tune(own.get(), desc, OA_TUNE_ARGS(.forward = &call.args), candidates);
        call.expect_nothing_written();
        EXPECT_EQ(outcome.info.rejected, 0U) << testing::PrintToString(outcome.tried);
        EXPECT_EQ(outcome.info.timed,
                  kernel.device.backend == OA_BACKEND_REFERENCE ? 1 : candidates);
        EXPECT_LE(outcome.info.tuned_seconds, outcome.info.default_seconds);
        const Plan tuned = make_plan(own.get(), desc);
        EXPECT_TRUE(
            within_bounds(problem, Call(own.get(), tuned.get(), problem).run(), expected(problem)));
    }
}

}  // namespace
}  // namespace oa_test::tuning
