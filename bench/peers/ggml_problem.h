/* A workload in ggml's own interface: f32 Q and output, and a dense f16 mask. */
#ifndef BENCH_PEERS_GGML_PROBLEM_H
#define BENCH_PEERS_GGML_PROBLEM_H

#include <ggml-backend.h>

#include "layout.h"

/* It starts with only its workload. Destroy it after a failure too. */
typedef struct peer_problem {
    bench_workload workload;
    bench_inputs inputs;
    bench_placement placement;
    struct ggml_context *context;
    ggml_backend_buffer_t buffer;
    /* These own the inputs' memory, so their axes are in its order. */
    struct ggml_tensor *q;
    struct ggml_tensor *mask;
    struct ggml_tensor *k[BENCH_MAX_CACHES];
    struct ggml_tensor *v[BENCH_MAX_CACHES];
    struct ggml_tensor *out[BENCH_MAX_CACHES];
    void *chunk; /* host memory that uploads go through */
} peer_problem;

/* OA_ERROR_UNSUPPORTED if ggml cannot express the workload. */
oa_status peer_problem_describe(peer_problem *problem, ggml_backend_t backend, oa_error *error);
oa_status peer_problem_upload(peer_problem *problem, ggml_backend_t backend, oa_error *error);
void peer_problem_destroy(peer_problem *problem);

#endif
