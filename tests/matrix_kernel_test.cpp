// The matrix kernel under every setting. The other suites run it with its defaults.
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

std::string shape(int m, int n, int k) {
    return "matrix_m=" + std::to_string(m) + ",matrix_n=" + std::to_string(n) +
           ",matrix_k=" + std::to_string(k) + ",";
}

class MatrixKernelTest : public KernelTest {
protected:
    // The refusal, or nothing if a plan can be made.
    [[nodiscard]] std::string refusal(const Problem &problem) const {
        const oa_plan_desc desc = plan_desc_of(problem, "matrix");
        oa_plan *plan = nullptr;
        oa_error error{};
        const oa_status status = oa_plan_create(device(), &desc, &plan, &error);
        oa_plan_destroy(plan);
        EXPECT_TRUE(status == OA_OK || status == OA_ERROR_UNSUPPORTED) << error.message;
        return error.message;
    }

    void check_accepted(const Problem &problem) {
        EXPECT_EQ(refusal(problem), "") << context(problem);
        check(problem);
    }

    // AMD's and Intel's newer chips spread an operand over too many lanes.
    void check_streamed(const Problem &problem) {
        if (refusal(problem).find("lanes share a side") != std::string::npos) {
            GTEST_SKIP() << "the device cannot stream";
        }
        check_accepted(problem);
    }

    // Whole, partial and absent tiles, a row with no key, and padded heads, in little work.
    static Problem varied(const std::string &settings, oa_dtype dtype = OA_F16) {
        return {.shape = {2, 2, 1, 140, 400, 24, 40},
                .types = {dtype},
                .causal = true,
                .scale = -0.4F,
                .kv_lens = {397, 131},
                .mask = patchwork(5),
                .settings = settings};
    }

    [[nodiscard]] bool lacks_matrices(const Problem &problem) const {
        const std::string reason = refusal(problem);
        return reason.find("the device has no") != std::string::npos ||
               reason.find("the device lists no") != std::string::npos;
    }

    // With each type and shape that the device has. Lavapipe takes seconds to compile one, so it
    // gets its own shape and `software_shape`, if any.
    void check_method(const std::string &method, const std::string &software_shape = "") {
        std::vector<std::string> shapes = {shape(8, 8, 8)};
        if (on_gpu()) {
            shapes.insert(shapes.end(),
                          {shape(8, 8, 16), shape(8, 16, 16), shape(16, 8, 16), shape(16, 16, 16)});
        } else if (!software_shape.empty()) {
            shapes.push_back(software_shape);
        }
        int ran = 0;
        for (const oa_dtype dtype : {OA_F16, OA_BF16}) {
            for (const std::string &sides : shapes) {
                const Problem problem = varied(sides + method, dtype);
                if (!lacks_matrices(problem)) {
                    check_accepted(problem);
                    ran++;
                }
            }
        }
        EXPECT_GT(ran, 0);
    }
};

class MatrixKernel : public MatrixKernelTest {};
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(MatrixKernel);
INSTANTIATE_TEST_SUITE_P(, MatrixKernel, testing::ValuesIn(kernels_named("matrix")), name_of_test);

TEST_P(MatrixKernel, RegistersDirect) { check_method("shared_route=0,transposed=0"); }

TEST_P(MatrixKernel, RegistersTransposed) {
    check_method("shared_route=0,transposed=1", shape(8, 16, 16));
}

TEST_P(MatrixKernel, SharedDirect) { check_method("shared_route=1,transposed=0", shape(8, 8, 16)); }

TEST_P(MatrixKernel, SharedTransposed) { check_method("shared_route=1,transposed=1"); }

TEST_P(MatrixKernel, SeveralTilesOfRowsAndKeys) {
    check_accepted(varied("tile_q=64,subgroup_rows=32,tile_kv=16,transposed=0,lazy=0"));
    check_accepted(varied("tile_q=128,tile_kv=64,transposed=0,prefetch=1"));
}

TEST_P(MatrixKernel, SplitValuesAndSharedQueries) {
    check_accepted(varied("tile_q=16,v_splits=4,shared_q=1,prefetch=0"));
    check_accepted(varied("tile_q=64,v_splits=2,shared_q=1,shared_route=1,transposed=0"));
}

TEST_P(MatrixKernel, SubgroupsSplitKeys) {
    check_accepted(varied("tile_q=16,tile_kv=64,key_splits=4,v_splits=2"));
    check_accepted(varied("tile_q=32,tile_kv=32,key_splits=2,shared_route=1,v_by_dim=1"));
}

TEST_P(MatrixKernel, StreamsUnderAMaskWithPaddedHeads) { check_streamed(varied("prefetch=2")); }

TEST_P(MatrixKernel, StreamsBlocksInPagesWithSharedQueriesAndSplitValues) {
    check_streamed({.shape = {2, 2, 1, 20, 152, 128, 96},
                    .types = {.q = OA_F32, .k = OA_Q4_0, .v = OA_Q8_0, .compute = OA_F16},
                    .causal = true,
                    .pages = Pages{.size = 4, .lost = {{0, 3, -1}, {1, 30, INT32_MAX}}},
                    .settings = "prefetch=2,shared_q=1,v_splits=2,native_narrowing=1"});
}

TEST_P(MatrixKernel, DequantisesNativelyOnTheWayToSharedMemory) {
    check_accepted({.shape = {1, 1, 1, 20, 150, 96, 40},
                    .types = {.q = OA_F16, .k = OA_Q4_0, .v = OA_F8_E4M3},
                    .settings = "native_narrowing=1"});
}

TEST_P(MatrixKernel, ValuesByDimension) {
    check_accepted(varied("tile_kv=16,v_by_dim=1,transposed=1,compact=0,lazy=2"));
    check_accepted(varied("tile_q=16,tile_kv=32,v_splits=2,v_by_dim=1,transposed=0,compact=1"));
}

TEST_P(MatrixKernel, ConvertsAndPadsWhileLoading) {
    check_accepted(
        {.shape = {1, 2, 1, 70, 150, 5, 19},
         .types = {.q = OA_BF16, .k = OA_F32, .v = OA_BF16, .out = OA_F32, .compute = OA_F16},
         .causal = true});
    check_accepted({.shape = {1, 1, 1, 70, 150, 32},
                    .q_layout = {.shift = 2},
                    .k_layout = {.row_gap = 2},
                    .v_layout = {.shift = 6},
                    .out_layout = {.shift = 2}});
}

TEST_P(MatrixKernel, StagesWideQueriesInChunks) {
    check_accepted({.shape = {1, 1, 1, 40, 70, 136, 16}});
}

TEST_P(MatrixKernel, KeepsSomeOfTheQueriesInSharedMemory) {
    check_accepted({.shape = {1, 1, 1, 70, 150, 120, 16},
                    .scale = -0.2F,
                    .settings = "shared_q=48,tile_kv=16,transposed=0,lazy=1"});
}

TEST_P(MatrixKernel, NarrowsByHandOrNatively) {
    for (const char *settings : {"native_narrowing=0", "native_narrowing=1"}) {
        check_accepted({.shape = {1, 1, 1, 70, 150, 64}, .settings = settings});
    }
}

TEST_P(MatrixKernel, SmallestMaskBlocks) {
    check_accepted(
        {.shape = {1, 1, 1, 70, 150, 32}, .mask = with_blocks(patchwork(2, 16), 16, 16)});
}

TEST_P(MatrixKernel, DeclinesByName) {
    const auto expect_refusal = [&](const Problem &problem, const std::string &part) {
        const std::string reason = refusal(problem);
        EXPECT_NE(reason.find(part), std::string::npos) << reason;
    };
    expect_refusal(varied("", OA_F32), "compute_dtype is f32");
    expect_refusal(varied("tile_kv=48"), "tile_kv is 48");
    expect_refusal(varied("tile_q=256"), "tile_q is 256");  // larger than the mask's blocks
    expect_refusal(varied("transposed=2"), "transposed is 2; it must be 0 or 1");
    expect_refusal(varied("matrix_m=0"), "0x");
    expect_refusal(varied("prefetch=4"), "prefetch is 4; it must be 0, 1 or 2");
    expect_refusal(varied("prefetch=2,transposed=1"), "prefetch is 2, which needs");
    expect_refusal(varied("lazy=2,transposed=0"), "lazy is 2, which needs");
    expect_refusal(varied("tile_kv=16,key_splits=4"), "key_splits is 4");
    expect_refusal(varied("shared_q=24"), "shared_q is 24; it must be 0, 1 or a multiple of 16");
    expect_refusal(varied("v_splits=0"), "v_splits is 0");
    expect_refusal({.shape = {1, 1, 1, 1, 1, 256}, .settings = "tile_kv=256"}, "shared memory");
}

}  // namespace
}  // namespace oa_test
