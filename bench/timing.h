/* Reduces the times of several runs to one figure. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

/* Seconds a call, over the runs that count. */
typedef struct bench_timing {
    double median;
    double least;
    double most;
    int calls_per_run;
    int runs;
} bench_timing;

/* `seconds` has each run's time a call, and is reordered. The first quarter are for warming up. */
bench_timing bench_summarise(double *seconds, int runs, int calls_per_run);

#endif
