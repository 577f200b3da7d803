/* The application's side of a native target: a command buffer or a stream of its own. */
#ifndef BENCH_NATIVE_H
#define BENCH_NATIVE_H

#include "device.h"

typedef struct bench_native {
    const char *name;
    oa_backend backend;
    size_t state_bytes; /* which the caller provides, zeroed */
    /* Close follows a failed open too. */
    oa_status (*open)(void *state, const cli_device *device, oa_error *error);
    void (*close)(void *state);
    /* Around each round of calls. After `end` no work is pending. */
    oa_status (*begin)(void *state, oa_target *target, oa_error *error);
    oa_status (*end)(void *state, oa_error *error);
} bench_native;

extern const bench_native bench_command_buffer;
extern const bench_native bench_cuda_stream;
extern const bench_native bench_cuda_capture;

#endif
