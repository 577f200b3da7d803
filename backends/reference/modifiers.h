/* ALiBi, bias, sinks and dropout. */
#ifndef OA_REFERENCE_MODIFIERS_H
#define OA_REFERENCE_MODIFIERS_H

#include "visibility.h"

/* -inf if the bias hides the key. */
double oa_reference_modify(const oa_reference_lane *lane, int64_t row, int64_t key, double score);

/* -inf if there is none. */
double oa_reference_sink(const oa_reference_lane *lane);

/* What a probability is multiplied by: 0 if it is dropped. */
double oa_reference_dropout(const oa_reference_lane *lane, int64_t row, int64_t key);

#endif
