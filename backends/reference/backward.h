/* The gradients of the contract in f64, by the formulas of arguments.def. */
#ifndef OA_REFERENCE_BACKWARD_H
#define OA_REFERENCE_BACKWARD_H

#include "backend.h"

oa_status oa_reference_backward(const oa_device *device, const oa_dispatch *dispatch,
                                oa_error *error);

#endif
