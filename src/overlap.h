/* Whether strided tensors share a byte. Interleaved views of one buffer do not. */
#ifndef OA_OVERLAP_H
#define OA_OVERLAP_H

#include "omniattn/omniattn.h"

/* The general problem is a knapsack, so the search is bounded and may end undecided. */
typedef enum oa_overlap { OA_DISJOINT, OA_OVERLAPPING, OA_UNDECIDED } oa_overlap;

/* The tensors are absent or have passed oa_tensor_check_memory. */
oa_overlap oa_overlap_between(const oa_tensor *a, const oa_tensor *b);
oa_overlap oa_overlap_within(const oa_tensor *tensor);

#endif
