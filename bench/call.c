#include "call.h"

#include <string.h>

#include "blocks.h"
#include "clock.h"

static int32_t alignment_of(const bench_workload *workload) {
    const struct {
        oa_dtype dtype;
        int32_t columns;
    } rows[] = {{workload->dtype, workload->dim},
                {workload->dtype, workload->v_dim},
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

static oa_plan_desc describe_plan(const bench_tensors *tensors,
                                  const bench_configuration *configuration) {
    const bench_workload *workload = tensors->workload;
    oa_plan_desc desc = OA_PLAN_DESC(.dtype = workload->dtype);
    desc.k_dtype = bench_k_dtype(workload);
    desc.v_dtype = bench_v_dtype(workload);
    desc.alignment = alignment_of(workload);
    desc.q_heads = workload->q_heads;
    desc.kv_heads = workload->kv_heads;
    desc.qk_dim = workload->dim;
    desc.v_dim = workload->v_dim;
    desc.causal = workload->mask == BENCH_MASK_CAUSAL;
    desc.softcap = workload->softcap > 0 && !tensors->score;
    desc.alibi = workload->alibi && !tensors->score;
    desc.score = tensors->score;
    desc.score_inputs = &tensors->score_input;
    desc.score_input_count = tensors->score ? 1 : 0;
    desc.mask = tensors->mask != NULL;
    desc.page_size = workload->page_size;
    desc.packed = workload->packed;
    desc.batch_invariant = workload->batch_invariant;
    desc.typical_batch = workload->batch;
    desc.typical_q_len = workload->q_len;
    desc.typical_kv_len = workload->kv_len;
    desc.passes = passes_of(workload, configuration);
    desc.kernel = configuration->kernel;
    desc.kernel_settings = configuration->settings;
    return desc;
}

static oa_backward_args backward_arguments(const bench_tensors *tensors,
                                           const oa_forward_args *forward) {
    oa_backward_args args = OA_BACKWARD_ARGS(.forward = forward, .dout = forward->out);
    args.dout.address = oa_buffer_range(tensors->dout).address;
    args.dq = bench_tensors_gradient(tensors, BENCH_DQ);
    args.dk = bench_tensors_gradient(tensors, BENCH_DK);
    args.dv = bench_tensors_gradient(tensors, BENCH_DV);
    return args;
}

oa_status bench_call_create(bench_call *call, const bench_tensors *tensors,
                            const bench_configuration *configuration, oa_error *error) {
    *call = (bench_call){tensors, configuration->kv_splits, .mask = OA_MASK_VIEW(),
                         .info = OA_CALL_INFO()};
    call->is_backward = bench_is_backward(tensors->workload) && !configuration->forward_only;
    oa_plan_desc desc = describe_plan(tensors, configuration);
    if (call->is_backward) {
        if (configuration->passes != 0 || configuration->kv_splits != 0) {
            return CLI_BAD_INPUT(error, "--pass and --kv-splits do not apply to backward");
        }
        desc.passes = OA_PASS_BACKWARD;
        desc.atomics = tensors->workload->atomics;
    }
    const double start = cli_wall_seconds();
    CLI_TRY(oa_plan_create(tensors->device, &desc, &call->plan, error));
    call->plan_seconds = cli_wall_seconds() - start;
    if (tensors->mask) {
        CLI_TRY(oa_mask_upload(tensors->mask, call->plan, &call->mask_buffer, &call->mask, error));
    }
    const oa_forward_args args = bench_call_arguments(call, 0);
    if (call->is_backward) {
        const oa_backward_args backward = backward_arguments(tensors, &args);
        return oa_backward_query(call->plan, &backward, &call->info, error);
    }
    return oa_forward_query(call->plan, &args, &call->info, error);
}

void bench_call_destroy(bench_call *call) {
    oa_buffer_destroy(call->mask_buffer);
    oa_plan_destroy(call->plan);
}

oa_forward_args bench_call_arguments(const bench_call *call, int index) {
    const int cache = index % bench_cache_count(call->tensors->workload);
    oa_forward_args args = bench_tensors_arguments(call->tensors, cache);
    args.mask = call->tensors->mask ? &call->mask : NULL;
    args.kv_splits = call->kv_splits;
    return args;
}

oa_status bench_call_send(const bench_call *call, int index, const oa_target *target,
                          oa_error *error) {
    const oa_forward_args args = bench_call_arguments(call, index);
    if (call->is_backward) {
        const oa_backward_args backward = backward_arguments(call->tensors, &args);
        return oa_backward(call->plan, &backward, target, error);
    }
    return oa_forward(call->plan, &args, target, error);
}
