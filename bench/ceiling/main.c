/* Measures a Vulkan device's read bandwidth and f16 matrix throughput, and prints them as JSON. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"
#include "noise.h"
#include "options.h"
#include "probe.h"
#include "turns.h"

extern const oa_embedded_file ceiling_read[];
extern const oa_embedded_file ceiling_matrix[];

enum { JSON_FORMAT = 1, CHUNK_BYTES = 16 << 20, SINK_BYTES = 1 << 16, MOST_SHAPES = 128 };
enum { BYTES_PER_WORKGROUP = 64 << 10, PRODUCTS_PER_ITERATION = 8, LARGEST_SIDE = 64 };

typedef struct ceiling_state {
    cli_device_choice choice;
    const char *lock;
    bench_turns turns;
    cli_device device;
    oa_vulkan_handles vk;
    oa_buffer *source;
    oa_buffer *sink;
    bench_noise noise;
    uint16_t chunk[CHUNK_BYTES / sizeof(uint16_t)];
} ceiling_state;

static const cli_option option_table[] = {
    {"--device", "DEVICE", cli_parse_device, offsetof(ceiling_state, choice), "vulkan[:N]"},
    {"--lock", "FILE", cli_parse_text, offsetof(ceiling_state, lock), BENCH_LOCK_HELP},
    {0},
};

/* Far more than any cache holds, and random: zeros would compress, and draw less power. */
static oa_status create_source(ceiling_state *state, oa_error *error) {
    const oa_device_info *info = &state->device.info;
    uint64_t bytes = info->is_software ? 4 * (uint64_t)CHUNK_BYTES : UINT64_C(2) << 30;
    while (bytes > CHUNK_BYTES && info->memory_bytes > 0 && bytes > info->memory_bytes / 8) {
        bytes /= 2;
    }
    CLI_TRY(oa_buffer_create(state->device.handle, bytes, &state->source, error));
    CLI_TRY(bench_noise_create(&state->noise, BENCH_STREAM_K, OA_F16, 0, 1, error));
    bench_noise_fill(&state->noise, 0, CLI_COUNT(state->chunk), state->chunk);
    for (uint64_t offset = 0; offset < bytes; offset += CHUNK_BYTES) {
        CLI_TRY(oa_buffer_upload(state->source, offset, state->chunk, CHUNK_BYTES, error));
    }
    return OA_OK;
}

static probe_arguments arguments_of(const ceiling_state *state, uint32_t iterations) {
    return (probe_arguments){oa_buffer_range(state->source).address,
                             oa_buffer_range(state->sink).address, iterations};
}

static oa_status measure_reads(const ceiling_state *state, double *gbps, oa_error *error) {
    const uint64_t bytes = oa_buffer_range(state->source).bytes;
    const probe_work work = {
        {ceiling_read}, arguments_of(state, 0), (uint32_t)(bytes / BYTES_PER_WORKGROUP)};
    double seconds = 0;
    CLI_TRY(probe_time(&state->vk, &work, &seconds, error));
    *gbps = (double)bytes / seconds / 1e9;
    return OA_OK;
}

/* Only then has the library enabled what the shader needs. */
static bool uses_matrix_units(const ceiling_state *state) {
    const oa_device_info *info = &state->device.info;
    for (int32_t i = 0; i < info->kernel_count; i++) {
        if (strcmp(info->kernels[i], "matrix") == 0) {
            return state->vk.api_version >= VK_API_VERSION_1_3;
        }
    }
    return false;
}

static bool suits_shader(const VkCooperativeMatrixPropertiesKHR *shape) {
    return shape->scope == VK_SCOPE_SUBGROUP_KHR && shape->AType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
           shape->BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
           shape->CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
           shape->ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR && !shape->saturatingAccumulation &&
           shape->MSize <= LARGEST_SIDE && shape->NSize <= LARGEST_SIDE &&
           shape->KSize <= LARGEST_SIDE;
}

static oa_status measure_shape(const ceiling_state *state,
                               const VkCooperativeMatrixPropertiesKHR *shape, double *tflops,
                               oa_error *error) {
    const bool is_software = state->device.info.is_software;
    const probe_work work = {{ceiling_matrix, {shape->MSize, shape->NSize, shape->KSize}},
                             arguments_of(state, is_software ? 16 : 256),
                             is_software ? 16 : 8192};
    double seconds = 0;
    uint32_t subgroups = 0;
    CLI_TRY(probe_time(&state->vk, &work, &seconds, error));
    CLI_TRY(oa_buffer_download(state->sink, 0, &subgroups, sizeof subgroups, error));
    const double products =
        (double)work.workgroups * subgroups * work.arguments.iterations * PRODUCTS_PER_ITERATION;
    *tflops = 2 * products * shape->MSize * shape->NSize * shape->KSize / seconds / 1e12;
    return OA_OK;
}

/* The best over the device's shapes, or NaN if it has none. */
static oa_status measure_products(const ceiling_state *state, double *tflops, oa_error *error) {
    *tflops = NAN;
    if (!uses_matrix_units(state)) {
        return OA_OK;
    }
    const PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR get_shapes =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)state->vk.get_instance_proc_addr(
            state->vk.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    VkCooperativeMatrixPropertiesKHR shapes[MOST_SHAPES];
    uint32_t count = MOST_SHAPES;
    for (uint32_t i = 0; i < count; i++) {
        shapes[i] =
            (VkCooperativeMatrixPropertiesKHR){VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    }
    if (!get_shapes || get_shapes(state->vk.physical_device, &count, shapes) < VK_SUCCESS) {
        return CLI_OTHER_FAILURE(error, "the driver does not list its matrix shapes");
    }
    for (uint32_t i = 0; i < count; i++) {
        double own = NAN;
        if (suits_shader(&shapes[i])) {
            CLI_TRY(measure_shape(state, &shapes[i], &own, error));
        }
        *tflops = fmax(*tflops, own);
    }
    return OA_OK;
}

static oa_status parse_and_run(ceiling_state *state, char **arguments, oa_error *error) {
    state->choice.backend = OA_BACKEND_VULKAN;
    state->vk = (oa_vulkan_handles)OA_VULKAN_HANDLES();
    state->turns.file = -1;
    CLI_TRY(cli_parse_options(option_table, arguments, state, error));
    CLI_TRY(bench_turns_open(&state->turns, state->lock, error));
    CLI_TRY(bench_turns_take(&state->turns, BENCH_USE_SHARED, error));
    CLI_TRY(cli_device_open(&state->choice, &state->device, error));
    CLI_TRY(oa_vulkan_get_handles(state->device.handle, &state->vk, error));
    CLI_TRY(create_source(state, error));
    CLI_TRY(oa_buffer_create(state->device.handle, SINK_BYTES, &state->sink, error));
    CLI_TRY(bench_turns_take(&state->turns, BENCH_USE_ALONE, error));
    double gbps = 0;
    double tflops = 0;
    CLI_TRY(measure_reads(state, &gbps, error));
    CLI_TRY(measure_products(state, &tflops, error));

    cli_json json = cli_json_begin_report(JSON_FORMAT);
    cli_device_write_json(&state->device, &json, "device");
    cli_json_number(&json, "read_gbps", gbps);
    cli_json_number(&json, "matrix_tflops", tflops);
    cli_json_end_object(&json);
    return cli_flush_stdout(error);
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "--help") == 0) {
        puts("usage: omniattn-ceiling [OPTION]...\n");
        cli_print_options(option_table);
        return 0;
    }
    oa_error error = {0};
    ceiling_state *state = cli_allocate(1, sizeof *state, &error);
    const oa_status status = state ? parse_and_run(state, argv + 1, &error) : error.status;
    if (status != OA_OK) {
        fprintf(stderr, "omniattn-ceiling: %s\n", error.message);
    }
    if (state) {
        oa_buffer_destroy(state->source);
        oa_buffer_destroy(state->sink);
        oa_device_close(state->device.handle);
        bench_turns_close(&state->turns);
        free(state->noise.levels);
    }
    free(state);
    return cli_exit_code(status);
}
