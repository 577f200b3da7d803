/* The steps of a forward call. `args` is this build's struct, as is the view that it points to. */
#ifndef OA_FORWARD_H
#define OA_FORWARD_H

#include "plan.h"
#include "target.h"

/* Shapes and types of the tensors that size a call. */
oa_status oa_forward_check_shapes(const oa_plan *plan, const oa_forward_args *args,
                                  oa_error *error);

/* After the shapes: the parameters, and every byte that the call may touch. */
oa_status oa_forward_check_contents(const oa_plan *plan, const oa_forward_args *args,
                                    const oa_score_values *values, oa_error *error);

/* The work items of one head. */
int64_t oa_forward_row_tiles(const oa_plan *plan, int64_t q_len);

/* Needs only the shapes to have been checked. */
void oa_forward_lower(const oa_plan *plan, const oa_forward_args *args, oa_call *call);

/* After that, adds the inputs of a score expression. */
void oa_forward_lower_score(const oa_score_values *values, oa_call *call);

#endif
