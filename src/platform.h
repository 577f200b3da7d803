/* The operating system: locks, shared libraries and a clock. */
#ifndef OA_PLATFORM_H
#define OA_PLATFORM_H

#include <stdbool.h>
#include <stddef.h>

#ifdef _WIN32
typedef struct oa_mutex {
    void *slim_lock;
} oa_mutex;
typedef void *oa_once;
#define OA_ONCE_INIT NULL
#else
#include <pthread.h>
typedef pthread_mutex_t oa_mutex;
typedef pthread_once_t oa_once;
#define OA_ONCE_INIT PTHREAD_ONCE_INIT
#endif

void oa_mutex_init(oa_mutex *mutex);
void oa_mutex_destroy(oa_mutex *mutex);
void oa_mutex_lock(oa_mutex *mutex);
void oa_mutex_unlock(oa_mutex *mutex);

/* Starts lowered as zeros. Any thread may raise or read it with no lock; it orders nothing else. */
typedef struct oa_flag {
    volatile long is_raised;
} oa_flag;

#ifdef __GNUC__
static inline void oa_flag_raise(oa_flag *flag) {
    __atomic_store_n(&flag->is_raised, 1, __ATOMIC_RELAXED);
}
static inline bool oa_flag_is_raised(const oa_flag *flag) {
    return __atomic_load_n(&flag->is_raised, __ATOMIC_RELAXED) != 0;
}
#else /* MSVC has no <stdatomic.h> by default, and its aligned volatile words are atomic */
static inline void oa_flag_raise(oa_flag *flag) { flag->is_raised = 1; }
static inline bool oa_flag_is_raised(const oa_flag *flag) { return flag->is_raised != 0; }
#endif

typedef void (*oa_function)(void);

/* Returns once `function` has run, on this thread or on another. */
void oa_run_once(oa_once *once, oa_function function);

/* Opens the first of `names`, which ends in NULL, that loads. NULL if none does. */
void *oa_library_open(const char *const *names);
/* For a library that an application may ship. Before the library path, it tries the folder of the
 * program or shared library that holds this code and, except on Windows, ../lib/omniattn from it.
 */
void *oa_library_open_shipped(const char *name);
oa_function oa_library_function(void *library, const char *name);
void oa_library_close(void *library);

typedef struct oa_import {
    const char *name;
    size_t offset; /* of the function pointer in the table */
} oa_import;

/* Fills a table of function pointers. Returns the first name that is missing, or NULL. */
const char *oa_library_import(void *library, const oa_import *imports, size_t count, void *table);

/* Monotonic, from an arbitrary start. */
double oa_host_seconds(void);

#endif
