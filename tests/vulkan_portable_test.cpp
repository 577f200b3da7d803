// The portable kernel's choice of tiles, and the tiles that other devices choose.
extern "C" {
#include "../backends/vulkan/backward.h"
#include "../backends/vulkan/device.h"
#include "../backends/vulkan/portable.h"
#include "known_chips.h"
}

#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

oa_status configure(const known_chip &chip, const oa_problem &problem, oa_settings &settings,
                    oa_error *error) {
    oa_vk_device vk{};
    vk.capabilities = known_chip_capabilities(&chip);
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

void expect_tiles_for_every_head_size(const known_chip &chip, int32_t block_q, int32_t block_kv) {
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
    for (const known_chip &chip : known_chips) {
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

OA_SUITE(VulkanPortable, vulkan_portable());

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
