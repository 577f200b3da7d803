// The shared and tensor memory through which the warps hand work on.
//
// A block sees all its work as one stream of steps. A step is a key tile, for one or both of the
// item's two Q tiles. Each warp waits only for work of its own step or an earlier one.
#pragma once

#include "key_tiles.cuh"
#include "tcgen05.cuh"
#include "tcgen05_descriptors.cuh"

constexpr int Q_TILES = 2;
constexpr int TILE_WARPS = WARPGROUP / WARP;            // the softmax warps of a Q tile
constexpr int STEP_READERS = 2 + Q_TILES * TILE_WARPS;  // those and the issuers
constexpr int STAGES = OA_STAGES;
constexpr int STEP_SLOTS = 8;

using QueryPanels = Panels<TILE_Q, QK_DIM>;
using KeyPanels = Panels<TILE_KV, QK_DIM>;
using ValuePanels = Panels<TILE_KV, V_DIM>;

// Tensor memory has a lane for each row of a Q tile. Weights never overwrite scores, since the
// manual orders two products only if they have the same accumulator. Where that leaves room for
// only one tile of scores, the Q tiles take turns in it: a softmax starts by emptying it.
struct Columns {
    static constexpr int ALL = 512;
    static constexpr int WEIGHTS = TILE_KV / 2;
    static constexpr int SCORE_BUFFERS = (ALL - Q_TILES * (V_DIM + WEIGHTS)) / TILE_KV;
    static_assert(SCORE_BUFFERS == 1 || SCORE_BUFFERS == Q_TILES, "a tile keeps to one buffer");

    u32 first;

    DEVICE static int score_buffer(int tile) { return tile % SCORE_BUFFERS; }

    DEVICE u32 output(int tile) const { return first + tile * V_DIM; }
    DEVICE u32 weights(int tile) const { return output(Q_TILES) + tile * WEIGHTS; }
    DEVICE u32 scores(int tile) const { return weights(Q_TILES) + score_buffer(tile) * TILE_KV; }
};

enum TurnFlags : u32 {
    TAKES_KEYS = 1,
    STARTS_ROWS = 2,
    ENDS_ROWS = 4,
    HIDES_KEYS = 8,
    ENDS_STREAM = 16
};

// What one Q tile does in a step.
struct Turn {
    u32 flags;
    Rows rows;
    KeyTile keys;
};

template <int SLOTS>
struct Ring {
    Barrier filled[SLOTS];
    Barrier released[SLOTS];

    DEVICE void start(int fillers, int readers) {
        for (int slot = 0; slot < SLOTS; slot++) {
            start_barrier(filled[slot], fillers);
            start_barrier(released[slot], readers);
        }
    }

    DEVICE void await_empty(Cursor<SLOTS> at) { await(released[at.slot()], at.parity() ^ 1); }
    DEVICE void await_filled(Cursor<SLOTS> at) { await(filled[at.slot()], at.parity()); }

    // Until all that was filled before `end` has been released.
    DEVICE void drain(Cursor<SLOTS> end) {
        NO_UNROLL for (int slot = 0; slot < SLOTS; slot++, end.count++) { await_empty(end); }
    }
};

// A bulk copy can neither convert Q nor give it the scale's sign.
DEVICE bool softmax_loads_queries(const Arguments &args) {
    return OA_Q_DTYPE != OA_COMPUTE_DTYPE || args.scale <= 0;
}

struct Pipeline {
    QueryPanels queries[Q_TILES];
    KeyPanels keys[STAGES];
    ValuePanels values[STAGES];
    Turn steps[STEP_SLOTS][Q_TILES];
    Ring<STEP_SLOTS> step_ring;
    Ring<1> query_rings[Q_TILES];
    Ring<STAGES> key_ring;
    Ring<STAGES> value_ring;
    Barrier tail_arrived;
    Barrier scores_ready[Q_TILES];
    Barrier scores_read[Columns::SCORE_BUFFERS];
    Barrier weights_ready[Q_TILES];  // and the output is rescaled, or has been read
    Barrier output_ready[Q_TILES];   // and the weights have been read
    Barrier finished;
    Columns columns;

    // One warp calls it.
    DEVICE void start(const Arguments &args) {
        allocate_columns(columns.first, Columns::ALL);
        step_ring.start(1, STEP_READERS);
        key_ring.start(1, 1);
        value_ring.start(1, 1);
        start_barrier(tail_arrived, 1);
        for (int tile = 0; tile < Q_TILES; tile++) {
            query_rings[tile].start(softmax_loads_queries(args) ? TILE_WARPS : 1, 1);
            start_barrier(scores_ready[tile], 1);
            start_barrier(weights_ready[tile], TILE_WARPS);
            start_barrier(output_ready[tile], 1);
        }
        for (Barrier &barrier : scores_read) {
            start_barrier(barrier, TILE_WARPS);
        }
        start_barrier(finished, STEP_READERS);
        fence_operands();  // copies arrive on the barriers
    }

    // The shuffle tells the compiler that branches on the flags do not diverge.
    DEVICE u32 flags(Cursor<STEP_SLOTS> at, int tile) const {
        return __shfl_sync(ALL_LANES, steps[at.slot()][tile].flags, 0);
    }

    // False at the end of the stream.
    DEVICE bool await_step(Cursor<STEP_SLOTS> at) {
        step_ring.await_filled(at);
        return flags(at, 0) != ENDS_STREAM;
    }

    DEVICE void release_step(Cursor<STEP_SLOTS> at) { arrive(step_ring.released[at.slot()]); }

    // A reader of steps calls it last, so that tensor memory can be released.
    DEVICE void leave() {
        fence_before_arrival();
        arrive(finished);
    }
};
static_assert(sizeof(Pipeline) <= OA_SHARED_BYTES, "the host sizes shared memory");

// For a warp that waits for every phase of a barrier.
DEVICE void await_next(Barrier &barrier, u32 &parity) {
    await(barrier, parity);
    parity ^= 1;
}
