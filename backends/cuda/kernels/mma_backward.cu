// Either backward kernel by mma.sync, for sm_80 and later: a block for each item.
#include "mma_backward_roles.cuh"

extern "C" __global__ __launch_bounds__(THREADS, 1) void omniattn_mma_backward(
    const __grid_constant__ Arguments args) {
    extern __shared__ __align__(128) char memory[];
    __builtin_assume(threadIdx.x < THREADS);
    await_earlier_work();
    if (is_surplus_block(args)) {
        return;
    }
    Shared &shared = *reinterpret_cast<Shared *>(memory);
    if constexpr (!PAIRED) {
        Role<true, true>(shared, args).run();
    } else if (__any_sync(ALL_LANES, threadIdx.x < ROLE_THREADS)) {
        Role<true, false>(shared, args).run();
    } else {
        Role<false, true>(shared, args).run();
    }
}
