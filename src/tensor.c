#include "tensor.h"

#include <inttypes.h>

#include "error.h"

/* No machine has this much memory, and sums of a few such spans stay within 63 bits. */
#define LARGEST_SPAN (UINT64_C(1) << 60)

oa_range oa_host_range(const void *pointer, size_t bytes) {
    return (oa_range){(uintptr_t)pointer, bytes};
}

static oa_tensor contiguous(oa_range memory, oa_dtype dtype, int rank, const int64_t *shape) {
    oa_tensor tensor = {memory.address, memory.bytes, dtype, rank, {0}, {0}};
    uint64_t elements = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        /* Sizes that overflow saturate, and the span check then refuses them. */
        const uint64_t stride = oa_dtype_bytes(dtype, elements);
        const uint64_t size = shape[axis] > 0 ? (uint64_t)shape[axis] : 1;
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = (int64_t)(stride < LARGEST_SPAN ? stride : LARGEST_SPAN);
        elements = elements > UINT64_MAX / size ? UINT64_MAX : elements * size;
    }
    return tensor;
}

oa_tensor oa_tensor_1d(oa_range memory, oa_dtype dtype, int64_t count) {
    return contiguous(memory, dtype, 1, &count);
}

oa_tensor oa_tensor_2d(oa_range memory, oa_dtype dtype, int64_t rows, int64_t columns) {
    return contiguous(memory, dtype, 2, (const int64_t[]){rows, columns});
}

oa_tensor oa_tensor_3d(oa_range memory, oa_dtype dtype, int64_t batch, int64_t heads,
                       int64_t tokens) {
    return contiguous(memory, dtype, 3, (const int64_t[]){batch, heads, tokens});
}

oa_tensor oa_tensor_4d(oa_range memory, oa_dtype dtype, int64_t batch, int64_t heads,
                       int64_t tokens, int64_t dim) {
    return contiguous(memory, dtype, 4, (const int64_t[]){batch, heads, tokens, dim});
}

oa_status oa_tensor_check_shape(const oa_tensor *tensor, const char *name, oa_dtype dtype,
                                const char *dtype_source, int rank, const oa_axis *axes,
                                oa_error *error) {
    if (!oa_tensor_is_given(tensor)) {
        return OA_INVALID(error, "%s is missing", name);
    }
    if (tensor->dtype != dtype) {
        return OA_INVALID(error, "%s.dtype is %s, but %s %s", name, oa_dtype_name(tensor->dtype),
                          dtype_source != NULL ? dtype_source : "it must be", oa_dtype_name(dtype));
    }
    if (tensor->rank != rank) {
        return OA_INVALID(error, "%s.rank is %d, but it must be %d", name, tensor->rank, rank);
    }
    for (int axis = 0; axis < rank; axis++) {
        const int64_t size = tensor->shape[axis];
        if (size < 0) {
            return OA_INVALID(error, "%s.shape[%d] is %" PRId64 ", which is negative", name, axis,
                              size);
        }
        if (axes[axis].size != OA_ANY_SIZE && size != axes[axis].size) {
            return OA_INVALID(error, "%s.shape[%d] is %" PRId64 ", but %s is %" PRId64, name, axis,
                              size, axes[axis].source, axes[axis].size);
        }
    }
    return OA_OK;
}

oa_status oa_tensor_check_optional(const oa_tensor *tensor, const char *name, oa_dtype dtype,
                                   int rank, const oa_axis *axes, oa_error *error) {
    if (!oa_tensor_is_given(tensor)) {
        return OA_OK;
    }
    return oa_tensor_check_shape(tensor, name, dtype, NULL, rank, axes, error);
}

oa_status oa_tensor_check_floats(const oa_tensor *tensor, const char *name, const oa_axis *axes,
                                 oa_error *error) {
    const oa_dtype dtype = oa_dtype_is_computable(tensor->dtype) ? tensor->dtype : OA_BF16;
    return oa_tensor_check_shape(tensor, name, dtype, "it must be f32, f16 or", 4, axes, error);
}

bool oa_tensor_is_empty(const oa_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] == 0) {
            return true;
        }
    }
    return !oa_tensor_is_given(tensor);
}

uint64_t oa_tensor_span(const oa_tensor *tensor) {
    if (oa_tensor_is_empty(tensor)) {
        return 0;
    }
    uint64_t span = oa_dtype_bytes(tensor->dtype, 1);
    for (int axis = 0; axis < tensor->rank; axis++) {
        const uint64_t steps = (uint64_t)tensor->shape[axis] - 1;
        const uint64_t stride = (uint64_t)tensor->strides[axis];
        const bool is_small =
            (steps | stride) >> 28 == 0 && span < LARGEST_SPAN / 2; /* no division */
        if (!is_small && steps != 0 && stride > (LARGEST_SPAN - span) / steps) {
            return UINT64_MAX;
        }
        span += steps * stride;
    }
    return span;
}

static oa_status check_strides(const oa_tensor *tensor, const char *name, int64_t element,
                               oa_error *error) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t stride = oa_tensor_stride(tensor, axis);
        if (stride < 0) {
            return OA_INVALID(error, "%s.strides[%d] is %" PRId64 ", which is negative", name, axis,
                              stride);
        }
        if (stride % element != 0) {
            return OA_INVALID(error,
                              "%s.strides[%d] is %" PRId64
                              " bytes, which is not a multiple of the element size %" PRId64,
                              name, axis, stride, element);
        }
    }
    return OA_OK;
}

oa_status oa_tensor_check_memory(const oa_tensor *tensor, const char *name, oa_error *error) {
    if (oa_tensor_is_empty(tensor)) {
        return OA_OK;
    }
    const uint64_t element = oa_dtype_bytes(tensor->dtype, 1);
    OA_TRY(check_strides(tensor, name, (int64_t)element, error));
    const uint64_t span = oa_tensor_span(tensor);
    if (span == UINT64_MAX) {
        return OA_INVALID(error, "%s's shape and strides overflow: they span over 2^60 bytes",
                          name);
    }
    if (span > tensor->bytes) {
        return OA_INVALID(error,
                          "%s's shape and strides span %" PRIu64 " bytes, but %s.bytes is %" PRIu64,
                          name, span, name, tensor->bytes);
    }
    if (tensor->address == 0) {
        return OA_INVALID(error, "%s.address is 0", name);
    }
    if (tensor->address > UINT64_MAX - span) {
        return OA_INVALID(error, "%s.address 0x%" PRIx64 " plus %" PRIu64 " bytes overflows", name,
                          tensor->address, span);
    }
    if (tensor->address % element != 0) {
        return OA_INVALID(error,
                          "%s.address 0x%" PRIx64 " is not aligned to the element size %" PRIu64,
                          name, tensor->address, element);
    }
    return OA_OK;
}
