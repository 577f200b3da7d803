/* An engine's loop. Each frame has a short attention call of its own, and one part of a long call.
 *
 *     example_engine [--validate] [--cached-only] [FOLDER]
 *
 * FOLDER keeps the driver's pipeline cache and omniattn's cache blob from run to run. With
 * --cached-only the score expression must come from the blob, as in a product without glslang. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "job.h"

enum { FRAME_TOKENS = 48, LONG_TOKENS = 1024 };

static const uint64_t flops_per_frame = 40000000; /* small, so that a software device keeps up */
static const char *const pipeline_cache_name = "pipelines.bin";
static const char *const blob_name = "omniattn.bin";

/* ---- The two caches ---- */

typedef struct bytes {
    void *data; /* from malloc */
    size_t count;
} bytes;

static void make_room(bytes *in) {
    in->data = malloc(in->count + 1);
    if (in->data == NULL) {
        fail("malloc", "out of memory");
    }
}

static FILE *open_in(const char *folder, const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return fopen(path, mode);
}

/* Empty if there is no such file. */
static bytes load(const char *folder, const char *name) {
    bytes loaded = {0};
    FILE *file = folder != NULL ? open_in(folder, name, "rb") : NULL;
    if (file == NULL) {
        return loaded;
    }
    const long count = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : 0;
    if (count > 0 && fseek(file, 0, SEEK_SET) == 0) {
        loaded.count = (size_t)count;
        make_room(&loaded);
        loaded.count = fread(loaded.data, 1, loaded.count, file);
    }
    fclose(file);
    return loaded;
}

static void save_and_free(const char *folder, const char *name, bytes saved) {
    FILE *file = open_in(folder, name, "wb");
    if (file == NULL || fwrite(saved.data, 1, saved.count, file) != saved.count ||
        fclose(file) != 0) {
        fail(name, "it could not be written");
    }
    free(saved.data);
}

/* A blob that is damaged costs only the time to compile again. */
static void import_blob(oa_device *device, const char *folder) {
    const bytes blob = load(folder, blob_name);
    oa_error error;
    if (blob.count != 0 && oa_cache_import(device, blob.data, blob.count, NULL, &error) != OA_OK) {
        fprintf(stderr, "%s is ignored: %s\n", blob_name, error.message);
    }
    free(blob.data);
}

static void save_caches(const gpu *on, const char *folder) {
    bytes blob = {0};
    OA(oa_cache_export(on->attention, OA_CACHE_CURRENT, NULL, 0, &blob.count, &error));
    make_room(&blob);
    OA(oa_cache_export(on->attention, OA_CACHE_CURRENT, blob.data, blob.count, &blob.count,
                       &error));
    save_and_free(folder, blob_name, blob);

    bytes pipelines = {0};
    VK(vkGetPipelineCacheData(on->device, on->pipeline_cache, &pipelines.count, NULL));
    make_room(&pipelines);
    VK(vkGetPipelineCacheData(on->device, on->pipeline_cache, &pipelines.count, pipelines.data));
    save_and_free(folder, pipeline_cache_name, pipelines);
}

/* ---- Frames ---- */

static oa_call_info query(const oa_plan *plan, const job *call) {
    oa_call_info info = OA_CALL_INFO();
    OA(oa_forward_query(plan, &call->args, &info, &error));
    return info;
}

static oa_workspace workspace_in(const gpu_buffer *buffer) {
    return oa_vulkan_workspace(buffer->handle, buffer->address, 0, buffer->bytes);
}

/* A call orders itself among compute shaders and transfers. The host is neither. */
static void show_results_to_host(VkCommandBuffer commands) {
    const VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                     .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                                     .dstAccessMask = VK_ACCESS_HOST_READ_BIT};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_HOST_BIT,
                         0, 1, &barrier, 0, NULL, 0, NULL);
}

static void run_frames(const gpu *on, const oa_plan *plan) {
    /* The host writes and reads these tensors, so each frame in flight needs its own. */
    job of_frame[FRAMES_IN_FLIGHT];
    for (int slot = 0; slot < FRAMES_IN_FLIGHT; slot++) {
        of_frame[slot] = job_create(on, FRAME_TOKENS);
    }
    job long_job = job_create(on, LONG_TOKENS);
    long_job.args.max_part_flops = flops_per_frame;
    job_draw_inputs(&long_job, UINT32_MAX);
    const oa_call_info long_call = query(plan, &long_job);

    /* All frames share one workspace. A call in parts keeps its own until its last part. */
    const gpu_buffer shared = gpu_create_buffer(on, query(plan, of_frame).workspace_bytes, false);
    const gpu_buffer kept = gpu_create_buffer(on, long_call.workspace_bytes, false);
    long_job.args.workspace = workspace_in(&kept);

    const uint64_t frames = long_call.parts + FRAMES_IN_FLIGHT;
    for (uint64_t number = 0; number < frames; number++) {
        const uint32_t slot = (uint32_t)(number % FRAMES_IN_FLIGHT);
        VkCommandBuffer commands = gpu_begin_frame(on, slot);
        const oa_target target = oa_vulkan_target(commands);
        job *own = &of_frame[slot];
        if (number >= FRAMES_IN_FLIGHT) {
            job_check(own, "a frame's call");
        }
        job_draw_inputs(own, (uint32_t)number);
        own->args.workspace = workspace_in(&shared);
        OA(oa_forward(plan, &own->args, &target, &error));
        if (number < long_call.parts) {
            long_job.args.part = number;
            OA(oa_forward(plan, &long_job.args, &target, &error));
        }
        show_results_to_host(commands);
        gpu_submit_frame(on, slot);
    }
    job_check(&long_job, "the long call"); /* the frame with its last part has been waited for */

    VK(vkDeviceWaitIdle(on->device));
    for (int slot = 0; slot < FRAMES_IN_FLIGHT; slot++) {
        job_check(&of_frame[slot], "a frame's call");
        gpu_destroy_buffer(on, &of_frame[slot].tensors);
    }
    gpu_destroy_buffer(on, &long_job.tensors);
    gpu_destroy_buffer(on, &shared);
    gpu_destroy_buffer(on, &kept);
    printf("%" PRIu64 " frames are right, and so is a call spread over %" PRIu64
           " of them, on the %s kernel\n",
           frames, long_call.parts, long_call.kernel);
}

static void print_warning(void *user, oa_log_level level, const char *message) {
    (void)user;
    if (level != OA_LOG_INFO) {
        fprintf(stderr, "omniattn: %s\n", message);
    }
}

int main(int count, char **arguments) {
    gpu_options options = {.attention = OA_DEVICE_DESC(.log = print_warning)};
    const char *folder = NULL;
    for (int i = 1; i < count; i++) {
        if (strcmp(arguments[i], "--validate") == 0) {
            options.validate = true;
        } else if (strcmp(arguments[i], "--cached-only") == 0) {
            options.attention.cached_only = true;
        } else if (arguments[i][0] != '-' && folder == NULL) {
            folder = arguments[i];
        } else {
            fail("usage", "example_engine [--validate] [--cached-only] [FOLDER]");
        }
    }
    const bytes pipelines = load(folder, pipeline_cache_name);
    options.pipeline_cache = pipelines.data;
    options.pipeline_cache_bytes = pipelines.count;
    gpu engine;
    gpu_create(&engine, &options);
    free(pipelines.data);

    import_blob(engine.attention, folder);
    oa_plan *plan = job_create_plan(engine.attention);
    run_frames(&engine, plan);
    oa_plan_destroy(plan);
    if (folder != NULL) {
        save_caches(&engine, folder);
    }
    gpu_destroy(&engine);
    return engine.validation_errors == 0 ? 0 : 1;
}
