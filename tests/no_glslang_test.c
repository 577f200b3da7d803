/* Linked with compiler_absent.c in place of compiler.c, as a build without glslang is: plans work,
 * and only a score expression is refused, by name. */
#include <omniattn/omniattn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SKIPPED = 77 };

static oa_status try_plan(oa_device *device, const char *score, oa_error *error) {
    const oa_plan_desc desc =
        OA_PLAN_DESC(.dtype = OA_F32, .q_heads = 1, .qk_dim = 4, .causal = true, .score = score);
    oa_plan *plan = NULL;
    const oa_status status = oa_plan_create(device, &desc, &plan, error);
    oa_plan_destroy(plan);
    return status;
}

int main(void) {
    const oa_device_desc desc = OA_DEVICE_DESC(.backend = OA_BACKEND_VULKAN);
    oa_device *device = NULL;
    oa_error error = {0};
    if (oa_device_open(&desc, &device, &error) != OA_OK) {
        const char *required = getenv("OMNIATTN_REQUIRE");
        puts(error.message);
        return required != NULL && strstr(required, "vulkan") != NULL ? EXIT_FAILURE : SKIPPED;
    }
    const bool passed = try_plan(device, "2 * score", &error) == OA_ERROR_UNSUPPORTED &&
                        strstr(error.message, "score expression on Vulkan needs glslang") != NULL &&
                        try_plan(device, NULL, &error) == OA_OK;
    puts(error.message);
    oa_device_close(device);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
