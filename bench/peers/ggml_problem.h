/* A workload in ggml's own interface: f32 Q and output, and a dense f16 mask. */
#ifndef BENCH_PEERS_GGML_PROBLEM_H
#define BENCH_PEERS_GGML_PROBLEM_H

#include <ggml-backend.h>

#include "layout.h"

enum { PEER_MAX_STRIPS = 1024 };

/* One attention node: some rows, over the keys that they may see. */
typedef struct peer_strip {
    int32_t first_row;
    int32_t rows;
    bench_keys keys;
    struct ggml_tensor *mask;
    struct ggml_tensor *out[BENCH_MAX_CACHES]; /* [batch, token, head, dim] */
} peer_strip;

/* It starts with only its workload and strip_rows. Destroy it after a failure too. */
typedef struct peer_problem {
    bench_workload workload;
    int32_t strip_rows; /* 0 to divide the rows only if their mask is too large for ggml */
    bench_inputs inputs;
    bench_placement placement;
    struct ggml_context *context;
    ggml_backend_buffer_t buffer;
    /* These own the inputs' memory, so their axes are in its order. */
    struct ggml_tensor *q;
    struct ggml_tensor *k[BENCH_MAX_CACHES];
    struct ggml_tensor *v[BENCH_MAX_CACHES];
    peer_strip *strips;
    int32_t strip_count;
    void *chunk; /* host memory that uploads go through */
} peer_problem;

/* OA_ERROR_UNSUPPORTED if ggml cannot express the workload. */
oa_status peer_problem_describe(peer_problem *problem, ggml_backend_t backend, oa_error *error);
oa_status peer_problem_upload(peer_problem *problem, ggml_backend_t backend, oa_error *error);
void peer_problem_destroy(peer_problem *problem);

#endif
