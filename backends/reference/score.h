/* A score expression as it was written, with none of the rewriting that GPUs get. */
#ifndef OA_REFERENCE_SCORE_H
#define OA_REFERENCE_SCORE_H

#include "visibility.h"

/* `values` gets the value of each node. */
double oa_reference_score(const oa_score *expression, const oa_reference_lane *lane, int64_t row,
                          int64_t key, double score, double *values);

/* After that, in a backward program: adds this element's share to the inputs' gradients, and gives
 * the result's derivative in the score. */
double oa_reference_score_slope(const oa_score *expression, const uint32_t *words,
                                const double *values, double ds);

#endif
