/* What workgroups take of a device, and how many it runs at once. Pure functions. */
#ifndef OA_VULKAN_OCCUPANCY_H
#define OA_VULKAN_OCCUPANCY_H

#include "backend.h"
#include "capabilities.h"

/* The shared memory that shaders/common/cache.glsl declares, for this many keys in all tables. */
uint32_t oa_vk_row_table_bytes(const oa_structure *structure, int32_t keys);

/* The registers that an octet of K or V takes between its load and its conversion. */
uint32_t oa_vk_octet_registers(const oa_structure *structure);

typedef struct oa_vk_footprint {
    uint32_t invocations;
    uint32_t array_registers; /* of an invocation: those that the source's arrays take */
    uint32_t shared_bytes;
} oa_vk_footprint;

/* For oa_program's busy_groups. An estimate, since Vulkan has no such query. */
uint32_t oa_vk_busy_groups(const oa_vk_capabilities *capabilities, oa_vk_footprint group);

#endif
