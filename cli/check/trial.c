#include "trial.h"

#include <stdlib.h>
#include <string.h>

enum { WANTED_PARTS = 5 };

static oa_tensor tensor(const check_trial *trial, check_role role) {
    return check_tensor_at(trial->scene, role, oa_buffer_range(trial->block).address);
}

static oa_workspace workspace_of(const check_trial *trial) {
    if (!trial->workspace) {
        return (oa_workspace){0};
    }
    oa_workspace workspace = oa_buffer_workspace(trial->workspace);
    workspace.address += CHECK_GUARD_BYTES;
    workspace.native_offset += workspace.native_buffer != 0 ? CHECK_GUARD_BYTES : 0;
    workspace.bytes -= 2 * (uint64_t)CHECK_GUARD_BYTES;
    return workspace;
}

/* They point to each other, so they must not be copied. */
typedef struct call_arguments {
    oa_expr_input table;
    oa_score_gradient table_gradient;
    oa_forward_args forward;
    oa_backward_args backward;
} call_arguments;

static void describe_forward(const check_trial *trial, call_arguments *call) {
    const check_case *test = trial->scene->test;
    oa_forward_args *args = &call->forward;
    *args = test->scalars;
    args->size = sizeof *args;
    args->q = tensor(trial, CHECK_Q);
    args->k = tensor(trial, CHECK_K);
    args->v = tensor(trial, test->latent ? CHECK_K : CHECK_V);
    args->v.shape[3] = trial->scene->plan.v_dim;
    args->out = tensor(trial, CHECK_OUT);
    args->lse = tensor(trial, CHECK_LSE);
    args->row_max = tensor(trial, CHECK_ROW_MAX);
    args->mask = trial->scene->plan.mask ? &trial->mask : NULL;
    args->kv_lens = tensor(trial, CHECK_KV_LENS);
    args->alibi_slopes = tensor(trial, CHECK_SLOPES);
    args->bias = tensor(trial, CHECK_BIAS);
    args->sinks = tensor(trial, CHECK_SINKS);
    args->workspace = workspace_of(trial);
    call->table = (oa_expr_input){.name = "table", .tensor = tensor(trial, CHECK_TABLE)};
    args->score_input_count = trial->scene->plan.score_input_count;
    args->score_inputs = args->score_input_count > 0 ? &call->table : NULL;
    args->q_starts = tensor(trial, CHECK_Q_STARTS);
    args->kv_starts = tensor(trial, CHECK_KV_STARTS);
    args->page_table = tensor(trial, CHECK_PAGE_TABLE);
    args->k_scale = tensor(trial, CHECK_K_SCALE);
    args->v_scale = tensor(trial, CHECK_V_SCALE);
}

static void describe_call(const check_trial *trial, call_arguments *call) {
    describe_forward(trial, call);
    const size_t gradients = trial->scene->plan.score_gradient_count;
    call->table_gradient = (oa_score_gradient){"table", tensor(trial, CHECK_DTABLE)};
    call->backward = (oa_backward_args)
        OA_BACKWARD_ARGS(.forward = &call->forward, .dout = tensor(trial, CHECK_DOUT),
                         .dq = tensor(trial, CHECK_DQ), .dk = tensor(trial, CHECK_DK),
                         .dv = tensor(trial, CHECK_DV), .dbias = tensor(trial, CHECK_DBIAS),
                         .dsinks = tensor(trial, CHECK_DSINKS),
                         .score_gradients = gradients > 0 ? &call->table_gradient : NULL,
                         .score_gradient_count = gradients, .workspace = workspace_of(trial));
}

static oa_status query(const check_trial *trial, const call_arguments *call, oa_call_info *info,
                       oa_error *error) {
    *info = (oa_call_info)OA_CALL_INFO();
    if (trial->scene->pass == OA_PASS_MERGE) {
        return OA_OK;
    }
    return trial->scene->pass == OA_PASS_BACKWARD
               ? oa_backward_query(trial->plan, &call->backward, info, error)
               : oa_forward_query(trial->plan, &call->forward, info, error);
}

/* ---- Sending ---- */

static oa_tensor part_of(oa_tensor parts, int64_t part) {
    parts.shape[0] /= CHECK_MERGED_PARTS;
    parts.bytes /= CHECK_MERGED_PARTS;
    parts.address += (uint64_t)part * parts.bytes;
    return parts;
}

static oa_status merge(const check_trial *trial, const oa_forward_args *call,
                       const oa_target *target, oa_error *error) {
    oa_partial parts[CHECK_MERGED_PARTS];
    for (int64_t i = 0; i < CHECK_MERGED_PARTS; i++) {
        parts[i] = (oa_partial){part_of(tensor(trial, CHECK_PARTS_OUT), i),
                                part_of(tensor(trial, CHECK_PARTS_LSE), i)};
    }
    const oa_merge_args args =
        OA_MERGE_ARGS(.parts = parts, .part_count = CHECK_MERGED_PARTS,
                      .result = {call->out, call->lse}, .workspace = call->workspace);
    return oa_merge(trial->plan, &args, target, error);
}

static oa_status append(const check_trial *trial, const oa_forward_args *call,
                        const oa_target *target, oa_error *error) {
    const oa_kv_append_args args =
        OA_KV_APPEND_ARGS(.new_k = tensor(trial, CHECK_NEW_K), .new_v = tensor(trial, CHECK_NEW_V),
                          .k = call->k, .v = call->v, .kv_lens = call->kv_lens,
                          .page_table = call->page_table, .workspace = call->workspace);
    return oa_kv_append(trial->plan, &args, target, error);
}

static oa_status send_call(const check_trial *trial, const call_arguments *call,
                           const oa_target *target, oa_error *error) {
    const uint32_t passes = trial->scene->plan.passes;
    if (passes & OA_PASS_MERGE) {
        return merge(trial, &call->forward, target, error);
    }
    if (passes & OA_PASS_KV_APPEND) {
        CLI_TRY(append(trial, &call->forward, target, error));
    }
    if (passes & OA_PASS_FORWARD) {
        CLI_TRY(oa_forward(trial->plan, &call->forward, target, error));
    }
    return passes & OA_PASS_BACKWARD ? oa_backward(trial->plan, &call->backward, target, error)
                                     : OA_OK;
}

static oa_status upload(const check_trial *trial, oa_error *error) {
    return oa_buffer_upload(trial->block, 0, trial->scene->bytes, trial->scene->size, error);
}

/* ---- Setting up ---- */

static oa_status build_mask(check_trial *trial, oa_error *error) {
    const check_shape *shape = &trial->scene->test->shape;
    const bool by_position = trial->scene->plan.mask_by_position;
    const oa_mask_desc desc =
        OA_MASK_DESC(.batch = shape->batch, .q_len = by_position ? shape->kv_len : shape->q_len,
                     .kv_len = shape->kv_len);
    oa_mask *mask = NULL;
    CLI_TRY(oa_mask_from_expr(&desc, trial->scene->test->mask, NULL, 0, &mask, error));
    const oa_status status =
        oa_mask_upload(mask, trial->plan, &trial->mask_memory, &trial->mask, error);
    oa_mask_destroy(mask);
    return status;
}

static oa_status convert_with(check_trial *trial, oa_device *device,
                              const oa_mask_converter *converter, oa_error *error) {
    const check_shape *shape = &trial->scene->test->shape;
    oa_mask_convert_args args = OA_MASK_CONVERT_ARGS(.q_len = shape->q_len, .kv_len = shape->kv_len,
                                                     .source = tensor(trial, CHECK_DENSE_MASK));
    uint64_t bytes = 0;
    CLI_TRY(oa_mask_convert_query(converter, &args, &bytes, error));
    CLI_TRY(oa_buffer_create(device, bytes, &trial->mask_memory, error));
    args.memory = oa_buffer_range(trial->mask_memory);
    return oa_mask_convert(converter, &args, NULL, &trial->mask, error);
}

static oa_status convert_mask(check_trial *trial, oa_device *device, oa_error *error) {
    const oa_mask_converter_desc desc = OA_MASK_CONVERTER_DESC(.dtype = OA_BOOL);
    oa_mask_converter *converter = NULL;
    CLI_TRY(oa_mask_converter_create(device, &desc, &converter, error));
    const oa_status status = convert_with(trial, device, converter, error);
    oa_mask_converter_destroy(converter);
    return status;
}

static oa_status create_workspace(check_trial *trial, oa_device *device, oa_error *error) {
    call_arguments call;
    describe_call(trial, &call);
    CLI_TRY(query(trial, &call, &trial->info, error));
    uint64_t bytes = trial->info.workspace_bytes;
    const bool needs_least = trial->scene->plan.passes & (OA_PASS_MERGE | OA_PASS_KV_APPEND);
    bytes = needs_least && bytes < OA_MIN_WORKSPACE_BYTES ? OA_MIN_WORKSPACE_BYTES : bytes;
    bytes += 2 * (uint64_t)CHECK_GUARD_BYTES;
    CLI_TRY(oa_buffer_create(device, bytes, &trial->workspace, error));
    unsigned char *nans = cli_allocate(bytes, 1, error);
    if (!nans) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    memset(nans, CHECK_NAN_BYTE, (size_t)bytes);
    const oa_status status = oa_buffer_upload(trial->workspace, 0, nans, (size_t)bytes, error);
    free(nans);
    return status;
}

oa_status check_trial_create(check_trial *trial, const check_scene *scene, oa_device *device,
                             const char *kernel, oa_error *error) {
    *trial = (check_trial){scene, .mask = OA_MASK_VIEW()};
    oa_plan_desc desc = scene->plan;
    desc.kernel = kernel;
    CLI_TRY(oa_plan_create(device, &desc, &trial->plan, error));
    trial->first = cli_allocate(scene->size, 1, error);
    trial->second = cli_allocate(scene->size, 1, error);
    if (!trial->first || !trial->second) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    CLI_TRY(oa_buffer_create(device, scene->size, &trial->block, error));
    CLI_TRY(upload(trial, error));
    if (scene->plan.mask) {
        CLI_TRY(scene->test->mask ? build_mask(trial, error) : convert_mask(trial, device, error));
    }
    return create_workspace(trial, device, error);
}

void check_trial_destroy(check_trial *trial) {
    oa_buffer_destroy(trial->mask_memory);
    oa_buffer_destroy(trial->workspace);
    oa_buffer_destroy(trial->block);
    oa_plan_destroy(trial->plan);
    free(trial->first);
    free(trial->second);
}

/* ---- Running ---- */

static oa_status collect(const check_trial *trial, unsigned char *block, oa_error *error) {
    const uint64_t guards[] = {0, oa_buffer_range(trial->workspace).bytes - CHECK_GUARD_BYTES};
    for (size_t i = 0; i < CLI_COUNT(guards); i++) {
        unsigned char guard[CHECK_GUARD_BYTES];
        CLI_TRY(oa_buffer_download(trial->workspace, guards[i], guard, sizeof guard, error));
        if (guard[0] != CHECK_NAN_BYTE || memcmp(guard, guard + 1, sizeof guard - 1) != 0) {
            return CLI_OTHER_FAILURE(error, "a stray write %s the workspace",
                                     i == 0 ? "before" : "after");
        }
    }
    return oa_buffer_download(trial->block, 0, block, trial->scene->size, error);
}

oa_status check_trial_run(check_trial *trial, oa_error *error) {
    call_arguments call;
    describe_call(trial, &call);
    CLI_TRY(send_call(trial, &call, NULL, error));
    return collect(trial, trial->first, error);
}

static oa_status send_in_parts(const check_trial *trial, call_arguments *call, oa_error *error) {
    const bool is_backward = trial->scene->pass == OA_PASS_BACKWARD;
    uint64_t *part = is_backward ? &call->backward.part : &call->forward.part;
    *(is_backward ? &call->backward.max_part_flops : &call->forward.max_part_flops) =
        trial->info.flops / WANTED_PARTS;
    oa_call_info info;
    CLI_TRY(query(trial, call, &info, error));
    if (info.parts < 2) {
        return CLI_OTHER_FAILURE(error, "the call was not divided");
    }
    for (*part = 0; *part < info.parts; ++*part) {
        CLI_TRY(send_call(trial, call, NULL, error));
    }
    return OA_OK;
}

static oa_status replay(const check_trial *trial, const call_arguments *call,
                        oa_recording *recording, oa_error *error) {
    const oa_tensor *lengths = &trial->scene->tensors[CHECK_KV_LENS];
    const int32_t others[CHECK_LISTED_SEQUENCES] = {129, 129, 129, 129};
    const oa_target target = oa_recording_target(recording);
    CLI_TRY(
        oa_buffer_upload(trial->block, lengths->address, others, (size_t)lengths->bytes, error));
    CLI_TRY(send_call(trial, call, &target, error));
    CLI_TRY(oa_recording_run(recording, NULL, error));
    CLI_TRY(upload(trial, error));
    return oa_recording_run(recording, NULL, error);
}

static oa_status send_replayed(const check_trial *trial, const call_arguments *call,
                               oa_device *device, oa_error *error) {
    oa_recording *recording = NULL;
    CLI_TRY(oa_recording_create(device, &recording, error));
    const oa_status status = replay(trial, call, recording, error);
    oa_recording_destroy(recording);
    return status;
}

static oa_status send_second(const check_trial *trial, oa_device *device, oa_error *error) {
    const check_repeat repeat = trial->scene->test->repeat;
    call_arguments call;
    describe_call(trial, &call);
    if (repeat == CHECK_FIRST_ALONE) { /* the others' results stay from the first call */
        oa_forward_args *args = &call.forward;
        oa_tensor *const batched[] = {&args->q,   &args->k,       &args->v,      &args->out,
                                      &args->lse, &args->row_max, &args->kv_lens};
        for (size_t i = 0; i < CLI_COUNT(batched); i++) {
            batched[i]->shape[0] = 1;
        }
        return send_call(trial, &call, NULL, error);
    }
    CLI_TRY(upload(trial, error));
    if (repeat == CHECK_REPLAYED) {
        return send_replayed(trial, &call, device, error);
    }
    return repeat == CHECK_IN_PARTS ? send_in_parts(trial, &call, error)
                                    : send_call(trial, &call, NULL, error);
}

oa_status check_trial_repeat(check_trial *trial, oa_device *device, oa_error *error) {
    CLI_TRY(send_second(trial, device, error));
    return collect(trial, trial->second, error);
}
