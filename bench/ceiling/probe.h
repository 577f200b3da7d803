/* Times a compute shader on an omniattn device, with none of the library's kernels. */
#ifndef BENCH_CEILING_PROBE_H
#define BENCH_CEILING_PROBE_H

#include "embedded.h"
#include "failure.h"
#include "omniattn/vulkan.h"

/* The push constants of arguments.glsl. */
typedef struct probe_arguments {
    uint64_t source;
    uint64_t sink;
    uint32_t iterations;
} probe_arguments;

typedef struct probe_shader {
    const oa_embedded_file *spirv;
    uint32_t constants[3];
} probe_shader;

typedef struct probe_work {
    probe_shader shader;
    probe_arguments arguments;
    uint32_t workgroups;
} probe_work;

/* The least time of one dispatch, over several runs of about 20 ms. */
oa_status probe_time(const oa_vulkan_handles *vk, const probe_work *work, double *seconds,
                     oa_error *error);

#endif
