/* Settings of kernels/portable.cu. */
#include "portable.h"

#include "error.h"

/* The output tile lives in registers. */
enum { MOST_OUTPUTS = 16 * OA_MAX_HEAD_DIM };

static oa_cuda_block block(const oa_structure *structure, const oa_settings *settings) {
    (void)structure;
    const int32_t rows = settings->value[OA_TILE_Q];
    const int32_t keys = settings->value[OA_TILE_KV];
    const int32_t floats =
        (rows + keys) * (OA_SQUARE_SLICE + OA_SQUARE_PADDING) + rows * (keys + OA_SQUARE_PADDING);
    return (oa_cuda_block){OA_SQUARE_THREADS, (uint32_t)floats * sizeof(float)};
}

static int32_t within_block(int32_t tile, int32_t mask_block) {
    return mask_block != 0 && mask_block < tile ? mask_block : tile;
}

static oa_status check_tile(int32_t tile, int32_t mask_block, const char *name, oa_error *reason) {
    const int32_t most = within_block(OA_LARGEST_TILE, mask_block);
    if (tile < OA_SMALLEST_TILE || tile > most || (tile & (tile - 1)) != 0) {
        return OA_UNSUPPORTED(reason, "%s is %d; it must be a power of two from %d to %d", name,
                              tile, OA_SMALLEST_TILE, most);
    }
    return OA_OK;
}

oa_status oa_portable_set_tiles(const oa_structure *structure, int32_t rows, int32_t keys,
                                oa_settings *settings, oa_error *reason) {
    oa_setting_default(settings, OA_TILE_Q, within_block(rows, structure->mask_block_q));
    oa_setting_default(settings, OA_TILE_KV, within_block(keys, structure->mask_block_kv));
    OA_TRY(check_tile(settings->value[OA_TILE_Q], structure->mask_block_q, "tile_q", reason));
    OA_TRY(check_tile(settings->value[OA_TILE_KV], structure->mask_block_kv, "tile_kv", reason));
    return OA_OK;
}

static oa_status configure(const oa_device *device, const oa_problem *problem,
                           oa_settings *settings, oa_error *reason) {
    const oa_structure *structure = &problem->structure;
    const oa_settings largest = {{OA_LARGEST_TILE, OA_LARGEST_TILE}};
    const bool largest_fits = block(structure, &largest).shared_bytes <= device->shared_bytes;
    const int32_t keys = largest_fits ? OA_LARGEST_TILE : OA_LARGEST_TILE / 2;
    const int64_t typical_rows =
        structure->decode ? oa_problem_decode_rows(problem) : problem->typical_q_len;
    int32_t rows = keys;
    while (rows > OA_SMALLEST_TILE && (rows * structure->v_dim > MOST_OUTPUTS ||
                                       (typical_rows != 0 && rows >= 2 * typical_rows))) {
        rows /= 2;
    }
    OA_TRY(oa_portable_set_tiles(structure, rows, keys, settings, reason));
    return oa_cuda_check_shared(device, block(structure, settings), reason);
}

static const char *const own_settings[] = {NULL};

const oa_cuda_kernel oa_cuda_portable = {
    .base = {.name = "portable",
             .tuned_settings = "tile_q=16|32|64,tile_kv=16|32|64",
             .own_settings = own_settings,
             .decodes = true,
             .configure = configure,
             .compile = oa_cuda_compile_program},
    .architecture_suffix = "",
    .block = block,
};
