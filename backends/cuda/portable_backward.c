/* Settings of kernels/portable_backward.cu. */
#include "portable.h"

#include "error.h"

/* The resident tokens' gradients live in registers. */
enum { MOST_SUMS = 16 * OA_MAX_HEAD_DIM };

static oa_cuda_block block(const oa_structure *structure, const oa_settings *settings) {
    const int32_t rows = settings->value[OA_TILE_Q];
    const int32_t keys = settings->value[OA_TILE_KV];
    const int32_t resident = structure->backward == OA_KEY_GRADIENTS ? keys : rows;
    const int32_t floats = (rows + keys) * (OA_SQUARE_SLICE + OA_SQUARE_PADDING) + rows * keys +
                           resident * OA_SQUARE_PADDING;
    return (oa_cuda_block){OA_SQUARE_THREADS, (uint32_t)floats * sizeof(float)};
}

static oa_status configure(const oa_device *device, const oa_problem *problem,
                           oa_settings *settings, oa_error *reason) {
    const oa_structure *structure = &problem->structure;
    const bool owns_keys = structure->backward == OA_KEY_GRADIENTS;
    const oa_settings largest = {{OA_LARGEST_TILE, OA_LARGEST_TILE}};
    const bool largest_fits = block(structure, &largest).shared_bytes <= device->shared_bytes;
    const int32_t streamed = largest_fits ? OA_LARGEST_TILE : OA_LARGEST_TILE / 2;
    const int32_t columns = structure->qk_dim + (owns_keys ? structure->v_dim : 0);
    int32_t resident = streamed;
    while (resident > OA_SMALLEST_TILE && resident * columns > MOST_SUMS) {
        resident /= 2;
    }
    OA_TRY(oa_portable_set_tiles(structure, owns_keys ? streamed : resident,
                                 owns_keys ? resident : streamed, settings, reason));
    return oa_cuda_check_shared(device, block(structure, settings), reason);
}

static const char *const own_settings[] = {NULL};

const oa_cuda_kernel oa_cuda_portable_backward = {
    .base = {.name = "portable",
             .tuned_settings = "tile_q=16|32|64,tile_kv=16|32|64",
             .own_settings = own_settings,
             .configure = configure,
             .compile = oa_cuda_compile_program},
    .source_name = "portable_backward",
    .architecture_suffix = "",
    .block = block,
};
