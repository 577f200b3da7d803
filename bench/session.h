/* What `bench` and `tune` share: their common options, the device, and a count of failures. */
#ifndef BENCH_SESSION_H
#define BENCH_SESSION_H

#include "cache_file.h"
#include "report.h"
#include "request.h"

typedef struct bench_session {
    /* From the command line. */
    bench_request request;
    cli_device_choice choice;
    const char *lock;
    const char *cache;
    bool json;

    cli_device device;
    bench_turns turns;
    bench_expected expected; /* of the present workload */
    size_t failures;
    oa_error first_failure;
} bench_session;

/* Rows of an option table, for a command's state that starts with its session. */
/* clang-format off */
#define BENCH_SESSION_FIELD(name) offsetof(bench_session, name)
#define BENCH_SESSION_OPTION_ROWS(without_workloads, cache_help)                                  \
    BENCH_REQUEST_OPTION_ROWS(BENCH_SESSION_FIELD(request), without_workloads),                   \
    {"--device", "DEVICE", cli_parse_device, BENCH_SESSION_FIELD(choice), CLI_DEVICE_HELP},       \
    {CLI_CACHE_OPTION, "FILE", cli_parse_text, BENCH_SESSION_FIELD(cache), cache_help},           \
    {"--lock", "FILE", cli_parse_text, BENCH_SESSION_FIELD(lock), BENCH_LOCK_HELP},               \
    {"--json", NULL, cli_parse_switch, BENCH_SESSION_FIELD(json), "print JSON"},                  \
    {"--verbose", NULL, cli_parse_switch, BENCH_SESSION_FIELD(choice.verbose), CLI_VERBOSE_HELP}
/* clang-format on */

typedef oa_status (*bench_command_fn)(void *state, oa_error *error);

/* Parses the arguments into a state of zeros that starts with a session, runs the command on it,
 * and then releases the session. */
oa_status bench_session_run(size_t state_bytes, const cli_option *options, char **arguments,
                            bench_command_fn command, oa_error *error);

/* Opens the lock and the device, and completes the request for it. */
oa_status bench_session_open(bench_session *session, oa_error *error);

bench_report bench_session_report(const bench_session *session);

void bench_session_add_failure(bench_session *session, const bench_workload *workload,
                               const oa_error *cause);

#endif
