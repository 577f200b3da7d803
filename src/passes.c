/* The dispatches that forward and backward share: the schedule, and a kernel over its items. */
#include "counts.h"
#include "forward.h"

enum { ASSUMED_CACHE_BYTES = 32 << 20 };

/* Uneven items finish together only if long ones start first, which wants wide groups; but a
 * group's keys must stay in the cache, beside its queries and outputs. */
static uint32_t lanes_that_fit_the_cache(const oa_plan *plan, const oa_arguments *arguments,
                                         uint64_t keys, uint32_t per_kv_head,
                                         uint64_t least_lanes) {
    const oa_structure *structure = &plan->problem.structure;
    const uint64_t key_bytes = oa_dtype_bytes(structure->k_dtype, (uint64_t)structure->qk_dim) +
                               oa_dtype_bytes(structure->v_dtype, (uint64_t)structure->v_dim);
    const uint64_t cache = plan->device->cache_bytes;
    const uint64_t budget = (cache != 0 ? cache : ASSUMED_CACHE_BYTES) / 3;
    const uint64_t fit = budget / (key_bytes * keys + 1);
    const uint64_t kv_lanes = arguments->lanes / per_kv_head;
    const uint64_t groups = oa_divide_up(kv_lanes, fit > least_lanes ? fit : least_lanes);
    return (uint32_t)oa_divide_up(kv_lanes, groups) * per_kv_head;
}

static oa_pass_list list_of(const oa_tiling *tiling) {
    return (oa_pass_list){.capacity = tiling->program != NULL ? tiling->row_tiles : 0,
                          .tile_tokens = tiling->program != NULL ? tiling->tile_tokens : 1,
                          .lead = tiling->lead};
}

void oa_add_schedule(const oa_lowering *l) {
    const oa_division *division = l->division;
    const int32_t kv_len = oa_value_or(l->args->kv_len, l->extents->most_keys);
    oa_schedule_arguments *to =
        &oa_call_add(l->call, l->plan->utilities[OA_SCHEDULE], 1, sizeof *to)->schedule_arguments;
    *to = (oa_schedule_arguments){
        .sequences = oa_kv_cache_sequences(&OA_KV_CACHE(l->args, q), kv_len),
        .prefill = list_of(&division->prefill),
        .decode = list_of(&division->decode),
        .keys = list_of(&division->keys),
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
    oa_call_place(l->call, &to->keys.entries, division->keys.list);
    oa_call_place(l->call, &to->merge_list, division->merge_list);
}

/* A tile of keys serves all its query heads, so such items are few and long. Unless a group has
 * enough to fill the device, the last group's longest runs on alone. */
static uint64_t least_lanes_of(const oa_tiling *tiling) {
    const bool owns_keys = tiling->program->structure.backward == OA_KEY_GRADIENTS;
    const uint64_t items = owns_keys ? (uint64_t)tiling->program->resident_groups * 3 / 2 : 0;
    return items / tiling->row_tiles + 1;
}

/* A tile of keys must trail the lane's previous one by a few tiles of rows. It does so without
 * waiting if the other lanes' items start in between, and the shorter the items, the more it takes.
 * Each further lane costs room in the cache. */
static uint32_t lanes_that_hide_the_order(const oa_lowering *l, const oa_tiling *tiling,
                                          uint32_t lanes) {
    enum { LEAST_LANES = 4, TRAILING_STEPS = 2 };
    const oa_problem *problem = &l->plan->problem;
    const uint64_t most_rows = (uint64_t)l->extents->most_rows;
    const uint64_t rows =
        oa_smaller(problem->causal ? most_rows / 2 : most_rows, (uint64_t)l->division->band);
    const uint64_t steps = (rows / (uint64_t)tiling->program->settings.value[OA_TILE_Q] + 1) *
                           (uint64_t)(problem->q_heads / problem->kv_heads);
    const uint64_t wanted =
        oa_larger((uint64_t)tiling->program->resident_groups * TRAILING_STEPS / steps, LEAST_LANES);
    uint64_t width = oa_smaller(wanted, lanes);
    while (lanes % width != 0 && lanes % width < wanted) { /* the last group needs as many */
        width++;
    }
    return (uint32_t)width;
}

/* Of a lane, at one time. Where a mask keeps each row's keys together, as with documents, the items
 * that run together need only a stretch of them. */
static uint64_t keys_in_use(const oa_plan *plan, const oa_program *program,
                            const oa_arguments *arguments) {
    const int32_t held =
        arguments->kv_len < arguments->kv_slots ? arguments->kv_len : arguments->kv_slots;
    const uint64_t keys = (uint64_t)(held > 0 ? held : 0);
    const uint64_t stretch = (uint64_t)(2 * plan->problem.typical_mask.span_of_a_row);
    const bool applies =
        program->resident_groups != 0 && program->structure.backward == OA_NO_GRADIENTS;
    return applies && stretch != 0 ? oa_smaller(keys, stretch) : keys;
}

static void order_items(const oa_lowering *l, const oa_tiling *tiling, oa_dispatch *dispatch) {
    oa_arguments *to = &dispatch->arguments;
    const uint32_t resident = tiling->program->resident_groups;
    const uint32_t per_kv_head = tiling->head_tiles / (uint32_t)l->plan->problem.kv_heads;
    const bool uneven = to->window_left >= 0 || to->window_right >= 0 || to->kv_lens != 0 ||
                        l->args->mask != NULL || l->division->is_listed;
    const bool is_ordered = oa_program_summing(tiling->program) == OA_SUMS_IN_ORDER;
    to->lanes = (l->division->is_listed ? 1 : (uint32_t)l->extents->batch) * tiling->head_tiles;
    to->row_tiles = tiling->row_tiles;
    to->end_item = tiling->items;
    if (tiling->program->structure.decode) { /* only a sequence's own tiles read anything twice */
        to->group_lanes = tiling->head_tiles;
    } else if (is_ordered) {
        to->group_lanes = lanes_that_hide_the_order(l, tiling, to->lanes);
    } else {
        const uint64_t keys = keys_in_use(l->plan, tiling->program, to);
        to->group_lanes = uneven ? lanes_that_fit_the_cache(l->plan, to, keys, per_kv_head,
                                                            least_lanes_of(tiling))
                                 : per_kv_head;
    }
    const bool has_waves = resident != 0 && resident < tiling->items;
    dispatch->groups = has_waves ? resident : dispatch->groups;
    /* Even items in any order are dealt in turn, with no counter to zero. */
    if ((has_waves && uneven) || is_ordered) {
        oa_call_place(l->call, &to->item_counter, tiling->item_counter);
    }
}

static uint64_t scores_of_item(const oa_lowering *l, const oa_program *program) {
    const oa_problem *problem = &l->plan->problem;
    const uint64_t tile_q = (uint64_t)program->settings.value[OA_TILE_Q];
    const uint64_t tile_kv = (uint64_t)program->settings.value[OA_TILE_KV];
    const uint64_t in_window = (uint64_t)l->division->band + tile_q + tile_kv;
    if (program->structure.backward == OA_KEY_GRADIENTS) {
        const uint64_t rows = oa_smaller((uint64_t)l->extents->most_rows, in_window);
        return tile_kv * oa_divide_up(rows, tile_q) * tile_q *
               (uint64_t)(problem->q_heads / problem->kv_heads);
    }
    const uint64_t length = (uint32_t)oa_value_or(l->args->kv_len, l->extents->most_keys);
    const uint64_t keys = oa_smaller(oa_smaller(length, (uint64_t)l->extents->kv_slots), in_window);
    const uint64_t parts = program->structure.decode ? oa_larger(l->division->parts, 1) : 1;
    return tile_q * oa_divide_up(oa_divide_up(keys, tile_kv), parts) * tile_kv;
}

oa_arguments *oa_add_tiles(const oa_lowering *l, const oa_tiling *tiling) {
    const oa_program *program = tiling->program;
    oa_dispatch *dispatch = oa_call_add(l->call, program, tiling->items, 0);
    /* A call's two attention kernels read the same things, and write different ones. */
    dispatch->is_independent = dispatch->continues_call && dispatch[-1].utility_bytes == 0;
    dispatch->item_scores = scores_of_item(l, program);
    oa_arguments *to = &dispatch->arguments;
    oa_forward_arguments(&l->plan->problem, l->args, l->extents,
                         program->structure.backward == OA_KEY_GRADIENTS, to);
    to->head_tiles = tiling->head_tiles;
    to->group_heads = tiling->group_heads;
    to->tile_heads = tiling->tile_heads;
    to->tile_tokens = tiling->tile_tokens;
    to->parts = 1;
    oa_call_place(l->call, &to->item_list, tiling->list);
    order_items(l, tiling, dispatch);
    if (l->values != NULL && program->score != NULL) {
        oa_score_write_words(program->score, l->values->of_slot, l->values->gradients, to->scale,
                             to->score_words);
    }
    return to;
}
