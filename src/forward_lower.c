/* Turns a divided forward call into dispatches: schedule, prefill, decode and merge. */
#include "forward.h"

enum { ASSUMED_CACHE_BYTES = 32 << 20 };

/* See merge_splits.def. Up to FEW_SLICES narrow slices run at once on any large device. */
enum { WIDE_SLICE = 128, NARROW_SLICE = 32, FEW_SLICES = 1024, MOST_MERGE_GROUPS = 4096 };

typedef struct lowering {
    const oa_plan *plan;
    const oa_forward_args *args;
    const oa_extents *extents;
    const oa_division *division;
    oa_call *call;
} lowering;

static uint64_t divide_up(uint64_t value, uint64_t divisor) {
    return (value + divisor - 1) / divisor;
}

/* Uneven items finish together only if long ones start first, which wants wide groups; but a
 * group's keys must stay in the cache, beside its queries and outputs. */
static uint32_t lanes_that_fit_the_cache(const oa_plan *plan, const oa_arguments *arguments) {
    const oa_structure *structure = &plan->problem.structure;
    const uint64_t key_bytes = oa_dtype_bytes(structure->k_dtype, (uint64_t)structure->qk_dim) +
                               oa_dtype_bytes(structure->v_dtype, (uint64_t)structure->v_dim);
    const int32_t keys =
        arguments->kv_len < arguments->kv_slots ? arguments->kv_len : arguments->kv_slots;
    const uint64_t cache = plan->device->cache_bytes;
    const uint64_t budget = (cache != 0 ? cache : ASSUMED_CACHE_BYTES) / 3;
    const uint64_t fit = budget / (key_bytes * (uint64_t)(keys > 0 ? keys : 0) + 1);
    const uint64_t kv_lanes = arguments->lanes / arguments->heads_per_kv_head;
    const uint64_t groups = divide_up(kv_lanes, fit > 0 ? fit : 1);
    return (uint32_t)divide_up(kv_lanes, groups) * arguments->heads_per_kv_head;
}

static oa_pass_list list_of(const oa_tiling *tiling) {
    return (oa_pass_list){.capacity = tiling->program != NULL ? tiling->row_tiles : 0,
                          .tile_tokens = tiling->program != NULL ? tiling->tile_tokens : 1,
                          .lead = tiling->lead};
}

static void add_schedule(const lowering *l) {
    const oa_division *division = l->division;
    const int32_t kv_len = oa_value_or(l->args->kv_len, l->extents->most_keys);
    oa_schedule_arguments *to =
        &oa_call_add(l->call, l->plan->utilities[OA_SCHEDULE], 1, sizeof *to)->schedule_arguments;
    *to = (oa_schedule_arguments){
        .sequences = oa_kv_cache_sequences(&OA_KV_CACHE(l->args, q), kv_len),
        .prefill = list_of(&division->prefill),
        .decode = list_of(&division->decode),
        .groups = 1,
        .most_rows = l->extents->most_rows,
        .decode_rows = division->decode_rows,
        .split_rows = OA_MAX_DECODE_ROWS,
        .band = division->band,
        .parts = division->parts,
        .part_keys = division->target_tiles != 0 ? OA_LEAST_PART_KEYS : OA_INVARIANT_PART_KEYS,
        .target_tiles = division->target_tiles,
        .slots = division->slots,
        .merged_tokens = division->merged_tokens,
    };
    oa_call_place(l->call, &to->prefill.entries, division->prefill.list);
    oa_call_place(l->call, &to->decode.entries, division->decode.list);
    oa_call_place(l->call, &to->merge_list, division->merge_list);
}

static oa_dispatch *add_pass(const lowering *l, const oa_tiling *tiling,
                             const oa_score_values *values) {
    oa_dispatch *dispatch = oa_call_add(l->call, tiling->program, tiling->items, 0);
    oa_arguments *to = &dispatch->arguments;
    oa_forward_arguments(&l->plan->problem, l->args, l->extents, to);
    to->head_tiles = tiling->head_tiles;
    to->group_heads = tiling->group_heads;
    to->tile_heads = tiling->tile_heads;
    to->tile_tokens = tiling->tile_tokens;
    to->lanes = (l->division->is_listed ? 1 : (uint32_t)l->extents->batch) * tiling->head_tiles;
    to->row_tiles = tiling->row_tiles;
    to->end_item = tiling->items;
    to->parts = 1;
    oa_call_place(l->call, &to->item_list, tiling->list);
    if (values != NULL && tiling->program->score != NULL) {
        oa_score_write_words(tiling->program->score, values->of_slot, to->scale, to->score_words);
    }
    const uint32_t resident = tiling->program->resident_groups;
    dispatch->groups = resident != 0 && resident < tiling->items ? resident : tiling->items;
    return dispatch;
}

static void add_prefill(const lowering *l, const oa_score_values *values) {
    oa_dispatch *dispatch = add_pass(l, &l->division->prefill, values);
    oa_arguments *to = &dispatch->arguments;
    const bool uneven = to->window_left >= 0 || to->window_right >= 0 || to->kv_lens != 0 ||
                        l->args->mask != NULL || l->division->is_listed;
    to->group_lanes = uneven ? lanes_that_fit_the_cache(l->plan, to) : to->heads_per_kv_head;
    if (uneven && dispatch->groups < to->end_item) { /* even items are dealt in turn */
        oa_call_place(l->call, &to->item_counter, l->division->item_counter);
    }
}

/* Nothing is read twice but by a sequence's own tiles, so those run together. */
static void add_decode(const lowering *l, const oa_score_values *values) {
    oa_arguments *to = &add_pass(l, &l->division->decode, values)->arguments;
    to->group_lanes = to->head_tiles;
    to->parts = l->division->is_listed ? 1 : l->division->parts;
    oa_call_place(l->call, &to->part_rows, l->division->part_rows);
}

static void add_merge(const lowering *l) {
    const oa_problem *problem = &l->plan->problem;
    const oa_division *division = l->division;
    const uint64_t v_dim = (uint64_t)problem->structure.v_dim;
    const uint32_t tokens = division->is_listed
                                ? division->merged_tokens
                                : (uint32_t)(l->extents->batch * l->extents->most_rows);
    const uint64_t narrow_slices = (uint64_t)problem->q_heads * divide_up(v_dim, NARROW_SLICE);
    /* The width of a slice sets the order of sums. */
    const uint64_t narrow_tokens = problem->batch_invariant ? 0 : FEW_SLICES / narrow_slices;
    const uint64_t wide = tokens * (uint64_t)problem->q_heads * divide_up(v_dim, WIDE_SLICE);
    const uint64_t narrow = (tokens < narrow_tokens ? tokens : narrow_tokens) * narrow_slices;
    const uint64_t slices = wide > narrow ? wide : narrow;
    const uint32_t groups = slices < MOST_MERGE_GROUPS ? (uint32_t)slices : MOST_MERGE_GROUPS;
    oa_merge_splits_arguments *to =
        &oa_call_add(l->call, l->plan->utilities[OA_MERGE_SPLITS], groups, sizeof *to)
             ->merge_splits_arguments;
    *to = (oa_merge_splits_arguments){
        .result = oa_strided_of(&l->args->out),
        .lse = oa_strided_of(&l->args->lse),
        .row_max = oa_strided_of(&l->args->row_max),
        .groups = groups,
        .tokens = tokens,
        .narrow_tokens = (uint32_t)narrow_tokens,
        .q_len = (uint32_t)l->extents->most_rows,
        .parts = division->parts,
        .heads = (uint32_t)problem->q_heads,
        .dim = (uint32_t)v_dim,
        .row_bytes = oa_part_row_bytes(problem->structure.v_dim),
        .dtype = problem->structure.out_dtype,
    };
    oa_call_place(l->call, &to->part_rows, division->part_rows);
    oa_call_place(l->call, &to->merge_list, division->merge_list);
}

void oa_forward_lower(const oa_plan *plan, const oa_forward_args *args, const oa_extents *extents,
                      const oa_division *division, const oa_score_values *values, oa_call *call) {
    const lowering l = {plan, args, extents, division, call};
    const bool prefills = division->prefill.program != NULL;
    const bool decodes = division->decode.program != NULL;
    oa_call_start(call, division->workspace_bytes);
    if (division->is_listed && (prefills || decodes)) {
        add_schedule(&l);
    }
    if (prefills) {
        add_prefill(&l, values);
    }
    if (decodes) {
        add_decode(&l, values);
    }
    if (decodes && division->parts != 1) {
        add_merge(&l);
    }
}
