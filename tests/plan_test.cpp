// Creating plans: bad descriptors, descriptors from other releases, and the choice of kernel.
#include "support/fixture.hpp"
#include "support/refusal.hpp"

namespace oa_test {
namespace {

constexpr oa_plan_desc valid = OA_PLAN_DESC(.dtype = OA_F16, .q_heads = 8, .qk_dim = 64);

// Also checks that a failure clears the handle.
oa_status create(oa_device *device, const oa_plan_desc *desc, oa_error *error) {
    const Plan earlier = make_plan(reference_device(), valid);
    oa_plan *plan = earlier.get();
    const oa_status status = oa_plan_create(device, desc, &plan, error);
    EXPECT_EQ(plan != nullptr, status == OA_OK);
    oa_plan_destroy(status == OA_OK ? plan : nullptr);
    return status;
}

// Creates a plan from `valid` after the statement `change` has edited it as `desc`.
#define EXPECT_BAD_DESC(change, ...)                                            \
    do {                                                                        \
        oa_plan_desc desc = valid;                                              \
        (change);                                                               \
        EXPECT_INVALID(create(reference_device(), &desc, &error), __VA_ARGS__); \
    } while (false)

TEST(PlanErrors, Types) {
    EXPECT_BAD_DESC(desc.dtype = OA_DTYPE_NONE, "dtype is none");
    EXPECT_BAD_DESC(desc.k_dtype = OA_I32, "k_dtype is i32",
                    "f32, f16, bf16, f8_e4m3, q8_0 or q4_0");
    EXPECT_BAD_DESC(desc.v_dtype = OA_BOOL, "v_dtype is bool");
    EXPECT_BAD_DESC(desc.out_dtype = OA_F64, "out_dtype is f64");
    EXPECT_BAD_DESC(desc.compute_dtype = static_cast<oa_dtype>(31), "compute_dtype is unknown");
}

TEST(PlanErrors, Sizes) {
    EXPECT_BAD_DESC(desc.q_heads = 0, "q_heads is 0");
    EXPECT_BAD_DESC(desc.kv_heads = -1, "kv_heads is -1");
    EXPECT_BAD_DESC(desc.kv_heads = 3, "q_heads is 8", "kv_heads, 3");
    EXPECT_BAD_DESC(desc.qk_dim = 0, "qk_dim is 0");
    EXPECT_BAD_DESC(desc.qk_dim = 577, "qk_dim is 577", "576");
    EXPECT_BAD_DESC(desc.v_dim = -8, "v_dim is -8");
    EXPECT_BAD_DESC(desc.alignment = 3, "alignment is 3");
    EXPECT_BAD_DESC(desc.alignment = 32, "alignment is 32", "16");
    EXPECT_BAD_DESC(desc.typical_q_len = -1, "typical_q_len is -1");
    EXPECT_BAD_DESC(desc.mask_block_q = 64, "mask_block_q", "mask is false");
    EXPECT_BAD_DESC((desc.mask = true, desc.mask_block_q = 48), "mask_block_q is 48");
    EXPECT_BAD_DESC((desc.mask = true, desc.mask_block_kv = 2048), "mask_block_kv is 2048", "1024");
}

TEST(PlanErrors, Settings) {
    EXPECT_BAD_DESC(desc.kernel_settings = "tile_q=64", "kernel_settings", "kernel is not");
    EXPECT_BAD_DESC((desc.kernel = "reference", desc.kernel_settings = "warp=1"), "warp", "tile_q");
    for (const char *text :
         {"tile_q", "tile_q=", "tile_q=-1", "tile_q=6x", "tile_q=99999999999999999999"}) {
        EXPECT_BAD_DESC((desc.kernel = "reference", desc.kernel_settings = text), text);
    }
}

TEST(PlanErrors, Caches) {
    EXPECT_BAD_DESC(desc.dtype = OA_Q8_0, "dtype is q8_0", "f32, f16 or bf16");
    EXPECT_BAD_DESC(desc.out_dtype = OA_F8_E4M3, "out_dtype is f8_e4m3");
    EXPECT_BAD_DESC(desc.compute_dtype = OA_Q4_0, "compute_dtype is q4_0");
    EXPECT_BAD_DESC((desc.k_dtype = OA_Q8_0, desc.qk_dim = 80), "qk_dim is 80", "q8_0", "32");
    EXPECT_BAD_DESC((desc.v_dtype = OA_Q4_0, desc.v_dim = 16), "v_dim is 16", "q4_0", "32");
    EXPECT_BAD_DESC(desc.page_size = 24, "page_size is 24", "power of two");
    EXPECT_BAD_DESC(desc.page_size = -16, "page_size is -16");
    EXPECT_BAD_DESC(desc.page_size = 1 << 30, "page_size is 1073741824", "536870912");
    EXPECT_BAD_DESC((desc.batch_invariant = true, desc.dropout = true), "batch_invariant",
                    "dropout");
}

TEST(PlanErrors, Passes) {
    EXPECT_BAD_DESC(desc.passes = 0x101, "passes is 0x101", "oa_pass");
    EXPECT_BAD_DESC((desc.kernel = "reference", desc.passes = OA_PASS_MERGE), "kernel is given",
                    "no forward pass");
    EXPECT_BAD_DESC((desc.kernel = "decode", desc.passes = OA_PASS_FORWARD), "decode",
                    "OA_PASS_PREFILL");
    EXPECT_BAD_DESC((desc.kernel = "reference", desc.kernel_settings = "tile_q=64",
                     desc.passes = OA_PASS_FORWARD),
                    "kernel_settings", "one pass");
}

TEST(PlanErrors, Nulls) {
    EXPECT_INVALID(create(nullptr, &valid, &error), "device is NULL");
    EXPECT_INVALID(create(reference_device(), nullptr, &error), "desc is NULL");
    EXPECT_INVALID(oa_plan_create(reference_device(), &valid, nullptr, &error), "plan is NULL");
    EXPECT_EQ(create(nullptr, &valid, nullptr), OA_ERROR_INVALID_ARGUMENT);
}

TEST(DescriptorSizes, MustBeSet) {
    EXPECT_BAD_DESC(desc.size = 0, "desc.size is 0");
    EXPECT_BAD_DESC(desc.size = UINT64_MAX, "desc.size is 18446744073709551615");
}

TEST(DescriptorSizes, OlderCallersGetDefaults) {
    oa_plan_desc desc = valid;
    desc.alignment = 3;
    desc.size = offsetof(oa_plan_desc, alignment);
    EXPECT_EQ(create(reference_device(), &desc, nullptr), OA_OK);

    oa_device_info info = OA_DEVICE_INFO();
    info.size = offsetof(oa_device_info, kernel_count);
    info.kernel_count = -7;
    MUST(oa_device_get_info(reference_device(), &info, &error));
    EXPECT_EQ(info.size, offsetof(oa_device_info, kernel_count));
    EXPECT_TRUE(info.is_software);
    EXPECT_EQ(info.kernel_count, -7);
}

TEST(DescriptorSizes, NewerCallersWorkUntilTheyUseANewField) {
    struct {
        oa_plan_desc known = valid;
        uint64_t added = 0;
    } desc;
    desc.known.size = sizeof desc;
    EXPECT_EQ(create(reference_device(), &desc.known, nullptr), OA_OK);
    desc.added = 1;
    EXPECT_REFUSAL(create(reference_device(), &desc.known, &error), OA_ERROR_UNSUPPORTED,
                   "desc.size", "newer");

    struct {
        oa_device_info known = OA_DEVICE_INFO();
        uint64_t added = 7;
    } info;
    info.known.size = sizeof info;
    MUST(oa_device_get_info(reference_device(), &info.known, &error));
    EXPECT_EQ(info.known.kernel_count, 1);
    EXPECT_EQ(info.added, 0U);
}

struct Choice {
    std::string kernel;
    std::string settings;
    std::string passed_over;
};

Choice choice_for(const Problem &problem, const Kernel &kernel) {
    const Plan plan = make_plan(require_device(kernel.device), plan_desc_of(problem, kernel));
    const oa_call_info info = query(plan.get(), problem);
    return {info.kernel, info.kernel_settings, info.passed_over};
}

SUITE_ON_EVERY_DEVICE(KernelChoice);

constexpr Shape ordinary{1, 8, 8, 512, 512, 64};

// Those that prefill passes over, if it can take only the last.
std::vector<std::string> tuned_kernels(const DeviceId &id) {
    std::vector<std::string> names = open_device(id).prefill_kernels();
    names.pop_back();
    return names;
}

TEST_P(KernelChoice, IsTheFastestThatCan) {
    const Choice choice = choice_for({.shape = ordinary}, kernel);
    EXPECT_EQ(choice.kernel, open_device(kernel.device).prefill_kernels()[0]) << choice.passed_over;
}

TEST_P(KernelChoice, TellsWhyEachFasterKernelWasPassedOver) {
    const Choice choice = choice_for({.shape = ordinary, .types = {OA_F32}}, kernel);
    EXPECT_EQ(choice.kernel, open_device(kernel.device).prefill_kernels().back());
    for (const std::string &name : tuned_kernels(kernel.device)) {
        const size_t line = choice.passed_over.find(name + ": ");
        EXPECT_NE(choice.passed_over.find("f32", line), std::string::npos) << choice.passed_over;
    }
    EXPECT_EQ(choice.passed_over.find(choice.kernel + ": "), std::string::npos);
}

TEST_P(KernelChoice, NeverFallsBackWhenForced) {
    oa_plan_desc desc = valid;
    desc.dtype = OA_F32;
    for (const std::string &name : tuned_kernels(kernel.device)) {
        desc.kernel = name.c_str();
        desc.passes = 0;
        EXPECT_REFUSAL(create(device(), &desc, &error), OA_ERROR_UNSUPPORTED, desc.kernel, "f32");
        desc.passes = OA_PASS_DECODE;
        EXPECT_REFUSAL(create(device(), &desc, &error), OA_ERROR_UNSUPPORTED, desc.kernel);
    }
    desc.kernel = "fastest";
    EXPECT_REFUSAL(create(device(), &desc, &error), OA_ERROR_UNSUPPORTED, "fastest",
                   open_device(kernel.device).info.kernels[0]);
}

SUITE_ON_EVERY_KERNEL(KernelSettings);

TEST_P(KernelSettings, AreAcceptedAsReported) {
    Problem problem{.shape = ordinary};
    problem.settings = choice_for(problem, kernel).settings;
    EXPECT_TRUE(problem.settings.starts_with("tile_q=")) << problem.settings;
    EXPECT_EQ(choice_for(problem, kernel).settings, problem.settings);
}

TEST_P(KernelSettings, RefuseAnEmptyTile) {
    oa_plan_desc desc = plan_desc_of({.shape = ordinary}, kernel);
    for (const char *settings : {"tile_q=0", "tile_kv=0"}) {
        desc.kernel_settings = settings;
        EXPECT_REFUSAL(create(device(), &desc, &error), OA_ERROR_UNSUPPORTED, "tile_");
    }
}

}  // namespace
}  // namespace oa_test
