/* Bounds an expression, with its inputs' values, over rectangles of rows and keys. */
#ifndef OA_EXPR_BOUNDS_H
#define OA_EXPR_BOUNDS_H

#include "expr/interval.h"
#include "expr/summary.h"

/* An expression and its inputs' values. `score` may be any f32. */
typedef struct oa_expr_binding {
    const oa_expr *expr;
    const oa_expr_input *inputs; /* checked, and on the host */
    size_t input_count;
} oa_expr_binding;

typedef struct oa_expr_region {
    int32_t batch;
    int32_t head;
    int32_t q_offset;
    int32_t kv_offset;
    oa_expr_extent q;
    oa_expr_extent kv;
} oa_expr_region;

typedef struct oa_expr_bounds {
    oa_expr_binding binding;
    oa_expr_region region;  /* the latest */
    oa_interval *intervals; /* of each node over that region */
    /* For each input, and each set of axes whose indices vary with q or kv in some load. */
    oa_expr_summary **summaries;
} oa_expr_bounds;

/* Refuses a tensor in use that is empty or does not fit int32. Free the bounds even then. */
oa_status oa_expr_bounds_init(oa_expr_bounds *bounds, const oa_expr_binding *binding,
                              oa_error *error);
void oa_expr_bounds_free(oa_expr_bounds *bounds);

/* Moves to a region, and returns the result's interval. */
oa_interval oa_expr_bound(oa_expr_bounds *bounds, const oa_expr_region *region);

/* The value of an integer variable at one element of the latest region's batch and head. */
int32_t oa_expr_variable_at(const oa_expr_bounds *bounds, oa_expr_variable variable, int32_t q,
                            int32_t kv);

#endif
