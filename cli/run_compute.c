/* Uploads the problem of `omniattn run`, runs its calls and downloads their results. */
#include <math.h>
#include <string.h>

#include "clock.h"
#include "run_call.h"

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
    if (which == RUN_DLSE) {
        return oa_tensor_3d(memory, OA_F32, shape[1], shape[2], shape[3]);
    }
    return oa_tensor_4d(memory, operand->dtype, shape[0], shape[1], shape[2], shape[3]);
}

static oa_status upload_inputs(run_call *call, oa_error *error) {
    const run_problem *problem = call->problem;
    oa_forward_args *args = &call->args;
    oa_tensor *const tensors[RUN_CONVERTED] = {
        &args->q,     &args->k,       &args->v,       &args->alibi_slopes,  &args->bias,
        &args->sinks, &args->k_scale, &args->v_scale, &call->backward.dout, &call->backward.dlse};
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

/* The sinks have a gradient for each head, even if their file has one value for all. */
static uint64_t result_count(const run_call *call, const cli_output_file *outputs, int which) {
    const run_problem *problem = call->problem;
    const bool is_sinks = which >= RUN_DQ && problem->gradient_files[which - RUN_DQ] == RUN_SINKS;
    return is_sinks ? (uint64_t)problem->scores[RUN_HEADS] : cli_output_count(&outputs[which]);
}

/* It starts as NaN, so that an element which a faulty driver skips cannot pass for a result. */
static oa_status create_result(run_call *call, cli_output_file *outputs, int which,
                               oa_range *memory, oa_error *error) {
    const uint64_t count = result_count(call, outputs, which);
    float *values = outputs[which].values = cli_allocate(count, sizeof(float), error);
    if (!values) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    const size_t bytes = (size_t)count * sizeof(float);
    memset(values, 0xFF, bytes);
    CLI_TRY(upload(call->device, values, bytes, &call->outputs[which], error));
    *memory = oa_buffer_range(call->outputs[which]);
    return OA_OK;
}

static oa_status create_outputs(run_call *call, cli_output_file *outputs, oa_error *error) {
    const int64_t *shape = outputs[RUN_OUT].shape;
    oa_tensor *const tensors[RUN_DQ] = {&call->args.out, &call->args.lse, &call->args.row_max};
    for (int i = 0; i < RUN_DQ; i++) {
        const bool backward_reads_it = i == RUN_LSE && call->problem->gradient_count > 0;
        if (!outputs[i].path && !backward_reads_it) {
            continue;
        }
        oa_range memory = {0};
        CLI_TRY(create_result(call, outputs, i, &memory, error));
        *tensors[i] = i == RUN_OUT
                          ? oa_tensor_4d(memory, OA_F32, shape[0], shape[1], shape[2], shape[3])
                          : oa_tensor_3d(memory, OA_F32, shape[0], shape[1], shape[2]);
    }
    return OA_OK;
}

static void bind_gradient(run_call *call, int file, const int64_t *shape, oa_range memory) {
    oa_backward_args *args = &call->backward;
    if (file >= RUN_INPUTS) {
        const oa_expr_input *input = &call->problem->named->inputs[file - RUN_INPUTS];
        oa_score_gradient *gradient = &call->score_gradients[args->score_gradient_count++];
        *gradient = (oa_score_gradient){input->name, input->tensor};
        gradient->gradient.address = memory.address;
    } else if (file == RUN_SINKS) {
        args->dsinks = oa_tensor_1d(memory, OA_F32, call->problem->scores[RUN_HEADS]);
    } else {
        oa_tensor *const tensors[] = {[RUN_Q] = &args->dq,
                                      [RUN_K] = &args->dk,
                                      [RUN_V] = &args->dv,
                                      [RUN_BIAS] = &args->dbias};
        *tensors[file] = oa_tensor_4d(memory, OA_F32, shape[0], shape[1], shape[2], shape[3]);
    }
}

static oa_status create_gradients(run_call *call, cli_output_file *outputs, oa_error *error) {
    call->backward.forward = &call->args;
    call->backward.score_gradients = call->score_gradients;
    for (int i = 0; i < call->problem->gradient_count; i++) {
        oa_range memory = {0};
        CLI_TRY(create_result(call, outputs, RUN_DQ + i, &memory, error));
        bind_gradient(call, call->problem->gradient_files[i], outputs[RUN_DQ + i].shape, memory);
    }
    return OA_OK;
}

static oa_status check_finite(const run_call *call, const cli_output_file *output, int which,
                              oa_error *error) {
    const bool may_be_infinite = which == RUN_LSE || which == RUN_ROW_MAX;
    const size_t count = (size_t)cli_output_count(output);
    size_t faults = 0;
    for (size_t i = 0; i < count; i++) {
        const float value = output->values[i];
        if (isnan(value) || (!may_be_infinite && isinf(value))) {
            faults++;
        }
    }
    if (faults > 0 && call->options->score) {
        return CLI_BAD_INPUT(
            error,
            "%s: %zu of %zu results are not finite, as happens where --score %s for a visible key",
            output->option, faults, count,
            call->is_backward ? "has no finite slope" : "gives NaN or +inf");
    }
    if (faults > 0) {
        return CLI_OTHER_FAILURE(
            error,
            "%s: %zu of %zu results are not finite although the inputs are: either %s, or the "
            "device is faulty",
            output->option, faults, count,
            call->is_backward ? "gradients overflow --dtype or f32"
                              : "scores or sums overflow f32");
    }
    return OA_OK;
}

static oa_status download_result(const run_call *call, cli_output_file *outputs, int which,
                                 oa_error *error) {
    float *values = outputs[which].values;
    const size_t count = (size_t)result_count(call, outputs, which);
    CLI_TRY(oa_buffer_download(call->outputs[which], 0, values, count * sizeof(float), error));
    if (count > cli_output_count(&outputs[which])) { /* one sink served every head */
        double sum = 0;
        for (size_t i = 0; i < count; i++) {
            sum += values[i];
        }
        CLI_TRY(oa_convert(values, OA_F32, &sum, OA_F64, 1, error));
    }
    return check_finite(call, &outputs[which], which, error);
}

static oa_status record_and_run(const run_call *call, oa_recording *recording, double *seconds,
                                oa_error *error) {
    const oa_target target = oa_recording_target(recording);
    CLI_TRY(call->is_backward ? oa_backward(call->plan, &call->backward, &target, error)
                              : oa_forward(call->plan, &call->args, &target, error));
    return oa_recording_run(recording, seconds, error);
}

static oa_status run_pass(run_call *call, cli_output_file *outputs, run_summary *summary,
                          oa_error *error) {
    const double start = cli_wall_seconds();
    CLI_TRY(run_choose_plan(call, summary, error));
    summary->plan_seconds = cli_wall_seconds() - start;

    oa_recording *recording = NULL;
    CLI_TRY(oa_recording_create(call->device, &recording, error));
    const oa_status status = record_and_run(call, recording, &summary->seconds, error);
    oa_recording_destroy(recording);
    CLI_TRY(status);
    for (int i = 0; i < RUN_OUTPUTS; i++) {
        if (outputs[i].path && (i >= RUN_DQ) == call->is_backward) {
            CLI_TRY(download_result(call, outputs, i, error));
        }
    }
    return OA_OK;
}

static oa_status compute(run_call *call, cli_output_file *outputs, run_summaries *summaries,
                         oa_error *error) {
    if (call->options->kv_splits > 1 &&
        run_forward_passes(call->options, call->problem) == OA_PASS_PREFILL) {
        return CLI_BAD_INPUT(
            error,
            "--kv-splits is for the decode pass, which no sequence takes; add --pass decode");
    }
    CLI_TRY(upload_inputs(call, error));
    CLI_TRY(upload_sequences(call, error));
    CLI_TRY(upload_score_inputs(call, error));
    CLI_TRY(create_outputs(call, outputs, error));
    CLI_TRY(run_pass(call, outputs, &summaries->forward, error));
    if (call->problem->gradient_count == 0) {
        return OA_OK;
    }
    call->is_backward = true;
    CLI_TRY(create_gradients(call, outputs, error));
    return run_pass(call, outputs, &summaries->backward, error);
}

oa_status run_compute(oa_device *device, const run_options *options, const run_problem *problem,
                      cli_output_file *outputs, run_summaries *summaries, oa_error *error) {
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
        .backward = OA_BACKWARD_ARGS(),
    };
    const oa_status status = compute(&call, outputs, summaries, error);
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
