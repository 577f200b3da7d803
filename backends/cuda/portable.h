/* What the hosts of the forward and backward portable kernels share. */
#ifndef OA_CUDA_PORTABLE_H
#define OA_CUDA_PORTABLE_H

#include "kernel.h"

/* As in kernels/portable_square.cuh. */
enum { OA_SQUARE_THREADS = 256, OA_SQUARE_SLICE = 32, OA_SQUARE_PADDING = 4 };
enum { OA_SMALLEST_TILE = 16, OA_LARGEST_TILE = 64 };

/* Unset tiles become these, or the mask's blocks if those are smaller. Then checks them. */
oa_status oa_portable_set_tiles(const oa_structure *structure, int32_t rows, int32_t keys,
                                oa_settings *settings, oa_error *reason);

#endif
