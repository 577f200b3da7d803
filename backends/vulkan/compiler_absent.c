/* Takes the place of compiler.c in a build without glslang. */
#include "compiler.h"

oa_status oa_vk_compile_scored(oa_vk_device *vk, const char *shader, uint32_t word_count,
                               const char *steps, oa_spirv *spirv, oa_error *error) {
    (void)vk;
    (void)shader;
    (void)word_count;
    (void)steps;
    (void)spirv;
    return OA_UNSUPPORTED(error,
                          "score is given, but a score expression on Vulkan needs glslang, which "
                          "this build lacks: import a cache blob, or see "
                          "OMNIATTN_VULKAN_COMPILER");
}

void oa_vk_compiler_close(oa_vk_device *vk) { (void)vk; }
