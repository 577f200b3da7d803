/* Lets several processes prepare and compile at once, while each has the device to itself when it
 * times. They take turns through a lock on one file. */
#ifndef BENCH_TURNS_H
#define BENCH_TURNS_H

#include "failure.h"

#define BENCH_LOCK_HELP "time only while no other process with this file uses the device"

typedef enum bench_use {
    BENCH_USE_NONE,   /* work on the host */
    BENCH_USE_SHARED, /* work on the device that is not timed */
    BENCH_USE_ALONE
} bench_use;

typedef struct bench_turns {
    int file; /* -1 if there are no turns to take */
} bench_turns;

/* `path` may be NULL. Close them after a failure too. */
oa_status bench_turns_open(bench_turns *turns, const char *path, oa_error *error);
void bench_turns_close(bench_turns *turns);

/* Ends the present use, and waits until the new one is allowed. */
oa_status bench_turns_take(const bench_turns *turns, bench_use use, oa_error *error);

#endif
