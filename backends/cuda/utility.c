/* The host's side of kernels/utility.cu. */
#include "kernel.h"

static oa_cuda_block block(const oa_structure *structure, const oa_settings *settings) {
    (void)structure;
    (void)settings;
    return (oa_cuda_block){.threads = OA_UTILITY_THREADS}; /* its shared memory is static */
}

static const char *const own_settings[] = {"utility", "dtype", NULL};

const oa_cuda_kernel oa_cuda_utility = {
    .base = {.name = "utility", .own_settings = own_settings, .compile = oa_cuda_compile_program},
    .architecture_suffix = "",
    .starts_early = true,
    .block = block,
};
