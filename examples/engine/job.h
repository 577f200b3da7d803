/* The tensors of one attention call, in the engine's memory, and the host's check of its result. */
#ifndef ENGINE_JOB_H
#define ENGINE_JOB_H

#include "gpu.h"

typedef struct job {
    gpu_buffer tensors; /* Q, K, V and the output */
    oa_forward_args args;
} job;

/* The plan for every job. Its score expression is what a cache blob saves from compiling. */
oa_plan *job_create_plan(oa_device *device);

job job_create(const gpu *on, int64_t tokens);
void job_draw_inputs(const job *self, uint32_t seed);

/* Gives up unless the output is attention over the inputs. */
void job_check(const job *self, const char *name);

#endif
