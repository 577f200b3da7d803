/* Native CUDA handles. This header needs no CUDA toolkit.
 *
 * A CUDA device works in its GPU's primary context, as the CUDA runtime and PyTorch do, so their
 * pointers and streams can be used as they are. No call leaves the thread's current context
 * changed.
 */
#ifndef OMNIATTN_CUDA_H
#define OMNIATTN_CUDA_H

#include "omniattn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A pointer to this is both a CUstream and a cudaStream_t. */
struct CUstream_st;

/* A call with this target is queued on the stream, which may be NULL or capturing a graph, and
 * returns at once. If its arguments have a workspace it needs one, which calls on other streams
 * must not use meanwhile. */
static inline oa_target oa_cuda_target(struct CUstream_st *stream) {
    const oa_target target = {OA_TARGET_CUDA_STREAM, stream};
    return target;
}

#ifdef __cplusplus
}
#endif

#endif
