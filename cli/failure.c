#include "failure.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void cli_set_error(oa_error *error, oa_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(error->message, sizeof error->message, format, values);
    va_end(values);
    error->status = status;
}

oa_status cli_add_context(oa_error *error, const char *format, ...) {
    char context[512];
    va_list values;
    va_start(values, format);
    vsnprintf(context, sizeof context, format, values);
    va_end(values);
    const oa_error cause = *error;
    return CLI_FAIL(error, cause.status, "%s: %s", context, cause.message);
}

void *cli_allocate(uint64_t count, size_t size, oa_error *error) {
    void *memory = count <= SIZE_MAX / size ? calloc(count > 0 ? (size_t)count : 1, size) : NULL;
    if (!memory) {
        cli_set_error(error, OA_ERROR_OUT_OF_HOST_MEMORY,
                      "out of memory for %" PRIu64 " elements of %zu bytes", count, size);
    }
    return memory;
}

int cli_exit_code(oa_status status) {
    if (status == OA_OK) {
        return 0;
    }
    const bool bad_input = status == OA_ERROR_INVALID_ARGUMENT || status == OA_ERROR_UNSUPPORTED ||
                           status == OA_ERROR_OVER_BUDGET || status == OA_ERROR_DAMAGED_DATA;
    return bad_input ? 2 : 1;
}

oa_status cli_flush_stdout(oa_error *error) {
    if (fflush(stdout) != 0 || ferror(stdout)) {
        return CLI_OTHER_FAILURE(error, "cannot write to standard output");
    }
    return OA_OK;
}
