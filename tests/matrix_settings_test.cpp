// The matrix kernel's default settings on chips that need not be present.
#include "support/built_in.hpp"

extern "C" {
#include "known_chips.h"
#include "matrix.h"
#include "matrix_backward_settings.h"
#include "problem.h"
#include "settings.h"
}

namespace oa_test {
namespace {

const known_chip &h100 = *known_chip_named("h100");

std::vector<known_chip> chips_with_matrices() {
    std::vector<known_chip> chips;
    for (const char *name : {"h100", "navi31", "gfx1201", "dg2", "bmg"}) {
        chips.push_back(*known_chip_named(name));
    }
    return chips;
}

oa_matrix_orientation orientation_of(const known_chip &chip) {
    return chip.identity.vendor_id == OA_VK_VENDOR_NVIDIA ? OA_MATRIX_DIRECT : OA_MATRIX_TRANSPOSED;
}

oa_vk_capabilities capabilities_of(const known_chip &chip) {
    oa_vk_capabilities capabilities = known_chip_capabilities(&chip);
    // A side that the kernel cannot use.
    capabilities.matrix_shapes[capabilities.matrix_shape_count++] = {OA_F16, 64, 64, 16};
    return capabilities;
}

oa_problem prefill(int32_t dim, int32_t mask_block) {
    oa_problem problem{};
    problem.structure.compute_dtype = OA_F16;
    problem.structure.qk_dim = problem.structure.v_dim = dim;
    problem.structure.mask_block_q = problem.structure.mask_block_kv = mask_block;
    problem.q_heads = problem.kv_heads = 1;
    return problem;
}

// Over the cache that needs the most shared memory.
oa_problem decode(int32_t dim, int32_t mask_block, int32_t heads) {
    oa_problem problem = prefill(dim, mask_block);
    problem.structure.decode = 1;
    problem.structure.k_dtype = OA_F8_E4M3;
    problem.q_heads = heads;
    return problem;
}

// The refusal, or nothing.
std::string check_defaults(const known_chip &chip, const oa_problem &problem, bool shared_route) {
    const oa_vk_capabilities capabilities = capabilities_of(chip);
    const int32_t mask_block = problem.structure.mask_block_q;
    oa_matrix_method method{{}, shared_route, orientation_of(chip), true};
    MUST(oa_matrix_best_shape(&capabilities, OA_F16, &method.shape, &error));
    oa_settings settings;
    std::fill(std::begin(settings.value), std::end(settings.value), OA_UNSET);
    oa_error reason{};
    if (oa_matrix_configure(&capabilities, chip.shared_bytes, &problem, method, &settings,
                            &reason) != OA_OK) {
        return reason.message;
    }
    const auto geometry = oa_matrix_geometry_of(&capabilities, &problem.structure, &settings);
    EXPECT_EQ(geometry.lanes, static_cast<int32_t>(matrix_driver_named(chip.layout)->lanes));
    EXPECT_LE(oa_matrix_footprint(&capabilities, &problem.structure, &settings).shared_bytes,
              chip.shared_bytes);
    EXPECT_LE(static_cast<uint32_t>(geometry.threads / geometry.lanes), chip.max_subgroups);
    EXPECT_EQ(mask_block % settings.value[OA_TILE_Q], 0);
    EXPECT_EQ(mask_block % settings.value[OA_TILE_KV], 0);
    return "";
}

TEST(MatrixSettings, EveryHeadSizeAndMaskBlockFitsEveryChip) {
    for (const known_chip &chip : chips_with_matrices()) {
        for (int32_t dim = 1; dim <= OA_MAX_HEAD_DIM; dim++) {
            for (const int32_t block : {0, 16, 64, 1024}) {
                for (const oa_problem &problem :
                     {prefill(dim, block), decode(dim, block, 4), decode(dim, block, 24),
                      decode(dim, block, 128)}) {
                    ASSERT_EQ(check_defaults(chip, problem, false), "") << chip.name;
                    ASSERT_EQ(check_defaults(chip, problem, true), "") << chip.name;
                }
            }
        }
    }
}

void expect_backward_defaults(const known_chip &chip, const oa_problem &problem) {
    const oa_vk_capabilities capabilities = capabilities_of(chip);
    const oa_matrix_method method{matrix_driver_named(chip.layout)->shape, false,
                                  orientation_of(chip), false};
    oa_settings settings;
    std::ranges::fill(settings.value, OA_UNSET);
    MUST(oa_matrix_backward_configure(&capabilities, chip.shared_bytes, &problem, method, &settings,
                                      &error));
    const auto geometry = oa_backward_geometry_of(&capabilities, &problem.structure, &settings);
    EXPECT_LE(static_cast<uint32_t>(geometry.shared_vectors) * 16, chip.shared_bytes);
    EXPECT_LE(static_cast<uint32_t>(geometry.threads / geometry.lanes), chip.max_subgroups);
    EXPECT_EQ(problem.structure.mask_block_q % settings.value[OA_TILE_Q], 0);
    EXPECT_EQ(problem.structure.mask_block_kv % settings.value[OA_TILE_KV], 0);
}

TEST(MatrixSettings, BackwardFitsEveryChipToo) {
    for (const known_chip &chip : chips_with_matrices()) {
        for (int32_t dim = 1; dim <= OA_MAX_HEAD_DIM; dim++) {
            for (const int32_t block : {0, 16, 64, 1024}) {
                oa_problem problem = prefill(dim, block);
                for (const oa_gradients gradients : {OA_QUERY_GRADIENTS, OA_KEY_GRADIENTS}) {
                    problem.structure.backward = gradients;
                    expect_backward_defaults(chip, problem);
                }
            }
        }
    }
}

oa_settings defaults_on_nvidia(const oa_problem &problem, bool may_stream) {
    const oa_vk_capabilities capabilities = capabilities_of(h100);
    oa_settings settings;
    std::ranges::fill(settings.value, OA_UNSET);
    MUST(oa_matrix_configure(&capabilities, h100.shared_bytes, &problem,
                             {{16, 16, 16}, false, OA_MATRIX_DIRECT, may_stream}, &settings,
                             &error));
    return settings;
}

// A row that the kernel refused would be passed over in silence.
TEST(MatrixSettings, AnH100AcceptsEveryRowOfItsTable) {
    const oa_vk_capabilities capabilities = capabilities_of(h100);
    ASSERT_FALSE(built_in_rows("matrix").empty());
    for (const oa_built_in_row &row : built_in_rows("matrix")) {
        const oa_plan_desc desc = plan_of_class(row);
        oa_problem problem;
        oa_settings settings;
        MUST(oa_problem_from_desc(&desc, &problem, &error));
        MUST(oa_settings_parse(&oa_vk_matrix_kernel, row.settings, &settings, &error));
        MUST(oa_matrix_configure(&capabilities, h100.shared_bytes, &problem,
                                 {{16, 16, 16}, false, OA_MATRIX_DIRECT, true}, &settings, &error));
    }
}

TEST(MatrixSettings, DecodeStreamsFewRowsOnceTheDeviceHasConfirmedIt) {
    const auto streams = [](const oa_problem &problem, bool may_stream) {
        return defaults_on_nvidia(problem, may_stream).value[OA_MATRIX_PREFETCH] ==
               OA_MATRIX_STREAMED;
    };
    EXPECT_TRUE(streams(decode(128, 0, 4), true));
    EXPECT_FALSE(streams(decode(128, 0, 4), false));
    EXPECT_FALSE(streams(decode(128, 0, 64), true));
    EXPECT_FALSE(streams(decode(576, 0, 4), true));
    EXPECT_FALSE(streams(prefill(128, 0), true));
}

TEST(MatrixSettings, QueriesInSharedMemoryMakeWayForPagesBeforeTilesDo) {
    oa_problem problem = prefill(256, 0);
    const oa_settings plain = defaults_on_nvidia(problem, true);
    problem.structure.page_size = 16;
    const oa_settings paged = defaults_on_nvidia(problem, true);
    EXPECT_EQ(plain.value[OA_MATRIX_SHARED_Q], 48);
    EXPECT_EQ(paged.value[OA_MATRIX_SHARED_Q], 32);
    EXPECT_EQ(paged.value[OA_TILE_Q], plain.value[OA_TILE_Q]);
    EXPECT_EQ(paged.value[OA_TILE_KV], plain.value[OA_TILE_KV]);
}

TEST(MatrixSettings, AnH100RunsTwoStreamingWorkgroupsOnEachProcessor) {
    oa_vk_capabilities whole = capabilities_of(h100);
    whole.processors.count = 132;
    for (const oa_dtype dtype : {OA_F16, OA_F8_E4M3, OA_Q8_0, OA_Q4_0}) {
        oa_problem problem = decode(128, 0, 4);
        problem.structure.k_dtype = problem.structure.v_dtype = dtype;
        const oa_settings settings = defaults_on_nvidia(problem, true);
        EXPECT_EQ(
            oa_vk_busy_groups(&whole, oa_matrix_footprint(&whole, &problem.structure, &settings)),
            264U);
    }
}

TEST(MatrixSettings, Rdna3DoesWithoutBf16Matrices) {
    for (const auto &[name, status] :
         {std::pair{"navi31", OA_ERROR_UNSUPPORTED}, std::pair{"gfx1201", OA_OK}}) {
        oa_vk_capabilities capabilities = capabilities_of(*known_chip_named(name));
        capabilities.matrix_shapes[0].dtype = OA_BF16;
        capabilities.int16 = true;
        oa_matrix_shape shape{};
        EXPECT_EQ(oa_matrix_best_shape(&capabilities, OA_BF16, &shape, nullptr), status) << name;
    }
}

TEST(MatrixSettings, LittleSharedMemoryShrinksTilesAndThenDeclines) {
    known_chip small = h100;
    small.shared_bytes = 16 << 10;
    EXPECT_EQ(check_defaults(small, prefill(128, 0), false), "");
    const std::string reason = check_defaults(small, prefill(256, 0), false);
    EXPECT_TRUE(reason.starts_with("qk_dim 256 and v_dim 256 need 16912 bytes")) << reason;
    EXPECT_TRUE(reason.ends_with("the limit is 16384")) << reason;
}

}  // namespace
}  // namespace oa_test
