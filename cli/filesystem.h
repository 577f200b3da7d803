/* What safe output needs beyond standard C. */
#ifndef CLI_FILESYSTEM_H
#define CLI_FILESYSTEM_H

#include <stdio.h>

#include "failure.h"

typedef enum cli_path_kind {
    CLI_PATH_MISSING,
    CLI_PATH_FILE,
    CLI_PATH_DIRECTORY,
    CLI_PATH_DEVICE, /* such as /dev/null */
    CLI_PATH_PIPE
} cli_path_kind;

typedef struct cli_path_info {
    cli_path_kind kind;
    uint64_t volume;
    uint64_t node;
    unsigned permissions;
} cli_path_info;

/* Follows links. */
cli_path_info cli_path_inspect(const char *path);
cli_path_info cli_stdout_inspect(void);
bool cli_same_file(const cli_path_info *a, const cli_path_info *b);

/* The absolute path, free of links, of a file that may be created or replaced. For free(). */
oa_status cli_path_resolve_writable(const char *path, char **resolved, oa_error *error);

/* A new hidden file in the directory of `resolved`. `*path` is for free(), and NULL on failure. */
oa_status cli_create_beside(const char *resolved, char **path, FILE **stream, oa_error *error);

/* Both are best efforts: not every file system has permissions or hard links. */
void cli_set_permissions(FILE *stream, unsigned permissions);
bool cli_hard_link(const char *existing, const char *path);

/* Renames, even over a file. Sets errno on failure. */
bool cli_replace(const char *existing, const char *path);

/* Flushes the stream as far as the disk. Sets errno on failure. */
bool cli_sync(FILE *stream);

/* Makes a closed pipe or a file size limit fail the write instead of killing the process. */
void cli_survive_write_errors(void);

/* From now on, requests to terminate are ignored. */
void cli_ignore_termination(void);

#endif
