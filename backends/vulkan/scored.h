/* The code of shaders with a score expression: from the cache, or else from the compiler. */
#ifndef OA_VULKAN_SCORED_H
#define OA_VULKAN_SCORED_H

#include "compiler.h"

/* `shader` is as named to omniattn_shader(). Runs under the device's compile lock. */
oa_status oa_vk_scored_code(oa_device *device, const char *shader, const oa_score *score,
                            oa_spirv *spirv, oa_error *error);

#endif
