/* Turns a divided backward call into dispatches: schedule, row terms, zeroing, the two kernels (or
 * one, and a utility that makes dq of its sums) and the sinks' gradient. */
#include "backward.h"

enum { ZEROED_GROUP_WORDS = 8192 };

oa_strided oa_row_terms_of(const oa_tensor *q) {
    const uint64_t head_bytes = ((uint64_t)q->shape[OA_TOKEN] + 1) / 2 * 16;
    const uint64_t batch_bytes =
        q->shape[OA_BATCH] > 1 ? head_bytes * (uint64_t)q->shape[OA_HEAD] : 0;
    return (oa_strided){0, batch_bytes, head_bytes, 2 * sizeof(float)};
}

static void add_row_terms(const oa_lowering *l, const oa_backward_args *args) {
    const oa_structure *structure = &l->plan->problem.structure;
    const int64_t *shape = args->dout.shape;
    const uint32_t groups = oa_row_groups(&args->dout);
    oa_row_terms_arguments *to =
        &oa_call_add(l->call, l->plan->utilities[OA_ROW_TERMS], groups, sizeof *to)
             ->row_terms_arguments;
    *to = (oa_row_terms_arguments){
        .result = oa_strided_of(&l->args->out),
        .dout = oa_strided_of(&args->dout),
        .lse = oa_strided_of(&l->args->lse),
        .dlse = oa_strided_of(&args->dlse),
        .terms = oa_row_terms_of(&l->args->q),
        .sum_chunks = l->division->zeroed_chunks,
        .groups = groups,
        .rows = oa_row_count(&args->dout),
        .heads = (uint32_t)shape[OA_HEAD],
        .tokens = (uint32_t)shape[OA_TOKEN],
        .dim = (uint32_t)structure->v_dim,
        .dtype = structure->out_dtype,
        .compute_dtype = structure->compute_dtype,
        .has_vectors = structure->out_dtype == structure->compute_dtype &&
                       structure->out_dtype != OA_F32 && structure->alignment == 16 &&
                       structure->v_dim % 8 == 0,
    };
    oa_call_place(l->call, &to->terms.base, l->division->row_terms);
    oa_call_place(l->call, &to->query_sums, l->division->zeroed);
}

static void add_zeroing(const oa_lowering *l, const oa_backward_args *args) {
    oa_zero_arguments zeroing = {.group_words = ZEROED_GROUP_WORDS};
    const size_t given = args->score_gradients != NULL ? args->score_gradient_count : 0;
    for (size_t i = 0; i <= given && i <= OA_MAX_SCORE_GRADIENTS; i++) {
        const oa_tensor *gradient = i == 0 ? &args->dbias : &args->score_gradients[i - 1].gradient;
        /* A query has not checked these tensors, and needs only to know that there are some. */
        const uint64_t words = l->values != NULL ? oa_tensor_span(gradient) / sizeof(float)
                                                 : oa_tensor_is_given(gradient);
        if (words != 0) {
            zeroing.ranges[i] =
                (oa_zeroed){gradient->address, (uint32_t)((words - 1) / ZEROED_GROUP_WORDS + 1),
                            (uint32_t)((words - 1) % ZEROED_GROUP_WORDS + 1)};
            zeroing.groups += zeroing.ranges[i].groups;
        }
    }
    if (zeroing.groups != 0 && !args->accumulate) {
        oa_call_add(l->call, l->plan->utilities[OA_ZERO], zeroing.groups, sizeof zeroing)
            ->zero_arguments = zeroing;
    }
}

static void lower_gradients(const oa_lowering *l, const oa_backward_args *args, oa_arguments *to) {
    const oa_strided terms = oa_row_terms_of(&l->args->q);
    OA_LOWER_ROWS(to, dout, &args->dout);
    OA_LOWER_ROWS(to, dq, &args->dq);
    OA_LOWER_ROWS(to, dk, &args->dk);
    OA_LOWER_ROWS(to, dv, &args->dv);
    if (l->values != NULL) {
        OA_LOWER_ROWS(to, dbias, &args->dbias);
        to->dbias_key_stride = oa_tensor_step(&args->dbias, OA_DIM);
    }
    to->terms_batch_stride = terms.batch_stride;
    to->terms_head_stride = terms.head_stride;
    to->terms_token_stride = terms.token_stride;
    oa_call_place(l->call, &to->terms_base, l->division->row_terms);
    to->accumulates = args->accumulate;
    to->strip_blocks = l->division->strip_blocks;
    oa_call_place(l->call, &to->query_sums, l->division->query_sums);
    oa_call_place(l->call, &to->sum_progress, l->division->sum_progress);
}

static void add_query_gradients(const oa_lowering *l, const oa_backward_args *args,
                                const oa_arguments *summing) {
    const oa_tiling *tiling = &l->division->prefill;
    oa_query_gradients_arguments *to =
        &oa_call_add(l->call, l->plan->utilities[OA_QUERY_GRADIENTS_OF_SUMS], tiling->items,
                     sizeof *to)
             ->query_gradients_arguments;
    *to = (oa_query_gradients_arguments){
        .dq = oa_strided_of(&args->dq),
        .strip_blocks = summing->strip_blocks,
        .groups = tiling->items,
        .heads = tiling->head_tiles,
        .row_tiles = tiling->row_tiles,
        .q_len = (uint32_t)summing->q_len,
        .tile_tokens = tiling->tile_tokens,
        .dim = (uint32_t)l->plan->problem.structure.qk_dim,
        .dtype = args->dq.dtype,
        .scale = summing->scale,
        .accumulates = args->accumulate,
    };
    oa_call_place(l->call, &to->query_sums, l->division->query_sums);
    oa_call_place(l->call, &to->item_list, tiling->list);
}

static void add_sink_gradients(const oa_lowering *l, const oa_backward_args *args) {
    const uint32_t heads = (uint32_t)l->plan->problem.q_heads;
    oa_sink_gradients_arguments *to =
        &oa_call_add(l->call, l->plan->utilities[OA_SINK_GRADIENTS], heads, sizeof *to)
             ->sink_gradients_arguments;
    *to = (oa_sink_gradients_arguments){
        .sequences = oa_kv_cache_sequences(&OA_KV_CACHE(l->args, q), 0),
        .terms = oa_row_terms_of(&l->args->q),
        .sinks = l->args->sinks.address,
        .sinks_stride = (uint64_t)oa_tensor_stride(&l->args->sinks, 0),
        .dsinks = args->dsinks.address,
        .dsinks_stride = (uint64_t)oa_tensor_stride(&args->dsinks, 0),
        .groups = heads,
        .most_rows = l->extents->most_rows,
        .accumulates = args->accumulate,
    };
    oa_call_place(l->call, &to->terms.base, l->division->row_terms);
}

void oa_backward_lower(const oa_lowering *l, const oa_backward_args *args) {
    const oa_division *division = l->division;
    const bool has_queries = division->prefill.program != NULL;
    const bool has_keys = division->keys.program != NULL;
    oa_call_start(l->call, division->workspace_bytes);
    l->call->max_part_flops = args->max_part_flops;
    l->call->part = args->part;
    if (division->is_listed && (has_queries || has_keys)) {
        oa_add_schedule(l);
    }
    if (!oa_tensor_is_empty(&args->dout)) {
        add_row_terms(l, args);
    }
    add_zeroing(l, args);
    const bool is_fused = division->query_sums != OA_NOWHERE;
    if (has_queries && !is_fused) {
        lower_gradients(l, args, oa_add_tiles(l, &division->prefill));
    }
    if (has_keys) {
        oa_arguments *arguments = oa_add_tiles(l, &division->keys);
        lower_gradients(l, args, arguments);
        if (is_fused) {
            add_query_gradients(l, args, arguments);
        }
    }
    if (oa_tensor_is_given(&args->dsinks)) {
        add_sink_gradients(l, args);
    }
}
