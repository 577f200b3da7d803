/* The names that a plan gave its score expression's inputs, and a call's values for them. */
#ifndef OA_SCORE_INPUTS_H
#define OA_SCORE_INPUTS_H

#include "backend.h"

typedef struct oa_score_names {
    size_t count;
    char names[OA_MAX_SCORE_INPUTS][OA_MAX_SCORE_NAME + 1];
    int32_t slots[OA_MAX_SCORE_INPUTS]; /* or OA_UNUSED_INPUT */
} oa_score_names;

/* `*score` is NULL if the descriptor has no expression. For a backward kernel it is differentiated.
 */
oa_status oa_score_from_desc(const oa_plan_desc *desc, oa_gradients kernel,
                             const oa_allocator *allocator, oa_score **score, oa_score_names *names,
                             oa_error *error);

/* A call's input for each slot, and in backward its gradient or NULL. */
typedef struct oa_score_values {
    const oa_expr_input *of_slot[OA_MAX_SCORE_INPUTS];
    const oa_tensor *gradients[OA_MAX_SCORE_INPUTS];
    uint32_t count;
} oa_score_values;

/* Matches the call's inputs with the plan's, and checks all but overlaps. `score` may be NULL. */
oa_status oa_score_bind(const oa_score *score, const oa_score_names *names,
                        const oa_forward_args *args, oa_score_values *values, oa_error *error);

#endif
