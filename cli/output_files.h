/* Writes a command's results so that either all of them appear, whole, or no file changes. */
#ifndef CLI_OUTPUT_FILES_H
#define CLI_OUTPUT_FILES_H

#include "filesystem.h"
#include "input_file.h"

typedef struct cli_output_file {
    const char *option;
    const char *path; /* NULL if the option was not given */
    /* The contents, which the caller fills before writing: an array, or else plain bytes. */
    int rank;
    int64_t shape[NPY_MAX_RANK]; /* leading axes beyond the rank are 1 */
    float *values;               /* freed on release */
    void *bytes;                 /* likewise */
    size_t size;
    /* Private. */
    cli_path_info info;
    char *resolved; /* NULL for a device or pipe, which is written in place */
    char *temporary;
    char *backup;
} cli_output_file;

uint64_t cli_output_count(const cli_output_file *output);

/* Before any work: checks that each can be written, and is no input and no other output. */
oa_status cli_outputs_prepare(cli_output_file *outputs, size_t count, const cli_input_file *inputs,
                              size_t input_count, oa_error *error);

/* The process should end soon afterwards, for it can no longer be interrupted. */
oa_status cli_outputs_write(cli_output_file *outputs, size_t count, oa_error *error);
void cli_outputs_release(cli_output_file *outputs, size_t count);

#endif
