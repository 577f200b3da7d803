/* Plans and runs the call of `omniattn run`. */
#include <math.h>
#include <string.h>

#include "blocks.h"
#include "clock.h"
#include "run.h"

/* Every kernel takes this mask block. */
static const cli_block default_block = {128, 128};
enum { LEAST_PLAN_BLOCK = 16 };

typedef struct run_call {
    oa_device *device;
    const run_options *options;
    const run_problem *problem;
    oa_plan *plan;
    oa_buffer *inputs[RUN_INPUTS];
    oa_buffer *page_table;
    oa_buffer *outputs[RUN_OUTPUTS];
    oa_expr_input score_inputs[OA_MAX_SCORE_INPUTS];
    oa_buffer *score_tensors[OA_MAX_SCORE_INPUTS];
    oa_recording *recording;
    oa_mask_view mask;
    oa_forward_args args;
} run_call;

static oa_status upload(oa_device *device, const void *data, size_t bytes, oa_buffer **buffer,
                        oa_error *error) {
    CLI_TRY(oa_buffer_create(device, bytes, buffer, error));
    return oa_buffer_upload(*buffer, 0, data, bytes, error);
}

static oa_tensor per_head(oa_range memory, int64_t heads) {
    oa_tensor tensor = oa_tensor_1d(memory, OA_F32, heads);
    if (memory.bytes == sizeof(float)) {
        tensor.strides[0] = 0;
    }
    return tensor;
}

static oa_tensor view_of(const run_problem *problem, int which, oa_range memory) {
    const run_operand *operand = &problem->operands[which];
    const int64_t *shape = operand->shape;
    if (which == RUN_ALIBI || which == RUN_SINKS) {
        return per_head(memory, problem->scores[RUN_HEADS]);
    }
    if (which == RUN_K_SCALE || which == RUN_V_SCALE) {
        return oa_tensor_3d(memory, OA_F32, shape[0], shape[1], shape[2]);
    }
    return oa_tensor_4d(memory, operand->dtype, shape[0], shape[1], shape[2], shape[3]);
}

static oa_status upload_inputs(run_call *call, oa_error *error) {
    const run_problem *problem = call->problem;
    oa_forward_args *args = &call->args;
    oa_tensor *const tensors[RUN_CONVERTED] = {
        &args->q,    &args->k,     &args->v,       &args->alibi_slopes,
        &args->bias, &args->sinks, &args->k_scale, &args->v_scale};
    for (int i = 0; i < RUN_CONVERTED; i++) {
        const run_operand *operand = &problem->operands[i];
        if (operand->dtype != OA_DTYPE_NONE) {
            CLI_TRY(upload(call->device, operand->data, operand->bytes, &call->inputs[i], error));
            *tensors[i] = view_of(problem, i, oa_buffer_range(call->inputs[i]));
        }
    }
    return OA_OK;
}

static oa_status upload_integers(oa_device *device, const run_integers *integers,
                                 oa_buffer **buffer, oa_tensor *tensor, oa_error *error) {
    if (integers->values) {
        const size_t bytes = (size_t)integers->count * sizeof *integers->values;
        CLI_TRY(upload(device, integers->values, bytes, buffer, error));
        *tensor = oa_tensor_1d(oa_buffer_range(*buffer), OA_I32, integers->count);
    }
    return OA_OK;
}

static oa_status upload_sequences(run_call *call, oa_error *error) {
    const run_problem *problem = call->problem;
    const int64_t batch = problem->scores[RUN_BATCH];
    oa_forward_args *args = &call->args;
    if (problem->kv_lens.count == 1) {
        args->kv_len = (oa_optional_i32)OA_GIVEN(problem->kv_lens.values[0]);
    } else {
        CLI_TRY(upload_integers(call->device, &problem->kv_lens, &call->inputs[RUN_KV_LENS],
                                &args->kv_lens, error));
    }
    CLI_TRY(upload_integers(call->device, &problem->q_starts, &call->inputs[RUN_Q_STARTS],
                            &args->q_starts, error));
    CLI_TRY(upload_integers(call->device, &problem->kv_starts, &call->inputs[RUN_KV_STARTS],
                            &args->kv_starts, error));
    CLI_TRY(upload_integers(call->device, &problem->page_table, &call->page_table,
                            &args->page_table, error));
    if (call->page_table) {
        const int64_t width =
            (problem->slots + call->options->page_size - 1) / call->options->page_size;
        args->page_table = oa_tensor_2d(oa_buffer_range(call->page_table), OA_I32, batch, width);
    }
    args->max_q_len = (oa_optional_i32)OA_GIVEN((int32_t)problem->scores[RUN_TOKENS]);
    args->max_kv_len = (oa_optional_i32)OA_GIVEN((int32_t)problem->scores[RUN_DIM]);
    return OA_OK;
}

/* Only those that the text names, since the rest may be the mask's. */
static oa_status upload_score_inputs(run_call *call, oa_error *error) {
    const cli_expr_inputs *named = call->problem->named;
    size_t count = 0;
    for (size_t i = 0; i < named->count; i++) {
        if (!cli_expr_mentions(call->options->score, named->names[i])) {
            continue;
        }
        if (count == OA_MAX_SCORE_INPUTS) {
            return CLI_BAD_INPUT(error, "--score names more than the limit of %d inputs",
                                 OA_MAX_SCORE_INPUTS);
        }
        oa_expr_input *input = &call->score_inputs[count];
        *input = named->inputs[i];
        if (named->values[i]) {
            oa_buffer **buffer = &call->score_tensors[count];
            CLI_TRY(
                upload(call->device, named->values[i], (size_t)input->tensor.bytes, buffer, error));
            input->tensor.address = oa_buffer_range(*buffer).address;
        }
        count++;
    }
    call->args.score_inputs = call->score_inputs;
    call->args.score_input_count = count;
    return OA_OK;
}

/* They start as NaN, so that an element which a faulty driver skips cannot pass for a result. */
static oa_status create_outputs(run_call *call, cli_output_file *outputs, oa_error *error) {
    const int64_t *shape = outputs[RUN_OUT].shape;
    oa_tensor *const tensors[RUN_OUTPUTS] = {&call->args.out, &call->args.lse, &call->args.row_max};
    for (int i = 0; i < RUN_OUTPUTS; i++) {
        if (!outputs[i].path) {
            continue;
        }
        const uint64_t count = cli_output_count(&outputs[i]);
        outputs[i].values = cli_allocate(count, sizeof(float), error);
        if (!outputs[i].values) {
            return OA_ERROR_OUT_OF_HOST_MEMORY;
        }
        const size_t bytes = (size_t)count * sizeof(float);
        memset(outputs[i].values, 0xFF, bytes);
        CLI_TRY(upload(call->device, outputs[i].values, bytes, &call->outputs[i], error));
        const oa_range memory = oa_buffer_range(call->outputs[i]);
        *tensors[i] = i == RUN_OUT
                          ? oa_tensor_4d(memory, OA_F32, shape[0], shape[1], shape[2], shape[3])
                          : oa_tensor_3d(memory, OA_F32, shape[0], shape[1], shape[2]);
    }
    return OA_OK;
}

/* The output's rows are f32, so they are aligned whenever V's are. */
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

/* Only those that some sequence takes, since each costs a compile. */
static uint32_t choose_passes(const run_options *options, const run_problem *problem) {
    if (options->pass != 0) {
        return options->pass;
    }
    if (options->kernel) {
        return strcmp(options->kernel, "decode") == 0 ? OA_PASS_DECODE : OA_PASS_PREFILL;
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
    }
    desc.passes = choose_passes(options, problem);
    desc.kernel = options->kernel;
    desc.score = options->score;
    return desc;
}

/* Replaces the plan, and the mask that was packed for it. */
static oa_status make_plan(run_call *call, cli_block block, run_summary *summary, oa_error *error) {
    oa_plan_destroy(call->plan);
    oa_buffer_destroy(call->inputs[RUN_MASK]);
    call->inputs[RUN_MASK] = NULL;

    const oa_mask *mask = call->problem->mask;
    oa_plan_desc desc = describe_plan(call->options, call->problem);
    desc.score_inputs = call->args.score_inputs;
    desc.score_input_count = call->args.score_input_count;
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
    CLI_TRY(oa_forward_query(call->plan, &call->args, &info, error));
    snprintf(summary->kernel, sizeof summary->kernel, "%s", info.kernel);
    snprintf(summary->settings, sizeof summary->settings, "%s", info.kernel_settings);
    snprintf(summary->passed_over, sizeof summary->passed_over, "%s", info.passed_over);
    snprintf(summary->decode_base, sizeof summary->decode_base, "%s", info.decode_base);
    summary->kv_splits = info.kv_splits;
    summary->plan_block = block;
    return OA_OK;
}

static bool is_plan_block(int32_t size) {
    return size >= LEAST_PLAN_BLOCK && (size & (size - 1)) == 0;
}

/* The plan takes the mask's own block size if that costs no faster kernel. Otherwise the mask is
 * re-blocked, which changes no result. */
static oa_status choose_plan(run_call *call, run_summary *summary, oa_error *error) {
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

static oa_status download_output(const oa_buffer *buffer, cli_output_file *output,
                                 bool must_be_finite, bool has_score, oa_error *error) {
    const size_t count = (size_t)cli_output_count(output);
    CLI_TRY(oa_buffer_download(buffer, 0, output->values, count * sizeof(float), error));
    size_t faults = 0;
    for (size_t i = 0; i < count; i++) {
        const float value = output->values[i];
        if (isnan(value) || (must_be_finite && isinf(value))) {
            faults++;
        }
    }
    if (faults > 0 && has_score) {
        return CLI_BAD_INPUT(error,
                             "%s: %zu of %zu results are not finite, as happens where --score "
                             "gives NaN or +inf for a visible key",
                             output->option, faults, count);
    }
    if (faults > 0) {
        return CLI_OTHER_FAILURE(error,
                                 "%s: %zu of %zu results are not finite although the inputs are: "
                                 "either scores or sums overflow f32, or the device is faulty",
                                 output->option, faults, count);
    }
    return OA_OK;
}

static oa_status compute(run_call *call, cli_output_file *outputs, run_summary *summary,
                         oa_error *error) {
    if (call->options->kv_splits > 1 &&
        choose_passes(call->options, call->problem) == OA_PASS_PREFILL) {
        return CLI_BAD_INPUT(
            error,
            "--kv-splits is for the decode pass, which no sequence takes; add --pass decode");
    }
    CLI_TRY(upload_inputs(call, error));
    CLI_TRY(upload_sequences(call, error));
    CLI_TRY(upload_score_inputs(call, error));
    CLI_TRY(create_outputs(call, outputs, error));
    const double start = cli_wall_seconds();
    CLI_TRY(choose_plan(call, summary, error));
    summary->plan_seconds = cli_wall_seconds() - start;

    CLI_TRY(oa_recording_create(call->device, &call->recording, error));
    const oa_target target = oa_recording_target(call->recording);
    CLI_TRY(oa_forward(call->plan, &call->args, &target, error));
    CLI_TRY(oa_recording_run(call->recording, &summary->seconds, error));
    for (int i = 0; i < RUN_OUTPUTS; i++) {
        if (outputs[i].path) {
            CLI_TRY(download_output(call->outputs[i], &outputs[i], i == RUN_OUT,
                                    call->options->score != NULL, error));
        }
    }
    return OA_OK;
}

oa_status run_compute(oa_device *device, const run_options *options, const run_problem *problem,
                      cli_output_file *outputs, run_summary *summary, oa_error *error) {
    run_call call = {
        .device = device,
        .options = options,
        .problem = problem,
        .mask = OA_MASK_VIEW(),
        .args = OA_FORWARD_ARGS(.scale = options->scale, .softcap = options->softcap,
                                .window_left = options->window.left,
                                .window_right = options->window.right,
                                .q_offset = options->q_offset, .dropout = options->dropout,
                                .seed = options->seed.value, .kv_splits = options->kv_splits),
    };
    const oa_status status = compute(&call, outputs, summary, error);
    oa_recording_destroy(call.recording);
    oa_buffer_destroy(call.page_table);
    for (int i = 0; i < RUN_INPUTS; i++) {
        oa_buffer_destroy(call.inputs[i]);
    }
    for (int i = 0; i < RUN_OUTPUTS; i++) {
        oa_buffer_destroy(call.outputs[i]);
    }
    for (int i = 0; i < OA_MAX_SCORE_INPUTS; i++) {
        oa_buffer_destroy(call.score_tensors[i]);
    }
    oa_plan_destroy(call.plan);
    return status;
}
