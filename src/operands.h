/* Checks on all the memory that one call touches. */
#ifndef OA_OPERANDS_H
#define OA_OPERANDS_H

#include "omniattn/omniattn.h"

typedef enum oa_role {
    OA_WRITTEN = 1,
    OA_CONTIGUOUS = 2, /* along its last axis */
    OA_PLAN_ALIGNED = 4,
    OA_ALIGNED_RANGE = 8, /* to 16 bytes */
    OA_HEAD_ROWS = OA_CONTIGUOUS | OA_PLAN_ALIGNED
} oa_role;

typedef struct oa_operand {
    const char *name;
    oa_tensor tensor; /* whose shape has been checked; it may be absent */
    unsigned roles;
    uint64_t end; /* just past its last byte; the check fills it in */
} oa_operand;

oa_operand oa_range_operand(const char *name, uint64_t address, uint64_t bytes, unsigned roles);

/* Each lies within its bytes and is aligned, and none that is written shares a byte with itself or
 * another. Leaves in `operands` only what oa_operands_check_apart needs, and updates `count`. */
oa_status oa_operands_check(oa_operand *operands, size_t *count, int32_t alignment,
                            oa_error *error);

/* After that: none that is written shares a byte with `input`. */
oa_status oa_operands_check_apart(const oa_operand *operands, size_t count, const oa_operand *input,
                                  oa_error *error);

#endif
