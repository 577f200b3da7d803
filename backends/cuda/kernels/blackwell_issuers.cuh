// The two warps that start products. Each has its own, so that a tile's scores never queue behind a
// wait for weights.
#pragma once

#include "blackwell_pipeline.cuh"

constexpr int PRODUCT_DEPTH = 16;
constexpr bool IS_BF16 = OA_COMPUTE_DTYPE == BF16;

// The shuffle lets the compiler keep descriptors in uniform registers, where products take them.
template <typename Tile>
DEVICE u64 descriptor_of(const Tile &tile, Major major) {
    const u32 address = __shfl_sync(ALL_LANES, shared_address(&tile), 0);
    return operand_descriptor(address, major, Tile::PANEL_BYTES);
}

// Of Q or K, whose tiles have one shape.
DEVICE u64 from_dim(u64 descriptor, int dim) {
    return advanced(descriptor,
                    dim / PANEL_COLUMNS * KeyPanels::PANEL_BYTES + dim % PANEL_COLUMNS * 2);
}

DEVICE void issue_scores(Pipeline &pipeline, const Arguments &args, Columns columns) {
    constexpr u32 PRODUCT = product_descriptor(IS_BF16, TILE_Q, TILE_KV, Major::K);
    u32 query_parities[Q_TILES] = {};
    u32 read_parities[Q_TILES] = {1, 1};  // the buffers start empty
    NO_UNROLL for (Cursor<STEP_SLOTS> step; pipeline.await_step(step); step.count++) {
        const Cursor<STAGES> stage = {step.count};
        pipeline.key_ring.await_filled(stage);
        UNROLL for (int tile = 0; tile < Q_TILES; tile++) {
            const u32 flags = pipeline.flags(step, tile);
            if (!(flags & TAKES_KEYS)) {
                continue;
            }
            Ring<1> &query_ring = pipeline.query_rings[tile];
            if (flags & STARTS_ROWS) {
                await_next(query_ring.filled[0], query_parities[tile]);
            }
            const int buffer = Columns::score_buffer(tile);
            await_next(pipeline.scores_read[buffer], read_parities[buffer]);
            fence_after_wait();
            const u64 queries = descriptor_of(pipeline.queries[tile], Major::K);
            const u64 keys = descriptor_of(pipeline.keys[stage.slot()], Major::K);
            UNROLL for (int dim = 0; dim < QK_DIM; dim += PRODUCT_DEPTH) {
                multiply_shared(columns.scores(tile), from_dim(queries, dim), from_dim(keys, dim),
                                PRODUCT, dim != 0);
            }
            commit(pipeline.scores_ready[tile]);
            if ((flags & ENDS_ROWS) && !softmax_loads_queries(args)) {
                commit(query_ring.released[0]);
            }
        }
        commit(pipeline.key_ring.released[stage.slot()]);
        pipeline.release_step(step);
    }
    pipeline.leave();
}

DEVICE void issue_outputs(Pipeline &pipeline, Columns columns) {
    constexpr u32 PRODUCT = product_descriptor(IS_BF16, TILE_Q, V_DIM, Major::MN);
    u32 weight_parities[Q_TILES] = {};
    NO_UNROLL for (Cursor<STEP_SLOTS> step; pipeline.await_step(step); step.count++) {
        const Cursor<STAGES> stage = {step.count};
        pipeline.value_ring.await_filled(stage);
        UNROLL for (int tile = 0; tile < Q_TILES; tile++) {
            const u32 flags = pipeline.flags(step, tile);
            if (!(flags & TAKES_KEYS)) {
                continue;
            }
            await_next(pipeline.weights_ready[tile], weight_parities[tile]);
            fence_after_wait();
            const u64 values = descriptor_of(pipeline.values[stage.slot()], Major::MN);
            UNROLL for (int key = 0; key < TILE_KV; key += PRODUCT_DEPTH) {
                multiply_pairs(columns.output(tile), columns.weights(tile) + key / 2,
                               advanced(values, key * PANEL_ROW_BYTES), PRODUCT,
                               key != 0 || !(flags & STARTS_ROWS));
            }
            commit(pipeline.output_ready[tile]);
        }
        commit(pipeline.value_ring.released[stage.slot()]);
        pipeline.release_step(step);
    }
    pipeline.leave();
}
