/* What the hosts of the forward and backward mma kernels share. */
#ifndef OA_CUDA_MMA_H
#define OA_CUDA_MMA_H

#include "kernel.h"

enum {
    OA_WARP = 32,
    OA_BAND = 16, /* rows of a product, and the step of every tile size */
    OA_CHUNK_BYTES = 16
};

static inline int32_t oa_mma_round_up(int32_t value, int32_t step) {
    return (value + step - 1) / step * step;
}

/* Of a Tile in kernels/mma_tile.cuh. */
static inline int32_t oa_mma_tile_bytes(int32_t rows, int32_t columns) {
    return rows * (2 * columns + (columns % 64 == 0 ? 0 : OA_CHUNK_BYTES));
}

oa_status oa_mma_available(const oa_device *device, oa_error *reason);
oa_status oa_mma_check_structure(const oa_structure *structure, int32_t most_dim, oa_error *reason);

#endif
