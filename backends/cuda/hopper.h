/* What the hosts of the forward and backward hopper kernels share. */
#ifndef OA_CUDA_HOPPER_H
#define OA_CUDA_HOPPER_H

#include "kernel.h"

enum {
    OA_CONSUMER_ROWS = 64,
    OA_WARPGROUP = 128,
    OA_PANEL_COLUMNS = 64,
    OA_CONTROL_BYTES = 1024 /* of shared memory, for steps and barriers */
};

/* What a row of 16-bit elements takes in shared memory. */
static inline int32_t oa_panel_row_bytes(int32_t dim) {
    return (dim + OA_PANEL_COLUMNS - 1) / OA_PANEL_COLUMNS * OA_PANEL_COLUMNS * 2;
}

oa_status oa_hopper_available(const oa_device *device, oa_error *reason);
oa_status oa_hopper_check_structure(const oa_structure *structure, oa_error *reason);

typedef struct oa_mapped_tensor {
    uint64_t address;
    int32_t dim;
    int32_t box_tokens;
    uint64_t sizes[3]; /* tokens, heads, and sequences or pages */
    uint64_t strides[3];
} oa_mapped_tensor;

oa_status oa_hopper_encode(const oa_cu_driver *driver, oa_mapped_tensor tensor,
                           oa_cu_tensor_map *map, oa_error *error);

/* Forward's maps of Q, K and V, for copies of these tiles. */
oa_status oa_hopper_map_tiles(const oa_cu_driver *driver, const oa_dispatch *dispatch,
                              int32_t tile_q, int32_t tile_kv, oa_cuda_tensor_maps *maps,
                              oa_error *error);

#endif
