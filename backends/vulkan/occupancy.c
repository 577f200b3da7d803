#include "occupancy.h"

enum {
    ADDRESS_BYTES = 8,
    OTHER_REGISTERS = 64, /* addresses, counters and the values of the moment */
    MAX_REGISTERS = 256,
    /* More add nothing to the loads in flight that memory needs, and each adds a part to merge. */
    MAX_GROUPS_PER_PROCESSOR = 8
};

static uint32_t smaller(uint32_t a, uint32_t b) { return a < b ? a : b; }

uint32_t oa_vk_row_table_bytes(const oa_structure *structure, int32_t keys) {
    const bool has_scales = structure->k_dtype == OA_F8_E4M3 || structure->v_dtype == OA_F8_E4M3;
    if (!has_scales && structure->page_size == 0 && !structure->ring) {
        return 2 * ADDRESS_BYTES; /* an array cannot be empty, and the next may be aligned */
    }
    return (has_scales ? 4U : 2U) * (uint32_t)keys * ADDRESS_BYTES;
}

static uint32_t registers_of(oa_dtype dtype) {
    switch (dtype) {
        case OA_F32:
            return 8;
        case OA_Q8_0:
        case OA_Q4_0:
            return 5;
        default:
            return 4;
    }
}

uint32_t oa_vk_octet_registers(const oa_structure *structure) {
    const uint32_t of_keys = registers_of(structure->k_dtype);
    const uint32_t of_values = registers_of(structure->v_dtype);
    return of_keys > of_values ? of_keys : of_values;
}

uint32_t oa_vk_busy_groups(const oa_vk_capabilities *capabilities, oa_vk_footprint group) {
    const oa_vk_processors *processors = &capabilities->processors;
    const uint32_t registers = smaller(group.array_registers + OTHER_REGISTERS, MAX_REGISTERS);
    uint32_t groups = processors->registers / (registers * group.invocations);
    groups = smaller(groups, processors->shared_bytes / group.shared_bytes);
    groups = smaller(groups, MAX_GROUPS_PER_PROCESSOR);
    return processors->count * (groups > 0 ? groups : 1);
}
