#include "turns.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#ifdef _WIN32

#include <io.h>
#include <sys/stat.h>
#include <windows.h>

static int open_file(const char *path) {
    return _open(path, _O_RDWR | _O_CREAT | _O_NOINHERIT, _S_IREAD | _S_IWRITE);
}

static void close_file(int file) { _close(file); }

static oa_status set_lock(int file, bench_use use, oa_error *error) {
    HANDLE handle = (HANDLE)_get_osfhandle(file);
    OVERLAPPED start = {0};
    if (use == BENCH_USE_NONE) {
        UnlockFileEx(handle, 0, 1, 0, &start); /* it fails if there was no lock */
    } else if (!LockFileEx(handle, use == BENCH_USE_ALONE ? LOCKFILE_EXCLUSIVE_LOCK : 0, 0, 1, 0,
                           &start)) {
        return CLI_OTHER_FAILURE(error, "--lock: Windows error %lu", GetLastError());
    }
    return OA_OK;
}

#else

#include <unistd.h>

static int open_file(const char *path) { return open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666); }

static void close_file(int file) { close(file); }

static oa_status set_lock(int file, bench_use use, oa_error *error) {
    static const short types[] = {
        [BENCH_USE_NONE] = F_UNLCK, [BENCH_USE_SHARED] = F_RDLCK, [BENCH_USE_ALONE] = F_WRLCK};
    struct flock whole_file = {.l_type = types[use], .l_whence = SEEK_SET};
    while (fcntl(file, F_SETLKW, &whole_file) != 0) {
        if (errno != EINTR) {
            return CLI_OTHER_FAILURE(error, "--lock: %s", strerror(errno));
        }
    }
    return OA_OK;
}

#endif

oa_status bench_turns_open(bench_turns *turns, const char *path, oa_error *error) {
    turns->file = path ? open_file(path) : -1;
    if (path && turns->file < 0) {
        return CLI_BAD_INPUT(error, "--lock %s: %s", path, strerror(errno));
    }
    return OA_OK;
}

void bench_turns_close(bench_turns *turns) {
    if (turns->file >= 0) {
        close_file(turns->file);
    }
}

oa_status bench_turns_take(const bench_turns *turns, bench_use use, oa_error *error) {
    if (turns->file < 0) {
        return OA_OK;
    }
    /* Two that kept their shared locks while they asked to be alone would wait for each other. */
    CLI_TRY(set_lock(turns->file, BENCH_USE_NONE, error));
    return use == BENCH_USE_NONE ? OA_OK : set_lock(turns->file, use, error);
}
