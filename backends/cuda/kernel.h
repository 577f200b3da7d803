/* The host's side of a CUDA kernel. Kernel NAME is omniattn_NAME in kernels/NAME.cu. */
#ifndef OA_CUDA_KERNEL_H
#define OA_CUDA_KERNEL_H

#include "backend.h"
#include "driver.h"

typedef struct oa_cuda_block {
    uint32_t threads;
    uint32_t shared_bytes; /* each kernel asserts that its own layout agrees */
} oa_cuda_block;

typedef struct oa_cuda_tensor_maps {
    oa_cu_tensor_map q;
    oa_cu_tensor_map k;
    oa_cu_tensor_map v;
    union {
        oa_cu_tensor_map out;  /* in forward */
        oa_cu_tensor_map dout; /* in backward */
    };
} oa_cuda_tensor_maps;

typedef struct oa_cuda_kernel {
    oa_kernel base;
    const char *source_name;         /* NAME, where that is not base.name */
    const char *architecture_suffix; /* "a" if it uses instructions of one architecture alone */
    bool is_resident;                /* one block a multiprocessor loops over the items */
    bool starts_early;               /* it calls await_earlier_work, so its launch need not wait */
    oa_cuda_block (*block)(const oa_structure *structure, const oa_settings *settings);
    /* NULL, or whether the assembler must forgo optimisations that take registers. */
    bool (*is_short_of_registers)(const oa_settings *settings);
    /* NULL, or fills the kernel's second parameter. */
    oa_status (*map_tensors)(const oa_cu_driver *driver, const oa_dispatch *dispatch,
                             oa_cuda_tensor_maps *maps, oa_error *error);
} oa_cuda_kernel;

extern const oa_cuda_kernel oa_cuda_blackwell;
extern const oa_cuda_kernel oa_cuda_hopper;
extern const oa_cuda_kernel oa_cuda_mma;
extern const oa_cuda_kernel oa_cuda_portable;
extern const oa_cuda_kernel oa_cuda_hopper_backward;
extern const oa_cuda_kernel oa_cuda_mma_backward;
extern const oa_cuda_kernel oa_cuda_portable_backward;
extern const oa_cuda_kernel oa_cuda_utility;

static inline const oa_cuda_kernel *oa_cuda_kernel_of(const oa_program *program) {
    return (const oa_cuda_kernel *)program->kernel;
}

static inline const char *oa_cuda_source_name(const oa_program *program) {
    const oa_cuda_kernel *kernel = oa_cuda_kernel_of(program);
    return kernel->source_name != NULL ? kernel->source_name : kernel->base.name;
}

/* A program's `native`. */
typedef struct oa_cuda_program {
    oa_cu_handle module;
    oa_cu_handle function;
    oa_cu_handle zero_counter; /* of kernels/item_counter.cuh, or NULL */
    oa_cuda_block block;
} oa_cuda_program;

/* Such work needs registers that the largest tiles do not leave. */
static inline bool oa_cuda_works_on_scores(const oa_structure *structure) {
    return structure->softcap || structure->alibi || structure->dropout || structure->score ||
           structure->bias_dtype != OA_DTYPE_NONE;
}

/* For a kernel on the matrix instructions of one architecture alone. */
oa_status oa_cuda_check_architecture(const oa_device *device, int architecture, oa_error *reason);

/* Reasons for a configure to decline. */
oa_status oa_cuda_check_multiple(int32_t value, int32_t step, int32_t least, int32_t most,
                                 const char *name, oa_error *reason);
oa_status oa_cuda_check_mask_blocks(const oa_structure *structure, const oa_settings *settings,
                                    oa_error *reason);
oa_status oa_cuda_check_unconverted_cache(const oa_structure *structure, oa_error *reason);
oa_status oa_cuda_check_shared(const oa_device *device, oa_cuda_block block, oa_error *reason);

oa_status oa_cuda_compile_program(oa_device *device, oa_program *program, oa_error *error);
void oa_cuda_release_program(oa_device *device, oa_program *program);

#endif
