// Either backward kernel for sm_90a: one resident block a multiprocessor, in which a producer feeds
// one to three consumer warpgroups.
#include "hopper_backward_consumer.cuh"
#include "hopper_backward_producer.cuh"

// The producer's warpgroup gives up registers to the consumers. A lone consumer has enough.
constexpr int PRODUCER_REGISTERS = CONSUMERS == 3 ? 32 : OA_PRODUCER_REGISTERS;
constexpr int CONSUMER_REGISTERS = CONSUMERS == 3 ? 160 : PRODUCER_REGISTERS > 24 ? 232 : 240;

extern "C" __global__ __launch_bounds__(
    (CONSUMERS + 1) * WARPGROUP,
    1) void omniattn_hopper_backward(const __grid_constant__ Arguments args,
                                     const __grid_constant__ TensorMaps maps) {
    extern __shared__ __align__(1024) char shared[];
    Pipeline &pipeline = *reinterpret_cast<Pipeline *>(shared);
    if (is_surplus_block(args)) {
        return;
    }
    if (threadIdx.x == 0) {
        pipeline.init();
        fence_async_proxy();
    }
    __syncthreads();

    // The shuffle lets the compiler keep what follows from it in uniform registers.
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
    const int consumer = warp / (WARPGROUP / WARP) - 1;
    if (consumer < 0) {
        if constexpr (CONSUMERS > 1) {
            shrink_registers<PRODUCER_REGISTERS>();
        }
        if (CONVERTS || warp == 0) {
            Producer(pipeline, args, maps, !CONVERTS || warp == 0).run();
        } else if (warp <= CONSUMERS) {  // the host does not combine SUMS_DQ with CONVERTS
            run_adder(pipeline, args, warp - 1);
        } else if (SUMS_IN_ORDER) {
            run_publisher(pipeline.order, args);
        }
    } else {
        if constexpr (CONSUMERS > 1) {
            grow_registers<CONSUMER_REGISTERS>();
        }
        if constexpr (SLICE_CONSUMERS == 1) {
            Consumer<true, OWNS_KEYS>(pipeline, args, consumer).run();
        } else if (consumer % 2 == 0) {
            Consumer<true, false>(pipeline, args, consumer).run();
        } else {
            Consumer<false, true>(pipeline, args, consumer).run();
        }
    }
}
