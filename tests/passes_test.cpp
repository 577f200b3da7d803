// Plans that have both passes: what each call runs, what the query tells of it, and its workspace.
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

std::vector<Kernel> devices_that_decode() {
    std::vector<Kernel> kernels = one_per_device();
    std::erase_if(kernels,
                  [](const Kernel &k) { return k.device.backend == OA_BACKEND_REFERENCE; });
    return kernels;
}

struct Report {
    std::string kernel;
    std::string decode_base;
    int32_t kv_splits;
    uint64_t dispatches;

    bool operator==(const Report &) const = default;
};

std::ostream &operator<<(std::ostream &stream, const Report &report) {
    return stream << report.kernel << ", base \"" << report.decode_base << "\", "
                  << report.kv_splits << " splits, " << report.dispatches << " dispatches";
}

class Passes : public KernelTest {
protected:
    Report report_on(const Problem &problem) {
        const Plan plan = make_plan(device(), plan_desc_of(problem, nullptr));
        const oa_call_info info = query(plan.get(), problem);
        return {info.kernel, info.decode_base, info.kv_splits, info.dispatches};
    }

    // The first kernel of the device's list that is among `names`.
    [[nodiscard]] std::string fastest_of(const std::string &names) const {
        const oa_device_info &info = open_device(kernel.device).info;
        return *std::find_if(info.kernels, info.kernels + info.kernel_count, [&](const char *name) {
            return names.find(name) != std::string::npos;
        });
    }

    [[nodiscard]] std::string prefill() const { return fastest_of("hopper mma matrix portable"); }
    [[nodiscard]] std::string base() const { return fastest_of("mma matrix portable"); }
};
OA_INSTANTIATE(Passes, devices_that_decode());

TEST_P(Passes, FewRowsTakeDecode) {
    const Plan plan = plan_for({.shape = {1, 4, 2, 1, 1, 64}, .causal = true});
    ASSERT_TRUE(plan);
    const int compiles = open_device(kernel.device).compiles;
    for (const int64_t rows : {1, OA_MAX_DECODE_ROWS, OA_MAX_DECODE_ROWS + 1}) {
        const Problem problem{.shape = {2, 4, 2, rows, 300, 64}, .causal = true, .kv_splits = 1};
        EXPECT_EQ(report_on(problem), (rows <= OA_MAX_DECODE_ROWS ? Report{"decode", base(), 1, 1}
                                                                  : Report{prefill(), "", 1, 1}));
        check_with(plan.get(), problem);
    }
    EXPECT_EQ(open_device(kernel.device).compiles, compiles);
}

TEST_P(Passes, EitherAloneServesEveryCall) {
    EXPECT_EQ(report_on({.shape = {1, 4, 2, 1, 9000, 64}, .passes = OA_PASS_PREFILL}),
              (Report{prefill(), "", 1, 1}));
    EXPECT_EQ(report_on({.shape = {1, 4, 2, 500, 9000, 64}, .passes = OA_PASS_DECODE}),
              (Report{"decode", base(), 1, 1}));
}

TEST_P(Passes, SplitsAreAsGivenOrFillTheDevice) {
    Problem problem{.shape = {1, 2, 1, 1, 32768, 64}, .causal = true, .kv_splits = 4};
    EXPECT_EQ(report_on(problem), (Report{"decode", base(), 4, 2}));
    problem.kv_splits = 0;
    const int32_t filling = report_on(problem).kv_splits;
    EXPECT_GT(filling, 1);

    Problem crowded = problem;
    crowded.shape.batch = 1 << 14;
    EXPECT_EQ(report_on(crowded), (Report{"decode", base(), 1, 1}));
    problem.window_left = 50;
    EXPECT_EQ(report_on(problem).kv_splits, 1) << "only the visible keys are divided";
}

TEST_P(Passes, TheDeviceSplitsLengthsThatDiffer) {
    Problem problem{.shape = {2, 2, 1, 1, 4096, 64}, .kv_lens = {4096, 1}};
    EXPECT_EQ(report_on(problem), (Report{"decode", base(), 0, 3}));
    problem.kv_lens.clear();
    problem.batch_invariant = true;
    EXPECT_EQ(report_on(problem), (Report{"decode", base(), 0, 3}));
}

TEST_P(Passes, APackedBatchTakesBoth) {
    Problem problem{.shape = {7, 4, 2, 150, 1500, 64},
                    .causal = true,
                    .kv_lens = {1500, 150, 900, 17, 1100, 0, 333},
                    .q_packing = packed({1, 150, 16, 17, 3, 1, 0})};
    EXPECT_EQ(report_on(problem), (Report{prefill(), base(), 0, 4}));
    check_split(problem);
    problem.pages = Pages{16};
    check_split(problem);
    problem.shape.q_len = OA_MAX_DECODE_ROWS;
    EXPECT_EQ(report_on(problem), (Report{"decode", base(), 0, 3}));
    check_split(problem);
}

// The portable kernel would give right results, slowly.
TEST_P(Passes, UsualCachesDecodeOnTheFastestBase) {
    for (const oa_dtype dtype : {OA_F16, OA_F8_E4M3, OA_Q8_0, OA_Q4_0}) {
        const Problem problem{.shape = {1, 32, 8, 1, 4096, 128},
                              .types = cache_of(dtype, dtype),
                              .pages = Pages{16},
                              .passes = OA_PASS_DECODE};
        EXPECT_EQ(report_on(problem).decode_base, base()) << oa_dtype_name(dtype);
    }
}

Problem at_most(Problem problem, Random &random) {
    const auto lower = [&](int64_t &size) {
        size = random.pick<int64_t>(
            {size, size, random.between(0, size), random.between(0, std::min<int64_t>(size, 20))});
    };
    lower(problem.shape.batch);
    lower(problem.shape.q_len);
    lower(problem.shape.kv_len);
    if (problem.q_packing) {
        lower(problem.q_packing->tokens);
    }
    problem.kv_lens = random.one_in(2) ? std::vector{0} : std::vector<int32_t>{};
    problem.window_left = random.pick({5, 1000, INT32_MAX});
    return problem;
}

TEST_P(Passes, TheLargestWorkspaceServesEverySmallerCall) {
    Random random(1);
    for (int trial = 0; trial < 200; trial++) {
        Problem largest{.shape = {random.pick({1, 7, 300}), 4, 2, random.pick({1, 16, 17, 3000}),
                                  random.pick({100, 1000, 100000}), 64},
                        .window_left = 9,
                        .kv_splits = random.pick({0, 0, 0, 1, 5}),
                        .passes = random.pick<uint32_t>({OA_PASS_FORWARD, OA_PASS_DECODE}),
                        .batch_invariant = random.one_in(3)};
        if (random.one_in(2)) {
            largest.q_packing = Packing{{}, random.pick({5, 300, 5000})};
        }
        const Plan plan = make_plan(device(), plan_desc_of(largest, nullptr));
        const uint64_t bytes = query(plan.get(), largest).workspace_bytes;
        for (int i = 0; i < 20; i++) {
            const Problem smaller = at_most(largest, random);
            const oa_call_info info = query(plan.get(), smaller);
            ASSERT_LE(info.workspace_bytes, bytes) << describe(smaller) << "\nbeside\n"
                                                   << describe(largest);
            ASSERT_LE(info.dispatches, 4U);
        }
    }
}

}  // namespace
}  // namespace oa_test
