/* The state of an open CUDA device. */
#ifndef OA_CUDA_DEVICE_H
#define OA_CUDA_DEVICE_H

#include "backend.h"
#include "compiler.h"
#include "driver.h"

typedef struct oa_cuda_device {
    oa_cu_driver driver;
    oa_nvrtc nvrtc;
    int ordinal;
    int architecture; /* 10 * major + minor */
    int multiprocessors;
    oa_cu_handle context;
    bool is_borrowed;
    oa_cu_handle private_stream; /* graphs are captured on it */
    /* The own queue, which is that or the application's stream, and the events that time it. */
    oa_cu_handle stream;
    oa_cu_handle started;
    oa_cu_handle finished;
    /* What blackwell's known-answer tests have shown. The compile lock guards them. */
    uint32_t blackwell_passed; /* a bit for each type and pair of head sizes */
    bool blackwell_failed;
} oa_cuda_device;

static inline oa_cuda_device *oa_cuda(const oa_device *device) {
    return (oa_cuda_device *)device->native;
}

/* Makes the device's context current until the matching leave. */
oa_status oa_cuda_enter(const oa_cuda_device *cuda, oa_error *error);
void oa_cuda_leave(const oa_cuda_device *cuda);

#endif
