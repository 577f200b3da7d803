/* The only file that sees volk. Its globals are written once, and only the entry point is read. */

/* clang-format off */
#include "volk_names.h" /* prefixes volk's symbols, so that an application may link its own */
#include "loader.h"
#include <volk.c> /* NOLINT(bugprone-suspicious-include) */
/* clang-format on */

#ifdef _WIN32
#include <windows.h>

static BOOL CALLBACK start_volk(INIT_ONCE *once, void *parameter, void **context) {
    (void)once;
    (void)parameter;
    (void)context;
    (void)volkInitialize();
    return TRUE;
}

PFN_vkGetInstanceProcAddr oa_vk_find_loader(void) {
    static INIT_ONCE once = INIT_ONCE_STATIC_INIT;
    InitOnceExecuteOnce(&once, start_volk, NULL, NULL);
    return vkGetInstanceProcAddr;
}
#else
#include <pthread.h>

static void start_volk(void) { (void)volkInitialize(); }

PFN_vkGetInstanceProcAddr oa_vk_find_loader(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, start_volk);
    return vkGetInstanceProcAddr;
}
#endif
