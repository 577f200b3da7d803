#include "session.h"

#include <stdlib.h>

oa_status bench_session_run(size_t state_bytes, const cli_option *options, char **arguments,
                            bench_command_fn command, oa_error *error) {
    bench_session *session = cli_allocate(1, state_bytes, error);
    if (!session) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    session->turns.file = -1;
    oa_status status = cli_parse_options(options, arguments, session, error);
    if (status == OA_OK) {
        status = command(session, error);
    }
    oa_device_close(session->device.handle);
    bench_turns_close(&session->turns);
    bench_request_destroy(&session->request);
    free(session);
    return status;
}

oa_status bench_session_open(bench_session *session, oa_error *error) {
    CLI_TRY(bench_turns_open(&session->turns, session->lock, error));
    CLI_TRY(bench_turns_take(&session->turns, BENCH_USE_SHARED, error));
    CLI_TRY(cli_device_open(&session->choice, &session->device, error));
    CLI_TRY(bench_turns_take(&session->turns, BENCH_USE_NONE, error));
    cli_device_note_software(&session->device);
    return bench_request_complete(&session->request, session->device.info.is_software, error);
}

bench_report bench_session_report(const bench_session *session) {
    const bench_request *request = &session->request;
    return bench_report_create(session->json, request->dtype, request->workloads, request->count);
}

void bench_session_add_failure(bench_session *session, const bench_workload *workload,
                               const oa_error *cause) {
    if (session->failures++ == 0) {
        session->first_failure = *cause;
        cli_add_context(&session->first_failure, "%s", workload->name);
    }
}
