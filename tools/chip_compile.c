/* Makes plans on a driver that executes nothing, and so cannot answer the matrix probe: see
 * mesa-chip. Prints the device's log, which holds the compiler's statistics. chips.py reads it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"
#include "known_chips.h"
#include "matrix.h"
#include "plan.h"

static const char usage[] =
    "usage: chip_compile CHIP CASE...\n"
    "A case is HEAD_SIZE[+bf16|+f32][+forward|+decode[=ROWS]|+backward][+mask][+softcap][+paged]\n"
    "[+e4m3|+q8_0|+q4_0][+portable][:SETTINGS], such as 128+mask:tile_kv=32.\n";

static void print_log(void *user, oa_log_level level, const char *message) {
    if (level == OA_LOG_ERROR) {
        *(bool *)user = true;
    }
    (void)printf("%s: %s\n", level == OA_LOG_ERROR ? "error" : "log", message);
}

static bool has(const char *text, const char *part) { return strstr(text, part) != NULL; }

static oa_dtype cache_dtype(const char *text, oa_dtype fallback) {
    return has(text, "+e4m3")   ? OA_F8_E4M3
           : has(text, "+q8_0") ? OA_Q8_0
           : has(text, "+q4_0") ? OA_Q4_0
                                : fallback;
}

static oa_plan_desc desc_of(const char *text) {
    static const char rows[] = "+decode=";
    const char *colon = strchr(text, ':');
    const char *given_rows = strstr(text, rows);
    const oa_dtype dtype = has(text, "+bf16") ? OA_BF16 : has(text, "+f32") ? OA_F32 : OA_F16;
    return (oa_plan_desc)OA_PLAN_DESC(.dtype = dtype, .kv_heads = 1,
                                      .q_heads =
                                          given_rows != NULL
                                              ? (int32_t)strtol(given_rows + strlen(rows), NULL, 10)
                                              : 4,
                                      .qk_dim = (int32_t)strtol(text, NULL, 10),
                                      .k_dtype = cache_dtype(text, dtype),
                                      .v_dtype = cache_dtype(text, dtype),
                                      .passes = has(text, "+backward") ? OA_PASS_BACKWARD
                                                : has(text, "+decode") ? OA_PASS_DECODE
                                                                       : OA_PASS_PREFILL,
                                      .page_size = has(text, "+paged") ? 16 : 0,
                                      .softcap = has(text, "+softcap"), .mask = has(text, "+mask"),
                                      .kernel = has(text, "+portable") ? "portable"
                                                : colon != NULL        ? "matrix"
                                                                       : NULL,
                                      .kernel_settings = colon != NULL ? colon + 1 : NULL);
}

static oa_status compile_case(oa_device *device, const char *text, oa_error *error) {
    const oa_plan_desc desc = desc_of(text);
    (void)printf("case: %s\n", text);
    oa_plan *plan = NULL;
    OA_TRY(oa_plan_create(device, &desc, &plan, error));
    const oa_choice *forward = desc.passes == OA_PASS_DECODE ? &plan->decode : &plan->prefill;
    (void)printf("settings: %s\n", desc.passes == OA_PASS_BACKWARD ? plan->backward_settings
                                                                   : forward->settings_text);
    oa_plan_destroy(plan);
    return OA_OK;
}

/* Tests run the tiles that follow from the entry, so it must be the truth. */
static oa_status check_entry(const oa_vk_capabilities *real, const known_chip *chip,
                             oa_error *error) {
    if (strcmp(real->architecture->name, chip->architecture) != 0) {
        return OA_INVALID(error, "the device is taken for %s, and %s is %s",
                          real->architecture->name, chip->name, chip->architecture);
    }
    if (real->min_subgroup_size != chip->identity.narrowest_subgroup ||
        real->max_subgroup_size != chip->widest_subgroup ||
        real->max_subgroups < chip->max_subgroups ||
        real->max_invocations != chip->max_invocations ||
        real->shared_bytes != chip->shared_bytes) {
        return OA_INVALID(error, "the limits of %s differ from its entry in known_chips.c",
                          chip->name);
    }
    return OA_OK;
}

static oa_status compile_all(oa_device *device, const known_chip *chip, char **cases,
                             oa_error *error) {
    OA_TRY(check_entry(oa_vk_capabilities_of(device), chip, error));
    (void)printf("driver: %s\n", device->driver);
    if (chip->layout != NULL) {
        const matrix_driver *driver = matrix_driver_named(chip->layout);
        oa_matrix_probe probe;
        matrix_driver_probe(driver, &probe);
        OA_TRY(oa_matrix_assume(device, OA_F16, driver->shape, &probe, true, error));
        OA_TRY(oa_matrix_assume(device, OA_BF16, driver->shape, &probe, true, error));
    }
    for (; *cases != NULL; cases++) {
        OA_TRY(compile_case(device, *cases, error));
    }
    return OA_OK;
}

int main(int argc, char **argv) {
    const known_chip *chip = argc > 2 ? known_chip_named(argv[1]) : NULL;
    if (chip == NULL) {
        (void)fputs(usage, stderr);
        return 2;
    }
    /* Keeps each line after the machine code that the driver writes to standard error. */
    (void)setvbuf(stdout, NULL, _IONBF, 0);
    bool invalid = false;
    const oa_device_desc desc = OA_DEVICE_DESC(.backend = OA_BACKEND_VULKAN, .validate = true,
                                               .log = print_log, .log_user = &invalid);
    oa_device *device = NULL;
    oa_error error = {0};
    oa_status status = oa_device_open(&desc, &device, &error);
    if (status == OA_OK) {
        status = compile_all(device, chip, argv + 2, &error);
    }
    oa_device_close(device);
    if (status != OA_OK) {
        (void)printf("error: %s\n", error.message);
    }
    return status != OA_OK || invalid;
}
