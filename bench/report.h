/* The benchmark's standard output, as a table or JSON. Each result is flushed as it comes. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "device.h"
#include "measure.h"

typedef struct bench_report {
    bool as_json;
    oa_dtype dtype;
    int name_width;
    cli_json json;
} bench_report;

bench_report bench_report_create(bool as_json, oa_dtype dtype, const bench_workload *workloads,
                                 size_t count);

/* A report is either this list, or results between a beginning and an end. */
void bench_report_workloads(bench_report *report, const bench_workload *workloads, size_t count);

/* The beginning without the table's headings. */
void bench_report_device(bench_report *report, const cli_device *device);

void bench_report_begin(bench_report *report, const cli_device *device);
void bench_report_result(bench_report *report, const bench_workload *workload,
                         const bench_result *result);
void bench_report_end(bench_report *report);

#endif
