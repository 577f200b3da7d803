#include "timing.h"

#include <stdlib.h>

static int compare_seconds(const void *left, const void *right) {
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

bench_timing bench_summarise(double *seconds, int runs, int calls_per_run) {
    const int warm_up = runs / 4;
    const int counted = runs - warm_up;
    double *sorted = seconds + warm_up;
    qsort(sorted, (size_t)counted, sizeof *sorted, compare_seconds);
    return (bench_timing){sorted[counted / 2], sorted[0], sorted[counted - 1], calls_per_run,
                          counted};
}
