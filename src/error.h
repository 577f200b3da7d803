/* Failure messages and the log. */
#ifndef OA_ERROR_H
#define OA_ERROR_H

#include "omniattn/omniattn.h"

#if defined(__GNUC__) && !defined(_WIN32)
#define OA_PRINTF(text, first) __attribute__((format(printf, text, first)))
#else
#define OA_PRINTF(text, first)
#endif

/* `error` may be NULL. */
void oa_set_error(oa_error *error, oa_status status, const char *format, ...) OA_PRINTF(3, 4);

/* Fills `error` and yields `status`. A macro, so that analysers see which status comes back. */
#define OA_FAIL(error, status, ...) (oa_set_error((error), (status), __VA_ARGS__), (status))
#define OA_INVALID(error, ...) OA_FAIL(error, OA_ERROR_INVALID_ARGUMENT, __VA_ARGS__)
#define OA_UNSUPPORTED(error, ...) OA_FAIL(error, OA_ERROR_UNSUPPORTED, __VA_ARGS__)
#define OA_NO_MEMORY(error, what) \
    OA_FAIL(error, OA_ERROR_OUT_OF_HOST_MEMORY, "out of host memory for %s", (what))

#define OA_TRY(call)                        \
    do {                                    \
        const oa_status oa_tried_ = (call); \
        if (oa_tried_ != OA_OK) {           \
            return oa_tried_;               \
        }                                   \
    } while (0)

/* Returns from a function whose oa_error is named `error` if a parameter is NULL. */
#define OA_REQUIRE(pointer)                                   \
    do {                                                      \
        if ((pointer) == NULL) {                              \
            return OA_INVALID(error, "%s is NULL", #pointer); \
        }                                                     \
    } while (0)

/* An argument is given if and only if the plan's `field` is set. */
static inline oa_status oa_check_feature(bool given, bool planned, const char *name,
                                         const char *field, oa_error *error) {
    if (given && !planned) {
        return OA_INVALID(error, "%s is given, but the plan has none: set the plan's %s", name,
                          field);
    }
    if (planned && !given) {
        return OA_INVALID(error, "%s is missing, but the plan's %s is set", name, field);
    }
    return OA_OK;
}

/* Adds to a terminated string, as far as it fits. */
void oa_append(char *text, size_t capacity, const char *format, ...) OA_PRINTF(3, 4);

void oa_log(const oa_device *device, oa_log_level level, const char *format, ...) OA_PRINTF(3, 4);

#endif
