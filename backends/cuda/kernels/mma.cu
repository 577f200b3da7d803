// Forward attention by mma.sync, for sm_80 and later: a block for each item, whose warps all copy,
// convert and multiply.
#include "mma_convert.cuh"
#include "mma_loader.cuh"
#include "mma_warp.cuh"

template <typename Tensor, int COLUMNS, Route ROUTE>
DEVICE void convert_stage(Buffers<Tensor, COLUMNS, ROUTE> &buffers, u32 stage,
                          const Arguments &args) {
    if constexpr (ROUTE == Route::CONVERTED) {
        convert_tile(buffers.converted, buffers.stages[stage], args);
    }
}

DEVICE void convert_stages(Cached &cached, u32 stage, const Arguments &args) {
    convert_stage(cached.keys, stage, args);
    if (!values_are_keys(args)) {
        convert_stage(cached.values, stage, args);
    }
    if constexpr (KEY_ROUTE == Route::CONVERTED || VALUE_ROUTE == Route::CONVERTED) {
        team_barrier();
    }
}

DEVICE const ValueBuffers::Operand &values_of(const Cached &cached, u32 stage,
                                              const Arguments &args) {
    // Where values may be keys, their tiles are of one type.
    return values_are_keys(args)
               ? reinterpret_cast<const ValueBuffers::Operand &>(cached.keys.operand(stage))
               : cached.values.operand(stage);
}

// Leaves the whole item's sums with the first team, which adds the others in a fixed order.
DEVICE void join_teams(Shared &shared, Warp &warp) {
    if constexpr (TEAMS > 1) {
        if (team_index() != 0) {
            team_barrier();  // the handover takes the place of the last tiles
            warp.hand_over(shared.teams[team_index()].handover);
        }
        __syncthreads();
        if (team_index() == 0) {
            NO_UNROLL for (int team = 1; team < TEAMS; team++) {
                warp.absorb(shared.teams[team].handover);
            }
        }
    }
}

extern "C" __global__ __launch_bounds__(THREADS, OA_BLOCKS) void omniattn_mma(
    const __grid_constant__ Arguments args) {
    extern __shared__ __align__(128) char memory[];
    __builtin_assume(threadIdx.x < THREADS);
    if (items_read_memory(args)) {
        await_earlier_work();
    }
    if (is_surplus_block(args)) {
        return;
    }
    Shared &shared = *reinterpret_cast<Shared *>(memory);
    Team &team = shared.teams[team_index()];
    const WorkItem &item = shared.item;
    if (threadIdx.x == 0) {
        shared.item = work_item(args, args.first_item + blockIdx.x);
        shared.kv_head = item.rows.kv_head(args);
        shared.keys_end = known_end<Keys>(args, item.rows);
        shared.values_end = known_end<Values>(args, item.rows);
    }
    __syncthreads();
    await_earlier_work();
    Loader loader(shared, args);
    NO_UNROLL for (int stage = 0; stage < STAGES - 1; stage++) { loader.start_tile(); }
    load_queries(shared.queries, args, item.rows);
    __syncthreads();

    Warp warp(shared.queries, args, item.rows);
    NO_UNROLL for (u32 tile = 0; tile < loader.started(); tile++) {
        const u32 stage = tile % STAGES;
        copies_wait<STAGES - 2>();
        team_barrier();  // this tile has arrived, and the one before is no longer in use
        loader.start_tile();
        convert_stages(team.cached, stage, args);
        if (warp.has_rows()) {
            warp.attend(team.steps[tile % STEP_SLOTS], team.cached.keys.operand(stage),
                        values_of(team.cached, stage, args));
        }
    }
    join_teams(shared, warp);
    if (team_index() == 0) {
        warp.store();
    }
}
