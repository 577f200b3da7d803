/* What kernels/hopper.cu accepts, its settings, and its tensor maps. */
#include "hopper.h"

#include "error.h"
#include "tensor.h"
#include "tuning.h"

enum { STAGES = OA_FIRST_OWN_SETTING, Q_STAGES, TAKE_TURNS, OUT_STAGES };
static const char *const own_settings[] = {"stages", "q_stages", "take_turns", "out_stages", NULL};

enum { ARCHITECTURE = 90, LARGEST_DIM = 256, SMALLEST_PAGE = 16, WARP_ROWS = 16 };

oa_status oa_hopper_available(const oa_device *device, oa_error *reason) {
    return oa_cuda_check_architecture(device, ARCHITECTURE, reason);
}

static oa_cuda_block block(const oa_structure *structure, const oa_settings *settings) {
    const int32_t *value = settings->value;
    const int32_t query_bytes = value[OA_TILE_Q] * oa_panel_row_bytes(structure->qk_dim);
    const int32_t stage_bytes = value[OA_TILE_KV] * (oa_panel_row_bytes(structure->qk_dim) +
                                                     oa_panel_row_bytes(structure->v_dim));
    const int32_t out_bytes =
        value[OUT_STAGES] == 1 ? value[OA_TILE_Q] * oa_panel_row_bytes(structure->v_dim) : 0;
    return (oa_cuda_block){
        (uint32_t)(OA_WARPGROUP * (1 + value[OA_TILE_Q] / OA_CONSUMER_ROWS)),
        (uint32_t)(value[Q_STAGES] * query_bytes + value[STAGES] * stage_bytes + out_bytes +
                   OA_CONTROL_BYTES),
    };
}

static oa_status check_cache(const oa_structure *structure, oa_error *reason) {
    if (structure->ring) {
        return OA_UNSUPPORTED(reason, "ring is set, and a bulk copy cannot wrap round");
    }
    if (structure->page_size != 0 && structure->page_size < SMALLEST_PAGE) {
        return OA_UNSUPPORTED(reason, "page_size is %d; it must be %d or more",
                              structure->page_size, SMALLEST_PAGE);
    }
    if (structure->page_size != 0 && structure->mask_by_position) {
        return OA_UNSUPPORTED(reason, "with mask_by_position, tiles do not keep step with pages");
    }
    return OA_OK;
}

oa_status oa_hopper_check_structure(const oa_structure *structure, oa_error *reason) {
    if (structure->compute_dtype == OA_F32) {
        return OA_UNSUPPORTED(reason, "compute_dtype is f32; it must be f16 or bf16");
    }
    OA_TRY(oa_cuda_check_unconverted_cache(structure, reason));
    OA_TRY(oa_cuda_check_multiple(structure->qk_dim, 8, 8, LARGEST_DIM, "qk_dim", reason));
    OA_TRY(oa_cuda_check_multiple(structure->v_dim, 8, 8, LARGEST_DIM, "v_dim", reason));
    if (structure->alignment != 16) {
        return OA_UNSUPPORTED(reason, "alignment is %d; it must be 16", structure->alignment);
    }
    if (structure->mask_block_q != 0) {
        OA_TRY(
            oa_cuda_check_multiple(structure->mask_block_q, 64, 64, 1024, "mask_block_q", reason));
        OA_TRY(oa_cuda_check_multiple(structure->mask_block_kv, 64, 64, 1024, "mask_block_kv",
                                      reason));
    }
    return check_cache(structure, reason);
}

/* A bulk copy stops only at the tensor's end, and the buffer has 16-bit elements. */
static oa_status check_out_stages(const oa_structure *structure, int32_t stages, oa_error *reason) {
    if (stages == OA_UNSET || stages == 0) {
        return OA_OK;
    }
    if (structure->packed || structure->mask_by_position || structure->out_dtype == OA_F32) {
        return OA_UNSUPPORTED(
            reason, "out_stages is %d; with packed, mask_by_position or an f32 output it must be 0",
            stages);
    }
    return oa_cuda_check_multiple(stages, 1, 0, 1, "out_stages", reason);
}

static oa_status check_settings(const oa_device *device, const oa_structure *structure,
                                const oa_settings *settings, oa_error *reason) {
    const int32_t *value = settings->value;
    OA_TRY(oa_cuda_check_multiple(value[OA_TILE_Q], OA_CONSUMER_ROWS, OA_CONSUMER_ROWS,
                                  3 * OA_CONSUMER_ROWS, "tile_q", reason));
    OA_TRY(oa_cuda_check_multiple(value[OA_TILE_KV], 16, 32, 256, "tile_kv", reason));
    OA_TRY(oa_cuda_check_multiple(value[STAGES], 1, 2, 4, "stages", reason));
    OA_TRY(oa_cuda_check_multiple(value[Q_STAGES], 1, 1, 2, "q_stages", reason));
    OA_TRY(oa_cuda_check_multiple(value[TAKE_TURNS], 1, 0, 1, "take_turns", reason));
    OA_TRY(check_out_stages(structure, value[OUT_STAGES], reason));
    OA_TRY(oa_cuda_check_mask_blocks(structure, settings, reason));
    return oa_cuda_check_shared(device, block(structure, settings), reason);
}

/* What a row of the table asks of a problem, besides its head sizes. */
typedef enum need {
    NOTHING,
    PLAIN_SCORES, /* the tiles fill the registers, so any work on scores would spill */
    LITTLE_WASTE, /* that, and few hidden scores in the row's tall tiles */
    LONG_AND_EVEN /* plain scores, and enough even rows to make up for a wasteful last tile */
} need;

enum { LONG_ROWS = 3072 };

/* Fastest first. The first row that suits the problem, the mask and shared memory is taken. */
/* clang-format off */
static const oa_cuda_tuning tunings[] = {
    /* Settings: tile_q, tile_kv, stages, q_stages, take_turns */
    {OA_NO_GRADIENTS,  64,  64, LITTLE_WASTE,  {{192, 128, 4, 2, 1}}},
    {OA_NO_GRADIENTS,  64,  64, NOTHING,       {{128, 128, 4, 2, 1}}},
    {OA_NO_GRADIENTS, 128, 128, LONG_AND_EVEN, {{192,  80, 2, 2, 1}}},
    {OA_NO_GRADIENTS, 128, 128, NOTHING,       {{128, 128, 2, 2, 1}}},
    {OA_NO_GRADIENTS, 192, 128, NOTHING,       {{128, 128, 2, 1, 1}}},
    {OA_NO_GRADIENTS, 256, 256, PLAIN_SCORES,  {{128,  80, 2, 1, 1}}},
    {OA_NO_GRADIENTS, 256, 256, NOTHING,       {{128,  64, 2, 2, 1}}},
    {OA_NO_GRADIENTS, 256, 256, NOTHING,       {{128,  64, 2, 1, 1}}},
    {OA_NO_GRADIENTS, 128, 128, NOTHING,       {{ 64, 128, 2, 2, 0}}},
    {OA_NO_GRADIENTS, 256, 256, NOTHING,       {{ 64,  64, 2, 2, 0}}},
    {OA_NO_GRADIENTS, 256, 256, NOTHING,       {{ 64,  32, 2, 1, 0}}},
};
/* clang-format on */

/* In proportion to the scores that tiles of this height compute, hidden ones included. */
static double scores_in_tiles(const oa_problem *problem, int64_t tile_q) {
    const int64_t rows = (problem->typical_q_len + tile_q - 1) / tile_q * tile_q;
    const int64_t surplus_keys = problem->typical_kv_len - problem->typical_q_len;
    const int64_t causal_keys = (surplus_keys > 0 ? surplus_keys : 0) + (rows + tile_q) / 2;
    return (double)rows * (problem->causal ? (double)causal_keys : 1);
}

/* A third consumer computes scores about 1.15 times as fast. With no hint, a diagonal counts
 * against it. */
static bool third_consumer_pays(const oa_problem *problem) {
    if (problem->window || problem->typical_q_len == 0) {
        return !problem->window && !problem->causal;
    }
    return scores_in_tiles(problem, 192) < 1.15 * scores_in_tiles(problem, 128);
}

static bool meets(const oa_problem *problem, need needs) {
    if (needs == NOTHING) {
        return true;
    }
    const bool is_long_and_even =
        problem->typical_q_len >= LONG_ROWS && !problem->causal && !problem->window;
    return !oa_cuda_works_on_scores(&problem->structure) &&
           (needs != LITTLE_WASTE || third_consumer_pays(problem)) &&
           (needs != LONG_AND_EVEN || is_long_and_even);
}

static bool suits(const oa_cuda_tuning *row, const oa_problem *problem) {
    const int64_t rows = problem->typical_q_len;
    const bool idles_a_consumer =
        rows != 0 && rows + OA_CONSUMER_ROWS <= row->settings.value[OA_TILE_Q];
    return meets(problem, (need)row->needs) && !idles_a_consumer;
}

static oa_status configure(const oa_device *device, const oa_problem *problem,
                           oa_settings *settings, oa_error *reason) {
    static const oa_cuda_tuning_table table = {tunings, sizeof tunings / sizeof *tunings,
                                               TAKE_TURNS + 1, suits, check_settings};
    OA_TRY(oa_hopper_check_structure(&problem->structure, reason));
    OA_TRY(oa_cuda_tune(&table, device, problem, settings, reason));
    /* The output gets a buffer only where the tiles leave room. */
    oa_settings staged = *settings;
    staged.value[OUT_STAGES] = 1;
    oa_setting_default(settings, OUT_STAGES,
                       check_settings(device, &problem->structure, &staged, NULL) == OA_OK);
    return OA_OK;
}

oa_status oa_hopper_encode(const oa_cu_driver *driver, oa_mapped_tensor tensor,
                           oa_cu_tensor_map *map, oa_error *error) {
    /* A map has no empty axis. With no keys, the kernel asks only for a tile far outside it. */
    const uint64_t sizes[] = {
        (uint64_t)tensor.dim,
        tensor.sizes[0] != 0 ? tensor.sizes[0] : 1,
        tensor.strides[1] != 0 ? tensor.sizes[1] : 1,
        tensor.strides[2] != 0 ? tensor.sizes[2] : 1,
    };
    const uint32_t box[] = {OA_PANEL_COLUMNS, (uint32_t)tensor.box_tokens, 1, 1};
    const uint32_t steps[] = {1, 1, 1, 1};
    return OA_CU(driver, cuTensorMapEncodeTiled, map, OA_CU_MAP_UINT16, 4,
                 oa_host_pointer(tensor.address), sizes, tensor.strides, box, steps,
                 OA_CU_MAP_NO_INTERLEAVE, OA_CU_MAP_SWIZZLE_128, OA_CU_MAP_L2_PROMOTION_128,
                 OA_CU_MAP_FILL_ZERO);
}

/* BOX_KEYS of kernels/hopper_producer.cuh. */
static int32_t keys_in_box(int32_t tile_kv, int32_t page_size) {
    const int32_t tile_alignment = tile_kv & -tile_kv;
    return page_size == 0 ? tile_kv : page_size < tile_alignment ? page_size : tile_alignment;
}

oa_status oa_hopper_map_tiles(const oa_cu_driver *driver, const oa_dispatch *dispatch,
                              int32_t tile_q, int32_t tile_kv, oa_cuda_tensor_maps *maps,
                              oa_error *error) {
    const oa_arguments *args = &dispatch->arguments;
    const oa_structure *structure = &dispatch->program->structure;
    /* Only the list knows a packed call's batch, and no entry of it is out of range. */
    const uint64_t batch = structure->packed ? INT32_MAX : args->lanes / args->q_heads;
    const uint64_t rows = (uint64_t)(structure->packed ? args->q_tokens : args->q_len);
    const oa_mapped_tensor q = {args->q_base,
                                structure->qk_dim,
                                tile_q,
                                {rows, args->q_heads, batch},
                                {args->q_token_stride, args->q_head_stride, args->q_batch_stride}};

    const int32_t page_size = structure->page_size;
    const uint64_t kv_heads = args->q_heads / args->heads_per_kv_head;
    const uint64_t outer = page_size != 0 ? args->page_count : batch;
    const int32_t tokens = page_size != 0      ? page_size
                           : structure->packed ? args->kv_slots
                                               : args->kv_len;
    const bool has_keys = tokens != 0 && outer != 0;
    const int32_t box_keys = keys_in_box(tile_kv, page_size);
    const oa_mapped_tensor k = {has_keys ? args->k_base : args->q_base,
                                structure->qk_dim,
                                box_keys,
                                {(uint64_t)tokens, kv_heads, outer},
                                {args->k_token_stride, args->k_head_stride, args->k_batch_stride}};
    const oa_mapped_tensor v = {has_keys ? args->v_base : args->q_base,
                                structure->v_dim,
                                box_keys,
                                {(uint64_t)tokens, kv_heads, outer},
                                {args->v_token_stride, args->v_head_stride, args->v_batch_stride}};
    OA_TRY(oa_hopper_encode(driver, q, &maps->q, error));
    OA_TRY(oa_hopper_encode(driver, k, &maps->k, error));
    return oa_hopper_encode(driver, v, &maps->v, error);
}

static oa_status map_tensors(const oa_cu_driver *driver, const oa_dispatch *dispatch,
                             oa_cuda_tensor_maps *maps, oa_error *error) {
    const int32_t *value = dispatch->program->settings.value;
    if (value[OUT_STAGES] != 0) {
        const oa_arguments *args = &dispatch->arguments;
        const oa_mapped_tensor out = {
            args->out_base,
            dispatch->program->structure.v_dim,
            WARP_ROWS,
            {(uint64_t)args->q_len, args->q_heads, args->lanes / args->q_heads},
            {args->out_token_stride, args->out_head_stride, args->out_batch_stride}};
        OA_TRY(oa_hopper_encode(driver, out, &maps->out, error));
    }
    return oa_hopper_map_tiles(driver, dispatch, value[OA_TILE_Q], value[OA_TILE_KV], maps, error);
}

#define TUNED_BESIDES_STAGES \
    "tile_q=64|128|192,tile_kv=48|64|80|96|112|128|160|176|192,q_stages=1|2,take_turns=0|1"

/* Beyond a head size of 64, a fourth stage fits only with narrow tiles. */
static const char *narrow_tuning(const oa_problem *problem) {
    return problem->structure.qk_dim > 64 ? TUNED_BESIDES_STAGES ",stages=2|3" : NULL;
}

const oa_cuda_kernel oa_cuda_hopper = {
    .base = {.name = "hopper",
             .tuned_settings = TUNED_BESIDES_STAGES ",stages=2|3|4",
             .narrow_tuning = narrow_tuning,
             .has_matrix_units = true,
             .own_settings = own_settings,
             .available = oa_hopper_available,
             .configure = configure,
             .compile = oa_cuda_compile_program},
    .architecture_suffix = "a",
    .is_resident = true,
    .starts_early = true,
    .block = block,
    .map_tensors = map_tensors,
};
