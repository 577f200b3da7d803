/* A score expression as it was written, with none of the rewriting that GPUs get. */
#ifndef OA_REFERENCE_SCORE_H
#define OA_REFERENCE_SCORE_H

#include "visibility.h"

double oa_reference_score(const oa_score *expression, const oa_reference_lane *lane, int64_t row,
                          int64_t key, double score);

#endif
