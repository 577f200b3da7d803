// Tiles in shared memory, and the rings in which a producer hands them to consumers.
#pragma once

#include "hopper_instructions.cuh"
#include "wgmma.cuh"

constexpr int CONSUMER_ROWS = 64;

// Products run 16 deep, so head sizes are padded to that with zeros.
constexpr int QK_PADDED = divide_up(QK_DIM, 16) * 16;
constexpr int V_PADDED = divide_up(V_DIM, 16) * 16;

template <int ROWS, int DIM>
struct __align__(1024) Panels {
    static constexpr int COUNT = divide_up(DIM, PANEL_COLUMNS);
    static constexpr int PANEL_BYTES = ROWS * PANEL_ROW_BYTES;
    char bytes[COUNT][PANEL_BYTES];
};

// A place in a ring of buffers, and the parity of the barriers' phase for this lap.
template <int SLOTS>
struct Cursor {
    u32 count = 0;

    DEVICE u32 slot() const { return count % SLOTS; }
    DEVICE u32 parity() const { return count / SLOTS % 2; }
    DEVICE Cursor previous() const { return {count - 1}; }
};

template <int SLOTS>
struct RingBarriers {
    Barrier filled[SLOTS];
    Barrier released[SLOTS];

    DEVICE void init(int consumer_warps, int fillers = 1) {
        for (int slot = 0; slot < SLOTS; slot++) {
            filled[slot].init(fillers);
            released[slot].init(consumer_warps);
        }
    }

    DEVICE void wait_empty(Cursor<SLOTS> at) { released[at.slot()].wait(at.parity() ^ 1); }
    DEVICE void wait_filled(Cursor<SLOTS> at) { filled[at.slot()].wait(at.parity()); }

    // Each consumer warp calls it.
    DEVICE void release(Cursor<SLOTS> at) {
        if (threadIdx.x % WARP == 0) {
            released[at.slot()].arrive();
        }
    }

    // Likewise, in a ring that consumers fill.
    DEVICE void fill(Cursor<SLOTS> at) {
        if (threadIdx.x % WARP == 0) {
            filled[at.slot()].arrive();
        }
    }
};

// A tensor map has one entry on an axis that repeats, so the index there is 0.
#define BOX_ORIGIN(args, name, sequence, head, token)               \
    BoxOrigin {                                                     \
        0, (token), (args).name##_head_stride != 0 ? i32(head) : 0, \
            (args).name##_batch_stride != 0 ? i32(sequence) : 0     \
    }

template <typename Tile>
DEVICE void copy_tile(Tile &to, const TensorMap &map, BoxOrigin origin, Barrier &done) {
    done.arrive_expecting(sizeof to);
    UNROLL for (int panel = 0; panel < Tile::COUNT; panel++) {
        origin.dim = panel * PANEL_COLUMNS;
        copy_box(shared_address(to.bytes[panel]), map, origin, done);
    }
}

// A weight of 0 does not cancel NaN. The first warp of the block calls it.
template <typename Tile>
DEVICE void zero_tail(Tile &tile, int valid_rows) {
    NO_UNROLL for (u32 offset = valid_rows * PANEL_ROW_BYTES + threadIdx.x * 16;
                   offset < Tile::PANEL_BYTES; offset += WARP * 16) {
        UNROLL for (int panel = 0; panel < Tile::COUNT; panel++) {
            store_shared(shared_address(tile.bytes[panel]) + offset, uint4{});
        }
    }
    fence_async_proxy();
    __syncwarp();
}
