#include "labels.h"

#include <stdio.h>
#include <string.h>

bool oa_vk_has_label_functions(const oa_vk_functions *call) {
    return call->SetDebugUtilsObjectNameEXT != NULL && call->CmdBeginDebugUtilsLabelEXT != NULL &&
           call->CmdEndDebugUtilsLabelEXT != NULL;
}

void oa_vk_name(const oa_vk_device *vk, VkObjectType type, const void *handle, const char *name) {
    if (!vk->has_debug_utils) {
        return;
    }
    char full_name[96];
    (void)snprintf(full_name, sizeof full_name, "omniattn %s", name);
    VkDebugUtilsObjectNameInfoEXT info = {
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_OBJECT_NAME_INFO_EXT,
        .objectType = type,
        .pObjectName = full_name};
    if (type == VK_OBJECT_TYPE_COMMAND_BUFFER) { /* a pointer, and the others have 64 bits */
        info.objectHandle = (uintptr_t) * (const VkCommandBuffer *)handle;
    } else {
        memcpy(&info.objectHandle, handle, sizeof info.objectHandle);
    }
    (void)vk->call.SetDebugUtilsObjectNameEXT(vk->handle, &info);
}

/* The public function that has this dispatch, or NULL if several have. */
static const char *function_of(const oa_dispatch *dispatch) {
    static const char *const of_utility[OA_UTILITY_COUNT] = {
        [OA_MASK_FROM_DENSE] = "oa_mask_convert",
        [OA_MASK_FROM_KINDS] = "oa_mask_convert",
        [OA_MASK_FROM_RANGES] = "oa_mask_convert",
        [OA_MASK_COLUMNS] = "oa_mask_convert",
        [OA_MERGE_SPLITS] = "oa_forward",
        [OA_KV_APPEND] = "oa_kv_append",
        [OA_MERGE] = "oa_merge",
        [OA_ROW_TERMS] = "oa_backward",
        [OA_SINK_GRADIENTS] = "oa_backward",
        [OA_ZERO] = "oa_backward"};
    const oa_program *program = dispatch->program;
    if (dispatch->utility_bytes != 0) {
        return of_utility[program->settings.value[OA_UTILITY]];
    }
    return program->structure.backward != OA_NO_GRADIENTS ? "oa_backward" : "oa_forward";
}

void oa_vk_begin_label(const oa_vk_device *vk, VkCommandBuffer commands,
                       const oa_dispatch *dispatches, size_t count) {
    if (!vk->has_debug_utils) {
        return;
    }
    const char *name = NULL;
    for (size_t i = 0; i < count && name == NULL; i++) {
        name = function_of(&dispatches[i]);
    }
    const VkDebugUtilsLabelEXT label = {.sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_LABEL_EXT,
                                        .pLabelName = name != NULL ? name : "omniattn"};
    vk->call.CmdBeginDebugUtilsLabelEXT(commands, &label);
}

void oa_vk_end_label(const oa_vk_device *vk, VkCommandBuffer commands) {
    if (vk->has_debug_utils) {
        vk->call.CmdEndDebugUtilsLabelEXT(commands);
    }
}
