// Chips that are not present: how each is recognised, and its tiles and limits on this device.
#include <fstream>

#include "support/backward.hpp"

extern "C" {
#include "known_chips.h"
#include "pipeline.h"
}

namespace oa_test {
namespace {

std::string row_of(const oa_vk_identity &identity) {
    return oa_vk_architecture_of(&identity)->name;
}

oa_vk_identity identity_of(const char *chip) { return known_chip_named(chip)->identity; }

TEST(Architectures, RecogniseEveryKnownChip) {
    for (const known_chip &chip : known_chips) {
        EXPECT_EQ(row_of(chip.identity), chip.architecture) << chip.name;
        EXPECT_EQ(oa_vk_architecture_of(&chip.identity)->matrix != nullptr, chip.layout != nullptr)
            << chip.name;
    }
}

TEST(Architectures, DoNotBelieveDriversThatEmulateMatrices) {
    for (const auto &[chip, row] : {std::pair{"navi21", "RDNA2"}, std::pair{"navi31", "RDNA3"}}) {
        oa_vk_identity on_windows = identity_of(chip);
        on_windows.driver_id = VK_DRIVER_ID_AMD_PROPRIETARY;
        on_windows.lists_matrices = true;
        EXPECT_EQ(row_of(on_windows), row);
    }
    for (const auto &[chip, row] :
         {std::pair{"tgl", "Xe-LP"}, std::pair{"dg2", "Arc A"}, std::pair{"lnl", "Xe2"}}) {
        oa_vk_identity on_old_mesa = identity_of(chip);
        on_old_mesa.driver_version = VK_MAKE_API_VERSION(0, 25, 1, 9);
        on_old_mesa.lists_matrices = true;
        EXPECT_EQ(row_of(on_old_mesa), row);
    }
}

TEST(Architectures, KnowWideWavesAndProcessors) {
    oa_vk_identity vega = identity_of("navi21");
    vega.narrowest_subgroup = 64;
    EXPECT_EQ(row_of(vega), "GCN");
    EXPECT_EQ(row_of({.type = VK_PHYSICAL_DEVICE_TYPE_CPU}), "software");
}

// Ragged in rows and keys, and over several tiles of each.
void check_every_pass(oa_device *device, const char *kernel, int32_t dim,
                      const std::string &method = "", const std::string &wanted = "") {
    SCOPED_TRACE("head size " + std::to_string(dim));
    const Problem prefill{.shape = {1, 2, 1, 139, 171, dim},
                          .causal = true,
                          .settings = method,
                          .passes = OA_PASS_PREFILL};
    const Problem decode{.shape = {1, 4, 1, 1, 171, dim},
                         .kv_splits = 2,
                         .settings = method,
                         .passes = OA_PASS_DECODE};
    for (const Problem &problem : {prefill, decode}) {
        const Plan plan = make_plan(device, plan_desc_of(problem, kernel));
        Call call(device, plan.get(), problem);
        const std::string settings = call.info.kernel_settings;
        EXPECT_NE(settings.find(wanted), std::string::npos) << settings;
        EXPECT_TRUE(within_bounds(problem, call.run(), reference(problem))) << settings;
    }
    Problem problem = prefill;
    problem.passes = OA_PASS_BACKWARD;
    problem.backward = Backward{};
    problem.settings = method.empty() ? "" : "dq." + method + ",dkv." + method;
    const Plan plan = make_plan(device, plan_desc_of(problem, kernel));
    const Results forward = reference(problem);
    BackwardCall call(device, plan.get(), problem, forward);
    EXPECT_TRUE(within_bounds(problem, forward, call.run(), reference_gradients(problem, forward)))
        << call.info.kernel_settings;
}

// Opens the first Vulkan device afresh, and makes it believe that it is another chip.
class AsChip : public testing::TestWithParam<std::tuple<const char *, const char *>> {
protected:
    void SetUp() override {
        const DeviceId id{.backend = OA_BACKEND_VULKAN};
        if (std::ranges::count(all_devices(), id) == 0) {
            GTEST_SKIP() << "OMNIATTN_DEVICES leaves Vulkan out";
        }
        const Device &real = open_device(id);
        if (real.handle == nullptr || !real.offers(kernel)) {
            ASSERT_FALSE(is_required(std::string("vulkan_") + kernel));
            GTEST_SKIP() << "no Vulkan device has this kernel";
        }
        // lavapipe allocates whatever shared memory a shader declares, but the validation layer
        // holds it to its stated limit. tools/chips.py validates those pipelines.
        const bool oversteps =
            real.info.is_software && is_matrix && chip.shared_bytes > real.info.shared_bytes;
        const oa_device_desc desc = OA_DEVICE_DESC(.backend = OA_BACKEND_VULKAN,
                                                   .validate = !oversteps, .log = fail_on_errors);
        oa_device *opened = nullptr;
        MUST(oa_device_open(&desc, &opened, &error));
        device.reset(opened);
        device->shared_bytes =
            oversteps ? chip.shared_bytes : std::min(chip.shared_bytes, real.info.shared_bytes);
        disguise(oa_vk(opened)->capabilities);
    }

    static void fail_on_errors(void * /*user*/, oa_log_level level, const char *message) {
        EXPECT_NE(level, OA_LOG_ERROR) << message;
    }

    void disguise(oa_vk_capabilities &own) {
        const oa_vk_capabilities other = known_chip_capabilities(&chip);
        const uint32_t kept = OA_VK_COMPILES_SLOWLY | OA_VK_SLOW_BUFFER_UPDATES;
        row = *other.architecture;
        row.quirks = (row.quirks & ~kept) | (own.architecture->quirks & kept);
        own.architecture = &row;
        own.max_invocations = std::min(own.max_invocations, other.max_invocations);
        own.max_subgroups = std::min(own.max_subgroups, other.max_subgroups);
        if (is_matrix && device->is_software) {  // which runs any shape; a GPU keeps its own
            const oa_vk_matrix_shape shape = other.matrix_shapes[0];
            own.matrix_shapes[0] = shape;
            own.matrix_shape_count = 1;
            wanted = "matrix_m=" + std::to_string(shape.m) +
                     ",matrix_n=" + std::to_string(shape.n) +
                     ",matrix_k=" + std::to_string(shape.k) + ",shared_route=0";
        }
    }

    const known_chip &chip = *known_chip_named(std::get<0>(GetParam()));
    const char *kernel = std::get<1>(GetParam());
    const bool is_matrix = std::string_view(kernel) == "matrix";
    std::string wanted;  // among the settings
    oa_vk_architecture row{};
    std::unique_ptr<oa_device, Destroy<oa_device_close>> device;
};

TEST_P(AsChip, RunsEveryPass) {
    const std::string method = is_matrix ? "transposed=1" : "";
    check_every_pass(device.get(), kernel, 128, method, wanted);
    if (std::getenv("OMNIATTN_EVERY_KERNEL") != nullptr) {
        check_every_pass(device.get(), kernel, 64, method, wanted);
        // With the least shared memory, `matrix` declines this size.
        const bool fits = !is_matrix || chip.shared_bytes > 16 << 10;
        check_every_pass(device.get(), kernel, fits ? 256 : 80, method, wanted);
    }
}

std::string name_of_chip(const testing::TestParamInfo<AsChip::ParamType> &info) {
    return std::string(std::get<0>(info.param)) + "_vulkan_" + std::get<1>(info.param);
}

INSTANTIATE_TEST_SUITE_P(Tiles, AsChip,
                         testing::Combine(testing::Values("navi31", "gfx1201", "dg2", "bmg",
                                                          "minimum"),
                                          testing::Values("matrix")),
                         name_of_chip);
INSTANTIATE_TEST_SUITE_P(Profiles, AsChip,
                         testing::Combine(testing::Values("h100", "navi21", "tgl", "minimum"),
                                          testing::Values("portable")),
                         name_of_chip);

// By the shader subgroup_size.comp.
uint32_t counted_lanes(oa_device *device, const char *spirv_path) {
    std::ifstream file(spirv_path, std::ios::binary);
    const std::vector<char> code(std::istreambuf_iterator<char>(file), {});
    const oa_vk_device &vk = *oa_vk(device);
    const VkShaderModuleCreateInfo source{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                          .codeSize = code.size(),
                                          .pCode = reinterpret_cast<const uint32_t *>(code.data())};
    VkComputePipelineCreateInfo info{
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .pName = "main"},
        .layout = vk.layout};
    oa_vk_pipeline pipeline{};
    if (code.empty() ||
        vk.call.CreateShaderModule(vk.handle, &source, nullptr, &info.stage.module) != VK_SUCCESS ||
        vk.call.CreateComputePipelines(vk.handle, VK_NULL_HANDLE, 1, &info, nullptr,
                                       &pipeline.handle) != VK_SUCCESS) {
        throw std::runtime_error(std::string("no pipeline from ") + spirv_path);
    }
    uint32_t lanes = 0;
    oa_buffer *buffer = nullptr;
    MUST(oa_buffer_create(device, sizeof lanes, &buffer, &error));
    const uint64_t address = oa_buffer_range(buffer).address;
    MUST(oa_vk_pipeline_run(device, &pipeline, &address, sizeof address, 1, &error));
    MUST(oa_buffer_download(buffer, 0, &lanes, sizeof lanes, &error));
    oa_buffer_destroy(buffer);
    vk.call.DestroyPipeline(vk.handle, pipeline.handle, nullptr);
    vk.call.DestroyShaderModule(vk.handle, info.stage.module, nullptr);
    return lanes;
}

// lavapipe reads its width once in a process, so each width takes its own.
TEST(SubgroupSize, PortableRunsAtLavapipesWidth) {
    const char *bits = std::getenv("LP_NATIVE_VECTOR_WIDTH");
    const char *counter = std::getenv("OMNIATTN_LANE_COUNTER");
    if (bits == nullptr || counter == nullptr) {
        GTEST_SKIP() << "ctest runs this with 4 and 8 lanes, and ./dev chips with 16";
    }
    const Device &device = open_device({.backend = OA_BACKEND_VULKAN, .no_matrix_units = true});
    if (device.handle == nullptr || !device.info.is_software) {
        ASSERT_TRUE(device.handle != nullptr || !is_required("vulkan")) << device.error.message;
        GTEST_SKIP() << "the first Vulkan device is not lavapipe";
    }
    const auto lanes = static_cast<uint32_t>(std::stoi(bits) / 32);
    ASSERT_EQ(oa_vk_capabilities_of(device.handle)->min_subgroup_size, lanes);
    ASSERT_EQ(oa_vk_capabilities_of(device.handle)->max_subgroup_size, lanes);
    ASSERT_EQ(counted_lanes(device.handle, counter), lanes);
    check_every_pass(device.handle, "portable", 40);
}

}  // namespace
}  // namespace oa_test
