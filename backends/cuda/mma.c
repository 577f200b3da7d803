/* What kernels/mma.cu accepts, and its settings. */
#include "mma.h"

#include "device.h"
#include "error.h"

enum { STAGES = OA_FIRST_OWN_SETTING, WARP_ROWS, COLUMN_WARPS, TEAMS, BLOCKS };
static const char *const own_settings[] = {"stages", "warp_rows", "column_warps",
                                           "teams",  "blocks",    NULL};

enum {
    LEAST_ARCHITECTURE = 80,
    MOST_WARPS = 16,
    MOST_WARP_COLUMNS = 256, /* their sums take half of a lane's registers */
    STEPS_BYTES = 384,
    ITEM_BYTES = 128,
    SOFTMAX_BYTES = 24
};

oa_status oa_mma_available(const oa_device *device, oa_error *reason) {
    if (device->desc.no_matrix_units) {
        return OA_UNSUPPORTED(reason, "the device was opened with no_matrix_units");
    }
    if (oa_cuda(device)->architecture < LEAST_ARCHITECTURE) {
        return OA_UNSUPPORTED(reason, "it needs sm_80 or later, and the device is sm_%d",
                              oa_cuda(device)->architecture);
    }
    return OA_OK;
}

/* ---- Shared memory, as kernels/mma_layout.cuh lays it out ---- */

static bool has_blocks(oa_dtype dtype) { return dtype == OA_Q8_0 || dtype == OA_Q4_0; }

static bool is_quantised(oa_dtype dtype) { return has_blocks(dtype) || dtype == OA_F8_E4M3; }

/* `columns` are those of the tile that products read. */
static int32_t buffer_bytes(const oa_structure *structure, const int32_t *value, oa_dtype dtype,
                            int32_t dim, int32_t columns) {
    const int32_t operand_bytes = oa_mma_tile_bytes(value[OA_TILE_KV], columns);
    if (dtype == structure->compute_dtype) {
        return value[STAGES] * operand_bytes;
    }
    const int32_t row_bytes =
        (int32_t)oa_dtype_bytes(dtype, (uint64_t)oa_mma_round_up(dim, OA_BAND));
    const int32_t chunks =
        oa_mma_round_up(row_bytes, OA_CHUNK_BYTES) / OA_CHUNK_BYTES + has_blocks(dtype);
    const int32_t raw_bytes =
        oa_mma_round_up(value[OA_TILE_KV] * ((chunks | 1) * OA_CHUNK_BYTES + 4), 128);
    return value[STAGES] * raw_bytes + operand_bytes;
}

static oa_cuda_block block(const oa_structure *structure, const oa_settings *settings) {
    const int32_t *value = settings->value;
    const int32_t qk_padded = oa_mma_round_up(structure->qk_dim, OA_BAND);
    const int32_t columns = oa_mma_round_up(
        structure->v_dim, value[COLUMN_WARPS] > 1 ? 64 * value[COLUMN_WARPS] : OA_BAND);
    const bool values_may_be_keys =
        structure->k_dtype == structure->v_dtype && structure->v_dim > 256 && columns <= qk_padded;
    const int32_t team_warps = value[OA_TILE_Q] / value[WARP_ROWS] * value[COLUMN_WARPS];
    const bool keys_stay_in_registers =
        is_quantised(structure->k_dtype) && team_warps == 1 && !values_may_be_keys &&
        structure->qk_dim % (has_blocks(structure->k_dtype) ? 128 : 64) == 0;
    const int32_t cached_bytes =
        buffer_bytes(structure, value, structure->k_dtype, structure->qk_dim,
                     keys_stay_in_registers ? 0 : qk_padded) +
        buffer_bytes(structure, value, structure->v_dtype, structure->v_dim,
                     values_may_be_keys ? qk_padded : columns);
    const int32_t band_lanes = value[OA_TILE_Q] / OA_BAND * value[COLUMN_WARPS] * OA_WARP;
    const int32_t handover_bytes =
        value[TEAMS] > 1 ? 4 * value[OA_TILE_Q] * columns + band_lanes * SOFTMAX_BYTES : 0;
    const int32_t team_bytes =
        (cached_bytes > handover_bytes ? cached_bytes : handover_bytes) + STEPS_BYTES;
    return (oa_cuda_block){
        (uint32_t)(value[TEAMS] * team_warps * OA_WARP),
        (uint32_t)(oa_mma_tile_bytes(value[OA_TILE_Q], qk_padded) + value[TEAMS] * team_bytes +
                   ITEM_BYTES),
    };
}

/* ---- Settings ---- */

oa_status oa_mma_check_structure(const oa_structure *structure, int32_t most_dim,
                                 oa_error *reason) {
    if (structure->compute_dtype == OA_F32) {
        return OA_UNSUPPORTED(reason, "compute_dtype is f32; it must be f16 or bf16");
    }
    OA_TRY(oa_cuda_check_multiple(structure->qk_dim, 8, 8, most_dim, "qk_dim", reason));
    OA_TRY(oa_cuda_check_multiple(structure->v_dim, 8, 8, most_dim, "v_dim", reason));
    if (structure->alignment != OA_CHUNK_BYTES) {
        return OA_UNSUPPORTED(reason, "alignment is %d; it must be 16", structure->alignment);
    }
    return OA_OK;
}

static oa_status check_settings(const oa_device *device, const oa_structure *structure,
                                const oa_settings *settings, oa_error *reason) {
    const int32_t *value = settings->value;
    const int32_t rows = value[WARP_ROWS];
    OA_TRY(oa_cuda_check_multiple(rows, OA_BAND, OA_BAND, 2 * OA_BAND, "warp_rows", reason));
    OA_TRY(oa_cuda_check_multiple(value[OA_TILE_Q], rows, rows, 256, "tile_q", reason));
    OA_TRY(oa_cuda_check_multiple(value[OA_TILE_KV], OA_BAND, OA_BAND, 128, "tile_kv", reason));
    OA_TRY(oa_cuda_check_multiple(value[STAGES], 1, 2, 6, "stages", reason));
    OA_TRY(oa_cuda_check_multiple(value[COLUMN_WARPS], 1, 1, 4, "column_warps", reason));
    OA_TRY(oa_cuda_check_multiple(value[TEAMS], 1, 1, 12, "teams", reason));
    OA_TRY(oa_cuda_check_multiple(value[BLOCKS], 1, 1, 4, "blocks", reason));
    OA_TRY(oa_cuda_check_mask_blocks(structure, settings, reason));
    const oa_cuda_block shape = block(structure, settings);
    if (shape.threads > MOST_WARPS * OA_WARP) {
        return OA_UNSUPPORTED(reason,
                              "teams * column_warps * tile_q / warp_rows is %u; it must be 1 to %d",
                              shape.threads / OA_WARP, MOST_WARPS);
    }
    return oa_cuda_check_shared(device, shape, reason);
}

static int32_t within_block(int32_t tile, int32_t mask_block) {
    return mask_block != 0 && mask_block < tile ? mask_block : tile;
}

/* The least power of two from OA_BAND to `most` that holds the rows. */
static int32_t tile_for(int64_t rows, int32_t most) {
    int32_t tile = OA_BAND;
    while (tile < most && tile < rows) {
        tile *= 2;
    }
    return tile;
}

static bool has_heads_within(const oa_structure *structure, int32_t dim) {
    return structure->qk_dim <= dim && structure->v_dim <= dim;
}

/* Past eight warps, a lane has too few registers. */
static int32_t most_tile_q(int32_t column_warps) { return 128 >> (column_warps - 1); }

/* Two bands a warp halve the reads of shared memory, but leave no registers for work on scores. */
static oa_settings prefill_wish(const oa_problem *problem, int32_t column_warps) {
    const oa_structure *structure = &problem->structure;
    const bool is_plain = !oa_cuda_works_on_scores(structure);
    const int32_t most_rows = within_block(most_tile_q(column_warps), structure->mask_block_q);
    const int32_t rows =
        problem->typical_q_len != 0 ? tile_for(problem->typical_q_len, most_rows) : most_rows;
    const int32_t bands = rows == 128 && has_heads_within(structure, 128) && is_plain ? 2 : 1;
    const bool copies_simply = structure->page_size == 0 && !structure->ring &&
                               structure->k_dtype == structure->compute_dtype &&
                               structure->v_dtype == structure->compute_dtype;
    const int32_t keys = is_plain && copies_simply && has_heads_within(structure, 64) ? 128
                         : is_plain || structure->v_dim <= 128                        ? 64
                                                                                      : 32;
    return (oa_settings){{rows, keys, 2, bands * OA_BAND, column_warps, 1, 1}};
}

/* Four warps or more. Plain keys want deep stages, and a lone sequence wide ones too: fewer blocks
 * then fill the device, and leave fewer parts to merge. Converting wants more warps instead. */
static oa_settings decode_wish(const oa_problem *problem, int32_t column_warps) {
    const oa_structure *structure = &problem->structure;
    const int32_t most_rows = within_block(most_tile_q(column_warps), structure->mask_block_q);
    const int32_t rows = tile_for(oa_problem_decode_rows(problem), most_rows < 64 ? most_rows : 64);
    const int32_t team_warps = rows / OA_BAND * column_warps;
    const bool converts = is_quantised(structure->k_dtype) && is_quantised(structure->v_dtype);
    const bool is_alone = problem->typical_batch == 1 && !problem->batch_invariant;
    const bool is_wide =
        rows > OA_BAND || has_heads_within(structure, 64) || (is_alone && !converts);
    const bool needs_few_registers =
        rows == OA_BAND && has_heads_within(structure, 128) && !oa_cuda_works_on_scores(structure);
    return (oa_settings){{rows, is_wide ? 2 * OA_BAND : OA_BAND, converts ? 2 : 3, OA_BAND,
                          column_warps, team_warps < 4 ? 4 / team_warps : 1,
                          converts && needs_few_registers ? 3 : 1}};
}

/* What gives way to a lack of shared memory, in order, and how far. */
static const struct {
    int setting;
    int32_t least;
} retreats[] = {
    {STAGES, 2},           {OA_TILE_KV, 32}, {OA_TILE_Q, 64},
    {OA_TILE_KV, OA_BAND}, {TEAMS, 1},       {OA_TILE_Q, OA_BAND},
};

static bool retreat(oa_settings *wish) {
    int32_t *value = wish->value;
    for (size_t i = 0; i < sizeof retreats / sizeof *retreats; i++) {
        if (value[retreats[i].setting] > retreats[i].least) {
            value[retreats[i].setting] = (value[retreats[i].setting] + 1) / 2;
            value[WARP_ROWS] = value[OA_TILE_Q] < 128 ? OA_BAND : value[WARP_ROWS];
            return true;
        }
    }
    return false;
}

static oa_status configure(const oa_device *device, const oa_problem *problem,
                           oa_settings *settings, oa_error *reason) {
    const oa_structure *structure = &problem->structure;
    OA_TRY(oa_mma_check_structure(structure, OA_MAX_HEAD_DIM, reason));
    const int32_t column_warps =
        oa_mma_round_up(structure->v_dim, MOST_WARP_COLUMNS) / MOST_WARP_COLUMNS;
    oa_settings wish = structure->decode ? decode_wish(problem, column_warps)
                                         : prefill_wish(problem, column_warps);
    wish.value[OA_TILE_KV] = within_block(wish.value[OA_TILE_KV], structure->mask_block_kv);
    do {
        oa_settings candidate = *settings;
        for (int setting = 0; setting <= BLOCKS; setting++) {
            oa_setting_default(&candidate, setting, wish.value[setting]);
        }
        if (check_settings(device, structure, &candidate, reason) == OA_OK) {
            *settings = candidate;
            return OA_OK;
        }
    } while (retreat(&wish));
    return OA_ERROR_UNSUPPORTED; /* the smallest tiles have given the reason */
}

const oa_cuda_kernel oa_cuda_mma = {
    .base = {.name = "mma",
             .tuned_settings = "tile_q=16|32|64|128|256,tile_kv=32|48|64|96|128,stages=2|3|4,"
                               "warp_rows=16|32,teams=1|2|4|8",
             .has_matrix_units = true,
             .own_settings = own_settings,
             .decodes = true,
             .available = oa_mma_available,
             .configure = configure,
             .compile = oa_cuda_compile_program},
    .architecture_suffix = "",
    .starts_early = true,
    .block = block,
};
