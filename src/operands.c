#include "operands.h"

#include <inttypes.h>

#include "error.h"
#include "overlap.h"
#include "quantise.h"
#include "tensor.h"

oa_operand oa_range_operand(const char *name, uint64_t address, uint64_t bytes, unsigned roles) {
    const int64_t count = bytes < INT64_MAX ? (int64_t)bytes : INT64_MAX;
    return (oa_operand){name, oa_tensor_1d((oa_range){address, bytes}, OA_U8, count),
                        roles | OA_ALIGNED_RANGE};
}

static oa_status check_contiguous(const oa_tensor *tensor, const char *name, oa_error *error) {
    const int last = tensor->rank - 1;
    const uint64_t step = oa_dtype_bytes(tensor->dtype, 1);
    const bool has_steps = oa_dtype_bytes(tensor->dtype, (uint64_t)tensor->shape[last]) > step;
    if (has_steps && tensor->strides[last] != (int64_t)step) {
        return OA_INVALID(error,
                          "%s.strides[%d] is %" PRId64
                          ", but the last axis must be contiguous: %" PRIu64 " bytes",
                          name, last, tensor->strides[last], step);
    }
    return OA_OK;
}

static oa_status check_aligned(const oa_tensor *tensor, const char *name, int32_t alignment,
                               oa_error *error) {
    if (tensor->address % (uint64_t)alignment != 0) {
        return OA_INVALID(error,
                          "%s.address 0x%" PRIx64
                          " is not a multiple of the plan's alignment, %d: lower that",
                          name, tensor->address, alignment);
    }
    for (int axis = 0; axis + 1 < tensor->rank; axis++) {
        if (oa_tensor_stride(tensor, axis) % alignment != 0) {
            return OA_INVALID(error,
                              "%s.strides[%d] is %" PRId64
                              ", which is not a multiple of the plan's alignment, %d: lower that",
                              name, axis, tensor->strides[axis], alignment);
        }
    }
    return OA_OK;
}

/* As far as memory goes, a row of blocks is a row of 16-bit words. */
static oa_status unpack_blocks(oa_operand *one, oa_error *error) {
    oa_tensor *tensor = &one->tensor;
    OA_TRY(check_contiguous(tensor, one->name, error));
    const int last = tensor->rank - 1;
    tensor->shape[last] = (int64_t)oa_dtype_bytes(tensor->dtype, (uint64_t)tensor->shape[last]) / 2;
    tensor->strides[last] = 2;
    tensor->dtype = OA_U16;
    one->roles &= ~(unsigned)OA_HEAD_ROWS;
    return OA_OK;
}

static oa_status check_operand(oa_operand *one, int32_t alignment, oa_error *error) {
    if (oa_dtype_has_blocks(one->tensor.dtype)) {
        OA_TRY(unpack_blocks(one, error));
    }
    OA_TRY(oa_tensor_check_memory(&one->tensor, one->name, error));
    one->end = one->tensor.address + oa_tensor_span(&one->tensor);
    if ((one->roles & OA_ALIGNED_RANGE) && one->tensor.address % 16 != 0) {
        return OA_INVALID(error, "%s.address 0x%" PRIx64 " is not aligned to 16 bytes", one->name,
                          one->tensor.address);
    }
    if (one->roles & OA_CONTIGUOUS) {
        OA_TRY(check_contiguous(&one->tensor, one->name, error));
    }
    if (one->roles & OA_PLAN_ALIGNED) {
        return check_aligned(&one->tensor, one->name, alignment, error);
    }
    return OA_OK;
}

static oa_status check_disjoint(const oa_operand *written, const oa_operand *other,
                                oa_error *error) {
    if (written->end <= other->tensor.address || other->end <= written->tensor.address) {
        return OA_OK;
    }
    const bool same = written == other;
    const oa_overlap overlap = same ? oa_overlap_within(&written->tensor)
                                    : oa_overlap_between(&written->tensor, &other->tensor);
    if (overlap == OA_DISJOINT) {
        return OA_OK;
    }
    return OA_INVALID(error, "%s is written, and with its address and strides it %s %s",
                      written->name, overlap == OA_OVERLAPPING ? "overlaps" : "may overlap",
                      same ? "itself" : other->name);
}

oa_status oa_operands_check(oa_operand *operands, size_t *count, int32_t alignment,
                            oa_error *error) {
    size_t used = 0;
    for (size_t i = 0; i < *count; i++) {
        if (!oa_tensor_is_empty(&operands[i].tensor)) {
            operands[used] = operands[i];
            OA_TRY(check_operand(&operands[used++], alignment, error));
        }
    }
    *count = used;
    for (size_t i = 0; i < used; i++) {
        for (size_t other = 0; other < used && (operands[i].roles & OA_WRITTEN); other++) {
            OA_TRY(check_disjoint(&operands[i], &operands[other], error));
        }
    }
    return OA_OK;
}

oa_status oa_operands_check_apart(const oa_operand *operands, size_t count, const oa_operand *input,
                                  oa_error *error) {
    oa_operand read = *input;
    read.end = read.tensor.address + oa_tensor_span(&read.tensor);
    for (size_t i = 0; i < count; i++) {
        if (operands[i].roles & OA_WRITTEN) {
            OA_TRY(check_disjoint(&operands[i], &read, error));
        }
    }
    return OA_OK;
}
