/* Compiles a shader with a score expression in it, through glslang. That is optional twice over: a
 * build may leave it out, and the library opens it only when a plan first needs it. */
#ifndef OA_VULKAN_COMPILER_H
#define OA_VULKAN_COMPILER_H

#include "device.h"

typedef struct oa_spirv {
    uint32_t *words; /* for oa_release */
    size_t bytes;
} oa_spirv;

/* `shader` is as named to omniattn_shader(), and the next two are the expression's. Runs under the
 * device's compile lock. Fails with OA_ERROR_UNSUPPORTED if there is no glslang. */
oa_status oa_vk_compile_scored(oa_vk_device *vk, const char *shader, uint32_t word_count,
                               const char *steps, oa_spirv *spirv, oa_error *error);

void oa_vk_compiler_close(oa_vk_device *vk);

#endif
