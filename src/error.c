#include "error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "backend.h"

const char *oa_status_name(oa_status status) {
    static const char *const names[] = {
        [OA_OK] = "OA_OK",
        [OA_ERROR_INVALID_ARGUMENT] = "OA_ERROR_INVALID_ARGUMENT",
        [OA_ERROR_UNSUPPORTED] = "OA_ERROR_UNSUPPORTED",
        [OA_ERROR_NO_DEVICE] = "OA_ERROR_NO_DEVICE",
        [OA_ERROR_OUT_OF_HOST_MEMORY] = "OA_ERROR_OUT_OF_HOST_MEMORY",
        [OA_ERROR_OUT_OF_DEVICE_MEMORY] = "OA_ERROR_OUT_OF_DEVICE_MEMORY",
        [OA_ERROR_COMPILE] = "OA_ERROR_COMPILE",
        [OA_ERROR_DRIVER] = "OA_ERROR_DRIVER",
        [OA_ERROR_DEVICE_LOST] = "OA_ERROR_DEVICE_LOST",
        [OA_ERROR_OVER_BUDGET] = "OA_ERROR_OVER_BUDGET",
        [OA_ERROR_DAMAGED_DATA] = "OA_ERROR_DAMAGED_DATA",
        [OA_ERROR_NOT_CACHED] = "OA_ERROR_NOT_CACHED",
    };
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}

void oa_set_error(oa_error *error, oa_status status, const char *format, ...) {
    if (error == NULL) {
        return;
    }
    error->status = status;
    va_list values;
    va_start(values, format);
    vsnprintf(error->message, sizeof error->message, format, values);
    va_end(values);
}

void oa_append(char *text, size_t capacity, const char *format, ...) {
    const size_t used = strlen(text);
    va_list values;
    va_start(values, format);
    vsnprintf(text + used, capacity - used, format, values);
    va_end(values);
}

void oa_log(const oa_device *device, oa_log_level level, const char *format, ...) {
    if (device->desc.log == NULL) {
        return;
    }
    char message[4096];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    device->desc.log(device->desc.log_user, level, message);
}
