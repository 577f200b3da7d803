/* The forward pass of the contract, in f64. */
#ifndef OA_REFERENCE_FORWARD_H
#define OA_REFERENCE_FORWARD_H

#include "backend.h"

/* Runs the dispatch's work items. Its addresses are host pointers. */
oa_status oa_reference_forward(const oa_device *device, const oa_dispatch *dispatch,
                               oa_error *error);

#endif
