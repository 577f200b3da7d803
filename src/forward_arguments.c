/* The part of the argument block that all of a forward call's passes share. */
#include <math.h>

#include "counts.h"
#include "forward.h"

static void lower_tensors(const oa_forward_args *args, oa_arguments *to) {
    OA_LOWER_ROWS(to, q, &args->q);
    OA_LOWER_ROWS(to, k, &args->k);
    OA_LOWER_ROWS(to, v, &args->v);
    OA_LOWER_ROWS(to, out, &args->out);
    OA_LOWER_ROWS(to, lse, &args->lse);
    OA_LOWER_ROWS(to, row_max, &args->row_max);
    OA_LOWER_ROWS(to, k_scale, &args->k_scale);
    OA_LOWER_ROWS(to, v_scale, &args->v_scale);
    to->page_table = args->page_table.address;
    to->page_table_stride = oa_tensor_step(&args->page_table, 0);
    to->page_count = (uint32_t)args->k.shape[OA_BATCH];
    to->kv_lens = args->kv_lens.address;
    to->kv_lens_stride = oa_tensor_step(&args->kv_lens, 0);
    to->q_offsets = args->q_offsets.address;
    to->q_offsets_stride = oa_tensor_step(&args->q_offsets, 0);
    to->kv_offsets = args->kv_offsets.address;
    to->kv_offsets_stride = oa_tensor_step(&args->kv_offsets, 0);
}

static void lower_parameters(const oa_problem *problem, const oa_forward_args *args,
                             const oa_extents *extents, oa_arguments *to) {
    to->scale =
        args->scale.given ? args->scale.value : (float)(1 / sqrt(problem->structure.qk_dim));
    to->softcap = args->softcap.value;
    to->q_len = extents->most_rows;
    to->kv_len = oa_value_or(args->kv_len, extents->most_keys);
    to->q_tokens = (int32_t)args->q.shape[OA_TOKEN];
    to->kv_slots = extents->kv_slots;
    to->q_heads = (uint32_t)problem->q_heads;
    to->heads_per_kv_head = (uint32_t)(problem->q_heads / problem->kv_heads);
    to->window_left = oa_value_or(args->window_left, -1);
    to->window_right = problem->causal ? 0 : oa_value_or(args->window_right, -1);
    to->q_offset = args->q_offset.value;
    to->kv_offset = args->kv_offset.value;
    to->bottom_right = !args->q_offset.given && !oa_tensor_is_given(&args->q_offsets);
}

static void lower_modifiers(const oa_forward_args *args, oa_arguments *to) {
    to->alibi_slopes = args->alibi_slopes.address;
    to->alibi_slopes_stride = oa_tensor_step(&args->alibi_slopes, 0);
    to->sinks = args->sinks.address;
    to->sinks_stride = oa_tensor_step(&args->sinks, 0);
    OA_LOWER_ROWS(to, bias, &args->bias);
    to->bias_key_stride = oa_tensor_step(&args->bias, 3);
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
    return entry_bytes != 0 ? (uint32_t)oa_smaller(range.bytes / entry_bytes, UINT32_MAX) : 0;
}

static void lower_mask(const oa_mask_view *mask, bool by_column, oa_arguments *to) {
    const uint64_t block_rows = oa_mask_lists_of_a_head(mask, by_column);
    const oa_range runs = by_column ? mask->column_runs : mask->full_runs;
    const oa_range partials = by_column ? mask->column_partials : mask->partial_blocks;
    const uint64_t tile_words =
        (uint64_t)mask->block_q * oa_divide_up((uint64_t)mask->block_kv, 32);
    to->mask_q_len = (int32_t)mask->q_len;
    to->mask_kv_len = (int32_t)mask->kv_len;
    to->mask_rows = by_column ? mask->columns.address : mask->rows.address;
    to->mask_runs = runs.address;
    to->mask_partials = partials.address;
    to->mask_tiles = mask->tiles.address;
    to->mask_run_count = entry_count(runs, sizeof(oa_mask_run));
    to->mask_partial_count = entry_count(partials, sizeof(oa_mask_partial));
    to->mask_tile_count = entry_count(mask->tiles, tile_words * sizeof(uint32_t));
    to->heads_per_mask_head = to->q_heads / (uint32_t)mask->heads;
    to->mask_head_step = (uint32_t)block_rows;
    to->mask_batch_step = mask->batch > 1 ? (uint32_t)(block_rows * (uint64_t)mask->heads) : 0;
}

void oa_forward_arguments(const oa_problem *problem, const oa_forward_args *args,
                          const oa_extents *extents, bool mask_by_column, oa_arguments *to) {
    lower_tensors(args, to);
    lower_parameters(problem, args, extents, to);
    lower_modifiers(args, to);
    if (args->mask != NULL) {
        lower_mask(args->mask, mask_by_column, to);
    }
}
