#include "driver.h"

#include "error.h"
#include "platform.h"

enum {
    LEAST_VERSION = 12000, /* the first with tensor maps */
    OUT_OF_MEMORY = 2,
    ILLEGAL_ADDRESS = 700,
    FIRST_KERNEL_FAULT = 714,
    LAST_KERNEL_FAULT = 719
};

oa_status oa_cu_check(const oa_cu_driver *driver, oa_cu_result result, const char *call,
                      oa_error *error) {
    if (result == 0) {
        return OA_OK;
    }
    oa_status status = OA_ERROR_DRIVER;
    if (result == OUT_OF_MEMORY) {
        status = OA_ERROR_OUT_OF_DEVICE_MEMORY;
    } else if (result == ILLEGAL_ADDRESS ||
               (result >= FIRST_KERNEL_FAULT && result <= LAST_KERNEL_FAULT)) {
        status = OA_ERROR_DEVICE_LOST; /* these leave the context unusable */
    }
    const char *name = NULL;
    driver->cuGetErrorName(result, &name);
    return OA_FAIL(error, status, "%s failed: %s (%d)", call, name != NULL ? name : "unknown error",
                   result);
}

oa_status oa_cu_driver_open(oa_cu_driver *driver, oa_error *error) {
    static const char *const libraries[] = {"libcuda.so.1", "nvcuda.dll", NULL};
    static const oa_import imports[] = {
#define OA_CU_IMPORT(name, suffix, parameters) {#name suffix, offsetof(oa_cu_driver, name)},
        OA_CU_FUNCTIONS(OA_CU_IMPORT)
#undef OA_CU_IMPORT
    };
    driver->library = oa_library_open(libraries);
    if (driver->library == NULL) {
        return OA_FAIL(error, OA_ERROR_NO_DEVICE, "no NVIDIA driver is installed");
    }
    const char *missing =
        oa_library_import(driver->library, imports, sizeof imports / sizeof *imports, driver);
    if (missing != NULL) {
        return OA_FAIL(error, OA_ERROR_NO_DEVICE,
                       "the NVIDIA driver lacks %s; it must support CUDA %d or later", missing,
                       LEAST_VERSION / 1000);
    }
    oa_error reason = {0};
    if (oa_cu_check(driver, driver->cuInit(0), "cuInit", &reason) != OA_OK) {
        return OA_FAIL(error, OA_ERROR_NO_DEVICE, "%s", reason.message);
    }
    return OA_CU(driver, cuDriverGetVersion, &driver->version);
}

void oa_cu_driver_close(oa_cu_driver *driver) { oa_library_close(driver->library); }
