/* The least and greatest elements in boxes of a host tensor, from a pyramid that takes half a byte
 * an element. They are compared by key: an integer is its own, and an f32's orders it, with NaNs
 * beyond the infinities. */
#ifndef OA_EXPR_SUMMARY_H
#define OA_EXPR_SUMMARY_H

#include "expr/ir.h"

/* Both ends are included. */
typedef struct oa_expr_extent {
    int32_t low;
    int32_t high;
} oa_expr_extent;

/* From an f32's word to its key, and back. */
static inline int32_t oa_expr_float_key(int32_t word) { return word < 0 ? word ^ INT32_MAX : word; }

typedef struct oa_expr_summary oa_expr_summary;

/* Reads every element of a checked, non-empty tensor, and refuses one that does not fit int32.
 * Results are tightest for boxes that are long only on the axes whose bits `long_axes` has. */
oa_status oa_expr_summary_create(const oa_expr_input *input, uint32_t long_axes,
                                 const oa_allocator *allocator, oa_expr_summary **summary,
                                 oa_error *error);
void oa_expr_summary_destroy(oa_expr_summary *summary);

/* Holds the keys of a box, which has an extent of indices, yet to be clamped, for each axis. */
oa_expr_extent oa_expr_summary_find(const oa_expr_summary *summary, const oa_expr_extent *box);

#endif
