#include "turns.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

oa_status bench_turns_open(bench_turns *turns, const char *path, oa_error *error) {
    turns->file = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1;
    if (path && turns->file < 0) {
        return CLI_BAD_INPUT(error, "--lock %s: %s", path, strerror(errno));
    }
    return OA_OK;
}

void bench_turns_close(bench_turns *turns) {
    if (turns->file >= 0) {
        close(turns->file);
    }
}

static oa_status set_lock(const bench_turns *turns, short type, oa_error *error) {
    struct flock whole_file = {.l_type = type, .l_whence = SEEK_SET};
    while (fcntl(turns->file, F_SETLKW, &whole_file) != 0) {
        if (errno != EINTR) {
            return CLI_OTHER_FAILURE(error, "--lock: %s", strerror(errno));
        }
    }
    return OA_OK;
}

oa_status bench_turns_take(const bench_turns *turns, bench_use use, oa_error *error) {
    if (turns->file < 0) {
        return OA_OK;
    }
    /* Two that kept their shared locks while they asked to be alone would wait for each other. */
    CLI_TRY(set_lock(turns, F_UNLCK, error));
    if (use == BENCH_USE_NONE) {
        return OA_OK;
    }
    return set_lock(turns, use == BENCH_USE_ALONE ? F_WRLCK : F_RDLCK, error);
}
