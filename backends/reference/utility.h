/* The kernels of src/utilities/, written again one element at a time. They store the same bytes. */
#ifndef OA_REFERENCE_UTILITY_H
#define OA_REFERENCE_UTILITY_H

#include "backend.h"

void oa_reference_utility(const oa_dispatch *dispatch);

#endif
