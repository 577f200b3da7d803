/* The settings and tensor maps of kernels/hopper_backward.cu. It accepts what hopper.cu does. */
#include <math.h>

#include "error.h"
#include "hopper.h"
#include "tuning.h"

enum {
    STAGES = OA_FIRST_OWN_SETTING,
    WEIGHED_STAGES,
    SPLIT_RESULTS,
    TAKE_TURNS,
    PRODUCER_REGISTERS,
    SUMS_DQ
};
static const char *const own_settings[] = {"stages",     "weighed_stages",     "split_results",
                                           "take_turns", "producer_registers", "sums_dq",
                                           NULL};

enum { MOST_CONSUMERS = 3, MOST_STAGES = 6, ROW_TERM_BYTES = 8, PANEL_ALIGNMENT = 1024 };

static oa_cuda_block block(const oa_structure *structure, const oa_settings *settings) {
    const int32_t *value = settings->value;
    const int32_t resident = value[oa_cuda_resident_side(structure)];
    const int32_t streamed = value[oa_cuda_streamed_side(structure)];
    const int32_t scored_bytes = oa_panel_row_bytes(structure->qk_dim);
    const int32_t weighed_bytes = oa_panel_row_bytes(structure->v_dim);
    const int32_t term_bytes = oa_cuda_owns_keys(structure) ? ROW_TERM_BYTES : 0;
    /* Two stages of the scores' gradients, and a tile of dq in f32. */
    const int32_t summing_bytes =
        (value[SUMS_DQ] != OA_NO_SUMS) * (2 * oa_panel_row_bytes(resident) + 2 * scored_bytes);
    const int32_t bytes = resident * (scored_bytes + weighed_bytes) + streamed * summing_bytes +
                          streamed * (value[STAGES] * (scored_bytes + term_bytes) +
                                      value[WEIGHED_STAGES] * weighed_bytes);
    const int32_t consumers = resident / OA_CONSUMER_ROWS * (1 + value[SPLIT_RESULTS]);
    const int32_t aligned = (bytes + PANEL_ALIGNMENT - 1) / PANEL_ALIGNMENT * PANEL_ALIGNMENT;
    return (oa_cuda_block){(uint32_t)(OA_WARPGROUP * (1 + consumers)),
                           (uint32_t)(aligned + OA_CONTROL_BYTES)};
}

static oa_status check_summing(const oa_structure *structure, const int32_t *value,
                               oa_error *reason) {
    if (oa_cuda_works_on_scores(structure) || structure->mask_by_position) {
        return OA_UNSUPPORTED(reason,
                              "sums_dq takes no score modifier, dropout or mask_by_position");
    }
    if (value[SUMS_DQ] == OA_SUMS_IN_ORDER && structure->mask_block_q != 0) {
        return OA_UNSUPPORTED(reason, "sums_dq=2 takes no block mask");
    }
    if (structure->q_dtype != structure->compute_dtype ||
        structure->out_dtype != structure->compute_dtype) {
        return OA_UNSUPPORTED(reason, "sums_dq needs Q and the output in compute_dtype");
    }
    OA_TRY(oa_cuda_check_multiple(value[STAGES], 1, 2, MOST_STAGES - 1, "with sums_dq, stages",
                                  reason));
    if (structure->qk_dim > 2 * OA_PANEL_COLUMNS || structure->v_dim > 2 * OA_PANEL_COLUMNS) {
        return OA_UNSUPPORTED(reason, "sums_dq takes head sizes up to %d", 2 * OA_PANEL_COLUMNS);
    }
    if (value[OA_TILE_KV] != 2 * OA_CONSUMER_ROWS) {
        return OA_UNSUPPORTED(reason, "tile_kv is %d; sums_dq needs %d", value[OA_TILE_KV],
                              2 * OA_CONSUMER_ROWS);
    }
    const int32_t step = structure->qk_dim <= OA_PANEL_COLUMNS ? 32 : 16;
    return oa_cuda_check_multiple(value[OA_TILE_Q], step, 32, 128, "with sums_dq, tile_q", reason);
}

static oa_status check_settings(const oa_device *device, const oa_structure *structure,
                                const oa_settings *settings, oa_error *reason) {
    const int32_t *value = settings->value;
    const int resident = oa_cuda_resident_side(structure);
    const int streamed = oa_cuda_streamed_side(structure);
    OA_TRY(oa_cuda_check_multiple(value[SPLIT_RESULTS], 1, 0, oa_cuda_owns_keys(structure),
                                  "split_results", reason));
    const int32_t most_slices = MOST_CONSUMERS / (1 + value[SPLIT_RESULTS]);
    OA_TRY(oa_cuda_check_multiple(value[resident], OA_CONSUMER_ROWS, OA_CONSUMER_ROWS,
                                  most_slices * OA_CONSUMER_ROWS, oa_cuda_side_name(resident),
                                  reason));
    OA_TRY(
        oa_cuda_check_multiple(value[streamed], 16, 32, 192, oa_cuda_side_name(streamed), reason));
    OA_TRY(oa_cuda_check_multiple(value[STAGES], 1, 2, MOST_STAGES, "stages", reason));
    OA_TRY(
        oa_cuda_check_multiple(value[WEIGHED_STAGES], 1, 1, MOST_STAGES, "weighed_stages", reason));
    OA_TRY(oa_cuda_check_multiple(value[TAKE_TURNS], 1, 0, 1, "take_turns", reason));
    OA_TRY(
        oa_cuda_check_multiple(value[PRODUCER_REGISTERS], 8, 24, 40, "producer_registers", reason));
    OA_TRY(oa_cuda_check_multiple(value[SUMS_DQ], 1, 0, OA_SUMS_IN_ORDER, "sums_dq", reason));
    if (value[SUMS_DQ] != 0) {
        OA_TRY(check_summing(structure, value, reason));
    }
    OA_TRY(oa_cuda_check_mask_blocks(structure, settings, reason));
    return oa_cuda_check_shared(device, block(structure, settings), reason);
}

/* What a row of the table asks of a problem, besides its head sizes. Each includes the one before.
 */
typedef enum need {
    NOTHING,
    PLAIN_SCORES, /* the tiles fill the registers, so any work on scores would spill */
    /* That, enough rows to make up for a wasteful last tile, and a producer that needs few
     * registers, since it reads no list and converts nothing. */
    LONG_AND_SIMPLE
} need;

enum { LONG_ROWS = 3072 };

/* Fastest first. The first row that suits the problem, the mask and shared memory is taken. */
/* clang-format off */
static const oa_cuda_tuning tunings[] = {
    /* Settings: tile_q, tile_kv, stages, weighed_stages, split_results, take_turns,
     * producer_registers, sums_dq */
    {OA_QUERY_GRADIENTS,  64,  64, LONG_AND_SIMPLE, {{192,  96, 4, 4, 0, 1, 32, 0}}},
    {OA_QUERY_GRADIENTS, 128, 128, PLAIN_SCORES,    {{128, 128, 3, 2, 0, 1, 40, 0}}},
    {OA_QUERY_GRADIENTS, 128, 128, NOTHING,         {{128,  96, 3, 3, 0, 1, 40, 0}}},
    {OA_QUERY_GRADIENTS, 192, 256, NOTHING,         {{128,  64, 3, 3, 0, 1, 40, 0}}},
    {OA_QUERY_GRADIENTS, 256, 256, PLAIN_SCORES,    {{128,  64, 2, 1, 0, 0, 40, 0}}},
    {OA_QUERY_GRADIENTS, 256, 256, NOTHING,         {{128,  32, 3, 3, 0, 1, 40, 0}}},
    {OA_QUERY_GRADIENTS, 256, 256, NOTHING,         {{ 64,  64, 3, 2, 0, 0, 40, 0}}},
    {OA_QUERY_GRADIENTS, 256, 256, NOTHING,         {{ 64,  32, 2, 1, 0, 0, 40, 0}}},
    {OA_KEY_GRADIENTS,    64,  64, PLAIN_SCORES,    {{128, 128, 4, 4, 0, 1, 40, 0}}},
    {OA_KEY_GRADIENTS,   128, 128, LONG_AND_SIMPLE, {{ 80, 128, 3, 4, 0, 1, 24, 0}}},
    {OA_KEY_GRADIENTS,   128, 128, NOTHING,         {{ 64, 128, 4, 4, 0, 1, 40, 0}}},
    {OA_KEY_GRADIENTS,   128, 128, NOTHING,         {{ 64,  64, 4, 4, 0, 0, 40, 0}}},
    {OA_KEY_GRADIENTS,   192, 128, LONG_AND_SIMPLE, {{ 48, 128, 4, 4, 0, 1, 24, 0}}},
    {OA_KEY_GRADIENTS,   192, 128, PLAIN_SCORES,    {{ 32, 128, 6, 6, 0, 1, 40, 0}}},
    {OA_KEY_GRADIENTS,   256, 256, NOTHING,         {{ 64,  64, 3, 2, 1, 1, 40, 0}}},
    {OA_KEY_GRADIENTS,   256, 256, NOTHING,         {{ 32,  64, 2, 1, 1, 1, 40, 0}}},
};

/* sums_dq is always given. */
static const oa_cuda_tuning summing_tunings[] = {
    {OA_KEY_GRADIENTS,    64,  64, NOTHING,         {{128, 128, 3, 2, 0, 0, 40, 1}}},
    {OA_KEY_GRADIENTS,   256, 256, NOTHING,         {{ 64, 128, 3, 3, 0, 1, 40, 1}}},
};
/* clang-format on */

static need most_that_it_meets(const oa_problem *problem) {
    const oa_structure *structure = &problem->structure;
    if (oa_cuda_works_on_scores(structure)) {
        return NOTHING;
    }
    const bool is_long = problem->typical_q_len >= LONG_ROWS && !problem->window;
    const bool is_simple = structure->q_dtype == structure->compute_dtype &&
                           structure->out_dtype == structure->compute_dtype && !structure->packed &&
                           structure->mask_block_q == 0;
    return is_long && is_simple ? LONG_AND_SIMPLE : PLAIN_SCORES;
}

static bool suits(const oa_cuda_tuning *row, const oa_problem *problem) {
    return (need)row->needs <= most_that_it_meets(problem);
}

/* By the hints. A mask or a window without any counts as short, and other rows as long. */
static double keys_of_a_row(const oa_problem *problem) {
    if (problem->window || problem->structure.mask_block_q != 0) {
        return problem->typical_mask.keys_of_a_row;
    }
    const double keys = (double)problem->typical_kv_len;
    const double rows = problem->typical_q_len != 0 ? (double)problem->typical_q_len : keys;
    return keys == 0 ? INFINITY : keys - (problem->causal ? fmin(rows, keys) / 2 : 0);
}

/* Zeroing and converting a row's sums costs what two products do over this many keys. At the
 * smaller head size they count for more, since the exponentials that go with them are saved too. */
static bool gains_by_summing(const oa_problem *problem) {
    return keys_of_a_row(problem) > (problem->structure.qk_dim <= OA_PANEL_COLUMNS ? 512 : 1024);
}

/* Waiting in turn costs little only if the items are even, and enough to hide the first waits. The
 * fifth product is as wide as K's panels, so a nearly empty second one wastes the gain. A
 * batch-invariant plan may not choose by its hints. */
static bool gains_by_summing_in_order(const oa_problem *problem) {
    enum { LEAST_KV_LANES = 8, LEAST_WIDE_DIM = 96 };
    const oa_structure *structure = &problem->structure;
    const double batch = (double)problem->typical_batch;
    if (problem->causal || problem->window || structure->mask_block_q != 0 || structure->packed ||
        problem->batch_invariant || batch * problem->kv_heads < LEAST_KV_LANES) {
        return false;
    }
    const double rows = (double)problem->typical_q_len;
    const double keys = (double)problem->typical_kv_len;
    const double scores = batch * problem->q_heads * rows * keys;
    if (structure->qk_dim <= OA_PANEL_COLUMNS) {
        return fmin(rows, keys) > 512 && scores >= 0x1p27;
    }
    return structure->qk_dim >= LEAST_WIDE_DIM && fmin(rows, keys) >= 2048 && scores >= 0x1p29;
}

static oa_summing usual_summing(const oa_problem *problem) {
    if (problem->atomics) {
        return gains_by_summing(problem) ? OA_SUMS_IN_ANY_ORDER : OA_NO_SUMS;
    }
    return gains_by_summing_in_order(problem) ? OA_SUMS_IN_ORDER : OA_NO_SUMS;
}

static oa_status configure(const oa_device *device, const oa_problem *problem,
                           oa_settings *settings, oa_error *reason) {
    static const oa_cuda_tuning_table table = {tunings, sizeof tunings / sizeof *tunings,
                                               SUMS_DQ + 1, suits, check_settings};
    static const oa_cuda_tuning_table summing = {summing_tunings,
                                                 sizeof summing_tunings / sizeof *summing_tunings,
                                                 SUMS_DQ + 1, suits, check_settings};
    OA_TRY(oa_hopper_check_structure(&problem->structure, reason));
    const bool may_sum = oa_cuda_owns_keys(&problem->structure);
    if (settings->value[SUMS_DQ] > 0) {
        if (!may_sum) {
            return OA_UNSUPPORTED(reason, "sums_dq is only for dkv");
        }
        if (settings->value[SUMS_DQ] == OA_SUMS_IN_ANY_ORDER && !problem->atomics) {
            return OA_UNSUPPORTED(reason, "sums_dq=1 is only for a plan with atomics");
        }
        return oa_cuda_tune(&summing, device, problem, settings, reason);
    }
    if (settings->value[SUMS_DQ] == OA_UNSET && may_sum) {
        oa_settings summed = *settings;
        summed.value[SUMS_DQ] = (int32_t)usual_summing(problem);
        if (summed.value[SUMS_DQ] != OA_NO_SUMS &&
            oa_cuda_tune(&summing, device, problem, &summed, NULL) == OA_OK) {
            *settings = summed;
            return OA_OK;
        }
    }
    return oa_cuda_tune(&table, device, problem, settings, reason);
}

static oa_summing summing_of(const oa_settings *settings) {
    return (oa_summing)settings->value[SUMS_DQ];
}

/* One side of the call: rows or keys. */
typedef struct side {
    int32_t box_tokens;
    uint64_t sizes[3];
} side;

/* The kernel reads no map of an empty tensor, or of one that it must convert. */
static oa_status map_tensor(const oa_cu_driver *driver, side of, oa_mapped_tensor tensor,
                            bool is_copied, oa_cu_tensor_map *map, oa_error *error) {
    tensor.box_tokens = of.box_tokens;
    for (int axis = 0; axis < 3; axis++) {
        tensor.sizes[axis] = of.sizes[axis];
    }
    return is_copied && of.sizes[0] != 0 ? oa_hopper_encode(driver, tensor, map, error) : OA_OK;
}

#define MAPPED(args, name, head_size)                                        \
    (oa_mapped_tensor) {                                                     \
        .address = (args)->name##_base, .dim = (head_size),                  \
        .strides = {(args)->name##_token_stride, (args)->name##_head_stride, \
                    (args)->name##_batch_stride},                            \
    }

static oa_status map_tensors(const oa_cu_driver *driver, const oa_dispatch *dispatch,
                             oa_cuda_tensor_maps *maps, oa_error *error) {
    const oa_arguments *args = &dispatch->arguments;
    const oa_structure *structure = &dispatch->program->structure;
    const int32_t *settings = dispatch->program->settings.value;
    /* Only the list knows a packed call's batch, and no entry of it is out of range. */
    const uint64_t batch = structure->packed ? INT32_MAX : args->lanes / args->head_tiles;
    const side rows = {
        oa_cuda_owns_keys(structure) ? settings[OA_TILE_Q] : OA_CONSUMER_ROWS,
        {(uint64_t)(structure->packed ? args->q_tokens : args->q_len), args->q_heads, batch}};
    const side keys = {oa_cuda_owns_keys(structure) ? OA_CONSUMER_ROWS : settings[OA_TILE_KV],
                       {(uint64_t)(structure->packed ? args->kv_slots : args->kv_len),
                        args->q_heads / args->heads_per_kv_head, batch}};
    OA_TRY(map_tensor(driver, rows, MAPPED(args, q, structure->qk_dim),
                      structure->q_dtype == structure->compute_dtype, &maps->q, error));
    OA_TRY(map_tensor(driver, rows, MAPPED(args, dout, structure->v_dim),
                      structure->out_dtype == structure->compute_dtype, &maps->dout, error));
    OA_TRY(map_tensor(driver, keys, MAPPED(args, k, structure->qk_dim), true, &maps->k, error));
    return map_tensor(driver, keys, MAPPED(args, v, structure->v_dim), true, &maps->v, error);
}

const oa_cuda_kernel oa_cuda_hopper_backward = {
    .base = {.name = "hopper",
             .tuned_settings = "tile_q=48|64|80|96|128|192,tile_kv=64|80|96|128|192,"
                               "stages=2|3|4,weighed_stages=2|3,take_turns=0|1,sums_dq=0|1|2",
             .has_matrix_units = true,
             .own_settings = own_settings,
             .available = oa_hopper_available,
             .configure = configure,
             .compile = oa_cuda_compile_program,
             .summing = summing_of},
    .source_name = "hopper_backward",
    .architecture_suffix = "a",
    .is_resident = true,
    .block = block,
    .map_tensors = map_tensors,
};
