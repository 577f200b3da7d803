// How mma's warps divide an item, and their shared memory.
//
// A team of warps owns all the item's rows and output columns, and has its own stages and barrier.
// Several teams take the item's key tiles in turn, which gives a few rows enough warps.
#pragma once

#include "cache.cuh"
#include "fragments.cuh"
#include "mma_tile.cuh"

constexpr int STAGES = OA_STAGES;
constexpr int TEAMS = OA_TEAMS;
constexpr int BANDS = OA_WARP_ROWS / BAND_ROWS;
constexpr int ROW_WARPS = TILE_Q / OA_WARP_ROWS;
constexpr int COLUMN_WARPS = OA_COLUMN_WARPS;  // each repeats the scores, for a part of V's columns
constexpr int TEAM_THREADS = ROW_WARPS * COLUMN_WARPS * WARP;
constexpr int THREADS = TEAMS * TEAM_THREADS;

// Products run 16 deep and in pairs of 8 columns. A warp's columns start where the swizzle repeats.
constexpr int QK_PADDED = divide_up(QK_DIM, 16) * 16;
constexpr int COLUMN_STEP = COLUMN_WARPS > 1 ? 64 : 16;
constexpr int WARP_COLUMNS = divide_up(V_DIM, COLUMN_WARPS *COLUMN_STEP) * COLUMN_STEP;
constexpr int OUTPUTS = WARP_COLUMNS / 2;  // in each lane, for each band

// In latent attention V is the start of K's rows, and one copy can serve both.
constexpr bool VALUES_MAY_BE_KEYS =
    OA_K_DTYPE == OA_V_DTYPE && V_DIM > 256 && WARP_COLUMNS *COLUMN_WARPS <= QK_PADDED;
constexpr int V_PADDED = VALUES_MAY_BE_KEYS ? QK_PADDED : WARP_COLUMNS * COLUMN_WARPS;

DEVICE u32 team_index() { return TEAMS > 1 ? threadIdx.x / TEAM_THREADS : 0; }

// Two bands leave no registers to keep what follows from it.
DEVICE u32 thread_in_team() {
    return (BANDS > 1 ? thread_index_here() : threadIdx.x) % TEAM_THREADS;
}

DEVICE void team_barrier() {
    if constexpr (TEAM_THREADS == WARP) {
        __syncwarp();
    } else if constexpr (TEAMS == 1) {
        __syncthreads();
    } else {
        named_barrier_sync(1 + team_index(), TEAM_THREADS);
    }
}

// What a lane converts at a time.
template <int DTYPE>
constexpr int PIECE_ELEMENTS = HAS_BLOCKS<DTYPE> ? BLOCK_ELEMENTS : 16;

// Rows as they are in memory. A row of blocks may start anywhere in its first chunk.
template <typename Tensor>
struct __align__(128) RawTile {
    static constexpr int CHUNKS =
        divide_up(bytes_of<Tensor::DTYPE>(divide_up(Tensor::DIM, 16) * 16), CHUNK_BYTES) +
        HAS_BLOCKS<Tensor::DTYPE>;
    static constexpr int PITCH = (CHUNKS | 1) * CHUNK_BYTES;
    char bytes[TILE_KV][PITCH];
    union {
        u32 leads[TILE_KV];  // the bytes in front of each row of blocks
        f32 scales[TILE_KV];
    };

    DEVICE u32 address(u32 row, u32 chunk) const {
        return shared_address(bytes[row]) + chunk * CHUNK_BYTES;
    }
};

// How a tile gets from its stage to the products.
enum class Route { AS_COPIED, CONVERTED, CONVERTED_IN_REGISTERS };

// Copies land in `stages`, and products read `operand`.
template <typename Tensor, int COLUMNS, Route ROUTE>
struct Buffers {
    using Operand = Tile<TILE_KV, COLUMNS>;
    static constexpr int COPIED_CHUNKS = divide_up(Tensor::DIM, 16) * 2;
    Operand stages[STAGES];

    DEVICE const Operand &operand(u32 stage) const { return stages[stage]; }
};

template <typename Tensor, int COLUMNS>
struct Buffers<Tensor, COLUMNS, Route::CONVERTED> {
    using Operand = Tile<TILE_KV, COLUMNS>;
    static constexpr int COPIED_CHUNKS = RawTile<Tensor>::CHUNKS;
    RawTile<Tensor> stages[STAGES];
    Operand converted;

    DEVICE const Operand &operand(u32 /*stage*/) const { return converted; }
};

template <typename Tensor, int COLUMNS>
struct Buffers<Tensor, COLUMNS, Route::CONVERTED_IN_REGISTERS> {
    using Operand = RawTile<Tensor>;
    static constexpr int COPIED_CHUNKS = Operand::CHUNKS;
    Operand stages[STAGES];

    DEVICE const Operand &operand(u32 stage) const { return stages[stage]; }
};

// A lone warp shares its keys with no other. Each lane of a quad then converts every fourth piece
// of a key, which a product takes as it is if Q's columns are in the same order.
constexpr bool KEYS_STAY_IN_REGISTERS = IS_QUANTISED<OA_K_DTYPE> && TEAM_THREADS == WARP &&
                                        QK_DIM % (4 * PIECE_ELEMENTS<OA_K_DTYPE>) == 0 &&
                                        !VALUES_MAY_BE_KEYS;
constexpr Route KEY_ROUTE = OA_K_DTYPE == OA_COMPUTE_DTYPE ? Route::AS_COPIED
                            : KEYS_STAY_IN_REGISTERS       ? Route::CONVERTED_IN_REGISTERS
                                                           : Route::CONVERTED;
constexpr Route VALUE_ROUTE = OA_V_DTYPE == OA_COMPUTE_DTYPE ? Route::AS_COPIED : Route::CONVERTED;

using QueryTile = Tile<TILE_Q, QK_PADDED>;
using KeyBuffers = Buffers<Keys, QK_PADDED, KEY_ROUTE>;
using ValueBuffers = Buffers<Values, V_PADDED, VALUE_ROUTE>;

struct Step {
    KeyTile tile;
    u32 hides_keys;
};

constexpr int STEP_SLOTS = 8;
static_assert(STEP_SLOTS > STAGES, "the next tile is found while every stage is in use");

// What a team has summed, on its way to the first.
struct Handover {
    static constexpr int LANES = TEAMS > 1 ? TEAM_THREADS : 1;
    float4 outputs[BANDS][OUTPUTS / 4][LANES];
    FragmentSoftmax softmax[BANDS][LANES];
};

struct Cached {
    KeyBuffers keys;
    ValueBuffers values;
};

struct Team {
    union {
        Cached cached;
        Handover handover;
    };
    Step steps[STEP_SLOTS];
};

struct Shared {
    QueryTile queries;
    Team teams[TEAMS];
    // These are little used, and registers are short.
    WorkItem item;
    u32 kv_head;
    u64 keys_end;
    u64 values_end;
};
static_assert(sizeof(Shared) <= OA_SHARED_BYTES, "the host sizes shared memory");

DEVICE bool values_are_keys(const Arguments &args) {
#define SAME_ROWS(a, b)                                                                  \
    (args.a##_base == args.b##_base && args.a##_batch_stride == args.b##_batch_stride && \
     args.a##_head_stride == args.b##_head_stride &&                                     \
     args.a##_token_stride == args.b##_token_stride)
    return VALUES_MAY_BE_KEYS && SAME_ROWS(k, v) &&
           (OA_K_DTYPE != E4M3 || SAME_ROWS(k_scale, v_scale));
#undef SAME_ROWS
}
