#include "platform.h"

#include <string.h>

#ifdef _WIN32

#include <windows.h>

void oa_mutex_init(oa_mutex *mutex) { InitializeSRWLock((PSRWLOCK)mutex); }
void oa_mutex_destroy(oa_mutex *mutex) { (void)mutex; }
void oa_mutex_lock(oa_mutex *mutex) { AcquireSRWLockExclusive((PSRWLOCK)mutex); }
void oa_mutex_unlock(oa_mutex *mutex) { ReleaseSRWLockExclusive((PSRWLOCK)mutex); }

static void *open_one(const char *name) { return LoadLibraryA(name); }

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
#include <time.h>

void oa_mutex_init(oa_mutex *mutex) { pthread_mutex_init(mutex, NULL); }
void oa_mutex_destroy(oa_mutex *mutex) { pthread_mutex_destroy(mutex); }
void oa_mutex_lock(oa_mutex *mutex) { pthread_mutex_lock(mutex); }
void oa_mutex_unlock(oa_mutex *mutex) { pthread_mutex_unlock(mutex); }

/* Drivers and compilers leave threads and exit handlers behind, so their code must stay mapped. */
static void *open_one(const char *name) {
    return dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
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
