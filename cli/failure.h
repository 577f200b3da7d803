/* The command reports its own failures as the library does. The status decides the exit code. */
#ifndef CLI_FAILURE_H
#define CLI_FAILURE_H

#include "omniattn/omniattn.h"

#if defined(__GNUC__) && !defined(_WIN32)
#define CLI_PRINTF(text, first) __attribute__((format(printf, text, first)))
#else
#define CLI_PRINTF(text, first)
#endif

#define CLI_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define CLI_TRY(call)                   \
    do {                                \
        const oa_status tried = (call); \
        if (tried != OA_OK) {           \
            return tried;               \
        }                               \
    } while (0)

void cli_set_error(oa_error *error, oa_status status, const char *format, ...) CLI_PRINTF(3, 4);

/* Macros, so that static analysis sees the status. */
#define CLI_FAIL(error, status, ...) (cli_set_error(error, status, __VA_ARGS__), (status))
#define CLI_BAD_INPUT(error, ...) CLI_FAIL(error, OA_ERROR_INVALID_ARGUMENT, __VA_ARGS__)
#define CLI_OTHER_FAILURE(error, ...) CLI_FAIL(error, OA_ERROR_DRIVER, __VA_ARGS__)

/* Puts "context: " before the message, and returns the error's status. */
oa_status cli_add_context(oa_error *error, const char *format, ...) CLI_PRINTF(2, 3);

/* Zeroed memory for free(), even if `count` is 0. NULL, with the error filled, if there is none. */
void *cli_allocate(uint64_t count, size_t size, oa_error *error);

/* 0 for success, 2 for bad input and 1 for any other failure. */
int cli_exit_code(oa_status status);

/* Fails if anything that was printed did not reach standard output. */
oa_status cli_flush_stdout(oa_error *error);

#endif
