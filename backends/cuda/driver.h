/* The part of the CUDA driver's binary interface that the backend uses. It is declared here and
 * loaded at run time, so that neither building nor running needs CUDA. */
#ifndef OA_CUDA_DRIVER_H
#define OA_CUDA_DRIVER_H

#include <stdalign.h>

#include "omniattn/omniattn.h"

typedef int oa_cu_result;
typedef void *oa_cu_handle; /* a context, stream, event, module, function or graph */

typedef struct oa_cu_tensor_map {
    alignas(64) uint64_t opaque[16];
} oa_cu_tensor_map;

typedef struct oa_cu_launch_attribute {
    int id;
    alignas(8) int value[16];
} oa_cu_launch_attribute;

typedef struct oa_cu_launch {
    unsigned grid[3];
    unsigned block[3];
    unsigned shared_bytes;
    oa_cu_handle stream;
    const oa_cu_launch_attribute *attributes;
    unsigned attribute_count;
} oa_cu_launch;

enum {
    OA_CU_DEVICE_MULTIPROCESSORS = 16,
    OA_CU_DEVICE_HAS_WATCHDOG = 17,
    OA_CU_DEVICE_L2_BYTES = 38,
    OA_CU_DEVICE_MAJOR = 75,
    OA_CU_DEVICE_MINOR = 76,
    OA_CU_DEVICE_SHARED_BYTES_OPT_IN = 97,

    OA_CU_FUNCTION_LOCAL_BYTES = 3,
    OA_CU_FUNCTION_REGISTERS = 4,
    OA_CU_FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8,

    OA_CU_LAUNCH_PROGRAMMATIC_SERIALIZATION = 6,

    OA_CU_STREAM_NON_BLOCKING = 1,
    OA_CU_CAPTURE_RELAXED = 2,

    OA_CU_MAP_UINT16 = 1,
    OA_CU_MAP_NO_INTERLEAVE = 0,
    OA_CU_MAP_SWIZZLE_128 = 3,
    OA_CU_MAP_L2_PROMOTION_128 = 2,
    OA_CU_MAP_FILL_ZERO = 0
};

/* Name, the suffix of the exported version that has these parameters, and the parameters. */
/* clang-format off */
#define OA_CU_FUNCTIONS(X)                                                                        \
    X(cuInit, "", (unsigned))                                                                     \
    X(cuDriverGetVersion, "", (int *))                                                            \
    X(cuGetErrorName, "", (oa_cu_result, const char **))                                          \
    X(cuDeviceGetCount, "", (int *))                                                              \
    X(cuDeviceGet, "", (int *, int))                                                              \
    X(cuDeviceGetName, "", (char *, int, int))                                                    \
    X(cuDeviceGetAttribute, "", (int *, int, int))                                                \
    X(cuDeviceTotalMem, "_v2", (size_t *, int))                                                   \
    X(cuDevicePrimaryCtxRetain, "", (oa_cu_handle *, int))                                        \
    X(cuDevicePrimaryCtxRelease, "_v2", (int))                                                    \
    X(cuCtxGetCurrent, "", (oa_cu_handle *))                                                      \
    X(cuCtxGetDevice, "", (int *))                                                                \
    X(cuCtxPushCurrent, "_v2", (oa_cu_handle))                                                    \
    X(cuCtxPopCurrent, "_v2", (oa_cu_handle *))                                                   \
    X(cuMemAlloc, "_v2", (uint64_t *, size_t))                                                    \
    X(cuMemFree, "_v2", (uint64_t))                                                               \
    X(cuMemcpyHtoDAsync, "_v2", (uint64_t, const void *, size_t, oa_cu_handle))                   \
    X(cuMemcpyDtoHAsync, "_v2", (void *, uint64_t, size_t, oa_cu_handle))                         \
    X(cuMemsetD32Async, "", (uint64_t, unsigned, size_t, oa_cu_handle))                           \
    X(cuStreamCreate, "", (oa_cu_handle *, unsigned))                                             \
    X(cuStreamDestroy, "_v2", (oa_cu_handle))                                                     \
    X(cuStreamGetCtx, "", (oa_cu_handle, oa_cu_handle *))                                         \
    X(cuStreamSynchronize, "", (oa_cu_handle))                                                    \
    X(cuStreamBeginCapture, "_v2", (oa_cu_handle, int))                                           \
    X(cuStreamEndCapture, "", (oa_cu_handle, oa_cu_handle *))                                     \
    X(cuGraphInstantiateWithFlags, "", (oa_cu_handle *, oa_cu_handle, unsigned long long))        \
    X(cuGraphUpload, "", (oa_cu_handle, oa_cu_handle))                                            \
    X(cuGraphLaunch, "", (oa_cu_handle, oa_cu_handle))                                            \
    X(cuGraphExecDestroy, "", (oa_cu_handle))                                                     \
    X(cuGraphDestroy, "", (oa_cu_handle))                                                         \
    X(cuEventCreate, "", (oa_cu_handle *, unsigned))                                              \
    X(cuEventDestroy, "_v2", (oa_cu_handle))                                                      \
    X(cuEventRecord, "", (oa_cu_handle, oa_cu_handle))                                            \
    X(cuEventElapsedTime, "", (float *, oa_cu_handle, oa_cu_handle))                              \
    X(cuModuleLoadData, "", (oa_cu_handle *, const void *))                                       \
    X(cuModuleUnload, "", (oa_cu_handle))                                                         \
    X(cuModuleGetFunction, "", (oa_cu_handle *, oa_cu_handle, const char *))                      \
    X(cuFuncGetAttribute, "", (int *, int, oa_cu_handle))                                         \
    X(cuFuncSetAttribute, "", (oa_cu_handle, int, int))                                           \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, "", (int *, oa_cu_handle, int, size_t))        \
    X(cuLaunchKernelEx, "", (const oa_cu_launch *, oa_cu_handle, void **, void **))               \
    X(cuTensorMapEncodeTiled, "", (oa_cu_tensor_map *, int, uint32_t, void *, const uint64_t *,   \
                                   const uint64_t *, const uint32_t *, const uint32_t *, int,     \
                                   int, int, int))
/* clang-format on */

typedef struct oa_cu_driver {
    void *library;
    int version; /* 1000 * major + 10 * minor */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define OA_CU_MEMBER(name, suffix, parameters) oa_cu_result(*name) parameters;
    OA_CU_FUNCTIONS(OA_CU_MEMBER)
#undef OA_CU_MEMBER
} oa_cu_driver;

/* Loads and initialises the driver. Close follows a failure too. */
oa_status oa_cu_driver_open(oa_cu_driver *driver, oa_error *error);
void oa_cu_driver_close(oa_cu_driver *driver);

oa_status oa_cu_check(const oa_cu_driver *driver, oa_cu_result result, const char *call,
                      oa_error *error);

/* Calls the driver and yields a status, filling the oa_error named `error`. */
#define OA_CU(driver, name, ...) oa_cu_check((driver), (driver)->name(__VA_ARGS__), #name, error)

#endif
