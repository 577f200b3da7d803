/* The only file that sees volk. Its globals are written once, and only the entry point is read. */

/* clang-format off */
#include "volk_names.h" /* prefixes volk's symbols, so that an application may link its own */
#include "loader.h"
#include <volk.c> /* NOLINT(bugprone-suspicious-include) */
/* clang-format on */

#include "platform.h"

static void start_volk(void) { (void)volkInitialize(); }

PFN_vkGetInstanceProcAddr oa_vk_find_loader(void) {
    static oa_once once = OA_ONCE_INIT;
    oa_run_once(&once, start_volk);
    return vkGetInstanceProcAddr;
}
