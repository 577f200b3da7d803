/* What kernels/mma_backward.cu accepts, and its settings. */
#include "error.h"
#include "mma.h"
#include "tuning.h"

enum { STAGES = OA_FIRST_OWN_SETTING, STRIP, WARP_TOKENS, PAIRING, PARKED_COLUMNS, SETTING_COUNT };
static const char *const own_settings[] = {"stages",  "strip",          "warp_tokens",
                                           "pairing", "parked_columns", NULL};

enum { ALONE, BY_TENSOR, BY_PHASE };

enum {
    LARGEST_DIM = 256,
    MOST_STAGES = 6,
    MOST_SLICES = 8,
    MOST_PAIRS = 6, /* each has two of a block's 16 barriers */
    ROW_TERM_BYTES = 8,
    STEPS = 64,
    OTHER_BYTES = 768
};

/* ---- Shared memory, as kernels/mma_backward_layout.cuh lays it out ---- */

/* For each score of a strip. */
static int32_t handed_bytes(const oa_structure *structure, int32_t pairing) {
    const bool is_wide =
        pairing == BY_TENSOR ? oa_cuda_works_on_scores(structure) : oa_cuda_owns_keys(structure);
    return pairing == ALONE ? 0 : is_wide ? 4 : 2;
}

static oa_cuda_block block(const oa_structure *structure, const oa_settings *settings) {
    const int32_t *value = settings->value;
    const int32_t resident = value[oa_cuda_resident_side(structure)];
    const int32_t streamed = value[oa_cuda_streamed_side(structure)];
    const int32_t stage_bytes =
        oa_mma_tile_bytes(streamed, oa_mma_round_up(structure->qk_dim, OA_BAND)) +
        oa_mma_tile_bytes(streamed, oa_mma_round_up(structure->v_dim, OA_BAND)) +
        (oa_cuda_owns_keys(structure) ? streamed * ROW_TERM_BYTES : 0);
    const int32_t token_bytes =
        value[STRIP] * handed_bytes(structure, value[PAIRING]) + 4 * value[PARKED_COLUMNS];
    const int32_t step_bytes = structure->mask_by_position || structure->packed ? 112 : 80;
    return (oa_cuda_block){
        (uint32_t)(resident / value[WARP_TOKENS] * OA_WARP * (value[PAIRING] == ALONE ? 1 : 2)),
        (uint32_t)(value[STAGES] * stage_bytes + resident * token_bytes + STEPS * step_bytes +
                   OTHER_BYTES),
    };
}

/* ---- Settings ---- */

static oa_status check_structure(const oa_structure *structure, oa_error *reason) {
    OA_TRY(oa_mma_check_structure(structure, LARGEST_DIM, reason));
    return oa_cuda_check_unconverted_cache(structure, reason);
}

static oa_status check_settings(const oa_device *device, const oa_structure *structure,
                                const oa_settings *settings, oa_error *reason) {
    const int32_t *value = settings->value;
    const int resident = oa_cuda_resident_side(structure);
    const int streamed = oa_cuda_streamed_side(structure);
    const int32_t tokens = value[WARP_TOKENS];
    const int32_t strip = value[STRIP];
    const bool is_paired = value[PAIRING] != ALONE;
    OA_TRY(oa_cuda_check_multiple(value[PAIRING], 1, ALONE, BY_PHASE, "pairing", reason));
    OA_TRY(oa_cuda_check_multiple(tokens, OA_BAND, OA_BAND, 2 * OA_BAND, "warp_tokens", reason));
    OA_TRY(oa_cuda_check_multiple(value[resident], tokens, tokens,
                                  tokens * (is_paired ? MOST_PAIRS : MOST_SLICES),
                                  oa_cuda_side_name(resident), reason));
    OA_TRY(oa_cuda_check_multiple(strip, OA_BAND, OA_BAND, 64, "strip", reason));
    /* Work on scores takes a whole tile at once. */
    OA_TRY(oa_cuda_check_multiple(value[streamed], strip, strip,
                                  oa_cuda_works_on_scores(structure) ? strip : 128,
                                  oa_cuda_side_name(streamed), reason));
    const int32_t least_stages = !is_paired ? 2 : value[streamed] > strip ? 3 : 4;
    OA_TRY(oa_cuda_check_multiple(value[STAGES], 1, least_stages, MOST_STAGES, "stages", reason));
    OA_TRY(oa_cuda_check_multiple(value[PARKED_COLUMNS], OA_BAND, 0, 64, "parked_columns", reason));
    OA_TRY(oa_cuda_check_mask_blocks(structure, settings, reason));
    return oa_cuda_check_shared(device, block(structure, settings), reason);
}

/* What a row of the table asks of a problem, besides its head sizes. */
enum {
    NOTHING,
    PLAIN_SCORES /* the tiles fill the registers, so any work on scores would spill */
};

/* Fastest first. The first row that suits the problem, the mask and shared memory is taken. */
/* clang-format off */
static const oa_cuda_tuning tunings[] = {
    /* Settings: tile_q, tile_kv, stages, strip, warp_tokens, pairing, parked_columns */
    {OA_QUERY_GRADIENTS,  64,  64, PLAIN_SCORES, {{256, 128, 2, 32, 32, ALONE,     16}}},
    {OA_QUERY_GRADIENTS,  64,  64, PLAIN_SCORES, {{128,  64, 2, 32, 32, ALONE,     16}}},
    {OA_QUERY_GRADIENTS, 128, 128, PLAIN_SCORES, {{128,  64, 3, 32, 32, BY_PHASE,   0}}},
    {OA_QUERY_GRADIENTS, 128, 128, PLAIN_SCORES, {{128,  32, 5, 32, 32, BY_PHASE,   0}}},
    {OA_QUERY_GRADIENTS,  64,  64, NOTHING,      {{128,  64, 3, 64, 16, ALONE,      0}}},
    {OA_QUERY_GRADIENTS, 128, 128, NOTHING,      {{128,  32, 3, 32, 16, ALONE,      0}}},
    {OA_QUERY_GRADIENTS, 128, 128, NOTHING,      {{ 64,  32, 2, 32, 16, ALONE,      0}}},
    {OA_QUERY_GRADIENTS, 256, 256, NOTHING,      {{ 64,  32, 4, 32, 16, BY_PHASE,   0}}},
    {OA_QUERY_GRADIENTS, 256, 256, NOTHING,      {{ 64,  16, 4, 16, 16, BY_PHASE,   0}}},
    {OA_QUERY_GRADIENTS, 256, 256, NOTHING,      {{ 32,  16, 4, 16, 16, BY_PHASE,   0}}},
    {OA_QUERY_GRADIENTS, 256, 256, NOTHING,      {{ 16,  16, 4, 16, 16, BY_PHASE,   0}}},
    {OA_KEY_GRADIENTS,    64,  64, PLAIN_SCORES, {{ 64, 256, 3, 16, 32, ALONE,     32}}},
    {OA_KEY_GRADIENTS,   128, 128, PLAIN_SCORES, {{ 32, 128, 4, 32, 32, BY_TENSOR, 16}}},
    {OA_KEY_GRADIENTS,    64,  64, NOTHING,      {{ 32, 128, 3, 32, 16, ALONE,      0}}},
    {OA_KEY_GRADIENTS,   128, 128, NOTHING,      {{ 32,  64, 4, 32, 16, BY_PHASE,   0}}},
    {OA_KEY_GRADIENTS,   256, 256, PLAIN_SCORES, {{ 32,  64, 4, 32, 16, BY_TENSOR,  0}}},
    {OA_KEY_GRADIENTS,   256, 256, NOTHING,      {{ 16,  64, 4, 16, 16, BY_TENSOR,  0}}},
    {OA_KEY_GRADIENTS,   256, 256, NOTHING,      {{ 16,  32, 4, 16, 16, BY_TENSOR,  0}}},
    {OA_KEY_GRADIENTS,   256, 256, NOTHING,      {{ 16,  16, 4, 16, 16, BY_TENSOR,  0}}},
};
/* clang-format on */

static bool suits(const oa_cuda_tuning *row, const oa_problem *problem) {
    return row->needs == NOTHING || !oa_cuda_works_on_scores(&problem->structure);
}

static oa_status configure(const oa_device *device, const oa_problem *problem,
                           oa_settings *settings, oa_error *reason) {
    static const oa_cuda_tuning_table table = {tunings, sizeof tunings / sizeof *tunings,
                                               SETTING_COUNT, suits, check_settings};
    OA_TRY(check_structure(&problem->structure, reason));
    return oa_cuda_tune(&table, device, problem, settings, reason);
}

static bool is_short_of_registers(const oa_settings *settings) {
    return settings->value[PAIRING] == BY_TENSOR && settings->value[WARP_TOKENS] > OA_BAND;
}

const oa_cuda_kernel oa_cuda_mma_backward = {
    .base = {.name = "mma",
             .tuned_settings = "tile_q=16|32|64|128|256,tile_kv=16|32|64|128|256,stages=2|3|4|5,"
                               "strip=16|32,pairing=0|1|2,parked_columns=0|16|32",
             .has_matrix_units = true,
             .own_settings = own_settings,
             .available = oa_mma_available,
             .configure = configure,
             .compile = oa_cuda_compile_program},
    .source_name = "mma_backward",
    .architecture_suffix = "",
    .starts_early = true,
    .block = block,
    .is_short_of_registers = is_short_of_registers,
};
