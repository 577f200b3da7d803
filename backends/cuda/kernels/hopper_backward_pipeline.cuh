// The shared memory through which backward's producer feeds its consumers.
//
// An item's resident tokens are cut into slices of 64, each with its own barriers, so a consumer
// starts its next item without waiting for the others to finish theirs.
#pragma once

#include "backward_fragments.cuh"
#include "hopper_rings.cuh"

constexpr int SLICES = RESIDENT_TOKENS / CONSUMER_ROWS;
// Where dk and dv together would fill the registers, each has its own consumer.
constexpr int SLICE_CONSUMERS = OA_SPLIT_RESULTS ? 2 : 1;
constexpr int CONSUMERS = SLICES * SLICE_CONSUMERS;  // warpgroups
constexpr int STAGES = OA_STAGES;
constexpr int WEIGHED_STAGES = OA_WEIGHED_STAGES;

// A bulk copy cannot convert, so then the producer's whole warpgroup loads the tensor.
template <typename Tensor>
constexpr bool IS_CONVERTED = Tensor::DTYPE != OA_COMPUTE_DTYPE;
constexpr bool CONVERTS = IS_CONVERTED<Queries> || IS_CONVERTED<OutputGradients>;

// Barrier 0 is __syncthreads.
enum NamedBarriers { PRODUCER_BARRIER = 1, TURN_BARRIERS };

enum StepFlags : u32 { ENDS_ITEM = 1, HIDES_KEYS = 2, IS_EMPTY = 4, ENDS_STREAM = 8 };

struct __align__(16) Step {
    u32 flags;
    TilePair pair;
};

// A step is written before its stage is free, and read until the next one's is released.
constexpr int STEP_SLOTS = 8;
static_assert(STEP_SLOTS >= STAGES + 2, "a step outlives its stage by two");

struct Slice {
    Panels<CONSUMER_ROWS, QK_DIM> scored;
    Panels<CONSUMER_ROWS, V_DIM> weighed;
};

struct SliceBarriers {
    RingBarriers<1> ring;  // its `filled` is the scored tensor's
    Barrier weighed_filled;
};

// With SUMS_DQ: the scores' gradients on their way into dq's product, and that on its way out.
// The product is transposed, as K's columns by the tile's rows, so the tile may have any height.
// Each of two consumers makes one panel of columns, or if there is only one, half of the rows.
constexpr bool DIVIDES_ROWS = QK_DIM <= PANEL_COLUMNS;
constexpr int SUMMED_ROWS = DIVIDES_ROWS ? TILE_Q / 2 : TILE_Q;
constexpr int STRIP_COLUMNS = 16;  // of a warp
constexpr int SUM_BLOCK_ROWS = 8;
constexpr int SUM_BLOCK_BYTES = SUM_BLOCK_ROWS * STRIP_COLUMNS * sizeof(f32);
constexpr int SUM_BLOCKS = SUMMED_ROWS / SUM_BLOCK_ROWS;
constexpr int GRADIENT_STAGES = 2;
static_assert(!SUMS_DQ || STEP_SLOTS >= STAGES + 3, "the adders read a step last");

// With SUMS_IN_ORDER: how far both adders are, on its way to the warp that publishes it.
struct Report {
    u32 item;
    u32 position;
};
constexpr int REPORT_SLOTS = 4;

struct OrderState {
    u32 items[STEP_SLOTS];  // of the steps that start one
    Report reports[REPORT_SLOTS];
    RingBarriers<REPORT_SLOTS> ring;
};

struct Pipeline {
    Slice slices[SLICES];
    Panels<STREAMED_TOKENS, QK_DIM> scored[STAGES];
    Panels<STREAMED_TOKENS, V_DIM> weighed[WEIGHED_STAGES];
#if OA_SUMS_DQ
    Panels<TILE_Q, TILE_KV> gradients[GRADIENT_STAGES];
    char sums[CONSUMERS][WARPGROUP / WARP][SUM_BLOCKS][SUM_BLOCK_BYTES];
#endif
    StreamedTerms terms[STAGES];  // these two are published with the scored tile
    Step steps[STEP_SLOTS];
    SliceBarriers slice_barriers[SLICES];
    RingBarriers<STAGES> scored_ring;
    RingBarriers<WEIGHED_STAGES> weighed_ring;
#if OA_SUMS_DQ
    RingBarriers<GRADIENT_STAGES> gradient_ring;
    RingBarriers<1> sum_rings[CONSUMERS];
#endif
    Barrier tail_arrived;
    u32 drawn_item;
    OrderState order;

    DEVICE void init() {
        constexpr int WARPS = WARPGROUP / WARP;
        for (int slice = 0; slice < SLICES; slice++) {
            slice_barriers[slice].ring.init((SUMS_DQ ? CONSUMERS : SLICE_CONSUMERS) * WARPS);
            slice_barriers[slice].weighed_filled.init(1);
        }
        scored_ring.init(CONSUMERS * WARPS);
        weighed_ring.init(CONSUMERS * WARPS);
#if OA_SUMS_DQ
        gradient_ring.init(CONSUMERS * WARPS, CONSUMERS * WARPS);
        for (RingBarriers<1> &ring : sum_rings) {
            ring.init(1, WARPS);
        }
#endif
        tail_arrived.init(1);
        if constexpr (SUMS_IN_ORDER) {
            order.ring.init(1, CONSUMERS);
        }
    }

    DEVICE Step &step(u32 count) { return steps[count % STEP_SLOTS]; }
};
static_assert(sizeof(Pipeline) <= OA_SHARED_BYTES, "the host sizes shared memory");
