// The portable kernel's choice of tiles, and the tiles that other devices choose.
extern "C" {
#include "../backends/vulkan/backward.h"
#include "../backends/vulkan/device.h"
#include "../backends/vulkan/portable.h"
}

#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

struct Chip {
    uint32_t vendor;
    uint32_t invocations;
    uint32_t shared_bytes;
};

constexpr Chip nvidia{OA_VK_VENDOR_NVIDIA, 1024, 48 << 10};
constexpr Chip amd{OA_VK_VENDOR_AMD, 1024, 64 << 10};
constexpr Chip intel{OA_VK_VENDOR_INTEL, 1024, 48 << 10};
constexpr Chip least_that_vulkan_allows{0, 128, 16 << 10};

oa_status configure(const Chip &chip, const oa_problem &problem, oa_settings &settings,
                    oa_error *error) {
    oa_vk_device vk{};
    vk.capabilities.vendor_id = chip.vendor;
    vk.capabilities.max_invocations = chip.invocations;
    oa_device device{};
    device.native = &vk;
    device.shared_bytes = chip.shared_bytes;
    std::ranges::fill(settings.value, OA_UNSET);
    const oa_kernel &kernel = problem.structure.backward != OA_NO_GRADIENTS
                                  ? oa_vk_portable_backward_kernel
                                  : oa_vk_portable_kernel;
    return kernel.configure(&device, &problem, &settings, error);
}

oa_problem problem_of(oa_dtype compute, int32_t dim, int32_t v_dim, int32_t block_q,
                      int32_t block_kv) {
    return {.structure = {.compute_dtype = compute,
                          .qk_dim = dim,
                          .v_dim = v_dim,
                          .mask_block_q = block_q,
                          .mask_block_kv = block_kv},
            .q_heads = 1,
            .kv_heads = 1};
}

std::string settings_on(const Chip &chip, const Problem &problem) {
    oa_settings settings{};
    MUST(configure(chip,
                   problem_of(problem.types.compute, problem.shape.dim, problem.shape.v_dim,
                              problem.mask ? problem.mask->block_q : 0,
                              problem.mask ? problem.mask->block_kv : 0),
                   settings, &error));
    std::ostringstream text;
    text << "tile_q=" << settings.value[OA_TILE_Q] << ",tile_kv=" << settings.value[OA_TILE_KV];
    for (int i = 0; oa_vk_portable_kernel.own_settings[i] != nullptr; i++) {
        text << ',' << oa_vk_portable_kernel.own_settings[i] << '='
             << settings.value[OA_FIRST_OWN_SETTING + i];
    }
    return text.str();
}

void expect_tiles_for_every_head_size(const Chip &chip, int32_t block_q, int32_t block_kv) {
    for (int32_t dim = 1; dim <= OA_MAX_HEAD_DIM; dim++) {
        for (const int32_t other : {1, dim, OA_MAX_HEAD_DIM}) {
            oa_problem problem = problem_of(OA_F16, other, dim, block_q, block_kv);
            problem.typical_q_len = dim % 3;
            problem.q_heads = 1 << dim % 8;
            problem.structure.k_dtype = dim % 2 == 0 ? OA_F16 : OA_F8_E4M3;
            for (const auto &[decode, backward] :
                 {std::pair{0, OA_NO_GRADIENTS}, std::pair{1, OA_NO_GRADIENTS},
                  std::pair{0, OA_QUERY_GRADIENTS}, std::pair{0, OA_KEY_GRADIENTS}}) {
                problem.structure.decode = decode;
                problem.structure.backward = backward;
                oa_settings settings{};
                MUST(configure(chip, problem, settings, &error));
                ASSERT_EQ(block_q % settings.value[OA_TILE_Q], 0) << dim;
                ASSERT_EQ(block_kv % settings.value[OA_TILE_KV], 0) << dim;
            }
        }
    }
}

TEST(VulkanPortableTiles, ExistForEveryChipHeadSizeAndBlock) {
    for (const Chip &chip : {nvidia, amd, intel, least_that_vulkan_allows}) {
        expect_tiles_for_every_head_size(chip, 0, 0);
        for (const int32_t block_q : {16, 32, 128, 1024}) {
            for (const int32_t block_kv : {16, 32, 128, 1024}) {
                expect_tiles_for_every_head_size(chip, block_q, block_kv);
            }
        }
    }
}

std::vector<Kernel> vulkan_portable() {
    std::vector<Kernel> kernels = kernels_named("portable");
    std::erase_if(kernels, [](const Kernel &k) { return k.device.backend != OA_BACKEND_VULKAN; });
    return kernels;
}

class VulkanPortable : public KernelTest {
protected:
    void check_as(Chip chip, Problem problem) {
        chip.shared_bytes =
            std::min(chip.shared_bytes, open_device(kernel.device).info.shared_bytes);
        problem.settings = settings_on(chip, problem);
        check(problem);
    }
};
OA_INSTANTIATE(VulkanPortable, vulkan_portable());

TEST_P(VulkanPortable, RunsTheTilesOfOtherChips) {
    check_as(nvidia, {.shape = {1, 2, 1, 150, 210, 128},
                      .causal = true,
                      .mask = with_blocks(patchwork(1, 64), 64, 64)});
    check_as(amd, {.shape = {1, 1, 1, 150, 210, 72}, .types = {OA_F32}, .window_left = 70});
    check_as(intel, {.shape = {1, 1, 1, 70, 150, 64}, .softcap = 2.0F});
    check_as(least_that_vulkan_allows, {.shape = {1, 1, 1, 40, 210, 64}, .types = {OA_BF16}});
}

TEST_P(VulkanPortable, RunsATileNarrowerThanItsColumns) {
    check({.shape = {1, 1, 1, 40, 90, 64, 300}, .mask = with_blocks(patchwork(2, 16), 16, 16)});
}

// Equal terms all round the same way, so their errors add up rather than cancel.
TEST_P(VulkanPortable, KeepsTheF32BoundOverManyEqualTerms) {
    for (const double value : {0.1, 0.7, 1.0 / 3}) {
        check({.shape = {1, 1, 1, 1, 1 << 16, 4},
               .types = {OA_F32},
               .q = constant(0),
               .v = constant(value)});
    }
}

}  // namespace
}  // namespace oa_test
