/* Rewrites a score expression as the steps that a GPU takes. Each step has a stage, which tells how
 * often it is computed. The last step is an OA_OP_RESULT.
 *
 * An element's steps come in two forms that give the same bits. The quick one holds only while the
 * row is near the tile's keys and, for tanh, while arguments are small; kernels check both. */
#ifndef OA_EXPR_LOWER_H
#define OA_EXPR_LOWER_H

#include "expr/score.h"

typedef enum oa_stage {
    OA_STAGE_CONSTANT, /* folded */
    OA_STAGE_CALL,     /* on the host */
    OA_STAGE_ROW,      /* once for a row of a tile */
    OA_STAGE_ELEMENT
} oa_stage;

static inline oa_stage oa_step_stage(const oa_expr_node *step) {
    if (step->uses & (OA_USES_KEY | OA_USES_SCORE)) {
        return OA_STAGE_ELEMENT;
    }
    if (step->uses & ~(uint32_t)OA_USES_CALL) {
        return OA_STAGE_ROW;
    }
    return step->uses != 0 ? OA_STAGE_CALL : OA_STAGE_CONSTANT;
}

/* Fills `steps` from the other fields. */
oa_status oa_score_lower(oa_score *score, oa_error *error);

#endif
