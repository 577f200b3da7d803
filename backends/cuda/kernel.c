/* Compiles a program and loads it into the device. */
#include "kernel.h"

#include <stdio.h>

#include "device.h"
#include "error.h"

oa_status oa_cuda_check_architecture(const oa_device *device, int architecture, oa_error *reason) {
    if (device->desc.no_matrix_units) {
        return OA_UNSUPPORTED(reason, "the device was opened with no_matrix_units");
    }
    if (oa_cuda(device)->architecture != architecture) {
        return OA_UNSUPPORTED(reason, "it needs sm_%d, and the device is sm_%d", architecture,
                              oa_cuda(device)->architecture);
    }
    return OA_OK;
}

oa_status oa_cuda_check_multiple(int32_t value, int32_t step, int32_t least, int32_t most,
                                 const char *name, oa_error *reason) {
    if (value % step != 0 || value < least || value > most) {
        return step == 1
                   ? OA_UNSUPPORTED(reason, "%s is %d; it must be %d to %d", name, value, least,
                                    most)
                   : OA_UNSUPPORTED(reason, "%s is %d; it must be a multiple of %d from %d to %d",
                                    name, value, step, least, most);
    }
    return OA_OK;
}

oa_status oa_cuda_check_mask_blocks(const oa_structure *structure, const oa_settings *settings,
                                    oa_error *reason) {
    const int32_t *value = settings->value;
    if (structure->mask_block_q % value[OA_TILE_Q] != 0 ||
        structure->mask_block_kv % value[OA_TILE_KV] != 0) {
        return OA_UNSUPPORTED(
            reason, "tile_q and tile_kv, %d and %d, must divide the mask's blocks, %d and %d",
            value[OA_TILE_Q], value[OA_TILE_KV], structure->mask_block_q, structure->mask_block_kv);
    }
    return OA_OK;
}

oa_status oa_cuda_check_unconverted_cache(const oa_structure *structure, oa_error *reason) {
    const oa_dtype compute = structure->compute_dtype;
    if (structure->k_dtype != compute || structure->v_dtype != compute) {
        return OA_UNSUPPORTED(reason,
                              "k_dtype and v_dtype are %s and %s; both must be compute_dtype, %s",
                              oa_dtype_name(structure->k_dtype), oa_dtype_name(structure->v_dtype),
                              oa_dtype_name(compute));
    }
    return OA_OK;
}

oa_status oa_cuda_check_shared(const oa_device *device, oa_cuda_block block, oa_error *reason) {
    if (block.shared_bytes > device->shared_bytes) {
        return OA_UNSUPPORTED(reason, "it needs %u bytes of shared memory, and the limit is %u",
                              block.shared_bytes, device->shared_bytes);
    }
    return OA_OK;
}

static oa_status load_module(const oa_device *device, oa_program *program, const void *code,
                             oa_error *error) {
    const oa_cu_driver *driver = &oa_cuda(device)->driver;
    oa_cuda_program *native = program->native;
    char entry[64];
    snprintf(entry, sizeof entry, "omniattn_%s", oa_cuda_source_name(program));
    OA_TRY(OA_CU(driver, cuModuleLoadData, &native->module, code));
    OA_TRY(OA_CU(driver, cuModuleGetFunction, &native->function, native->module, entry));
    const oa_cuda_kernel *kernel = oa_cuda_kernel_of(program);
    if (kernel->is_resident && kernel->starts_early) {
        OA_TRY(OA_CU(driver, cuModuleGetFunction, &native->zero_counter, native->module,
                     "omniattn_zero_counter"));
    }
    OA_TRY(OA_CU(driver, cuFuncSetAttribute, native->function,
                 OA_CU_FUNCTION_MAX_DYNAMIC_SHARED_BYTES, (int)native->block.shared_bytes));
    int resident = 0;
    OA_TRY(OA_CU(driver, cuOccupancyMaxActiveBlocksPerMultiprocessor, &resident, native->function,
                 (int)native->block.threads, native->block.shared_bytes));
    program->busy_groups = (uint32_t)(resident * oa_cuda(device)->multiprocessors);
    int registers = 0;
    int local_bytes = 0;
    OA_TRY(
        OA_CU(driver, cuFuncGetAttribute, &registers, OA_CU_FUNCTION_REGISTERS, native->function));
    OA_TRY(OA_CU(driver, cuFuncGetAttribute, &local_bytes, OA_CU_FUNCTION_LOCAL_BYTES,
                 native->function));
    oa_log(device, OA_LOG_INFO, "%s: %u threads, %d registers, %d bytes spilled, %u bytes shared",
           program->kernel->name, native->block.threads, registers, local_bytes,
           native->block.shared_bytes);
    return OA_OK;
}

static void unload(const oa_cuda_device *cuda, oa_cuda_program *native) {
    if (native->module != NULL && oa_cuda_enter(cuda, NULL) == OA_OK) {
        cuda->driver.cuModuleUnload(native->module);
        oa_cuda_leave(cuda);
    }
    native->module = NULL;
}

static oa_status load(const oa_device *device, oa_program *program, const void *code,
                      oa_error *error) {
    OA_TRY(oa_cuda_enter(oa_cuda(device), error));
    const oa_status status = load_module(device, program, code, error);
    oa_cuda_leave(oa_cuda(device));
    if (status != OA_OK) {
        unload(oa_cuda(device), program->native);
    }
    return status;
}

static oa_status compile_and_load(oa_device *device, oa_program *program, const char *name,
                                  oa_error *error) {
    const oa_cuda_device *cuda = oa_cuda(device);
    OA_TRY(oa_cache_may_compile(device, error));
    oa_cubin cubin;
    oa_status status = oa_nvrtc_compile(&cuda->nvrtc, program, cuda->architecture, &cubin, error);
    if (status == OA_OK) {
        status = load(device, program, cubin.code, error);
    }
    if (status == OA_OK && !program->is_trial) {
        status = oa_cache_store(device, name, cubin.code, cubin.bytes, error);
    }
    oa_cubin_free(&cubin);
    return status;
}

static oa_status load_or_compile(oa_device *device, oa_program *program, const char *name,
                                 oa_error *error) {
    const oa_cache_entry *entry = oa_cache_find(device, name);
    if (entry != NULL) {
        oa_error reason = {0};
        const oa_status status = load(device, program, entry->value, &reason);
        if (status != OA_ERROR_DRIVER) {
            return status == OA_OK ? OA_OK : OA_FAIL(error, status, "%s", reason.message);
        }
        /* As when it came from a later NVRTC than this driver knows. */
        oa_log(device, OA_LOG_WARNING, "the driver refused the cached code of %s: %s",
               program->kernel->name, reason.message);
    }
    return compile_and_load(device, program, name, error);
}

oa_status oa_cuda_compile_program(oa_device *device, oa_program *program, oa_error *error) {
    const oa_cuda_device *cuda = oa_cuda(device);
    const oa_cuda_kernel *kernel = oa_cuda_kernel_of(program);
    oa_cuda_program *native = oa_allocate(&device->desc.allocator, 1, sizeof *native);
    if (native == NULL) {
        return OA_NO_MEMORY(error, "a kernel");
    }
    native->block = kernel->block(&program->structure, &program->settings);
    program->native = native;
    program->resident_groups = kernel->is_resident ? (uint32_t)cuda->multiprocessors : 0;

    char *name = NULL;
    oa_status status = oa_cuda_program_text(program, &device->desc.allocator, &name, error);
    if (status == OA_OK) {
        status = load_or_compile(device, program, name, error);
    }
    oa_release(name);
    if (status != OA_OK) {
        oa_cuda_release_program(device, program);
    }
    return status;
}

void oa_cuda_release_program(oa_device *device, oa_program *program) {
    unload(oa_cuda(device), program->native);
    oa_release(program->native);
}
