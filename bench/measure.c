#include "measure.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "clock.h"

enum { CALLS_PER_RUN = 10, RUNS = 12, SLOW_RUNS = 4 };

/* Slow kernels get fewer calls a run, then fewer runs, and at last only the call that is checked.
 */
static const double longest_run_seconds = 0.05;
static const double slow_call_seconds = 0.1;
static const double single_call_seconds = 5;

typedef struct planned_call {
    const bench_tensors *tensors;
    oa_plan *plan;
    oa_buffer *mask_buffer;
    oa_mask_view mask;
} planned_call;

static oa_plan_desc describe_plan(const bench_tensors *tensors,
                                  const bench_configuration *configuration) {
    const bench_workload *workload = tensors->workload;
    const uint64_t row_bytes = oa_dtype_bytes(tensors->dtype, (uint64_t)workload->dim);
    oa_plan_desc desc = OA_PLAN_DESC(.dtype = tensors->dtype, .alignment = 16);
    while (row_bytes % (uint64_t)desc.alignment != 0) {
        desc.alignment /= 2;
    }
    desc.q_heads = workload->q_heads;
    desc.kv_heads = workload->kv_heads;
    desc.qk_dim = workload->dim;
    desc.causal = workload->mask == BENCH_MASK_CAUSAL;
    desc.softcap = workload->softcap > 0 && !tensors->score;
    desc.alibi = workload->alibi && !tensors->score;
    desc.score = tensors->score;
    desc.score_inputs = &tensors->score_input;
    desc.score_input_count = tensors->score ? 1 : 0;
    desc.mask = tensors->mask != NULL;
    desc.typical_batch = workload->batch;
    desc.typical_q_len = workload->q_len;
    desc.typical_kv_len = workload->kv_len;
    desc.kernel = configuration->kernel;
    desc.kernel_settings = configuration->settings;
    return desc;
}

static oa_forward_args call_arguments(const planned_call *call, int index) {
    const int cache = index % bench_cache_count(call->tensors->workload);
    oa_forward_args args = bench_tensors_arguments(call->tensors, cache);
    args.mask = call->tensors->mask ? &call->mask : NULL;
    return args;
}

static void name_configuration(bench_result *result, const char *kernel, const char *settings) {
    snprintf(result->kernel, sizeof result->kernel, "%s", kernel ? kernel : "");
    snprintf(result->settings, sizeof result->settings, "%s", settings ? settings : "");
}

static oa_status plan_call(planned_call *call, const bench_configuration *configuration,
                           bench_result *result, oa_error *error) {
    const bench_tensors *tensors = call->tensors;
    const oa_plan_desc desc = describe_plan(tensors, configuration);
    const double start = cli_wall_seconds();
    CLI_TRY(oa_plan_create(tensors->device, &desc, &call->plan, error));
    result->plan_seconds = cli_wall_seconds() - start;
    if (tensors->mask) {
        CLI_TRY(oa_mask_upload(tensors->mask, call->plan, &call->mask_buffer, &call->mask, error));
    }
    const oa_forward_args args = call_arguments(call, 0);
    oa_call_info info = OA_CALL_INFO();
    CLI_TRY(oa_forward_query(call->plan, &args, &info, error));
    name_configuration(result, info.kernel, info.kernel_settings);
    return OA_OK;
}

/* Records `calls` calls and runs them `runs` times. `seconds` gets each run's time a call. */
static oa_status time_runs(const planned_call *call, int calls, int runs, double *seconds,
                           oa_error *error) {
    oa_recording *recording = NULL;
    CLI_TRY(oa_recording_create(call->tensors->device, &recording, error));
    const oa_target target = oa_recording_target(recording);
    oa_status status = OA_OK;
    for (int i = 0; i < calls && status == OA_OK; i++) {
        const oa_forward_args args = call_arguments(call, i);
        status = oa_forward(call->plan, &args, &target, error);
    }
    for (int run = 0; run < runs && status == OA_OK; run++) {
        double total = 0;
        status = oa_recording_run(recording, &total, error);
        seconds[run] = total / calls;
    }
    oa_recording_destroy(recording);
    return status;
}

static int compare_seconds(const void *left, const void *right) {
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

static oa_status time_call(const planned_call *call, double estimate, bench_timing *timing,
                           oa_error *error) {
    if (estimate > single_call_seconds) {
        *timing = (bench_timing){estimate, estimate, estimate, 1, 1};
        return OA_OK;
    }
    if (estimate * CALLS_PER_RUN > longest_run_seconds) {
        /* The first call may have paid for loading the kernel or waking the device. */
        CLI_TRY(time_runs(call, 1, 1, &estimate, error));
    }
    const int calls = (int)fmax(1, fmin(CALLS_PER_RUN, longest_run_seconds / estimate));
    const int runs = estimate > slow_call_seconds ? SLOW_RUNS : RUNS;
    double seconds[RUNS] = {0};
    CLI_TRY(time_runs(call, calls, runs, seconds, error));

    const int warm_up = runs / 4;
    const int counted = runs - warm_up;
    double *sorted = seconds + warm_up;
    qsort(sorted, (size_t)counted, sizeof *sorted, compare_seconds);
    *timing = (bench_timing){sorted[counted / 2], sorted[0], sorted[counted - 1], calls, counted};
    return OA_OK;
}

static oa_status check_and_time(const planned_call *call, const bench_samples *expected,
                                bench_result *result, oa_error *error) {
    double first_seconds = 0;
    CLI_TRY(bench_tensors_fill_results_with_nan(call->tensors, error));
    CLI_TRY(time_runs(call, 1, 1, &first_seconds, error));
    CLI_TRY(bench_check(call->tensors, expected, &result->accuracy, error));
    return result->accuracy.passed ? time_call(call, first_seconds, &result->timing, error) : OA_OK;
}

bench_result bench_failed_result(const bench_configuration *configuration, const oa_error *cause) {
    bench_result result = {.outcome = BENCH_FAILED, .cause = *cause};
    name_configuration(&result, configuration->kernel, configuration->settings);
    return result;
}

bench_result bench_measure(const bench_tensors *tensors, const bench_samples *expected,
                           const bench_configuration *configuration) {
    planned_call call = {.tensors = tensors, .mask = OA_MASK_VIEW()};
    bench_result result = {.outcome = BENCH_OK};
    name_configuration(&result, configuration->kernel, configuration->settings);
    oa_status status = plan_call(&call, configuration, &result, &result.cause);
    if (status == OA_OK) {
        status = check_and_time(&call, expected, &result, &result.cause);
    }
    if (status == OA_ERROR_INVALID_ARGUMENT || status == OA_ERROR_UNSUPPORTED) {
        result.outcome = BENCH_REFUSED;
    } else if (status != OA_OK) {
        result.outcome = BENCH_FAILED;
    } else if (!result.accuracy.passed) {
        result.outcome = BENCH_WRONG;
        result.cause = result.accuracy.fault;
    }
    oa_buffer_destroy(call.mask_buffer);
    oa_plan_destroy(call.plan);
    return result;
}
