/* Compiles the matrix kernel on a driver that executes nothing, and so cannot answer the probe: see
 * mesa-chip. Prints the device's log, which holds the compiler's statistics. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "matrix.h"
#include "matrix_drivers.h"
#include "plan.h"

static const char usage[] =
    "usage: matrix_compile rdna3|rdna4|xe-hpg|xe2 f16|bf16 CASE...\n"
    "A case is HEAD_SIZE[+mask][+softcap][+decode|+backward][+paged][+e4m3|+q8_0|+q4_0]\n"
    "[:SETTINGS], such as 128+mask:tile_kv=32.\n";

static void print_log(void *user, oa_log_level level, const char *message) {
    if (level == OA_LOG_ERROR) {
        *(bool *)user = true;
    }
    (void)printf("  %s\n", message);
}

static oa_dtype cache_dtype(const char *text, oa_dtype fallback) {
    return strstr(text, "+e4m3") != NULL   ? OA_F8_E4M3
           : strstr(text, "+q8_0") != NULL ? OA_Q8_0
           : strstr(text, "+q4_0") != NULL ? OA_Q4_0
                                           : fallback;
}

static oa_status compile_case(oa_device *device, oa_dtype dtype, const char *text,
                              oa_error *error) {
    const char *colon = strchr(text, ':');
    const long dim = strtol(text, NULL, 10);
    if (dim < 1 || dim > OA_MAX_HEAD_DIM) {
        return OA_INVALID(error, "case \"%s\" must start with a head size of 1 to %d", text,
                          OA_MAX_HEAD_DIM);
    }
    const bool decodes = strstr(text, "+decode") != NULL;
    const bool is_backward = strstr(text, "+backward") != NULL;
    const oa_pass forward_pass = decodes ? OA_PASS_DECODE : OA_PASS_PREFILL;
    const oa_plan_desc desc =
        OA_PLAN_DESC(.dtype = dtype, .q_heads = 1, .qk_dim = (int32_t)dim,
                     .k_dtype = cache_dtype(text, dtype), .v_dtype = cache_dtype(text, dtype),
                     .passes = is_backward ? OA_PASS_BACKWARD : forward_pass,
                     .page_size = strstr(text, "+paged") != NULL ? 16 : 0,
                     .softcap = strstr(text, "+softcap") != NULL,
                     .mask = strstr(text, "+mask") != NULL, .kernel = "matrix",
                     .kernel_settings = colon != NULL ? colon + 1 : NULL);
    (void)printf("%s\n", text);
    oa_plan *plan = NULL;
    OA_TRY(oa_plan_create(device, &desc, &plan, error));
    const oa_choice *forward = decodes ? &plan->decode : &plan->prefill;
    (void)printf("  %s\n", is_backward ? plan->backward_settings : forward->settings_text);
    oa_plan_destroy(plan);
    return OA_OK;
}

static oa_status compile_all(oa_device *device, const matrix_driver *driver, oa_dtype dtype,
                             char **cases, oa_error *error) {
    oa_matrix_probe probe;
    matrix_driver_probe(driver, &probe);
    OA_TRY(oa_matrix_assume(device, dtype, driver->shape, &probe, true, error));
    for (; *cases != NULL; cases++) {
        OA_TRY(compile_case(device, dtype, *cases, error));
    }
    return OA_OK;
}

int main(int argc, char **argv) {
    const matrix_driver *driver = argc > 3 ? matrix_driver_named(argv[1]) : NULL;
    if (driver == NULL || (strcmp(argv[2], "f16") != 0 && strcmp(argv[2], "bf16") != 0)) {
        (void)fputs(usage, stderr);
        return 2;
    }
    const oa_dtype dtype = strcmp(argv[2], "f16") == 0 ? OA_F16 : OA_BF16;
    bool invalid = false;
    const oa_device_desc desc = OA_DEVICE_DESC(.backend = OA_BACKEND_VULKAN, .validate = true,
                                               .log = print_log, .log_user = &invalid);
    oa_device *device = NULL;
    oa_error error = {0};
    oa_status status = oa_device_open(&desc, &device, &error);
    if (status == OA_OK) {
        status = compile_all(device, driver, dtype, argv + 3, &error);
    }
    oa_device_close(device);
    if (status != OA_OK) {
        (void)fprintf(stderr, "matrix_compile: %s\n", error.message);
    }
    return status != OA_OK || invalid;
}
