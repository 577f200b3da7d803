/* Dispatches and their barriers, written into a command buffer. */
#ifndef OA_VULKAN_RECORD_H
#define OA_VULKAN_RECORD_H

#include "pipeline.h"

/* The arguments that a call's dispatches do not push lie, one after another, at the start of the
 * workspace. */
enum {
    OA_VK_STORED_ARGUMENT_BYTES = sizeof(oa_arguments) - OA_VK_PUSHED_ARGUMENT_BYTES,
    OA_VK_MOST_UTILITY_BYTES = 1024,
    OA_VK_RESERVED_BYTES =
        OA_MAX_ATTENTION_DISPATCHES * ((OA_VK_STORED_ARGUMENT_BYTES + 15) / 16 * 16) +
        (OA_MAX_DISPATCHES - OA_MAX_ATTENTION_DISPATCHES) * OA_VK_MOST_UTILITY_BYTES
};
_Static_assert(sizeof(oa_merge_arguments) <= OA_VK_MOST_UTILITY_BYTES, "they are the largest");
_Static_assert(OA_VK_RESERVED_BYTES <= OA_MIN_WORKSPACE_BYTES, "the header promises it");

/* Orders all earlier compute shaders and transfers before all later ones. */
void oa_vk_record_barrier(const oa_vk_device *vk, VkCommandBuffer commands);

/* A shader finds its group's number as (z * groups_y + y) * groups_x + x. More than 65535 groups
 * are rounded up, so it must compare that number with their count. A NULL pipeline is the one that
 * is bound. */
void oa_vk_record_launch(const oa_vk_device *vk, VkCommandBuffer commands,
                         const oa_vk_pipeline *pipeline, const void *constants,
                         uint32_t constant_bytes, uint32_t groups);

oa_status oa_vk_record(oa_device *device, void *native_target, const oa_dispatch *dispatches,
                       size_t count, oa_error *error);

#endif
