#include "measure.h"

#include <math.h>
#include <stdio.h>

#include "clock.h"

enum { RUNS = 12, FEW_RUNS = 4 };

/* Slow kernels get fewer calls a run, then fewer runs, and at last a single call. */
static const double longest_run_seconds = 0.05;
static const double brief_run_seconds = 0.002;
static const double slow_call_seconds = 0.1;
static const double single_call_seconds = 5;

/* A chip that has just been at its power limit still runs slowly. */
static const double rest_seconds = 0.1;

static void name_configuration(bench_result *result, const bench_configuration *configuration) {
    const char *kernel = configuration->kernel;
    const char *settings = configuration->settings;
    snprintf(result->kernel, sizeof result->kernel, "%s", kernel ? kernel : "");
    snprintf(result->settings, sizeof result->settings, "%s", settings ? settings : "");
    result->kv_splits = configuration->kv_splits;
}

static void describe_call(bench_result *result, const bench_call *call) {
    const oa_call_info *info = &call->info;
    const bench_configuration chosen = {info->kernel, info->kernel_settings, 0, info->kv_splits};
    name_configuration(result, &chosen);
    snprintf(result->decode_base, sizeof result->decode_base, "%s",
             info->decode_base ? info->decode_base : "");
    result->dispatches = info->dispatches;
    result->workspace_bytes = bench_call_scratch_bytes(call);
    result->plan_seconds = call->plan_seconds;
}

/* Records `calls` calls and runs them `runs` times. `seconds` gets each run's time a call. */
static oa_status time_runs(const bench_call *call, int calls, int runs, double *seconds,
                           oa_error *error) {
    oa_recording *recording = NULL;
    CLI_TRY(oa_recording_create(call->tensors->device, &recording, error));
    const oa_target target = oa_recording_target(recording);
    oa_status status = OA_OK;
    for (int i = 0; i < calls && status == OA_OK; i++) {
        status = bench_call_send(call, i, &target, error);
    }
    for (int run = 0; run < runs && status == OA_OK; run++) {
        double total = 0;
        status = oa_recording_run(recording, &total, error);
        seconds[run] = total / calls;
    }
    oa_recording_destroy(recording);
    return status;
}

static oa_status time_call(const bench_call *call, double estimate, bool is_brief,
                           bench_timing *timing, oa_error *error) {
    const int most_calls = bench_calls_per_run(call->tensors->workload);
    const double run_seconds = is_brief ? brief_run_seconds : longest_run_seconds;
    if (estimate * most_calls > run_seconds) {
        /* The first call may have paid for loading the kernel or waking the device. */
        CLI_TRY(time_runs(call, 1, 1, &estimate, error));
    }
    if (estimate > single_call_seconds) {
        *timing = (bench_timing){estimate, estimate, estimate, 1, 1};
        return OA_OK;
    }
    const int calls = (int)fmax(1, fmin(most_calls, run_seconds / estimate));
    const int runs = is_brief || estimate > slow_call_seconds ? FEW_RUNS : RUNS;
    double seconds[RUNS] = {0};
    CLI_TRY(time_runs(call, calls, runs, seconds, error));
    *timing = bench_summarise(seconds, runs, calls);
    return OA_OK;
}

/* Compiling is slow and hardly uses the device, so others may time meanwhile. */
static oa_status plan_call(bench_call *call, const bench_tensors *tensors,
                           const bench_configuration *configuration, const bench_turns *turns,
                           oa_error *error) {
    CLI_TRY(bench_turns_take(turns, BENCH_USE_NONE, error));
    CLI_TRY(bench_call_create(call, tensors, configuration, error));
    return bench_turns_take(turns, BENCH_USE_SHARED, error);
}

typedef struct first_call {
    double device_seconds;
    double wall_seconds; /* with recording it, and whatever the driver left until now */
} first_call;

static oa_status run_and_check(const bench_call *call, const bench_expected *expected,
                               first_call *first, bench_accuracy *accuracy, oa_error *error) {
    const bench_tensors *tensors = call->tensors;
    oa_buffer *const forward[BENCH_GRADIENTS] = {tensors->out, tensors->lse};
    oa_buffer *const *results = call->is_backward ? tensors->gradients : forward;
    for (size_t i = 0; i < BENCH_GRADIENTS; i++) {
        CLI_TRY(bench_tensors_fill_with_nan(tensors, results[i], error));
    }
    const double start = cli_wall_seconds();
    CLI_TRY(time_runs(call, 1, 1, &first->device_seconds, error));
    first->wall_seconds = cli_wall_seconds() - start;
    return call->is_backward ? bench_check_gradients(tensors, &expected->gradients, accuracy, error)
                             : bench_check(tensors, &expected->forward, accuracy, error);
}

static oa_status prepare_backward(const bench_inputs *inputs, const bench_tensors *tensors,
                                  const bench_turns *turns, bench_expected *expected,
                                  oa_error *error) {
    const bench_configuration configuration = {.forward_only = true};
    bench_call call = {0};
    bench_accuracy accuracy = {0};
    first_call first = {0};
    oa_status status = plan_call(&call, tensors, &configuration, turns, error);
    if (status == OA_OK) {
        status = run_and_check(&call, expected, &first, &accuracy, error);
    }
    bench_call_destroy(&call);
    if (status == OA_OK && !accuracy.passed) {
        *error = accuracy.fault;
    }
    if (status != OA_OK || !accuracy.passed) {
        return cli_add_context(error, "the forward call");
    }
    return bench_compute_expected_gradients(inputs, tensors, &expected->gradients, error);
}

oa_status bench_prepare(const bench_workload *workload, oa_device *device, const bench_turns *turns,
                        bench_inputs *inputs, bench_tensors *tensors, bench_expected *expected,
                        oa_error *error) {
    CLI_TRY(bench_turns_take(turns, BENCH_USE_NONE, error));
    CLI_TRY(bench_inputs_create(inputs, workload, error));
    CLI_TRY(bench_compute_expected(inputs, &expected->forward, error));
    CLI_TRY(bench_turns_take(turns, BENCH_USE_SHARED, error));
    CLI_TRY(bench_tensors_create(tensors, inputs, device, error));
    return bench_is_backward(workload) ? prepare_backward(inputs, tensors, turns, expected, error)
                                       : OA_OK;
}

static oa_status check_and_time(const bench_call *call, const bench_expected *expected,
                                const bench_turns *turns, const bench_configuration *configuration,
                                bench_result *result, oa_error *error) {
    first_call first = {0};
    CLI_TRY(run_and_check(call, expected, &first, &result->accuracy, error));
    result->first_result_seconds = call->setup_seconds + first.wall_seconds;
    if (!result->accuracy.passed) {
        return OA_OK;
    }
    CLI_TRY(bench_turns_take(turns, BENCH_USE_ALONE, error));
    if (configuration->rests) {
        cli_sleep(rest_seconds);
    }
    return time_call(call, first.device_seconds, configuration->is_brief, &result->timing, error);
}

bench_result bench_failed_result(const bench_configuration *configuration, const oa_error *cause) {
    bench_result result = {.outcome = BENCH_FAILED, .cause = *cause};
    name_configuration(&result, configuration);
    return result;
}

bench_result bench_measure(const bench_tensors *tensors, const bench_expected *expected,
                           const bench_configuration *configuration, const bench_turns *turns) {
    bench_call call = {0};
    bench_result result = {.outcome = BENCH_OK};
    name_configuration(&result, configuration);
    oa_status status = plan_call(&call, tensors, configuration, turns, &result.cause);
    if (status == OA_OK) {
        describe_call(&result, &call);
        status = check_and_time(&call, expected, turns, configuration, &result, &result.cause);
    }
    if (status == OA_ERROR_INVALID_ARGUMENT || status == OA_ERROR_UNSUPPORTED) {
        result.outcome = BENCH_REFUSED;
    } else if (status != OA_OK) {
        result.outcome = BENCH_FAILED;
    } else if (!result.accuracy.passed) {
        result.outcome = BENCH_WRONG;
        result.cause = result.accuracy.fault;
    }
    bench_call_destroy(&call);
    return result;
}
