/* A .npy file, saved mask or cache blob that an option names, read whole. Pipes work too. */
#ifndef CLI_INPUT_FILE_H
#define CLI_INPUT_FILE_H

#include "npy.h"

typedef struct cli_input_file {
    const char *option;
    const char *path; /* NULL if the option was not given */
    unsigned char *bytes;
    size_t size;
    bool is_saved_mask; /* and so has no array */
    npy_array array;
} cli_input_file;

/* Does nothing without a path. Release the file after a failure too. */
oa_status cli_input_read(cli_input_file *file, const char *option, const char *path,
                         oa_error *error);

/* The same, but the file may also be a saved mask, which is left to the library to check. */
oa_status cli_input_read_mask(cli_input_file *file, const char *option, const char *path,
                              oa_error *error);

/* The same for a cache blob, which is also left to the library. */
oa_status cli_input_read_cache(cli_input_file *file, const char *option, const char *path,
                               oa_error *error);

/* Frees the data. The array's shape stays valid. */
void cli_input_release(cli_input_file *file);

/* Fails as bad input, with the option and the path before the message. */
#define CLI_BAD_FILE(error, file, ...)                             \
    (cli_set_error(error, OA_ERROR_INVALID_ARGUMENT, __VA_ARGS__), \
     cli_add_context(error, "%s %s", (file)->option, (file)->path), OA_ERROR_INVALID_ARGUMENT)

#endif
