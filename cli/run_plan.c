/* Chooses the plans of `omniattn run`: one for forward, and then one for backward. */
#include <string.h>

#include "blocks.h"
#include "run_call.h"

/* Every kernel takes this mask block. */
static const cli_block default_block = {128, 128};
enum { LEAST_PLAN_BLOCK = 16 };

/* The results' rows are f32, so they are aligned whenever the inputs' are. */
static int32_t row_alignment(const run_problem *problem) {
    uint64_t alignment = 16;
    for (int i = 0; i < RUN_OPERANDS; i++) {
        const run_operand *operand = &problem->operands[i];
        while (!cli_has_blocks(operand->dtype) &&
               oa_dtype_bytes(operand->dtype, (uint64_t)operand->shape[RUN_DIM]) % alignment != 0) {
            alignment /= 2;
        }
    }
    return (int32_t)alignment;
}

static bool is_decode(const char *kernel) { return kernel && strcmp(kernel, "decode") == 0; }

uint32_t run_forward_passes(const run_options *options, const run_problem *problem) {
    if (options->pass != 0) {
        return options->pass;
    }
    if (options->kernel) {
        return is_decode(options->kernel) ? OA_PASS_DECODE : OA_PASS_PREFILL;
    }
    if (problem->scores[RUN_TOKENS] <= OA_MAX_DECODE_ROWS) {
        return OA_PASS_DECODE;
    }
    for (int64_t i = 0; i + 1 < problem->q_starts.count; i++) {
        if (run_q_len(problem, i) > 0 && run_q_len(problem, i) <= OA_MAX_DECODE_ROWS) {
            return OA_PASS_FORWARD;
        }
    }
    return OA_PASS_PREFILL;
}

static oa_plan_desc describe_plan(const run_options *options, const run_problem *problem) {
    const run_operand *q = &problem->operands[RUN_Q];
    const run_operand *k = &problem->operands[RUN_K];
    const run_operand *v = &problem->operands[RUN_V];
    oa_plan_desc desc = OA_PLAN_DESC(.dtype = q->dtype, .k_dtype = k->dtype, .v_dtype = v->dtype,
                                     .out_dtype = OA_F32);
    desc.q_heads = (int32_t)q->shape[RUN_HEADS];
    desc.kv_heads = (int32_t)k->shape[RUN_HEADS];
    desc.qk_dim = (int32_t)q->shape[RUN_DIM];
    desc.v_dim = (int32_t)v->shape[RUN_DIM];
    desc.causal = options->causal;
    desc.window = options->window.given;
    desc.softcap = options->softcap.given;
    desc.alibi = options->inputs[RUN_ALIBI] != NULL;
    desc.bias_dtype = problem->operands[RUN_BIAS].dtype;
    desc.sinks = options->inputs[RUN_SINKS] != NULL;
    desc.dropout = options->dropout.given;
    desc.mask = problem->mask != NULL;
    desc.mask_by_position = desc.mask && options->mask_by_position;
    desc.alignment = row_alignment(problem);
    desc.page_size = options->page_size;
    desc.packed = problem->q_starts.values != NULL;
    desc.ring = options->ring;
    desc.batch_invariant = options->batch_invariant;
    /* Hints choose tiles, and so they would let the other sequences change a sequence's bits. */
    if (!options->batch_invariant) {
        desc.typical_batch = problem->scores[RUN_BATCH];
        desc.typical_q_len = problem->scores[RUN_TOKENS];
        desc.typical_kv_len = problem->scores[RUN_DIM];
        desc.typical_mask = problem->mask;
    }
    desc.passes = run_forward_passes(options, problem);
    desc.kernel = options->kernel;
    desc.score = options->score;
    return desc;
}

static bool is_broadcast(const run_problem *problem) {
    for (int axis = 0; axis < NPY_MAX_RANK; axis++) {
        if (problem->operands[RUN_BIAS].shape[axis] < problem->scores[axis]) {
            return true;
        }
    }
    return false;
}

/* `names` has room for OA_MAX_SCORE_GRADIENTS. */
static void describe_backward(const run_call *call, const char **names, oa_plan_desc *desc) {
    const oa_backward_args *args = &call->backward;
    for (size_t i = 0; i < args->score_gradient_count; i++) {
        names[i] = args->score_gradients[i].name;
    }
    desc->passes = OA_PASS_BACKWARD;
    desc->kernel = is_decode(desc->kernel) ? NULL : desc->kernel; /* it names a forward pass */
    desc->grad_dtype = OA_F32;
    desc->bias_gradient = args->dbias.dtype != OA_DTYPE_NONE;
    desc->score_gradients = names;
    desc->score_gradient_count = args->score_gradient_count;
    desc->broadcast_atomics =
        args->score_gradient_count > 0 || (desc->bias_gradient && is_broadcast(call->problem));
}

static oa_status make_plan(run_call *call, cli_block block, run_summary *summary, oa_error *error) {
    oa_plan_destroy(call->plan);
    oa_buffer_destroy(call->inputs[RUN_MASK]);
    call->inputs[RUN_MASK] = NULL;

    const oa_mask *mask = call->problem->mask;
    oa_plan_desc desc = describe_plan(call->options, call->problem);
    desc.score_inputs = call->args.score_inputs;
    desc.score_input_count = call->args.score_input_count;
    const char *gradient_names[OA_MAX_SCORE_GRADIENTS] = {0};
    if (call->is_backward) {
        describe_backward(call, gradient_names, &desc);
    }
    if (mask) {
        desc.mask_block_q = block.q;
        desc.mask_block_kv = block.kv;
    }
    CLI_TRY(oa_plan_create(call->device, &desc, &call->plan, error));
    if (mask) {
        CLI_TRY(oa_mask_upload(mask, call->plan, &call->inputs[RUN_MASK], &call->mask, error));
        call->args.mask = &call->mask;
    }
    oa_call_info info = OA_CALL_INFO();
    CLI_TRY(call->is_backward ? oa_backward_query(call->plan, &call->backward, &info, error)
                              : oa_forward_query(call->plan, &call->args, &info, error));
    snprintf(summary->kernel, sizeof summary->kernel, "%s", info.kernel);
    snprintf(summary->settings, sizeof summary->settings, "%s", info.kernel_settings);
    snprintf(summary->passed_over, sizeof summary->passed_over, "%s", info.passed_over);
    snprintf(summary->decode_base, sizeof summary->decode_base, "%s", info.decode_base);
    summary->kv_splits = info.kv_splits;
    summary->dispatches = info.dispatches;
    summary->plan_block = block;
    return OA_OK;
}

static bool is_plan_block(int32_t size) {
    return size >= LEAST_PLAN_BLOCK && (size & (size - 1)) == 0;
}

/* The plan takes the mask's own block size if that costs no faster kernel. Otherwise the mask is
 * re-blocked, which changes no result. */
oa_status run_choose_plan(run_call *call, run_summary *summary, oa_error *error) {
    const oa_mask_info info = cli_mask_info(call->problem->mask);
    const cli_block wanted = {info.block_q, info.block_kv};
    const bool is_default = wanted.q == default_block.q && wanted.kv == default_block.kv;
    run_summary own = {0};
    const bool usable = !is_default && is_plan_block(wanted.q) && is_plan_block(wanted.kv) &&
                        make_plan(call, wanted, &own, error) == OA_OK;
    if (usable && (call->options->kernel || own.passed_over[0] == '\0')) {
        *summary = own;
        return OA_OK;
    }
    CLI_TRY(make_plan(call, default_block, summary, error));
    const bool same_kernel = usable && strcmp(own.kernel, summary->kernel) == 0 &&
                             strcmp(own.decode_base, summary->decode_base) == 0;
    return same_kernel ? make_plan(call, wanted, summary, error) : OA_OK;
}
