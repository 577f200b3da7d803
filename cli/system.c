#include "system.h"

#include <stdio.h>

#ifdef _WIN32

#include <windows.h>

/* GetVersionEx tells a program without a manifest that this is Windows 8. */
void cli_describe_system(char *text, size_t capacity) {
    typedef LONG(WINAPI * version_fn)(OSVERSIONINFOW *);
    const FARPROC found = GetProcAddress(GetModuleHandleA("ntdll.dll"), "RtlGetVersion");
    OSVERSIONINFOW version = {.dwOSVersionInfoSize = sizeof version};
    SYSTEM_INFO machine;
    if (found) {
        ((version_fn)(void (*)(void))found)(&version);
    }
    GetNativeSystemInfo(&machine);
    snprintf(text, capacity, "Windows %lu.%lu.%lu %s", version.dwMajorVersion,
             version.dwMinorVersion, version.dwBuildNumber,
             machine.wProcessorArchitecture == PROCESSOR_ARCHITECTURE_ARM64 ? "arm64" : "x86_64");
}

#else

#include <sys/utsname.h>

void cli_describe_system(char *text, size_t capacity) {
    struct utsname names;
    if (uname(&names) < 0) {
        snprintf(text, capacity, "an unknown system");
    } else {
        snprintf(text, capacity, "%s %s %s", names.sysname, names.release, names.machine);
    }
}

#endif
