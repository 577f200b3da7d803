// Forward attention for sm_90a: one resident block a multiprocessor, in which a producer warp feeds
// one to three consumer warpgroups.
#include "hopper_consumer.cuh"
#include "hopper_producer.cuh"
#include "item_counter.cuh"

// The producer's warpgroup gives up registers to the consumers. A lone consumer has enough.
constexpr bool PRODUCER_IS_BUSY = MASKED || PAGED || OA_PACKED;
constexpr int PRODUCER_REGISTERS = CONSUMERS == 3 ? 32 : PRODUCER_IS_BUSY ? 40 : 24;
constexpr int CONSUMER_REGISTERS = CONSUMERS == 3 ? 160 : PRODUCER_IS_BUSY ? 232 : 240;

extern "C" __global__ __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1) void omniattn_hopper(
    const __grid_constant__ Arguments args, const __grid_constant__ TensorMaps maps) {
    extern __shared__ __align__(1024) char shared[];
    Pipeline &pipeline = *reinterpret_cast<Pipeline *>(shared);
    if (is_listed(args)) {
        await_earlier_work();
    }
    if (is_surplus_block(args)) {
        return;
    }
    if (threadIdx.x == 0) {
        prefetch_map(maps.q);
        prefetch_map(maps.k);
        prefetch_map(maps.v);
        if constexpr (STAGES_OUTPUT) {
            prefetch_map(maps.out);
        }
        pipeline.query_ring.init(CONSUMER_WARPS);
        pipeline.key_ring.init(CONSUMER_WARPS);
        pipeline.value_ring.init(CONSUMER_WARPS);
        pipeline.tail_arrived.init(1);
        fence_async_proxy();
    }
    __syncthreads();

    // The shuffle lets the compiler keep what follows from it in uniform registers.
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
    const int warpgroup = warp / (WARPGROUP / WARP);
    if (warpgroup == 0) {
        if constexpr (CONSUMERS > 1) {
            shrink_registers<PRODUCER_REGISTERS>();
        }
        if (warp == 0) {
            Producer(pipeline, args, maps).run();
        }
    } else {
        if constexpr (CONSUMERS > 1) {
            grow_registers<CONSUMER_REGISTERS>();
        }
        await_earlier_work();
        Consumer(pipeline, args, maps.out, warp - WARPGROUP / WARP).run();
    }
}
