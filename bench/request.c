#include "request.h"

#include <stdio.h>

#include "catalogue.h"
#include "mask_file.h"

/* A software device does a few GFLOP/s, so a call of this size takes some seconds. */
static const double software_flop_limit = 2e10;

/* What a software device runs when no workload is named. */
static const char *const small_shapes[] = {"1,4,4,256,256,64", "1,4,2,256,256,64,causal",
                                           "1,2,2,512,512,64,window=128"};

oa_status bench_request_add(const char *text, void *field, oa_error *error) {
    bench_request *request = field;
    if (request->count == CLI_COUNT(request->workloads)) {
        return CLI_BAD_INPUT(error, "at most %zu workloads may be given",
                             CLI_COUNT(request->workloads));
    }
    return bench_workload_parse(text, &request->workloads[request->count++], error);
}

static oa_status add_standard_workloads(bench_request *request, oa_error *error) {
    for (size_t i = 0; bench_standard_name(i); i++) {
        CLI_TRY(bench_request_add(bench_standard_name(i), request, error));
    }
    return OA_OK;
}

static oa_status add_small_shapes(bench_request *request, oa_error *error) {
    fputs(
        "omniattn: note: the standard workloads would take too long on a software device, so small "
        "shapes run instead; see --shape and --allow-slow\n",
        stderr);
    for (size_t i = 0; i < CLI_COUNT(small_shapes); i++) {
        CLI_TRY(bench_request_add(small_shapes[i], request, error));
    }
    return OA_OK;
}

static oa_status refuse_if_slow(const bench_workload *workload, oa_error *error) {
    /* One row costs a kernel about as much as a small tile of them. */
    const double padding = workload->q_len < 16 ? 16.0 / workload->q_len : 1;
    const double flops = bench_flops(workload);
    if (flops * padding > software_flop_limit) {
        return CLI_FAIL(error, OA_ERROR_UNSUPPORTED,
                        "%s (%.0f GFLOP a call) would take too long on a software device; try "
                        "--shape %s, or insist with --allow-slow",
                        workload->name, flops / 1e9, small_shapes[0]);
    }
    return OA_OK;
}

static bool has_mask(const bench_request *request) {
    return request->mask_text || request->mask_path;
}

static oa_status read_mask_inputs(bench_request *request, oa_error *error) {
    const cli_expr_options *named = &request->named;
    if (request->mask_text && request->mask_path) {
        return CLI_BAD_INPUT(error, "--mask and --mask-file exclude each other");
    }
    if (!request->mask_text && named->tensors.count + named->scalars.count > 0) {
        return CLI_BAD_INPUT(error, "%s is for --mask, which is not given",
                             named->tensors.count > 0 ? "--tensor" : "--scalar");
    }
    if (has_mask(request) && request->count == 0) {
        return CLI_BAD_INPUT(error, "a mask needs a workload or a --shape");
    }
    CLI_TRY(cli_input_read_mask(&request->files[0], "--mask-file", request->mask_path, error));
    CLI_TRY(cli_expr_read_tensors(named, &request->files[1], error));
    return cli_expr_inputs_create(named, &request->files[1], &request->inputs, error);
}

static oa_status build_user_mask(const bench_request *request, bench_workload *workload,
                                 oa_error *error) {
    const char *text = request->mask_text;
    if (!text) {
        const int64_t scores[] = {workload->batch, workload->q_heads, workload->q_len,
                                  workload->kv_len};
        const cli_mask_use use = {scores, workload->kv_heads, .length_advice = ""};
        const cli_mask_options defaults = {0};
        return cli_mask_from_file(&request->files[0], &defaults, &use, &workload->user_mask, error);
    }
    oa_mask_desc desc = OA_MASK_DESC(.q_len = workload->q_len, .kv_len = workload->kv_len);
    desc.batch = cli_expr_mentions(text, "b") ? workload->batch : 1;
    desc.heads = cli_expr_mentions(text, "h") ? workload->q_heads : 1;
    const oa_status status = oa_mask_from_expr(&desc, text, request->inputs->inputs,
                                               request->inputs->count, &workload->user_mask, error);
    return status == OA_OK ? OA_OK : cli_add_context(error, "--mask");
}

static oa_status add_user_mask(const bench_request *request, bench_workload *workload,
                               oa_error *error) {
    if (workload->mask > BENCH_MASK_CAUSAL) {
        return CLI_BAD_INPUT(error, "it already has a mask, and only causal combines with another");
    }
    if (!bench_is_uniform(workload)) {
        return CLI_BAD_INPUT(error, "rest does not combine with a mask other than causal");
    }
    CLI_TRY(build_user_mask(request, workload, error));
    const oa_mask_desc desc = OA_MASK_DESC(.q_len = workload->q_len, .kv_len = workload->kv_len);
    const char *own_text = workload->mask == BENCH_MASK_CAUSAL ? "kv_pos <= q_pos" : "true";
    oa_mask *own = NULL;
    CLI_TRY(oa_mask_from_expr(&desc, own_text, NULL, 0, &own, error));
    const oa_status status =
        oa_mask_and(own, workload->user_mask, NULL, &workload->user_visible, error);
    oa_mask_destroy(own);
    if (status == OA_OK && bench_flops(workload) == 0) {
        return CLI_BAD_INPUT(error, "the mask hides every key, which leaves nothing to time");
    }
    return status;
}

oa_status bench_request_complete(bench_request *request, bool is_software, oa_error *error) {
    CLI_TRY(read_mask_inputs(request, error));
    const bool keep_small = is_software && !request->allow_slow;
    if (request->count == 0) {
        CLI_TRY(keep_small ? add_small_shapes(request, error)
                           : add_standard_workloads(request, error));
    }
    request->dtype = request->dtype != OA_DTYPE_NONE ? request->dtype : OA_F16;
    for (size_t i = 0; i < request->count; i++) {
        bench_workload *workload = &request->workloads[i];
        workload->dtype = workload->has_own_dtype ? workload->dtype : request->dtype;
        if (has_mask(request) && add_user_mask(request, workload, error) != OA_OK) {
            return cli_add_context(error, "%s", workload->name);
        }
        if (keep_small) {
            CLI_TRY(refuse_if_slow(workload, error));
        }
    }
    return OA_OK;
}

void bench_request_destroy(bench_request *request) {
    for (size_t i = 0; i < request->count; i++) {
        oa_mask_destroy(request->workloads[i].user_mask);
        oa_mask_destroy(request->workloads[i].user_visible);
    }
    for (size_t i = 0; i < CLI_COUNT(request->files); i++) {
        cli_input_release(&request->files[i]);
    }
    cli_expr_inputs_destroy(request->inputs);
}
