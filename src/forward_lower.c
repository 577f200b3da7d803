/* Turns a forward call into dispatches: the argument block, the order of items and the grid. */
#include <math.h>

#include "forward.h"
#include "tensor.h"

enum { ITEM_COUNTER_BYTES = 16, ASSUMED_CACHE_BYTES = 32 << 20 };

static uint64_t divide_up(uint64_t value, uint64_t divisor) {
    return (value + divisor - 1) / divisor;
}

static uint64_t stride(const oa_tensor *tensor, int axis) {
    return oa_tensor_is_empty(tensor) ? 0 : (uint64_t)oa_tensor_stride(tensor, axis);
}

#define LOWER_ROWS(to, name, tensor)                   \
    do {                                               \
        (to)->name##_base = (tensor)->address;         \
        (to)->name##_batch_stride = stride(tensor, 0); \
        (to)->name##_head_stride = stride(tensor, 1);  \
        (to)->name##_token_stride = stride(tensor, 2); \
    } while (0)

static void lower_tensors(const oa_forward_args *args, oa_arguments *to) {
    LOWER_ROWS(to, q, &args->q);
    LOWER_ROWS(to, k, &args->k);
    LOWER_ROWS(to, v, &args->v);
    LOWER_ROWS(to, out, &args->out);
    LOWER_ROWS(to, lse, &args->lse);
    LOWER_ROWS(to, row_max, &args->row_max);
    to->kv_lens = args->kv_lens.address;
    to->kv_lens_stride = stride(&args->kv_lens, 0);
    to->q_offsets = args->q_offsets.address;
    to->q_offsets_stride = stride(&args->q_offsets, 0);
    to->kv_offsets = args->kv_offsets.address;
    to->kv_offsets_stride = stride(&args->kv_offsets, 0);
}

static int32_t value_or(oa_optional_i32 optional, int32_t fallback) {
    return optional.given ? optional.value : fallback;
}

static void lower_parameters(const oa_problem *problem, const oa_forward_args *args,
                             oa_arguments *to) {
    to->scale =
        args->scale.given ? args->scale.value : (float)(1 / sqrt(problem->structure.qk_dim));
    to->softcap = args->softcap.value;
    to->q_len = (int32_t)args->q.shape[2];
    to->kv_len = value_or(args->kv_len, (int32_t)args->k.shape[2]);
    to->q_heads = (uint32_t)problem->q_heads;
    to->heads_per_kv_head = (uint32_t)(problem->q_heads / problem->kv_heads);
    to->window_left = value_or(args->window_left, -1);
    to->window_right = problem->causal ? 0 : value_or(args->window_right, -1);
    to->q_offset = args->q_offset.value;
    to->kv_offset = args->kv_offset.value;
    to->bottom_right = !args->q_offset.given && !oa_tensor_is_given(&args->q_offsets);
}

static void lower_modifiers(const oa_forward_args *args, oa_arguments *to) {
    to->alibi_slopes = args->alibi_slopes.address;
    to->alibi_slopes_stride = stride(&args->alibi_slopes, 0);
    to->sinks = args->sinks.address;
    to->sinks_stride = stride(&args->sinks, 0);
    LOWER_ROWS(to, bias, &args->bias);
    to->bias_key_stride = stride(&args->bias, 3);
    to->seed = args->seed;
    to->seed_address = args->device_seed.address;
    to->batch_base = args->batch_base;
    to->head_base = args->head_base;
    const double share = args->dropout.value;
    if (share >= 0 && share < 1) { /* a query has not checked it */
        to->dropout_threshold = (uint32_t)(share * 0x1p32);
        to->dropout_scale = (float)(1 / (1 - share));
    }
}

static uint32_t entry_count(oa_range range, uint64_t entry_bytes) {
    const uint64_t count = range.bytes / entry_bytes;
    return count < UINT32_MAX ? (uint32_t)count : UINT32_MAX;
}

static void lower_mask(const oa_mask_view *mask, oa_arguments *to) {
    const uint64_t block_rows = divide_up((uint64_t)mask->q_len, (uint64_t)mask->block_q);
    const uint64_t tile_words = (uint64_t)mask->block_q * divide_up((uint64_t)mask->block_kv, 32);
    to->mask_q_len = (int32_t)mask->q_len;
    to->mask_kv_len = (int32_t)mask->kv_len;
    to->mask_rows = mask->rows.address;
    to->mask_runs = mask->full_runs.address;
    to->mask_partials = mask->partial_blocks.address;
    to->mask_tiles = mask->tiles.address;
    to->mask_run_count = entry_count(mask->full_runs, sizeof(oa_mask_run));
    to->mask_partial_count = entry_count(mask->partial_blocks, sizeof(oa_mask_partial));
    to->mask_tile_count = entry_count(mask->tiles, tile_words * sizeof(uint32_t));
    to->heads_per_mask_head = to->q_heads / (uint32_t)mask->heads;
    to->mask_head_step = (uint32_t)block_rows;
    to->mask_batch_step = mask->batch > 1 ? (uint32_t)(block_rows * (uint64_t)mask->heads) : 0;
}

/* Uneven items finish together only if long ones start first, which wants wide groups; but a
 * group's keys must stay in the cache, beside its queries and outputs. */
static uint32_t lanes_that_fit_the_cache(const oa_plan *plan, const oa_arguments *arguments) {
    const oa_structure *structure = &plan->problem.structure;
    const uint64_t key_bytes = oa_dtype_bytes(structure->k_dtype, (uint64_t)structure->qk_dim) +
                               oa_dtype_bytes(structure->v_dtype, (uint64_t)structure->v_dim);
    const uint64_t cache = plan->device->cache_bytes;
    const uint64_t budget = (cache != 0 ? cache : ASSUMED_CACHE_BYTES) / 3;
    const uint64_t fit = budget / (key_bytes * (uint64_t)arguments->kv_len + 1);
    const uint64_t kv_lanes = arguments->lanes / arguments->heads_per_kv_head;
    const uint64_t groups = divide_up(kv_lanes, fit > 0 ? fit : 1);
    return (uint32_t)divide_up(kv_lanes, groups) * arguments->heads_per_kv_head;
}

/* By position there must be enough for any offset, since the device may hold it. */
int64_t oa_forward_row_tiles(const oa_plan *plan, int64_t q_len) {
    const int64_t tile = plan->program->settings.value[OA_TILE_Q];
    const int64_t lead = plan->problem.structure.mask_by_position && q_len > 0 ? tile - 1 : 0;
    return (lead + q_len + tile - 1) / tile;
}

static void schedule(const oa_plan *plan, const oa_forward_args *args, oa_call *call) {
    oa_dispatch *dispatch = &call->dispatches[0];
    oa_arguments *to = &dispatch->arguments;
    const oa_program *program = plan->program;
    const bool uneven =
        to->window_left >= 0 || to->window_right >= 0 || to->kv_lens != 0 || args->mask != NULL;
    to->lanes = (uint32_t)args->q.shape[0] * to->q_heads;
    to->row_tiles = (uint32_t)oa_forward_row_tiles(plan, to->q_len);
    to->group_lanes = uneven ? lanes_that_fit_the_cache(plan, to) : to->heads_per_kv_head;
    to->end_item = to->lanes * to->row_tiles;
    dispatch->groups = to->end_item;
    if (program->resident_groups != 0 && program->resident_groups < to->end_item) {
        dispatch->groups = program->resident_groups;
        call->draws_items = uneven; /* even items are dealt in turn, with no counter to zero */
    }
}

void oa_forward_lower(const oa_plan *plan, const oa_forward_args *args, oa_call *call) {
    call->count = 0;
    call->draws_items = false;
    call->workspace_bytes = (uint64_t)plan->device->reserved_workspace_bytes +
                            (plan->program->resident_groups != 0 ? ITEM_COUNTER_BYTES : 0);
    if (oa_tensor_is_empty(&args->q)) {
        return;
    }
    oa_dispatch *dispatch = &call->dispatches[call->count++];
    *dispatch = (oa_dispatch){.program = plan->program};
    lower_tensors(args, &dispatch->arguments);
    lower_parameters(&plan->problem, args, &dispatch->arguments);
    lower_modifiers(args, &dispatch->arguments);
    if (args->mask != NULL) {
        lower_mask(args->mask, &dispatch->arguments);
    }
    schedule(plan, args, call);
}

void oa_forward_lower_score(const oa_score_values *values, oa_call *call) {
    for (size_t i = 0; i < call->count; i++) {
        const oa_score *score = call->dispatches[i].program->score;
        oa_arguments *to = &call->dispatches[i].arguments;
        if (score != NULL) {
            oa_score_write_words(score, values->of_slot, to->scale, to->score_words);
        }
    }
}
