/* The backend table's submit and record. */
#ifndef OA_CUDA_LAUNCH_H
#define OA_CUDA_LAUNCH_H

#include "backend.h"

oa_status oa_cuda_submit(oa_device *device, const oa_dispatch *dispatches, size_t count,
                         double *seconds, oa_error *error);
oa_status oa_cuda_record(oa_device *device, void *stream, const oa_dispatch *dispatches,
                         size_t count, oa_error *error);

#endif
