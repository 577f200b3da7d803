/* The standard workloads, and the text that describes any other. */
#ifndef BENCH_CATALOGUE_H
#define BENCH_CATALOGUE_H

#include "workload.h"

/* NULL past the last. */
const char *bench_standard_name(size_t index);

/* `text` is a standard name or "B,HQ,HKV,LQ,LKV,D", and then any variants, each after a comma. It
 * becomes the workload's name. The dtype is OA_F16 unless a variant says otherwise. */
oa_status bench_workload_parse(const char *text, bench_workload *workload, oa_error *error);

#endif
