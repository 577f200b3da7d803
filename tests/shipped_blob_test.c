/* A product that ships a cache blob in place of a compiler, in two processes:
 *     shipped_blob_test write|run vulkan|cuda FILE
 * On Vulkan, the one that runs is linked with compiler_absent.c, as a build without glslang is. */
#include <math.h>
#include <omniattn/omniattn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef WITH_VULKAN
#include <omniattn/vulkan.h>
#endif

enum { SKIPPED = 77, ROWS = 20, KEYS = 100, DIM = 64, MOST_BLOB_BYTES = 16 << 20 };

static oa_error error;
static unsigned char blob[MOST_BLOB_BYTES];

static void require(bool holds, const char *what) {
    if (!holds) {
        printf("%s does not hold. The last error: %s\n", what, error.message);
        exit(EXIT_FAILURE);
    }
}
#define REQUIRE(condition) require(condition, #condition)

/* With Q = 0, key j has the weight j + 1. */
static const oa_plan_desc scored =
    OA_PLAN_DESC(.dtype = OA_F16, .q_heads = 1, .qk_dim = DIM, .score = "score + log(kv + 1)",
                 .passes = OA_PASS_PREFILL);

static void write_blob(oa_device *device, oa_backend backend, const char *path) {
    oa_plan *plan = NULL;
    REQUIRE(oa_plan_create(device, &scored, &plan, &error) == OA_OK);
#ifdef WITH_VULKAN
    REQUIRE(oa_vulkan_cache_for_any_gpu(plan, &error) ==
            (backend == OA_BACKEND_VULKAN ? OA_OK : OA_ERROR_INVALID_ARGUMENT));
#else
    (void)backend;
#endif
    oa_plan_destroy(plan);
    size_t bytes = 0;
    REQUIRE(oa_cache_export(device, OA_CACHE_CURRENT, blob, sizeof blob, &bytes, &error) == OA_OK);
    FILE *file = fopen(path, "wb");
    REQUIRE(file != NULL && fwrite(blob, 1, bytes, file) == bytes && fclose(file) == 0);
    printf("wrote %zu bytes\n", bytes);
}

static void check_result(oa_device *device, const oa_plan *plan) {
    static float values[KEYS][DIM];
    static struct {
        uint16_t v[KEYS][DIM];
        uint16_t zeros[KEYS][DIM];
        uint16_t out[ROWS][DIM];
    } host;
    for (int i = 0; i < KEYS * DIM; i++) {
        const int key = i / DIM;
        values[key][i % DIM] = (float)key;
    }
    REQUIRE(oa_convert(host.v, OA_F16, values, OA_F32, (size_t)KEYS * DIM, &error) == OA_OK);
    oa_buffer *buffer = NULL;
    REQUIRE(oa_buffer_create(device, sizeof host, &buffer, &error) == OA_OK);
    REQUIRE(oa_buffer_upload(buffer, 0, &host, sizeof host, &error) == OA_OK);
    const oa_range v = {oa_buffer_range(buffer).address, sizeof host.v};
    const oa_range zeros = {v.address + v.bytes, sizeof host.zeros};
    const oa_range out = {zeros.address + zeros.bytes, sizeof host.out};
    const oa_forward_args args = OA_FORWARD_ARGS(.q = oa_tensor_4d(zeros, OA_F16, 1, 1, ROWS, DIM),
                                                 .k = oa_tensor_4d(zeros, OA_F16, 1, 1, KEYS, DIM),
                                                 .v = oa_tensor_4d(v, OA_F16, 1, 1, KEYS, DIM),
                                                 .out = oa_tensor_4d(out, OA_F16, 1, 1, ROWS, DIM));
    REQUIRE(oa_forward(plan, &args, NULL, &error) == OA_OK);
    REQUIRE(oa_buffer_download(buffer, 0, &host, sizeof host, &error) == OA_OK);
    oa_buffer_destroy(buffer);
    REQUIRE(oa_convert(values, OA_F32, host.out, OA_F16, (size_t)ROWS * DIM, &error) == OA_OK);
    for (int i = 0; i < ROWS * DIM; i++) {
        REQUIRE(fabsf(values[i / DIM][i % DIM] - 2.0F * (KEYS - 1) / 3) < 0.07F);
    }
    oa_call_info info = OA_CALL_INFO();
    REQUIRE(oa_forward_query(plan, &args, &info, &error) == OA_OK);
    printf("%s ran from the blob\n%s", info.kernel, info.passed_over);
    REQUIRE(strstr(info.passed_over, "blob") == NULL);
}

/* Only Linux tells. */
static void check_no_compiler_is_loaded(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    if (maps == NULL) {
        return;
    }
    char line[1024];
    while (fgets(line, sizeof line, maps) != NULL) {
        REQUIRE(strstr(line, "libnvrtc") == NULL && strstr(line, "libglslang") == NULL);
    }
    REQUIRE(fclose(maps) == 0);
}

static void run_from_blob(oa_device *device, oa_backend backend, const char *path) {
    oa_plan *plan = NULL;
    const oa_status refusal = oa_plan_create(device, &scored, &plan, &error);
    if (backend == OA_BACKEND_VULKAN) {
        REQUIRE(refusal == OA_ERROR_UNSUPPORTED);
        REQUIRE(strstr(error.message, "score expression on Vulkan needs glslang") != NULL);
    } else {
        REQUIRE(refusal == OA_ERROR_NOT_CACHED);
    }
    FILE *file = fopen(path, "rb");
    REQUIRE(file != NULL);
    const size_t bytes = fread(blob, 1, sizeof blob, file);
    REQUIRE(fclose(file) == 0);
    oa_cache_info info = OA_CACHE_INFO();
    REQUIRE(oa_cache_import(device, blob, bytes, &info, &error) == OA_OK);
    REQUIRE(info.usable_entries > 0 && info.foreign_entries == 0);
    REQUIRE(oa_plan_create(device, &scored, &plan, &error) == OA_OK);
    check_result(device, plan);
    check_no_compiler_is_loaded();
    oa_plan_destroy(plan);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 4);
    const bool writes = strcmp(argv[1], "write") == 0;
    const oa_backend backend = strcmp(argv[2], "cuda") == 0 ? OA_BACKEND_CUDA : OA_BACKEND_VULKAN;
    /* The Vulkan device that writes has no matrix units, so the one that runs needs other shaders.
     */
    const oa_device_desc desc =
        OA_DEVICE_DESC(.backend = backend, .no_matrix_units = writes && backend != OA_BACKEND_CUDA,
                       .cached_only = !writes && backend == OA_BACKEND_CUDA);
    oa_device *device = NULL;
    if (oa_device_open(&desc, &device, &error) != OA_OK) {
        const char *required = getenv("OMNIATTN_REQUIRE");
        puts(error.message);
        return required != NULL && strstr(required, argv[2]) != NULL ? EXIT_FAILURE : SKIPPED;
    }
    (writes ? write_blob : run_from_blob)(device, backend, argv[3]);
    oa_device_close(device);
    return EXIT_SUCCESS;
}
