/* What `omniattn tune` prints: progress on standard error, and each result as it comes. */
#ifndef BENCH_TUNE_REPORT_H
#define BENCH_TUNE_REPORT_H

#include "report.h"

/* As `bench` takes them in --kernel and --settings. */
typedef struct bench_choice {
    char kernel[64];
    char settings[1024];
} bench_choice;

typedef struct bench_candidate {
    bench_choice choice;
    double seconds; /* 0 unless it was timed */
    struct bench_candidate *next;
} bench_candidate;

typedef struct bench_tuning {
    const bench_workload *workload;
    oa_tune_info info;
    bench_choice built_in;
    bench_choice winner;
    bench_candidate *candidates; /* with --candidates */
    bench_candidate *last_candidate;
    char pass[16]; /* of the last candidate */
    bool is_done;
    bool is_unsound; /* the cache has a winner that then failed */
    oa_error cause;  /* unless done */
} bench_tuning;

/* Prints the candidate. The first of a pass is the built-in one. */
void bench_tuning_add(bench_tuning *tuning, const oa_tune_progress *progress);

/* Keeps one of all that the search could choose, for the report. */
oa_status bench_tuning_list(bench_tuning *tuning, const oa_tune_progress *candidate,
                            oa_error *error);

void bench_tuning_destroy(bench_tuning *tuning);

/* Between bench_report_device and bench_report_end. */
void bench_tuning_report(bench_report *report, const bench_tuning *tuning);

#endif
