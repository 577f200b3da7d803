#include "filesystem.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_NAME_ATTEMPTS = 100 };

#ifdef _WIN32

#include <io.h>
#include <windows.h>

#define SEPARATOR "\\"
#define ENDS_OF_DIRECTORY "/\\:"

static HANDLE open_to_inspect(const char *path) {
    return CreateFileA(path, 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                       OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
}

static cli_path_info describe(HANDLE file) {
    const DWORD type = GetFileType(file);
    BY_HANDLE_FILE_INFORMATION about;
    if (type == FILE_TYPE_CHAR) {
        return (cli_path_info){CLI_PATH_DEVICE};
    }
    if (type != FILE_TYPE_DISK || !GetFileInformationByHandle(file, &about)) {
        return (cli_path_info){CLI_PATH_PIPE, .node = (uintptr_t)file};
    }
    const bool is_directory = about.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY;
    return (cli_path_info){is_directory ? CLI_PATH_DIRECTORY : CLI_PATH_FILE,
                           about.dwVolumeSerialNumber,
                           (uint64_t)about.nFileIndexHigh << 32 | about.nFileIndexLow};
}

cli_path_info cli_path_inspect(const char *path) {
    static const char pipes[] = "\\\\.\\pipe\\"; /* opening one would use up its connection */
    if (_strnicmp(path, pipes, sizeof pipes - 1) == 0) {
        return (cli_path_info){CLI_PATH_PIPE, 1, (uintptr_t)path};
    }
    HANDLE file = open_to_inspect(path);
    if (file == INVALID_HANDLE_VALUE) {
        return (cli_path_info){CLI_PATH_MISSING};
    }
    const cli_path_info info = describe(file);
    CloseHandle(file);
    return info;
}

cli_path_info cli_stdout_inspect(void) { return describe(GetStdHandle(STD_OUTPUT_HANDLE)); }

static bool has_entry(const char *path) { return _access(path, 0) == 0; }

static bool is_writable(const char *path) { return _access(path, 2) == 0; }

static char *real_path(const char *path) {
    HANDLE file = open_to_inspect(path);
    if (file == INVALID_HANDLE_VALUE) {
        errno = GetLastError() == ERROR_ACCESS_DENIED ? EACCES : ENOENT;
        return NULL;
    }
    char real[4096];
    const DWORD length = GetFinalPathNameByHandleA(file, real, sizeof real, 0);
    CloseHandle(file);
    /* Some file systems cannot tell. */
    return length > 0 && length < sizeof real ? _strdup(real) : _fullpath(NULL, path, 0);
}

/* Not every C runtime has fopen's "x". */
static FILE *create_new(const char *path) {
    const int file = _open(path, _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY, _S_IREAD | _S_IWRITE);
    return file >= 0 ? _fdopen(file, "wb") : NULL;
}

static long process_id(void) { return (long)GetCurrentProcessId(); }

/* A new file has those of its directory. */
void cli_set_permissions(FILE *stream, unsigned permissions) {
    (void)stream;
    (void)permissions;
}

bool cli_hard_link(const char *existing, const char *path) {
    return CreateHardLinkA(path, existing, NULL);
}

bool cli_replace(const char *existing, const char *path) {
    errno = EACCES; /* the usual cause is that another program has the file open */
    return MoveFileExA(existing, path, MOVEFILE_REPLACE_EXISTING);
}

bool cli_sync(FILE *stream) {
    const int file = _fileno(stream);
    const bool has_disk = GetFileType((HANDLE)_get_osfhandle(file)) == FILE_TYPE_DISK;
    return fflush(stream) == 0 && (!has_disk || _commit(file) == 0);
}

void cli_survive_write_errors(void) {}

void cli_ignore_termination(void) {
    signal(SIGINT, SIG_IGN);
    signal(SIGBREAK, SIG_IGN);
}

#else

#include <unistd.h>

#define SEPARATOR "/"
#define ENDS_OF_DIRECTORY "/"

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

static bool has_entry(const char *path) {
    struct stat link;
    return lstat(path, &link) == 0;
}

static bool is_writable(const char *path) { return access(path, W_OK) == 0; }

static char *real_path(const char *path) { return realpath(path, NULL); }

static FILE *create_new(const char *path) { return fopen(path, "wbx"); }

static long process_id(void) { return (long)getpid(); }

void cli_set_permissions(FILE *stream, unsigned permissions) {
    fchmod(fileno(stream), (mode_t)permissions);
}

bool cli_hard_link(const char *existing, const char *path) { return link(existing, path) == 0; }

bool cli_replace(const char *existing, const char *path) { return rename(existing, path) == 0; }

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

#endif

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
    size_t length = strlen(path);
    while (length > 0 && !strchr(ENDS_OF_DIRECTORY, path[length - 1])) {
        length--;
    }
    return length;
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
    char *real = real_path(directory);
    if (!real || !is_writable(real)) {
        status = fail_with_errno("cannot write in its directory", error);
    } else {
        const bool is_root = directory_length(real) == strlen(real);
        *resolved = join(real, strlen(real), is_root ? "" : SEPARATOR, path + length, error);
        status = *resolved ? OA_OK : OA_ERROR_OUT_OF_HOST_MEMORY;
    }
    free(real);
    free(directory);
    return status;
}

oa_status cli_path_resolve_writable(const char *path, char **resolved, oa_error *error) {
    *resolved = NULL;
    if (!has_entry(path)) {
        return errno == ENOENT ? resolve_new_file(path, resolved, error)
                               : fail_with_errno("cannot write", error);
    }
    *resolved = real_path(path);
    if (!*resolved) {
        return fail_with_errno("cannot follow the link", error);
    }
    /* Renaming would replace even a read-only file. */
    return is_writable(*resolved) ? OA_OK : fail_with_errno("cannot write", error);
}

oa_status cli_create_beside(const char *resolved, char **path, FILE **stream, oa_error *error) {
    oa_status status = OA_OK;
    bool name_taken = true;
    for (int attempt = 0; attempt < MAX_NAME_ATTEMPTS && name_taken; attempt++) {
        char name[64];
        snprintf(name, sizeof name, ".omniattn-%ld-%d.tmp", process_id(), attempt);
        *path = join(resolved, directory_length(resolved), "", name, error);
        if (!*path) {
            return OA_ERROR_OUT_OF_HOST_MEMORY;
        }
        *stream = create_new(*path);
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
