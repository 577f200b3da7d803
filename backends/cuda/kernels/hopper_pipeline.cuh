// The shared memory through which the producer feeds the consumers.
//
// A block sees all its work as one stream of key tiles, so the products of one item's first tile
// overlap those of the previous item's last. Consumers learn what a tile is from its Step.
#pragma once

#include "hopper_rings.cuh"
#include "key_tiles.cuh"

constexpr int CONSUMERS = TILE_Q / CONSUMER_ROWS;  // warpgroups
constexpr int CONSUMER_WARPS = CONSUMERS * WARPGROUP / WARP;
constexpr int STAGES = OA_STAGES;
constexpr int Q_STAGES = OA_Q_STAGES;
constexpr bool STAGES_OUTPUT = OA_OUT_STAGES != 0;

struct TensorMaps {
    TensorMap q;
    TensorMap k;
    TensorMap v;
    TensorMap out;  // with STAGES_OUTPUT
};

using QueryPanels = Panels<TILE_Q, QK_DIM>;
using KeyPanels = Panels<TILE_KV, QK_DIM>;
using ValuePanels = Panels<TILE_KV, V_DIM>;
using OutputPanels = Panels<TILE_Q, V_DIM>;

enum StepFlags : u32 { STARTS_ITEM = 1, HIDES_KEYS = 2, ENDS_STREAM = 4 };

struct __align__(16) Step {
    u32 flags;
    Rows rows;
    KeyTile tile;
};

// Consumers read a step until the one after it is done, long after they have released its keys.
constexpr int STEP_SLOTS = 8;
static_assert(STEP_SLOTS >= STAGES + 2, "a step outlives its stage by two");

struct Pipeline {
    QueryPanels queries[Q_STAGES];
    KeyPanels keys[STAGES];
    ValuePanels values[STAGES];
    char outputs[STAGES_OUTPUT ? sizeof(OutputPanels) : 1];
    Step steps[STEP_SLOTS];  // published with the keys
    RingBarriers<Q_STAGES> query_ring;
    RingBarriers<STAGES> key_ring;
    RingBarriers<STAGES> value_ring;
    Barrier tail_arrived;

    DEVICE Step &step(Cursor<STAGES> at) { return steps[at.count % STEP_SLOTS]; }
};
static_assert(sizeof(Pipeline) <= OA_SHARED_BYTES, "the host sizes shared memory");

// A bulk copy can neither convert Q nor give it the scale's sign.
DEVICE bool consumers_load_queries(const Arguments &args) {
    return OA_Q_DTYPE != OA_COMPUTE_DTYPE || args.scale <= 0;
}
