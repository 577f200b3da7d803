#include "program.h"

#include <string.h>

#include "error.h"

const oa_program *oa_program_find(const oa_device *device, const oa_program *wanted) {
    for (const oa_program *program = device->programs; program != NULL; program = program->next) {
        if (program->kernel == wanted->kernel &&
            memcmp(&program->structure, &wanted->structure, sizeof wanted->structure) == 0 &&
            memcmp(&program->settings, &wanted->settings, sizeof wanted->settings) == 0 &&
            oa_score_equal(program->score, wanted->score)) {
            return program;
        }
    }
    return NULL;
}

oa_status oa_program_find_or_compile(oa_device *device, const oa_program *wanted,
                                     const oa_program **found, oa_error *error) {
    OA_TRY(oa_device_check(device, error));
    *found = oa_program_find(device, wanted);
    if (*found != NULL) {
        return OA_OK;
    }
    oa_program *program = oa_allocate(&device->desc.allocator, 1, sizeof *program);
    if (program == NULL) {
        return OA_NO_MEMORY(error, "a kernel");
    }
    *program = *wanted;
    const double start = oa_host_seconds();
    const oa_status status = program->kernel->compile(device, program, error);
    if (status != OA_OK) {
        oa_release(program);
        return status;
    }
    oa_log(device, OA_LOG_INFO, "compiled %s in %.2f s", program->kernel->name,
           oa_host_seconds() - start);
    program->next = device->programs;
    device->programs = program;
    *found = program;
    return OA_OK;
}

oa_status oa_program_of_utility(oa_device *device, oa_settings settings, const oa_program **found,
                                oa_error *error) {
    const oa_program wanted = {.kernel = device->backend->utility, .settings = settings};
    oa_mutex_lock(&device->compile_lock);
    const oa_status status = oa_program_find_or_compile(device, &wanted, found, error);
    oa_mutex_unlock(&device->compile_lock);
    return status;
}
