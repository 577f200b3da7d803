#include "call.h"

#include <string.h>

#include "blocks.h"
#include "clock.h"

static int32_t alignment_of(const bench_workload *workload) {
    const struct {
        oa_dtype dtype;
        int32_t columns;
    } rows[] = {{bench_q_dtype(workload), workload->dim},
                {bench_out_dtype(workload), workload->v_dim},
                {bench_k_dtype(workload), workload->dim},
                {bench_v_dtype(workload), workload->v_dim}};
    uint64_t sizes = 16;
    for (size_t i = 0; i < CLI_COUNT(rows); i++) {
        if (!cli_has_blocks(rows[i].dtype)) {
            sizes |= oa_dtype_bytes(rows[i].dtype, (uint64_t)rows[i].columns);
        }
    }
    return (int32_t)(sizes & (~sizes + 1)); /* its lowest bit */
}

static uint32_t passes_of(const bench_workload *workload,
                          const bench_configuration *configuration) {
    if (configuration->passes != 0) {
        return configuration->passes;
    }
    const bool names_decode = configuration->kernel && strcmp(configuration->kernel, "decode") == 0;
    return names_decode ? OA_PASS_DECODE : bench_passes(workload);
}

static bool runs_backward(const bench_workload *workload,
                          const bench_configuration *configuration) {
    return bench_is_backward(workload) && !configuration->forward_only;
}

oa_plan_desc bench_describe_plan(const bench_tensors *tensors,
                                 const bench_configuration *configuration) {
    const bench_workload *workload = tensors->workload;
    oa_plan_desc desc = OA_PLAN_DESC(.dtype = bench_q_dtype(workload));
    desc.compute_dtype = workload->dtype;
    desc.out_dtype = bench_out_dtype(workload);
    desc.k_dtype = bench_k_dtype(workload);
    desc.v_dtype = bench_v_dtype(workload);
    desc.alignment = alignment_of(workload);
    desc.q_heads = workload->q_heads;
    desc.kv_heads = workload->kv_heads;
    desc.qk_dim = workload->dim;
    desc.v_dim = workload->v_dim;
    desc.causal = workload->mask == BENCH_MASK_CAUSAL && !workload->dense_mask;
    desc.softcap = workload->softcap > 0 && !tensors->score;
    desc.alibi = workload->alibi && !tensors->score;
    desc.score = tensors->score;
    desc.score_inputs = &tensors->score_input;
    desc.score_input_count = tensors->score ? 1 : 0;
    desc.mask = bench_needs_mask(workload);
    desc.page_size = workload->page_size;
    desc.packed = workload->packed;
    desc.batch_invariant = workload->batch_invariant;
    desc.typical_batch = workload->batch;
    desc.typical_q_len = workload->q_len;
    desc.typical_kv_len = workload->kv_len;
    desc.typical_mask = tensors->mask;
    desc.passes = passes_of(workload, configuration);
    desc.kernel = configuration->kernel;
    desc.kernel_settings = configuration->settings;
    if (runs_backward(workload, configuration)) {
        desc.passes = OA_PASS_BACKWARD;
        desc.atomics = workload->atomics;
        desc.grad_dtype = workload->wide_out ? OA_F32 : OA_DTYPE_NONE;
    }
    return desc;
}

oa_backward_args bench_backward_arguments(const bench_tensors *tensors,
                                          const oa_forward_args *forward) {
    oa_backward_args args = OA_BACKWARD_ARGS(.forward = forward, .dout = forward->out);
    args.dout.address = oa_buffer_range(tensors->dout).address;
    args.dq = bench_tensors_gradient(tensors, BENCH_DQ);
    args.dk = bench_tensors_gradient(tensors, BENCH_DK);
    args.dv = bench_tensors_gradient(tensors, BENCH_DV);
    return args;
}

static oa_mask_convert_args conversion_of(const bench_call *call) {
    const bench_workload *workload = call->tensors->workload;
    oa_mask_convert_args args =
        OA_MASK_CONVERT_ARGS(.q_len = workload->q_len, .kv_len = workload->kv_len);
    args.source = bench_tensors_dense_mask(call->tensors);
    if (call->mask_buffer) {
        args.memory = oa_buffer_range(call->mask_buffer);
    }
    return args;
}

/* Converts once, which gives the view that every later conversion fills again. */
static oa_status create_converter(bench_call *call, oa_error *error) {
    oa_device *device = call->tensors->device;
    const oa_mask_converter_desc desc =
        OA_MASK_CONVERTER_DESC(.dtype = OA_F16, .columns = call->is_backward);
    CLI_TRY(oa_mask_converter_create(device, &desc, &call->converter, error));
    oa_mask_convert_args args = conversion_of(call);
    uint64_t bytes = 0;
    CLI_TRY(oa_mask_convert_query(call->converter, &args, &bytes, error));
    CLI_TRY(oa_buffer_create(device, bytes, &call->mask_buffer, error));
    args = conversion_of(call);
    return oa_mask_convert(call->converter, &args, NULL, &call->mask, error);
}

oa_status bench_call_create(bench_call *call, const bench_tensors *tensors,
                            const bench_configuration *configuration, oa_error *error) {
    *call = (bench_call){tensors, configuration->kv_splits, .mask = OA_MASK_VIEW(),
                         .info = OA_CALL_INFO()};
    call->is_backward = runs_backward(tensors->workload, configuration);
    if (call->is_backward && (configuration->passes != 0 || configuration->kv_splits != 0)) {
        return CLI_BAD_INPUT(error, "--pass and --kv-splits do not apply to backward");
    }
    const oa_plan_desc desc = bench_describe_plan(tensors, configuration);
    const double start = cli_wall_seconds();
    CLI_TRY(oa_plan_create(tensors->device, &desc, &call->plan, error));
    call->plan_seconds = cli_wall_seconds() - start;
    if (tensors->mask) {
        CLI_TRY(oa_mask_upload(tensors->mask, call->plan, &call->mask_buffer, &call->mask, error));
    } else if (tensors->dense_mask) {
        CLI_TRY(create_converter(call, error));
    }
    call->setup_seconds = cli_wall_seconds() - start;
    const oa_forward_args args = bench_call_arguments(call, 0);
    if (call->is_backward) {
        const oa_backward_args backward = bench_backward_arguments(tensors, &args);
        return oa_backward_query(call->plan, &backward, &call->info, error);
    }
    return oa_forward_query(call->plan, &args, &call->info, error);
}

void bench_call_destroy(bench_call *call) {
    oa_buffer_destroy(call->mask_buffer);
    oa_mask_converter_destroy(call->converter);
    oa_plan_destroy(call->plan);
}

oa_forward_args bench_call_arguments(const bench_call *call, int index) {
    const int cache = index % bench_cache_count(call->tensors->workload);
    oa_forward_args args = bench_tensors_arguments(call->tensors, cache);
    args.mask = call->mask_buffer ? &call->mask : NULL;
    args.kv_splits = call->kv_splits;
    return args;
}

uint64_t bench_call_scratch_bytes(const bench_call *call) {
    return call->info.workspace_bytes +
           (call->converter ? oa_buffer_range(call->mask_buffer).bytes : 0);
}

oa_status bench_call_send(const bench_call *call, int index, const oa_target *target,
                          oa_error *error) {
    if (call->converter) {
        const oa_mask_convert_args conversion = conversion_of(call);
        oa_mask_view same_view = OA_MASK_VIEW();
        CLI_TRY(oa_mask_convert(call->converter, &conversion, target, &same_view, error));
    }
    const oa_forward_args args = bench_call_arguments(call, index);
    if (call->is_backward) {
        const oa_backward_args backward = bench_backward_arguments(call->tensors, &args);
        return oa_backward(call->plan, &backward, target, error);
    }
    return oa_forward(call->plan, &args, target, error);
}
