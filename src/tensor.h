/* Checks on a single tensor. `name` is the field, for messages. */
#ifndef OA_TENSOR_H
#define OA_TENSOR_H

#include "omniattn/omniattn.h"

enum { OA_BATCH, OA_HEAD, OA_TOKEN, OA_DIM };

static inline bool oa_dtype_is_computable(oa_dtype dtype) {
    return dtype == OA_F32 || dtype == OA_F16 || dtype == OA_BF16;
}

static inline bool oa_tensor_is_given(const oa_tensor *tensor) {
    return tensor->dtype != OA_DTYPE_NONE || tensor->address != 0 || tensor->rank != 0;
}

/* The stride of an axis of size 1 is never used, so it counts as 0 whatever the caller put there.
 */
static inline int64_t oa_tensor_stride(const oa_tensor *tensor, int axis) {
    return tensor->shape[axis] > 1 ? tensor->strides[axis] : 0;
}

static inline void *oa_host_pointer(uint64_t address) {
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* An axis of an expected shape: its size, or OA_ANY_SIZE, and where that size comes from. */
enum { OA_ANY_SIZE = -1 };
typedef struct oa_axis {
    int64_t size;
    const char *source;
} oa_axis;

/* The tensor is given, with this dtype, rank and shape. `dtype_source` is NULL or reads like "the
 * plan's dtype is". */
oa_status oa_tensor_check_shape(const oa_tensor *tensor, const char *name, oa_dtype dtype,
                                const char *dtype_source, int rank, const oa_axis *axes,
                                oa_error *error);

/* The same for a tensor that may be absent. */
oa_status oa_tensor_check_optional(const oa_tensor *tensor, const char *name, oa_dtype dtype,
                                   int rank, const oa_axis *axes, oa_error *error);

/* The same for rank 4 and any of f32, f16 and bf16. */
oa_status oa_tensor_check_floats(const oa_tensor *tensor, const char *name, const oa_axis *axes,
                                 oa_error *error);

/* After the shape: every element is aligned to its size and lies within the tensor's bytes. */
oa_status oa_tensor_check_memory(const oa_tensor *tensor, const char *name, oa_error *error);

bool oa_tensor_is_empty(const oa_tensor *tensor);

/* A stride for an argument block: 0 also if the tensor is empty or absent. */
static inline uint64_t oa_tensor_step(const oa_tensor *tensor, int axis) {
    return oa_tensor_is_empty(tensor) ? 0 : (uint64_t)oa_tensor_stride(tensor, axis);
}

/* From the first byte of a tensor to just past its last: 0 if it is empty, and UINT64_MAX if that
 * overflows. */
uint64_t oa_tensor_span(const oa_tensor *tensor);

#endif
