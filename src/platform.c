/* NOLINTNEXTLINE(bugprone-reserved-identifier): for dladdr */
#define _GNU_SOURCE
#include "platform.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { PATH_CAPACITY = 4096 };

/* Its address tells which program or shared library holds this code. */
static const char landmark = 0;

#ifdef _WIN32

#include <windows.h>

void oa_mutex_init(oa_mutex *mutex) { InitializeSRWLock((PSRWLOCK)mutex); }
void oa_mutex_destroy(oa_mutex *mutex) { (void)mutex; }
void oa_mutex_lock(oa_mutex *mutex) { AcquireSRWLockExclusive((PSRWLOCK)mutex); }
void oa_mutex_unlock(oa_mutex *mutex) { ReleaseSRWLockExclusive((PSRWLOCK)mutex); }

static BOOL CALLBACK run_function(INIT_ONCE *once, void *function, void **context) {
    (void)once;
    (void)context;
    (*(oa_function *)function)();
    return TRUE;
}

void oa_run_once(oa_once *once, oa_function function) {
    InitOnceExecuteOnce((INIT_ONCE *)once, run_function, &function, NULL);
}

static void *open_one(const char *name) { return LoadLibraryA(name); }

static void *open_beside(const char *name) {
    const DWORD by_address =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    HMODULE module = NULL;
    wchar_t path[PATH_CAPACITY];
    if (!GetModuleHandleExA(by_address, &landmark, &module)) {
        return NULL;
    }
    const DWORD length = GetModuleFileNameW(module, path, PATH_CAPACITY);
    wchar_t *slash = length > 0 && length < PATH_CAPACITY ? wcsrchr(path, L'\\') : NULL;
    if (slash == NULL || MultiByteToWideChar(CP_UTF8, 0, name, -1, slash + 1,
                                             (int)(path + PATH_CAPACITY - slash - 1)) == 0) {
        return NULL;
    }
    /* The flag finds what it needs in the same folder. */
    return LoadLibraryExW(path, NULL, LOAD_WITH_ALTERED_SEARCH_PATH);
}

oa_function oa_library_function(void *library, const char *name) {
    return (oa_function)GetProcAddress(library, name);
}

void oa_library_close(void *library) {
    if (library != NULL) {
        FreeLibrary(library);
    }
}

double oa_host_seconds(void) {
    LARGE_INTEGER ticks;
    LARGE_INTEGER frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

#else

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <time.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

void oa_mutex_init(oa_mutex *mutex) { pthread_mutex_init(mutex, NULL); }
void oa_mutex_destroy(oa_mutex *mutex) { pthread_mutex_destroy(mutex); }
void oa_mutex_lock(oa_mutex *mutex) { pthread_mutex_lock(mutex); }
void oa_mutex_unlock(oa_mutex *mutex) { pthread_mutex_unlock(mutex); }

void oa_run_once(oa_once *once, oa_function function) { (void)pthread_once(once, function); }

/* Drivers and compilers leave threads and exit handlers behind, so their code must stay mapped. */
static void *open_one(const char *name) {
    return dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
}

static const char *own_file(void) {
    Dl_info own;
    if (dladdr(&landmark, &own) == 0) {
        return NULL;
    }
#ifdef __linux__
    if (getauxval(AT_SECURE) != 0) {
        return NULL; /* whoever starts a setuid program chooses its folder */
    }
    /* For the program itself, dladdr gives only argv[0]. */
    Dl_info program;
    const void *headers = (const void *)getauxval(AT_PHDR); /* NOLINT(performance-no-int-to-ptr) */
    if (dladdr(headers, &program) != 0 && program.dli_fbase == own.dli_fbase) {
        return "/proc/self/exe";
    }
#endif
    return own.dli_fname;
}

static void *open_beside(const char *name) {
    static const char *const places[] = {".", "../lib/omniattn"};
    _Static_assert(PATH_CAPACITY >= PATH_MAX, "realpath writes that many bytes");
    const char *file = own_file();
    char folder[PATH_CAPACITY];
    if (file == NULL || realpath(file, folder) == NULL) {
        return NULL;
    }
    *strrchr(folder, '/') = '\0';
    void *library = NULL;
    for (size_t i = 0; library == NULL && i < sizeof places / sizeof *places; i++) {
        char path[PATH_CAPACITY];
        char real[PATH_CAPACITY];
        const bool fits =
            snprintf(path, sizeof path, "%s/%s/%s", folder, places[i], name) < PATH_CAPACITY;
        /* Opened through a link, a library would look for what it needs beside the link. */
        if (fits && realpath(path, real) != NULL) {
            library = open_one(real);
        }
    }
    return library;
}

oa_function oa_library_function(void *library, const char *name) {
    const void *symbol = dlsym(library, name);
    oa_function function = NULL;
    memcpy(&function, &symbol, sizeof function); /* ISO C has no such cast */
    return function;
}

void oa_library_close(void *library) {
    if (library != NULL) {
        dlclose(library);
    }
}

double oa_host_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif

void *oa_library_open(const char *const *names) {
    void *library = NULL;
    for (; library == NULL && *names != NULL; names++) {
        library = open_one(*names);
    }
    return library;
}

void *oa_library_open_shipped(const char *name) {
    void *library = open_beside(name);
    return library != NULL ? library : open_one(name);
}

const char *oa_library_import(void *library, const oa_import *imports, size_t count, void *table) {
    for (size_t i = 0; i < count; i++) {
        const oa_function function = oa_library_function(library, imports[i].name);
        if (function == NULL) {
            return imports[i].name;
        }
        memcpy((char *)table + imports[i].offset, &function, sizeof function);
    }
    return NULL;
}
