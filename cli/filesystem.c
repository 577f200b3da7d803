#include "filesystem.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_NAME_ATTEMPTS = 100 };

static cli_path_info describe(const struct stat *status) {
    cli_path_info info = {CLI_PATH_PIPE, (uint64_t)status->st_dev, (uint64_t)status->st_ino,
                          status->st_mode & 0777U};
    if (S_ISREG(status->st_mode)) {
        info.kind = CLI_PATH_FILE;
    } else if (S_ISDIR(status->st_mode)) {
        info.kind = CLI_PATH_DIRECTORY;
    } else if (S_ISCHR(status->st_mode)) {
        info.kind = CLI_PATH_DEVICE;
    }
    return info;
}

cli_path_info cli_path_inspect(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? describe(&status) : (cli_path_info){CLI_PATH_MISSING};
}

cli_path_info cli_stdout_inspect(void) {
    struct stat status;
    return fstat(STDOUT_FILENO, &status) == 0 ? describe(&status)
                                              : (cli_path_info){CLI_PATH_MISSING};
}

bool cli_same_file(const cli_path_info *a, const cli_path_info *b) {
    return a->kind != CLI_PATH_MISSING && a->kind == b->kind && a->volume == b->volume &&
           a->node == b->node;
}

/* A path that leads nowhere is bad input. A lack of rights or space is another failure. */
static oa_status fail_with_errno(const char *action, oa_error *error) {
    const int code = errno;
    const bool bad_path =
        code == ENOENT || code == ENOTDIR || code == ENAMETOOLONG || code == ELOOP;
    const oa_status status = bad_path ? OA_ERROR_INVALID_ARGUMENT : OA_ERROR_DRIVER;
    return CLI_FAIL(error, status, "%s: %s", action, strerror(code));
}

/* The length of the directory part, with its last slash. */
static size_t directory_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}

static char *join(const char *head, size_t head_length, const char *separator, const char *tail,
                  oa_error *error) {
    const size_t size = head_length + strlen(separator) + strlen(tail) + 1;
    char *joined = cli_allocate(size, 1, error);
    if (joined) {
        snprintf(joined, size, "%.*s%s%s", (int)head_length, head, separator, tail);
    }
    return joined;
}

static oa_status resolve_new_file(const char *path, char **resolved, oa_error *error) {
    const size_t length = directory_length(path);
    char *directory = join(path, length, "", ".", error);
    if (!directory) {
        return OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    oa_status status = OA_OK;
    char *real = realpath(directory, NULL);
    if (!real || access(real, W_OK) != 0) {
        status = fail_with_errno("cannot write in its directory", error);
    } else {
        *resolved = join(real, strlen(real), "/", path + length, error);
        status = *resolved ? OA_OK : OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    free(real);
    free(directory);
    return status;
}

oa_status cli_path_resolve_writable(const char *path, char **resolved, oa_error *error) {
    struct stat link;
    *resolved = NULL;
    if (lstat(path, &link) != 0) {
        return errno == ENOENT ? resolve_new_file(path, resolved, error)
                               : fail_with_errno("cannot write", error);
    }
    *resolved = realpath(path, NULL);
    if (!*resolved) {
        return fail_with_errno("cannot follow the link", error);
    }
    /* Renaming would replace even a read-only file. */
    return access(*resolved, W_OK) == 0 ? OA_OK : fail_with_errno("cannot write", error);
}

oa_status cli_create_beside(const char *resolved, char **path, FILE **stream, oa_error *error) {
    oa_status status = OA_OK;
    bool name_taken = true;
    for (int attempt = 0; attempt < MAX_NAME_ATTEMPTS && name_taken; attempt++) {
        char name[64];
        snprintf(name, sizeof name, ".omniattn-%ld-%d.tmp", (long)getpid(), attempt);
        *path = join(resolved, directory_length(resolved), "", name, error);
        if (!*path) {
            return OA_ERROR_OUT_OF_HOST_MEMORY;
        }
        *stream = fopen(*path, "wbx");
        if (*stream) {
            return OA_OK;
        }
        name_taken = errno == EEXIST;
        status = fail_with_errno("cannot create a file in its directory", error);
        free(*path);
        *path = NULL;
    }
    return status;
}

void cli_set_permissions(FILE *stream, unsigned permissions) {
    fchmod(fileno(stream), (mode_t)permissions);
}

bool cli_hard_link(const char *existing, const char *path) { return link(existing, path) == 0; }

bool cli_sync(FILE *stream) {
    /* EINVAL: a pipe or device, which has no disk. */
    return fflush(stream) == 0 && (fsync(fileno(stream)) == 0 || errno == EINVAL);
}

void cli_survive_write_errors(void) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

/* Blocking them would not do, since a driver's threads would receive them instead. */
void cli_ignore_termination(void) {
    signal(SIGHUP, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
}
