// The mma kernel's choice of tiles, and the ways of dividing an item that its defaults leave out.
extern "C" {
#include "../backends/cuda/kernel.h"
}

#include "support/backward.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

constexpr uint32_t sm_120_shared_bytes = 99 << 10;

// The refusal, or nothing.
std::string refusal_on_sm_120(const oa_structure &structure, int32_t heads) {
    oa_device device{};
    device.shared_bytes = sm_120_shared_bytes;
    const oa_problem problem{.structure = structure, .q_heads = heads, .kv_heads = 1};
    oa_settings settings;
    std::ranges::fill(settings.value, OA_UNSET);
    oa_error reason{};
    const oa_status status = oa_cuda_mma.base.configure(&device, &problem, &settings, &reason);
    return status == OA_OK ? "" : reason.message;
}

TEST(MmaSettings, EveryCacheAndHeadSizeFits99Kilobytes) {
    for (const oa_dtype cache : {OA_F16, OA_F8_E4M3, OA_Q8_0, OA_Q4_0}) {
        for (int32_t dim = 32; dim <= OA_MAX_HEAD_DIM; dim += 32) {
            for (const int32_t decode : {0, 1}) {
                for (const int32_t block : {0, 16, 128}) {
                    const oa_structure structure{.k_dtype = cache,
                                                 .v_dtype = cache,
                                                 .compute_dtype = OA_F16,
                                                 .qk_dim = dim,
                                                 .v_dim = dim,
                                                 .alignment = 16,
                                                 .mask_block_q = block,
                                                 .mask_block_kv = block,
                                                 .decode = decode};
                    EXPECT_EQ(refusal_on_sm_120(structure, 4) + refusal_on_sm_120(structure, 128),
                              "")
                        << oa_dtype_name(cache) << ", dim " << dim << ", decode " << decode
                        << ", block " << block;
                }
            }
        }
    }
}

std::vector<Kernel> both_passes() {
    std::vector<Kernel> kernels = kernels_named("mma");
    for (const Kernel &prefill : kernels_named("mma")) {
        kernels.push_back({prefill.device, prefill.name, true});
    }
    return kernels;
}

class Mma : public KernelTest {
protected:
    void check_causal(Problem problem) {
        problem.shape = {
            2, 6, 2, kernel.decode ? 3 : 140, 300, problem.shape.dim, problem.shape.v_dim};
        problem.causal = true;
        problem.kv_lens = {300, 37};
        EXPECT_TRUE(check(problem).has_value()) << "declined: " << context(problem);
    }
};
OA_INSTANTIATE(Mma, both_passes());

TEST_P(Mma, WarpsDivideRowsColumnsAndKeysAtOnce) {
    check_causal({.shape = {.dim = 72, .v_dim = 104},
                  .settings = "tile_q=32,tile_kv=48,warp_rows=16,column_warps=2,teams=2,stages=2"});
}

TEST_P(Mma, TeamsOfOneWarpWithTwoBands) {
    check_causal({.shape = {.dim = 128, .v_dim = 32},
                  .types = cache_of(OA_Q4_0, OA_Q8_0),
                  .settings = "tile_q=32,tile_kv=32,warp_rows=32,teams=3,blocks=1"});
}

TEST_P(Mma, RowsOfBytesThatEndInsideACopy) {
    check_causal({.shape = {.dim = 72, .v_dim = 24},
                  .types = cache_of(OA_F8_E4M3, OA_F8_E4M3),
                  .k_layout = {.row_gap = 8},
                  .v_layout = {.row_gap = 8},
                  .separate_buffers = true});
}

TEST_P(Mma, WithTheSharedMemoryOfSm120) {
    kernel.device.max_shared_bytes = sm_120_shared_bytes;
    check_causal({.shape = {.dim = 128}, .types = cache_of(OA_Q8_0, OA_Q8_0)});
    check_causal({.shape = {.dim = 576, .v_dim = 512}});
}

class MmaBackward : public BackwardTest {
protected:
    // Both kernels get the settings. Five heads share each tile of keys, and both walks pass the
    // end of a batch of steps.
    void check_settings(int resident, int streamed, const std::string &others, Problem problem) {
        std::ostringstream text;
        text << "dq.tile_q=" << resident << ",dq.tile_kv=" << streamed
             << ",dkv.tile_kv=" << resident << ",dkv.tile_q=" << streamed;
        std::istringstream list(others);
        for (std::string setting; list >> setting;) {
            text << ",dq." << setting << ",dkv." << setting;
        }
        problem.settings = text.str();
        problem.shape = {2, 5, 1, 330, 1700, problem.shape.dim, problem.shape.v_dim};
        problem.causal = true;
        problem.kv_lens = {1700, 37};
        EXPECT_TRUE(check_backward(problem).has_value()) << "declined: " << context(problem);
    }
};
OA_INSTANTIATE(MmaBackward, kernels_named("mma"));

TEST_P(MmaBackward, LoneWarps) {
    check_settings(48, 48, "pairing=0 warp_tokens=16 strip=16 stages=2 parked_columns=32",
                   {.shape = {.dim = 72, .v_dim = 24}, .scale = -0.1F});
}

TEST_P(MmaBackward, PairsByTensor) {
    check_settings(96, 32, "pairing=1 warp_tokens=32 strip=16 stages=3",
                   {.shape = {.dim = 40, .v_dim = 104}, .types = {OA_BF16}});
}

TEST_P(MmaBackward, PairsByTensorWithWorkOnScores) {
    check_settings(32, 16, "pairing=1 warp_tokens=16 strip=16 stages=6",
                   {.shape = {.dim = 64}, .softcap = 3.0F, .mask = patchwork(1, 32)});
}

TEST_P(MmaBackward, PairsByPhase) {
    check_settings(32, 32, "pairing=2 warp_tokens=16 strip=16 stages=3",
                   {.shape = {.dim = 104, .v_dim = 40}, .mask = patchwork(2, 32)});
}

}  // namespace
}  // namespace oa_test
