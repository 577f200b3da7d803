// Forward attention for sm_100a: one resident block a multiprocessor. Its first warpgroup loads and
// starts products, and each of the other two computes the softmax of one Q tile.

// Tensor memory is divided for these. The host's tile_q is an item's two Q tiles, and the shared
// includes see one at a time.
#undef OA_TILE_Q
#undef OA_TILE_KV
#define OA_TILE_Q 128
#define OA_TILE_KV 128

#include "blackwell_issuers.cuh"
#include "blackwell_loader.cuh"
#include "blackwell_softmax.cuh"

// Together, the 3 * 168 that the block starts with.
constexpr int FEEDER_REGISTERS = 56;
constexpr int SOFTMAX_REGISTERS = 224;

enum FeederWarps { LOADER, SCORE_ISSUER, OUTPUT_ISSUER };

extern "C" __global__ __launch_bounds__((1 + Q_TILES) * WARPGROUP, 1) void omniattn_blackwell(
    const __grid_constant__ Arguments args, const __grid_constant__ OperandMaps maps) {
    extern __shared__ __align__(1024) char shared[];
    Pipeline &pipeline = *reinterpret_cast<Pipeline *>(shared);
    if (is_surplus_block(args)) {
        return;
    }
    // The shuffle lets the compiler keep what follows from it in uniform registers.
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
    if (warp == LOADER) {
        pipeline.start(args);
        fence_before_arrival();
    }
    __syncthreads();
    fence_after_wait();
    const Columns columns = {__shfl_sync(ALL_LANES, pipeline.columns.first, 0)};

    if (warp >= TILE_WARPS) {
        set_registers<SOFTMAX_REGISTERS, true>();
        SoftmaxWarp(pipeline, args, columns, warp / TILE_WARPS - 1, warp % TILE_WARPS).run();
        return;
    }
    set_registers<FEEDER_REGISTERS, false>();
    if (warp == LOADER) {
        Loader(pipeline, args, maps).run();
        await(pipeline.finished, 0);
        fence_after_wait();
        release_columns(columns.first, Columns::ALL);
    } else if (warp == SCORE_ISSUER) {
        issue_scores(pipeline, args, columns);
    } else if (warp == OUTPUT_ISSUER) {
        issue_outputs(pipeline, columns);
    }
}
