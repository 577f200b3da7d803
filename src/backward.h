/* The steps of a backward call. Structs are this build's, as are those that they point to. */
#ifndef OA_BACKWARD_H
#define OA_BACKWARD_H

#include "forward.h"

/* After the forward call's shapes. */
oa_status oa_backward_check_shapes(const oa_plan *plan, const oa_backward_args *args,
                                   oa_error *error);

/* After the forward call's parameters and score inputs. */
oa_status oa_backward_check_contents(const oa_plan *plan, const oa_backward_args *args,
                                     const oa_extents *extents, oa_score_values *values,
                                     oa_error *error);

/* The query kernel takes prefill's place in the division. */
oa_status oa_backward_divide(const oa_plan *plan, const oa_backward_args *args,
                             const oa_extents *extents, oa_division *division, oa_error *error);

/* The strides of the row terms, with a base of 0. */
oa_strided oa_row_terms_of(const oa_tensor *q);

void oa_backward_lower(const oa_lowering *l, const oa_backward_args *args);

#endif
