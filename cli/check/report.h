/* The standard output of `omniattn check`, as text or JSON. A run is announced and flushed before
 * it starts, so that the output shows where a driver crashed. */
#ifndef CHECK_REPORT_H
#define CHECK_REPORT_H

#include "cases.h"
#include "device.h"

typedef enum check_outcome {
    CHECK_PASSED,
    CHECK_FAILED,
    CHECK_DECLINED,
    CHECK_NOT_RUN,
    CHECK_OUTCOMES
} check_outcome;

typedef struct check_run {
    const check_case *test;
    oa_pass pass;
    const char *kernel; /* NULL where no attention kernel takes part */
    check_outcome outcome;
    oa_error cause;      /* of any outcome but the first */
    char settings[1024]; /* the kernel's, once it has a plan */
    double error_share;  /* the largest error over its bound */
    double seconds;
} check_run;

typedef struct check_report {
    bool as_json;
    bool verbose;
    cli_json json;
    size_t counts[CHECK_OUTCOMES];
    size_t warnings;
    /* Text: the case and pass whose line is open, and the last case that was not run. */
    const check_case *line_case;
    oa_pass line_pass;
    const check_case *last_not_run;
    int column;
    char log[8192]; /* JSON: lines that wait for the end of the run */
} check_report;

/* Prints what is known without a device. */
void check_report_begin(check_report *report);

/* An oa_log_fn for a check_report. */
void check_report_log(void *user, oa_log_level level, const char *message);

/* `device` is NULL if it did not open. */
void check_report_device(check_report *report, const cli_device *device);

void check_report_start(check_report *report, const check_run *run);

/* `explains` prints why a kernel declined. */
void check_report_outcome(check_report *report, const check_run *run, bool explains);

/* In place of both of those. */
void check_report_not_run(check_report *report, const check_run *run);

void check_report_end(check_report *report, double seconds);

void check_report_list(bool as_json);

#endif
