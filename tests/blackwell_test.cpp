// What only the blackwell kernel has, and that mistakes in it do not get past the model and the
// known-answer test. The rest of the suite runs on it as cuda_blackwell_model.
#include <cstdlib>
#include <iostream>

#include "support/fixture.hpp"
#include "support/masks.hpp"
#include "support/refusal.hpp"
#include "tcgen05/model.hpp"

namespace oa_test {
namespace {

SUITE_ON_KERNEL(Blackwell, "blackwell");

TEST_P(Blackwell, RunsOnlyIfNamed) {
    const Problem problem{.shape = {1, 2, 2, 512, 512, 64}};
    const Plan plan = make_plan(device(), plan_desc_of(problem, Kernel{kernel.device}));
    const oa_call_info info = query(plan.get(), problem);
    EXPECT_STREQ(info.kernel, "mma");
    EXPECT_TRUE(std::string_view(info.passed_over).starts_with("blackwell: it has run only under"))
        << info.passed_over;
}

TEST_P(Blackwell, DeclinesByName) {
    const Shape shape{1, 2, 2, 300, 300, 64};
    const std::vector<std::pair<Problem, const char *>> cases = {
        {{.shape = {1, 2, 2, 300, 300, 96}}, "qk_dim"},
        {{.shape = {1, 2, 2, 300, 300, 128, 256}}, "v_dim"},
        {{.shape = shape, .types = {OA_F32}}, "compute_dtype"},
        {{.shape = shape, .types = cache_of(OA_Q8_0, OA_F16)}, "k_dtype"},
        {{.shape = shape, .mask = Mask{.block_q = 128, .block_kv = 64}}, "mask_block_kv"},
        {{.shape = shape, .pages = Pages{128}}, "page_size"},
        {{.shape = shape, .ring = true}, "ring"},
        {{.shape = shape, .alignment = 8}, "alignment"},
        {{.shape = shape, .settings = "tile_q=128"}, "tile_q"},
        {{.shape = shape, .settings = "stages=5"}, "stages"},
    };
    for (const auto &[problem, field] : cases) {
        const oa_plan_desc desc = plan_desc_of(problem, kernel);
        oa_plan *plan = nullptr;
        EXPECT_REFUSAL(oa_plan_create(device(), &desc, &plan, &error), OA_ERROR_UNSUPPORTED, field);
    }
}

// More items than blocks, each with both Q tiles or only the first, and a tail of V.
Problem long_stream(int32_t dim, int32_t v_dim, Types types) {
    return {.shape = {3, 32, 8, 300, 400, dim, v_dim},
            .types = types,
            .causal = true,
            .kv_lens = {400, 333, 100}};
}

TEST_P(Blackwell, NarrowKeysWithWideValues) { check(long_stream(64, 128, {OA_BF16})); }

TEST_P(Blackwell, WideKeysWithNarrowValues) { check(long_stream(128, 64, {OA_F16})); }

TEST_P(Blackwell, ConvertsQueriesOfBothTiles) {
    check(long_stream(128, 128, {OA_F32, OA_BF16, OA_BF16, OA_F32, OA_BF16}));
}

TEST_P(Blackwell, WithTwoStages) {
    Problem problem = long_stream(64, 64, {OA_BF16});
    problem.settings = "stages=2";
    check(problem);
}

// Block by block, a Q tile sees all, some or none of the keys, whatever the other one sees.
TEST_P(Blackwell, QueryTilesWalkApart) {
    for (const int32_t dim : {64, 128}) {
        check({.shape = {1, 6, 2, 640, 1500, dim}, .mask = with_axes(patchwork(3), 1, 6)});
    }
}

// The suite's other tests of this have head sizes or blocks that the kernel declines.
TEST_P(Blackwell, EveryModifierAtOnce) {
    const Score score{"b == 1 && kv % 7 == 3 ? -inf : score * (1 + q % 3)",
                      [](double value, const Point &at) {
                          const double factor = 1 + static_cast<double>(at.q % 3);
                          return at.b == 1 && at.kv % 7 == 3 ? -infinity : value * factor;
                      }};
    check({.shape = {2, 2, 1, 300, 430, 128},
           .causal = true,
           .window_left = 300,
           .softcap = 3,
           .kv_lens = {430, 211},
           .mask = patchwork(2, 128),
           .alibi_slopes = {0.003F, 0.02F},
           .bias = Bias{standard_normal(5), OA_BF16, "h"},
           .score = score,
           .sinks = {1, -2},
           .dropout = Dropout{0.2F, 77}});
}

// Rows climb at their own pace, so a rescale moves some rows of a band and must keep the others.
TEST_P(Blackwell, RowsRescaleInDifferentTiles) {
    const Values q = [](int64_t b, int64_t h, int64_t row, int64_t dim) {
        return dim == 0 ? static_cast<double>(row * 7 % 23 - 6)
                        : standard_normal(1)(b, h, row, dim);
    };
    const Values k = [](int64_t b, int64_t h, int64_t key, int64_t dim) {
        return dim == 0 ? static_cast<double>(key) / 40 : standard_normal(2)(b, h, key, dim);
    };
    for (const int32_t dim : {64, 128}) {
        check({.shape = {1, 2, 1, 256, 1500, dim}, .q = q, .k = k});
    }
}

// ---- Planted mistakes ----

struct Mistake {
    const char *name;
    Plant plant;
    oa_status status;
    const char *words;
};

std::ostream &operator<<(std::ostream &stream, const Mistake &mistake) {
    return stream << mistake.name;
}

constexpr const char *descriptors_file = "tcgen05_descriptors.cuh";
constexpr const char *issuers_file = "blackwell_issuers.cuh";
constexpr const char *softmax_file = "blackwell_softmax.cuh";

Mistake wrong_answer(const char *name, Plant plant) {
    return {name, std::move(plant), OA_ERROR_UNSUPPORTED, "the known-answer test gave"};
}

Mistake model_fault(const char *name, Plant plant, const char *words) {
    return {name, std::move(plant), OA_ERROR_DEVICE_LOST, words};
}

std::vector<Mistake> mistakes() {
    return {
        wrong_answer("SharedDescriptorStride",
                     {descriptors_file, "EIGHT_ROWS = 1024", "EIGHT_ROWS = 512"}),
        wrong_answer("SharedDescriptorPanel",
                     {descriptors_file, "MN ? panel_bytes :", "MN ? panel_bytes / 2 :"}),
        model_fault("SharedDescriptorVersion", {descriptors_file, "VERSION = 1", "VERSION = 0"},
                    "bits 46 to 48"),
        wrong_answer("InstructionDescriptorType",
                     {issuers_file, "OA_COMPUTE_DTYPE == BF16", "OA_COMPUTE_DTYPE != BF16"}),
        model_fault("InstructionDescriptorReservedBit",
                    {descriptors_file, "F32_RESULT << 4", "F32_RESULT << 6"}, "a reserved bit"),
        wrong_answer("SecondQueryTile", {issuers_file, "queries[tile]", "queries[0]"}),
        wrong_answer("NoRescale", {softmax_file, "sums[i] *= factors[i % 4];", ""}),
        model_fault("AnotherWarpsLanes", {softmax_file, "quarter * WARP", "(quarter ^ 1) * WARP"},
                    "another warp's"),
        model_fault("NoWaitForKeys", {issuers_file, "pipeline.key_ring.await_filled(stage);", ""},
                    "it reads"),
        model_fault("NoWaitForStores", {softmax_file, "await_stores();", ""},
                    "before a write is known"),
        model_fault("NoWaitForLoads",
                    {softmax_file, "await_loads();\n        fence_before", "fence_before"},
                    "before a read is known"),
        model_fault(
            "NoFenceAfterScores",
            {softmax_file, "score_parity_);\n        fence_after_wait();", "score_parity_);"},
            "tcgen05.ld"),
        model_fault("NoRelease",
                    {"blackwell.cu", "release_columns(columns.first, Columns::ALL);", ""},
                    "tcgen05.dealloc"),
    };
}

// It shortens the limit, which changes nothing else.
std::vector<Plant> endless_wait() {
    return {{issuers_file, "commit(pipeline.output_ready[tile]);", ""},
            {"blackwell_wait.cuh", "MICROSECONDS = 10000000", "MICROSECONDS = 500000"}};
}

Plant unfenced_clearing() { return {"blackwell_loader.cuh", "fence_operands();", ""}; }

TEST(PlantedMistakes, FitTheSource) {
    std::vector<Plant> plants = endless_wait();
    plants.push_back(unfenced_clearing());
    for (const Mistake &mistake : mistakes()) {
        plants.push_back(mistake.plant);
    }
    for (const Plant &plant : plants) {
        EXPECT_NE(planted(kernel_source(plant.file), plant), kernel_source(plant.file));
    }
}

using OwnDevice = std::unique_ptr<oa_device, Destroy<oa_device_close>>;

OwnDevice device_with(const std::vector<Plant> &plants) {
    const oa_device_desc desc = OA_DEVICE_DESC(.backend = OA_BACKEND_CUDA);
    oa_device *device = nullptr;
    MUST(open_modelled_device(desc, plants, &device, &error));
    return OwnDevice(device);
}

oa_status plan_blackwell(const OwnDevice &device, oa_error *error) {
    const oa_plan_desc desc =
        OA_PLAN_DESC(.dtype = OA_BF16, .q_heads = 1, .qk_dim = 128, .kernel = "blackwell");
    oa_plan *plan = nullptr;
    const oa_status status = oa_plan_create(device.get(), &desc, &plan, error);
    oa_plan_destroy(plan);
    return status;
}

class UnderTheModel : public testing::Test {
protected:
    void SetUp() override {
        const DeviceId id{.backend = OA_BACKEND_CUDA, .models_blackwell = true};
        const bool is_chosen = std::ranges::count(all_devices(), DeviceId{OA_BACKEND_CUDA}) != 0;
        if (!is_chosen || !open_device(id).offers("blackwell")) {
            ASSERT_FALSE(is_required("cuda_blackwell_model"));
            GTEST_SKIP() << "the model needs sm_90";
        }
    }
};

// NOLINTNEXTLINE(misc-multiple-inheritance): how GoogleTest adds a parameter to a fixture
class BlackwellMistake : public UnderTheModel, public testing::WithParamInterface<Mistake> {};
INSTANTIATE_TEST_SUITE_P(, BlackwellMistake, testing::ValuesIn(mistakes()),
                         testing::PrintToStringParamName());

TEST_P(BlackwellMistake, KeepsTheKernelFromUse) {
    const Mistake &mistake = GetParam();
    const OwnDevice device = device_with({mistake.plant});
    EXPECT_REFUSAL(plan_blackwell(device, &error), mistake.status, mistake.words);
    if (mistake.status == OA_ERROR_UNSUPPORTED) {
        EXPECT_REFUSAL(plan_blackwell(device, &error), mistake.status,
                       "has failed the known-answer");
    }
}

using BlackwellLateMistake = UnderTheModel;

// The known-answer test has no keys past a length, so this one is left to the suite.
TEST_F(BlackwellLateMistake, FailsACall) {
    const OwnDevice device = device_with({unfenced_clearing()});
    const Problem problem{.shape = {1, 1, 1, 10, 200, 64}, .kv_lens = {150}};
    const Plan plan = make_plan(device.get(), plan_desc_of(problem, "blackwell"));
    const Call call(device.get(), plan.get(), problem);
    EXPECT_REFUSAL(oa_forward(plan.get(), &call.args, nullptr, &error), OA_ERROR_DEVICE_LOST,
                   "tcgen05.mma", "before a write is known");
}

using BlackwellDeathTest = UnderTheModel;

// In a process of its own, since a trap ends the context.
TEST_F(BlackwellDeathTest, AWaitThatNeverEndsIsAnError) {
#ifdef __linux__
    // GoogleTest starts the program again by argv[0], which is no path if a shell has looked it up.
    std::vector<std::string> arguments = testing::internal::GetArgvs();
    arguments[0] = "/proc/self/exe";
    testing::internal::SetInjectableArgvs(arguments);
#endif
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto run = [] {
        oa_error error{};
        const oa_status status = plan_blackwell(device_with(endless_wait()), &error);
        std::cerr << error.message << '\n';
        std::_Exit(status);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(OA_ERROR_DEVICE_LOST), "CUDA_ERROR_LAUNCH_FAILED");
}

}  // namespace
}  // namespace oa_test
