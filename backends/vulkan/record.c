#include "record.h"

#include <inttypes.h>

#include "allocation.h"
#include "labels.h"
#include "writer.h"

enum { MAX_GROUPS_ON_AXIS = 65535 }; /* all that Vulkan guarantees */
enum { MOST_WRITTEN_DISPATCHES = 3 };

/* As shaders/common/arguments.glsl declares it. */
typedef struct push_constants {
    uint64_t stored_address;
    unsigned char arguments[OA_VK_PUSHED_ARGUMENT_BYTES];
} push_constants;

_Static_assert(sizeof(push_constants) <= OA_VK_PUSH_BYTES, "the push constants are too large");
_Static_assert(OA_VK_PUSHED_ARGUMENT_BYTES % 8 == 0, "stored addresses would be misaligned");

void oa_vk_record_barrier(const oa_vk_device *vk, VkCommandBuffer commands) {
    const VkPipelineStageFlags stages =
        VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    const VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    const VkMemoryBarrier barrier = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = writes,
        .dstAccessMask = writes | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT};
    vk->call.CmdPipelineBarrier(commands, stages, stages, 0, 1, &barrier, 0, NULL, 0, NULL);
}

static uint32_t divide_up(uint32_t count, uint32_t divisor) { return (count - 1) / divisor + 1; }

void oa_vk_record_launch(const oa_vk_device *vk, VkCommandBuffer commands,
                         const oa_vk_pipeline *pipeline, const void *constants,
                         uint32_t constant_bytes, uint32_t groups) {
    const uint32_t lines = divide_up(groups, MAX_GROUPS_ON_AXIS);
    const uint32_t z = divide_up(lines, MAX_GROUPS_ON_AXIS);
    const uint32_t y = divide_up(lines, z);
    const uint32_t x = divide_up(groups, y * z);
    if (pipeline != NULL) {
        vk->call.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->handle);
    }
    if (constant_bytes > 0) {
        vk->call.CmdPushConstants(commands, vk->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                  constant_bytes, constants);
    }
    vk->call.CmdDispatch(commands, x, y, z);
}

static oa_status check_workspace(const oa_workspace *workspace, oa_error *error) {
    if (workspace->native_buffer == 0) {
        return OA_INVALID(
            error,
            "workspace.native_buffer is 0, but Vulkan needs the workspace's VkBuffer; "
            "use oa_buffer_workspace or oa_vulkan_workspace");
    }
    if (workspace->native_offset % 4 != 0) {
        return OA_INVALID(error, "workspace.native_offset is %" PRIu64 ", not a multiple of 4",
                          workspace->native_offset);
    }
    return OA_OK;
}

typedef struct stored {
    const unsigned char *from;
    size_t bytes;
} stored;

/* Attention stores what it cannot push, and a utility all or nothing. */
static stored stored_of(const oa_dispatch *dispatch) {
    const unsigned char *arguments = (const unsigned char *)&dispatch->arguments;
    if (dispatch->utility_bytes != 0) {
        const size_t bytes = dispatch->utility_bytes;
        return (stored){arguments, bytes > OA_VK_PUSHED_ARGUMENT_BYTES ? bytes : 0};
    }
    const oa_score *score = dispatch->program->score;
    const size_t unused_words = OA_SCORE_WORDS - (score != NULL ? score->word_count : 0);
    return (stored){arguments + OA_VK_PUSHED_ARGUMENT_BYTES,
                    OA_VK_STORED_ARGUMENT_BYTES - unused_words * sizeof(uint32_t)};
}

/* The writer is quicker on the device, and the update on the host. A call with many dispatches is
 * long on both, but only the host would notice. */
static void store_arguments(const oa_vk_device *vk, VkCommandBuffer commands, size_t dispatches,
                            const oa_workspace *workspace, const void *from, size_t bytes) {
    if (vk->writer != NULL && dispatches <= MOST_WRITTEN_DISPATCHES) {
        oa_vk_record_write(vk, commands, workspace->address, from, bytes);
    } else {
        vk->call.CmdUpdateBuffer(commands, oa_vk_buffer_of(workspace), workspace->native_offset,
                                 bytes, from);
    }
}

/* One update serves all of a call's dispatches, since each barrier idles the device. */
static void record_call(const oa_vk_device *vk, VkCommandBuffer commands,
                        const oa_dispatch *dispatches, size_t count) {
    const oa_workspace *workspace = &dispatches[0].workspace;
    unsigned char update[OA_VK_RESERVED_BYTES];
    size_t offsets[OA_MAX_DISPATCHES + 1] = {0};
    for (size_t i = 0; i < count; i++) {
        const stored own = stored_of(&dispatches[i]);
        const size_t padded = (own.bytes + 15) / 16 * 16;
        memcpy(update + offsets[i], own.from, own.bytes);
        memset(update + offsets[i] + own.bytes, 0, padded - own.bytes);
        offsets[i + 1] = offsets[i] + padded;
    }
    if (offsets[count] != 0) {
        store_arguments(vk, commands, count, workspace, update, offsets[count]);
        oa_vk_record_barrier(vk, commands);
    }
    for (size_t i = 0; i < count; i++) {
        push_constants constants = {.stored_address = workspace->address + offsets[i]};
        memcpy(constants.arguments, &dispatches[i].arguments, sizeof constants.arguments);
        oa_vk_record_launch(vk, commands, dispatches[i].program->native, &constants,
                            sizeof constants, dispatches[i].groups);
        if (i + 1 == count || !dispatches[i + 1].is_independent) {
            oa_vk_record_barrier(vk, commands);
        }
    }
}

oa_status oa_vk_record(oa_device *device, void *native_target, const oa_dispatch *dispatches,
                       size_t count, oa_error *error) {
    if (native_target == NULL) {
        return OA_INVALID(error, "target.handle is NULL, but it must be a VkCommandBuffer");
    }
    for (size_t i = 0; i < count; i++) {
        if (stored_of(&dispatches[i]).bytes != 0) {
            OA_TRY(check_workspace(&dispatches[i].workspace, error));
        }
    }
    const oa_vk_device *vk = oa_vk(device);
    for (size_t first = 0, end = 1; end <= count; end++) {
        if (end == count || !dispatches[end].continues_call) {
            oa_vk_begin_label(vk, native_target, dispatches + first, end - first);
            if (first == 0) { /* later calls follow the barrier that ends the one before */
                oa_vk_record_barrier(vk, native_target);
            }
            record_call(vk, native_target, dispatches + first, end - first);
            oa_vk_end_label(vk, native_target);
            first = end;
        }
    }
    return OA_OK;
}
