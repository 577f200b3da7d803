#include "clock.h"

#ifdef _WIN32

#include <windows.h>

/* Not every C runtime has timespec_get. */
double cli_wall_seconds(void) {
    FILETIME now;
    GetSystemTimePreciseAsFileTime(&now);
    const ULONGLONG ticks_to_1970 = 116444736000000000U; /* from 1601, which would cost precision */
    return (double)(((ULONGLONG)now.dwHighDateTime << 32 | now.dwLowDateTime) - ticks_to_1970) *
           1e-7;
}

void cli_sleep(double seconds) { Sleep((DWORD)(seconds * 1e3)); }

#else

#include <time.h>

double cli_wall_seconds(void) {
    struct timespec now = {0};
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void cli_sleep(double seconds) {
    nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
}

#endif
