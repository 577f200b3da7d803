/* Times oa_forward on the host, as it records into an application's command buffer or stream.
 *
 * usage: omniattn-record-time DEVICE WORKLOAD|SHAPE...
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "call.h"
#include "catalogue.h"
#include "clock.h"
#include "native.h"
#include "timing.h"

/* A round is a model's layers, and too few launches for a stream's queue to fill and block. */
enum { CALLS_PER_ROUND = 32, ROUNDS = 28 };

static const bench_native *const natives[] = {
#ifdef BENCH_VULKAN
    &bench_command_buffer,
#endif
    &bench_cuda_stream, &bench_cuda_capture};

typedef struct timed_workload {
    bench_workload workload;
    bench_inputs inputs;
    bench_tensors tensors;
    bench_call call;
    oa_buffer *workspace;
} timed_workload;

static oa_status time_round(const timed_workload *timed, const oa_target *target, double *seconds,
                            oa_error *error) {
    oa_forward_args args[BENCH_MAX_CACHES];
    for (int i = 0; i < BENCH_MAX_CACHES; i++) {
        args[i] = bench_call_arguments(&timed->call, i);
        args[i].workspace = oa_buffer_workspace(timed->workspace);
    }
    const double start = cli_wall_seconds();
    for (int i = 0; i < CALLS_PER_ROUND; i++) {
        CLI_TRY(oa_forward(timed->call.plan, &args[i % BENCH_MAX_CACHES], target, error));
    }
    *seconds = (cli_wall_seconds() - start) / CALLS_PER_ROUND;
    return OA_OK;
}

static oa_status report_rounds(const timed_workload *timed, const bench_native *native, void *state,
                               oa_error *error) {
    double seconds[ROUNDS] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        oa_target target = {0};
        CLI_TRY(native->begin(state, &target, error));
        CLI_TRY(time_round(timed, &target, &seconds[round], error));
        CLI_TRY(native->end(state, error));
    }
    const bench_timing timing = bench_summarise(seconds, ROUNDS, CALLS_PER_ROUND);
    printf("%-28s %-15s %10" PRIu64 " %7.2f %7.2f %7.2f\n", timed->workload.name, native->name,
           timed->call.info.dispatches, timing.median * 1e6, timing.least * 1e6, timing.most * 1e6);
    return cli_flush_stdout(error);
}

static oa_status report_target(const timed_workload *timed, const cli_device *device,
                               const bench_native *native, oa_error *error) {
    void *state = cli_allocate(1, native->state_bytes, error);
    if (!state) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    oa_status status = native->open(state, device, error);
    if (status == OA_OK) {
        status = report_rounds(timed, native, state, error);
    }
    native->close(state);
    free(state);
    return status;
}

static oa_status report_workload(timed_workload *timed, const cli_device *device, const char *name,
                                 oa_error *error) {
    const bench_configuration defaults = {0};
    CLI_TRY(bench_workload_parse(name, &timed->workload, error));
    if (timed->workload.dense_mask) {
        return CLI_BAD_INPUT(error, "a dense mask makes two calls, and only one is timed");
    }
    if (bench_is_backward(&timed->workload)) {
        return CLI_BAD_INPUT(error, "this program times only forward calls");
    }
    CLI_TRY(bench_inputs_create(&timed->inputs, &timed->workload, error));
    CLI_TRY(bench_tensors_create(&timed->tensors, &timed->inputs, device->handle, error));
    CLI_TRY(bench_call_create(&timed->call, &timed->tensors, &defaults, error));
    CLI_TRY(oa_buffer_create(device->handle, timed->call.info.workspace_bytes, &timed->workspace,
                             error));
    for (size_t i = 0; i < CLI_COUNT(natives); i++) {
        if (natives[i]->backend == device->info.backend) {
            CLI_TRY(report_target(timed, device, natives[i], error));
        }
    }
    return OA_OK;
}

static oa_status report_workloads(char **arguments, cli_device *device, oa_error *error) {
    cli_device_choice choice = {0};
    CLI_TRY(cli_parse_device(arguments[0], &choice, error));
    if (choice.backend == OA_BACKEND_REFERENCE) {
        return CLI_BAD_INPUT(error, "the reference device has no native target");
    }
    CLI_TRY(cli_device_open(&choice, device, error));
    printf("%s: %s, %s\n", device->id, device->info.name, device->info.driver);
    printf("%-28s %-15s %10s %7s %7s %7s\n", "workload", "target", "dispatches", "us", "least",
           "most");
    for (char **name = arguments + 1; *name; name++) {
        timed_workload timed = {0};
        const oa_status status = report_workload(&timed, device, *name, error);
        oa_buffer_destroy(timed.workspace);
        bench_call_destroy(&timed.call);
        bench_tensors_destroy(&timed.tensors);
        bench_inputs_destroy(&timed.inputs);
        if (status != OA_OK) {
            return cli_add_context(error, "%s", *name);
        }
    }
    return OA_OK;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fputs("usage: omniattn-record-time DEVICE WORKLOAD|SHAPE...\n", stderr);
        return cli_exit_code(OA_ERROR_INVALID_ARGUMENT);
    }
    cli_device device = {0};
    oa_error error = {0};
    const oa_status status = report_workloads(argv + 1, &device, &error);
    if (status != OA_OK) {
        fprintf(stderr, "omniattn-record-time: %s\n", error.message);
    }
    oa_device_close(device.handle);
    return cli_exit_code(status);
}
