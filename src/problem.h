/* Checks a plan's description and resolves its defaults. */
#ifndef OA_PROBLEM_H
#define OA_PROBLEM_H

#include "backend.h"

oa_status oa_problem_from_desc(const oa_plan_desc *desc, oa_problem *problem, oa_error *error);

/* After that: what the descriptor asks of the backward pass. */
oa_status oa_problem_check_backward(const oa_plan_desc *desc, const oa_problem *problem,
                                    uint32_t passes, oa_error *error);

#endif
