/* Native CUDA handles. This header needs no CUDA toolkit. A build without the CUDA backend lacks
 * oa_cuda_borrow.
 *
 * An opened CUDA device works in its GPU's primary context, as the CUDA runtime and PyTorch do, so
 * their pointers and streams can be used as they are. No call leaves the thread's current context
 * changed.
 */
#ifndef OMNIATTN_CUDA_H
#define OMNIATTN_CUDA_H

#include "omniattn.h"

#ifdef __cplusplus
extern "C" {
#endif

struct CUctx_st;    /* a pointer to this is a CUcontext */
struct CUstream_st; /* and to this, both a CUstream and a cudaStream_t */

/* The application keeps both, and they must outlast the device. */
typedef struct oa_cuda_borrow_desc {
    uint64_t size;
    struct CUctx_st *context; /* by default the calling thread's current one */
    /* Of that context, to be the own queue; the default stream is CU_STREAM_LEGACY. If NULL, the
     * device makes one, which is not ordered with any other. */
    struct CUstream_st *stream;
} oa_cuda_borrow_desc;
#define OA_CUDA_BORROW_DESC(...) OA_SIZED(oa_cuda_borrow_desc, __VA_ARGS__)

/* Opens a device in the application's context. `desc` may be NULL, and takes no index. */
OA_API oa_status oa_cuda_borrow(const oa_cuda_borrow_desc *borrowed, const oa_device_desc *desc,
                                oa_device **device, oa_error *error);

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
