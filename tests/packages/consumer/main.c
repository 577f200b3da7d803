/* Averages two values on Vulkan, with the score expression that is its argument, if it has one. */
#include <omniattn/omniattn.h>
#include <stdio.h>
#include <stdlib.h>

enum { DIM = 4, KEYS = 2 };

typedef struct tensors {
    float q[DIM];
    float k[KEYS][DIM];
    float v[KEYS][DIM];
    float out[DIM];
} tensors;

static oa_tensor rows_at(const oa_buffer *buffer, size_t offset, int64_t rows) {
    const oa_range all = oa_buffer_range(buffer);
    const oa_range rest = {all.address + offset, all.bytes - offset};
    return oa_tensor_4d(rest, OA_F32, 1, 1, rows, DIM);
}

static bool attend(const oa_plan *plan, oa_buffer *buffer, tensors *data, oa_error *error) {
    const oa_forward_args args = OA_FORWARD_ARGS(.q = rows_at(buffer, offsetof(tensors, q), 1),
                                                 .k = rows_at(buffer, offsetof(tensors, k), KEYS),
                                                 .v = rows_at(buffer, offsetof(tensors, v), KEYS),
                                                 .out = rows_at(buffer, offsetof(tensors, out), 1));
    return oa_buffer_upload(buffer, 0, data, sizeof *data, error) == OA_OK &&
           oa_forward(plan, &args, NULL, error) == OA_OK &&
           oa_buffer_download(buffer, 0, data, sizeof *data, error) == OA_OK;
}

int main(int argc, char **argv) {
    const oa_device_desc vulkan = OA_DEVICE_DESC(.backend = OA_BACKEND_VULKAN);
    const oa_plan_desc desc =
        OA_PLAN_DESC(.dtype = OA_F32, .q_heads = 1, .qk_dim = DIM, .passes = OA_PASS_PREFILL,
                     .score = argc > 1 ? argv[1] : NULL);
    tensors data = {.v = {{2}, {6}}};
    oa_error error = {OA_OK, ""};
    oa_device *device = NULL;
    oa_plan *plan = NULL;
    oa_buffer *buffer = NULL;
    const bool ran = oa_device_open(&vulkan, &device, &error) == OA_OK &&
                     oa_plan_create(device, &desc, &plan, &error) == OA_OK &&
                     oa_buffer_create(device, sizeof data, &buffer, &error) == OA_OK &&
                     attend(plan, buffer, &data, &error);
    if (ran) {
        printf("%s gives %.3f\n", oa_version(), data.out[0]);
    } else {
        puts(error.message);
    }
    oa_buffer_destroy(buffer);
    oa_plan_destroy(plan);
    oa_device_close(device);
    return ran ? EXIT_SUCCESS : EXIT_FAILURE;
}
