/* Divides a call between the passes, into tiles and into parts of its keys.
 *
 * Lengths may be on the device, so every count here is a bound. Those that size the workspace
 * depend only on capacities, and never shrink as these grow. */
#include <inttypes.h>

#include "backward.h"
#include "counts.h"
#include "error.h"

/* Leaves kernels room to step past the last item in 31 bits. */
enum { MOST_ITEMS = 1 << 30 };

/* Splitting aims at no more items than fill the device this many times. */
enum { MOST_WAVES = 2 };

enum { ITEM_COUNTER_BYTES = 16, ENTRY_BYTES = 32, MERGE_ENTRY_BYTES = 16, AREA_ALIGNMENT = 32 };

/* Saturates far above MOST_ITEMS. */
static uint64_t product(uint64_t a, uint64_t b) {
    const uint64_t most = UINT64_C(1) << 62;
    return b != 0 && a > most / b ? most : a * b;
}

/* The sequences that may take one pass. */
typedef struct share {
    uint64_t sequences;
    uint64_t rows;   /* of each */
    uint64_t tokens; /* of all */
} share;

static share share_of(const oa_plan *plan, const oa_forward_args *args, const oa_extents *extents,
                      uint64_t least_rows, uint64_t most_rows) {
    share s = {(uint64_t)extents->batch, oa_smaller((uint64_t)extents->most_rows, most_rows), 0};
    s.sequences = s.rows >= least_rows ? s.sequences : 0;
    s.tokens = product(s.sequences, s.rows);
    if (plan->problem.structure.packed) {
        const uint64_t tokens = (uint64_t)args->q.shape[OA_TOKEN];
        s.sequences = oa_smaller(s.sequences, tokens / least_rows);
        s.tokens = oa_smaller(s.tokens, tokens);
    }
    return s;
}

/* ---- Tiles ---- */

static oa_tiling tiling_of(const oa_problem *problem, const oa_program *program,
                           const oa_mask_view *mask) {
    const uint32_t tile = (uint32_t)program->settings.value[OA_TILE_Q];
    const bool has_own_lists = mask != NULL && mask->heads > problem->kv_heads;
    const bool shares = program->structure.decode && !has_own_lists;
    const uint32_t group = shares ? (uint32_t)(problem->q_heads / problem->kv_heads) : 1;
    oa_tiling tiling = {.program = program,
                        .group_heads = group,
                        .tile_heads = (uint32_t)oa_smaller(group, tile),
                        .list = OA_NOWHERE,
                        .item_counter = OA_NOWHERE};
    tiling.head_tiles = (uint32_t)problem->q_heads / group * (uint32_t)oa_divide_up(group, tile);
    tiling.tile_tokens = tile / tiling.tile_heads;
    while (program->structure.decode && problem->structure.mask_block_q != 0 &&
           (tiling.tile_tokens & (tiling.tile_tokens - 1)) != 0) {
        tiling.tile_tokens--;
    }
    tiling.lead = problem->structure.mask_by_position ? tiling.tile_tokens - 1 : 0;
    return tiling;
}

static uint64_t tiles_of_sequence(const oa_tiling *tiling, uint64_t rows) {
    return oa_divide_up(rows + tiling->lead, tiling->tile_tokens);
}

static uint64_t tiles_of_share(const oa_tiling *tiling, share s) {
    const uint64_t spare = product(s.sequences, tiling->lead + tiling->tile_tokens - 1);
    const uint64_t tiles = oa_smaller(product(s.sequences, tiles_of_sequence(tiling, s.rows)),
                                      oa_divide_up(s.tokens + spare, tiling->tile_tokens));
    return oa_smaller(tiles, s.tokens); /* decode's list has room for no more */
}

static oa_status check_count(uint64_t count, const oa_extents *extents, oa_error *error) {
    if (count > MOST_ITEMS) {
        return OA_INVALID(error,
                          "q's %" PRId64
                          " sequences of %d rows overflow the limit of %d tiles a "
                          "call: divide the batch",
                          extents->batch, extents->most_rows, MOST_ITEMS);
    }
    return OA_OK;
}

/* `entries` counts tiles and parts over all sequences, each of which has up to `length` tokens. */
static oa_status set_grid(oa_tiling *tiling, bool is_listed, uint64_t entries, uint64_t length,
                          const oa_extents *extents, oa_error *error) {
    const uint64_t items = product(entries, tiling->head_tiles);
    OA_TRY(check_count(items, extents, error));
    tiling->items = (uint32_t)items;
    tiling->row_tiles = (uint32_t)(is_listed ? entries : tiles_of_sequence(tiling, length));
    tiling->program = items != 0 ? tiling->program : NULL;
    return OA_OK;
}

/* ---- Parts ---- */

/* Bounds on splitting, which depend only on capacities. */
typedef struct splitting {
    bool is_chosen; /* to fill the device, and not fixed by the call or by batch invariance */
    share split;    /* the sequences that may have several parts */
    uint64_t most_parts;
    uint64_t slots;
} splitting;

static splitting splitting_of(const oa_plan *plan, const oa_forward_args *args,
                              const oa_extents *extents, uint64_t decode_rows) {
    const oa_program *program = plan->decode.program;
    const uint64_t keys = oa_smaller((uint64_t)extents->most_keys, (uint64_t)extents->kv_slots);
    splitting s = {.is_chosen = args->kv_splits == 0 && !plan->problem.batch_invariant};
    /* Parts of long sequences would take memory that grows with q_len * kv_len. */
    s.split =
        share_of(plan, args, extents, 1, args->kv_splits != 0 ? decode_rows : OA_MAX_DECODE_ROWS);
    s.most_parts = args->kv_splits != 0 ? (uint64_t)args->kv_splits
                   : s.is_chosen        ? keys / OA_LEAST_PART_KEYS
                                        : oa_divide_up(keys, OA_INVARIANT_PART_KEYS);
    s.most_parts = oa_larger(oa_smaller(s.most_parts, OA_MAX_KV_SPLITS), 1);
    s.slots = s.most_parts > 1 ? product(s.split.tokens, s.most_parts) : 0;
    if (s.is_chosen) {
        const uint64_t rows = (uint64_t)MOST_WAVES * program->busy_groups *
                              (uint64_t)program->settings.value[OA_TILE_Q];
        s.slots = oa_smaller(s.slots, rows / (uint64_t)plan->problem.q_heads);
    }
    return s;
}

/* One wave if that nearly fills the device, since fewer parts merge sooner. */
static uint64_t parts_that_fill(uint64_t busy_groups, uint64_t items) {
    const uint64_t in_one_wave = busy_groups / items;
    return 5 * in_one_wave * items >= 4 * busy_groups ? in_one_wave
                                                      : MOST_WAVES * busy_groups / items;
}

/* For sequences that all get as many. */
static uint32_t even_parts(const oa_forward_args *args, const oa_extents *extents,
                           const oa_division *division, const splitting *s, uint64_t tiles) {
    if (args->kv_splits != 0) {
        return (uint32_t)args->kv_splits;
    }
    const oa_tiling *tiling = &division->decode;
    const uint64_t items = product(tiles, tiling->head_tiles);
    if (extents->most_rows > OA_MAX_DECODE_ROWS || items == 0) {
        return 1;
    }
    const uint64_t keys = oa_smaller((uint32_t)oa_value_or(args->kv_len, extents->most_keys),
                                     (uint64_t)division->band + (uint64_t)extents->most_rows);
    const uint64_t filling = parts_that_fill(tiling->program->busy_groups, items);
    return (uint32_t)oa_larger(
        oa_smaller(oa_smaller(keys / OA_LEAST_PART_KEYS, s->most_parts), filling), 1);
}

static int32_t band_of(const oa_problem *problem, const oa_forward_args *args) {
    const uint64_t left = (uint32_t)oa_value_or(args->window_left, OA_MAX_LENGTH);
    const uint64_t right =
        problem->causal ? 0 : (uint32_t)oa_value_or(args->window_right, OA_MAX_LENGTH);
    return (int32_t)oa_smaller(left + right, OA_MAX_LENGTH);
}

/* ---- The workspace ---- */

static uint64_t reserve(oa_division *division, uint64_t count, uint64_t bytes_each) {
    if (count == 0) {
        return OA_NOWHERE;
    }
    const uint64_t offset =
        oa_divide_up(division->workspace_bytes, AREA_ALIGNMENT) * AREA_ALIGNMENT;
    division->workspace_bytes = offset + count * bytes_each;
    return offset;
}

/* A list starts with its count. */
static uint64_t reserve_list(oa_division *division, uint64_t entries, uint64_t entry_bytes) {
    return reserve(division, entries != 0 ? entries + 1 : 0, entry_bytes);
}

/* ---- Passes ---- */

static oa_status divide_decode(const oa_plan *plan, const oa_forward_args *args,
                               const oa_extents *extents, oa_division *division, oa_error *error) {
    const oa_problem *problem = &plan->problem;
    const uint64_t decode_rows = (uint64_t)division->decode_rows;
    const share all = share_of(plan, args, extents, 1, decode_rows);
    const splitting s = splitting_of(plan, args, extents, decode_rows);
    OA_TRY(check_count(oa_larger(all.tokens, product(s.slots, (uint64_t)problem->q_heads)), extents,
                       error));
    const uint64_t list = reserve_list(division, all.tokens + s.slots, ENTRY_BYTES);
    const uint64_t merged_tokens = oa_smaller(s.split.tokens, s.slots / 2);
    const uint64_t merge_list = reserve_list(division, merged_tokens, MERGE_ENTRY_BYTES);
    division->part_rows = reserve(division, product(s.slots, (uint64_t)problem->q_heads),
                                  oa_part_row_bytes(problem->structure.v_dim));
    if (!problem->structure.packed && extents->most_rows > division->decode_rows) {
        return OA_OK; /* the room was for smaller calls */
    }

    oa_tiling *tiling = &division->decode;
    *tiling = tiling_of(problem, plan->decode.program, args->mask);
    const bool lengths_differ = oa_tensor_is_given(&args->kv_lens) && extents->batch > 1;
    const bool device_chooses = args->kv_splits == 0 && merged_tokens != 0 &&
                                (problem->structure.packed || lengths_differ || !s.is_chosen);
    uint64_t entries = tiles_of_share(tiling, all);
    if (device_chooses) {
        division->is_listed = true;
        division->parts = 0;
        uint64_t more = product(tiles_of_share(tiling, s.split), s.most_parts - 1);
        if (s.is_chosen) {
            const uint32_t filling = MOST_WAVES * tiling->program->busy_groups / tiling->head_tiles;
            division->target_tiles = (uint32_t)oa_larger(filling, 1);
            more = oa_smaller(more, filling);
        }
        entries = oa_smaller(entries + more, all.tokens + s.slots);
    } else if (merged_tokens != 0) {
        division->parts = even_parts(args, extents, division, &s, entries);
        entries = product(entries, division->parts);
    }
    if (division->parts != 1) {
        division->slots = (uint32_t)s.slots;
        division->merged_tokens = (uint32_t)merged_tokens;
        division->merge_list = division->is_listed ? merge_list : OA_NOWHERE;
    }
    tiling->list = division->is_listed ? list : OA_NOWHERE;
    return set_grid(tiling, division->is_listed, entries, (uint64_t)extents->most_rows, extents,
                    error);
}

/* Of a tiling whose items each take all of their keys or rows. */
static oa_status finish_tiling(oa_tiling *tiling, share all, uint64_t length,
                               const oa_extents *extents, oa_division *division, oa_error *error) {
    const bool is_resident = tiling->program->resident_groups != 0;
    OA_TRY(
        set_grid(tiling, division->is_listed, tiles_of_share(tiling, all), length, extents, error));
    if (division->is_listed) {
        tiling->list = reserve_list(division, tiling->row_tiles, ENTRY_BYTES);
    }
    tiling->item_counter = reserve(division, is_resident, ITEM_COUNTER_BYTES);
    return OA_OK;
}

static oa_status divide_rows(const oa_plan *plan, const oa_program *program,
                             const oa_forward_args *args, const oa_extents *extents,
                             oa_division *division, oa_error *error) {
    const share all =
        share_of(plan, args, extents, (uint64_t)division->decode_rows + 1, OA_MAX_LENGTH);
    division->prefill = tiling_of(&plan->problem, program, NULL);
    return finish_tiling(&division->prefill, all, (uint64_t)extents->most_rows, extents, division,
                         error);
}

static oa_status divide_keys(const oa_plan *plan, const oa_forward_args *args,
                             const oa_extents *extents, oa_division *division, oa_error *error) {
    const uint64_t slots = (uint64_t)extents->kv_slots;
    share all = {slots != 0 ? (uint64_t)extents->batch : 0, slots, 0};
    all.tokens = oa_tensor_is_given(&args->kv_starts) && all.sequences != 0
                     ? slots
                     : product(all.sequences, slots);
    oa_tiling *tiling = &division->keys;
    *tiling = tiling_of(&plan->problem, plan->keys.program, NULL);
    tiling->head_tiles = (uint32_t)plan->problem.kv_heads;
    tiling->tile_tokens = (uint32_t)tiling->program->settings.value[OA_TILE_KV];
    tiling->lead = plan->problem.structure.mask_by_position ? tiling->tile_tokens - 1 : 0;
    return finish_tiling(tiling, all, slots, extents, division, error);
}

static bool every_row_sees_the_first_key(const oa_problem *problem, const oa_forward_args *args,
                                         const oa_extents *extents) {
    if (problem->structure.packed || oa_tensor_is_given(&args->kv_lens) ||
        args->window_left.given) {
        return false;
    }
    const int32_t keys = oa_value_or(args->kv_len, extents->most_keys);
    if (!problem->causal && !args->window_right.given) {
        return keys != 0;
    }
    const bool is_bottom_right = !args->q_offset.given && !oa_tensor_is_given(&args->q_offsets);
    return is_bottom_right && keys >= extents->most_rows;
}

/* A call that lacks dq or dk has the room, and leaves it alone. */
static oa_status reserve_sums(const oa_plan *plan, const oa_forward_args *args,
                              const oa_extents *extents, oa_division *division, oa_error *error) {
    enum { BLOCK_ROWS = 8, STRIP_COLUMNS = 16, BLOCK_BYTES = 512, PROGRESS_BYTES = 4 };
    const oa_tensor *q = &args->q;
    const oa_structure *structure = &plan->problem.structure;
    const uint64_t blocks = oa_divide_up((uint64_t)q->shape[OA_TOKEN], BLOCK_ROWS) +
                            (structure->packed ? (uint64_t)extents->batch : 0);
    const uint64_t strips = (uint64_t)q->shape[OA_BATCH] * (uint64_t)q->shape[OA_HEAD] *
                            oa_divide_up((uint64_t)structure->qk_dim, STRIP_COLUMNS);
    const bool is_ordered = oa_program_summing(plan->keys.program) == OA_SUMS_IN_ORDER;
    const uint64_t sum_chunks = oa_divide_up(strips * blocks, OA_SUM_CHUNK_BYTES / BLOCK_BYTES);
    const uint64_t progress_chunks =
        is_ordered ? oa_divide_up(division->keys.items, OA_SUM_CHUNK_BYTES / PROGRESS_BYTES) : 0;
    OA_TRY(check_count(sum_chunks + progress_chunks, extents, error));
    division->workspace_bytes = /* so that no atomic straddles two lines of the cache */
        oa_divide_up(division->workspace_bytes, OA_SUM_CHUNK_BYTES) * OA_SUM_CHUNK_BYTES;
    const uint64_t sums = reserve(division, sum_chunks, OA_SUM_CHUNK_BYTES);
    const uint64_t progress = reserve(division, progress_chunks, OA_SUM_CHUNK_BYTES);
    if (division->prefill.program != NULL && division->keys.program != NULL) {
        division->query_sums = sums;
        division->sum_progress = progress;
        const bool all_are_stored =
            is_ordered && every_row_sees_the_first_key(&plan->problem, args, extents);
        division->zeroed = all_are_stored ? progress : sums;
        division->zeroed_chunks = (uint32_t)(progress_chunks + (all_are_stored ? 0 : sum_chunks));
        division->strip_blocks = (uint32_t)blocks;
    }
    return OA_OK;
}

static oa_division undivided(const oa_plan *plan, const oa_forward_args *args) {
    const oa_tiling none = {.list = OA_NOWHERE, .item_counter = OA_NOWHERE};
    return (oa_division){
        .prefill = none,
        .decode = none,
        .keys = none,
        .is_listed = plan->problem.structure.packed,
        .band = band_of(&plan->problem, args),
        .parts = 1,
        .merge_list = OA_NOWHERE,
        .part_rows = OA_NOWHERE,
        .row_terms = OA_NOWHERE,
        .query_sums = OA_NOWHERE,
        .sum_progress = OA_NOWHERE,
        .zeroed = OA_NOWHERE,
        .workspace_bytes = plan->device->reserved_workspace_bytes,
    };
}

oa_status oa_forward_divide(const oa_plan *plan, const oa_forward_args *args,
                            const oa_extents *extents, oa_division *division, oa_error *error) {
    const bool prefills = plan->prefill.program != NULL;
    const bool decodes = plan->decode.program != NULL;
    *division = undivided(plan, args);
    if (decodes) {
        division->decode_rows = prefills ? OA_MAX_DECODE_ROWS : OA_MAX_LENGTH;
    }
    if (prefills) {
        OA_TRY(divide_rows(plan, plan->prefill.program, args, extents, division, error));
    }
    return decodes ? divide_decode(plan, args, extents, division, error) : OA_OK;
}

oa_status oa_backward_divide(const oa_plan *plan, const oa_backward_args *args,
                             const oa_extents *extents, oa_division *division, oa_error *error) {
    const oa_forward_args *forward = args->forward;
    const int64_t *shape = forward->q.shape;
    const uint64_t lanes = product((uint64_t)shape[OA_BATCH], (uint64_t)shape[OA_HEAD]);
    if (!oa_rows_fit(&forward->q)) {
        return OA_INVALID(error,
                          "q has over %d rows, the limit of a backward call: divide the batch",
                          OA_MOST_UTILITY_ROWS);
    }
    *division = undivided(plan, forward);
    /* Never empty, so that kernels always have a valid address. */
    const uint64_t term_bytes = lanes * oa_row_terms_of(&forward->q).head_stride;
    division->row_terms = reserve(division, 1, oa_larger(term_bytes, AREA_ALIGNMENT));
    OA_TRY(divide_rows(plan, plan->queries.program, forward, extents, division, error));
    OA_TRY(divide_keys(plan, forward, extents, division, error));
    division->prefill.program = oa_tensor_is_given(&args->dq) ? division->prefill.program : NULL;
    division->keys.program = oa_tensor_is_given(&args->dk) ? division->keys.program : NULL;
    return oa_program_sums_dq(plan->keys.program)
               ? reserve_sums(plan, forward, extents, division, error)
               : OA_OK;
}
