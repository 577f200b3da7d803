/* Reads a checked, non-empty host tensor in place, as the language's words. */
#ifndef OA_EXPR_HOST_TENSOR_H
#define OA_EXPR_HOST_TENSOR_H

#include "expr/ir.h"

static inline int64_t oa_expr_clamp_index(const oa_tensor *tensor, uint32_t axis, int32_t index) {
    const int64_t last = tensor->shape[axis] - 1;
    return index < 0 ? 0 : index < last ? index : last;
}

/* Reads the elements at `count` byte offsets. Integers that do not fit lose their high bits. */
void oa_expr_gather(const oa_tensor *tensor, const int64_t *offsets, size_t count, int32_t *words);

/* Whether the integer at a byte offset fits int32. If not, `text` gets its value. */
bool oa_expr_element_fits(const oa_tensor *tensor, int64_t offset, char text[24]);

#endif
