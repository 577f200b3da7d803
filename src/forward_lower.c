/* Turns a divided forward call into dispatches: schedule, prefill, decode and merge. */
#include "counts.h"
#include "forward.h"

/* See merge_splits.def. Up to FEW_SLICES narrow slices run at once on any large device. */
enum { WIDE_SLICE = 128, NARROW_SLICE = 32, FEW_SLICES = 1024, MOST_MERGE_GROUPS = 4096 };

static void add_decode(const oa_lowering *l) {
    oa_arguments *to = oa_add_tiles(l, &l->division->decode);
    to->parts = l->division->is_listed ? 1 : l->division->parts;
    oa_call_place(l->call, &to->part_rows, l->division->part_rows);
}

static void add_merge(const oa_lowering *l) {
    const oa_problem *problem = &l->plan->problem;
    const oa_division *division = l->division;
    const uint64_t v_dim = (uint64_t)problem->structure.v_dim;
    const uint32_t tokens = division->is_listed
                                ? division->merged_tokens
                                : (uint32_t)(l->extents->batch * l->extents->most_rows);
    const uint64_t narrow_slices = (uint64_t)problem->q_heads * oa_divide_up(v_dim, NARROW_SLICE);
    /* The width of a slice sets the order of sums. */
    const uint64_t narrow_tokens = problem->batch_invariant ? 0 : FEW_SLICES / narrow_slices;
    const uint64_t wide = tokens * (uint64_t)problem->q_heads * oa_divide_up(v_dim, WIDE_SLICE);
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

void oa_forward_lower(const oa_lowering *l) {
    const oa_division *division = l->division;
    const bool prefills = division->prefill.program != NULL;
    const bool decodes = division->decode.program != NULL;
    oa_call_start(l->call, division->workspace_bytes);
    l->call->max_part_flops = l->args->max_part_flops;
    l->call->part = l->args->part;
    if (division->is_listed && (prefills || decodes)) {
        oa_add_schedule(l);
    }
    if (prefills) {
        oa_add_tiles(l, &division->prefill);
    }
    if (decodes) {
        add_decode(l);
    }
    if (decodes && division->parts != 1) {
        add_merge(l);
    }
}
