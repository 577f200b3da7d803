/* The device's side of `omniattn run`, which forward and backward share. */
#ifndef CLI_RUN_CALL_H
#define CLI_RUN_CALL_H

#include "run.h"

typedef struct run_call {
    oa_device *device;
    const run_options *options;
    const run_problem *problem;
    bool is_backward; /* what the plan is for */
    oa_plan *plan;
    oa_buffer *inputs[RUN_INPUTS];
    oa_buffer *page_table;
    oa_buffer *outputs[RUN_OUTPUTS];
    oa_expr_input score_inputs[OA_MAX_SCORE_INPUTS];
    oa_buffer *score_tensors[OA_MAX_SCORE_INPUTS];
    oa_score_gradient score_gradients[OA_MAX_SCORE_GRADIENTS];
    oa_mask_view mask;
    oa_forward_args args;
    oa_backward_args backward;
} run_call;

/* The forward passes that some sequence takes, since each costs a compile. */
uint32_t run_forward_passes(const run_options *options, const run_problem *problem);

/* Replaces the plan, and the mask that was packed for it. */
oa_status run_choose_plan(run_call *call, run_summary *summary, oa_error *error);

#endif
