#include "known_chips.h"

#include <string.h>

#define DISCRETE VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
#define INTEGRATED VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU
#define MESA VK_MAKE_API_VERSION(0, 26, 1, 6)
#define RADV(type, matrices, floats_of_8_bits)                                                \
    {                                                                                         \
        OA_VK_VENDOR_AMD, type, VK_DRIVER_ID_MESA_RADV, MESA, 32, matrices, floats_of_8_bits, \
            matrices                                                                          \
    }
#define ANV(type, lanes, matrices)                                                            \
    {                                                                                         \
        OA_VK_VENDOR_INTEL, type, VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA, MESA, lanes, matrices, \
            false, true                                                                       \
    }
#define NVIDIA \
    { OA_VK_VENDOR_NVIDIA, DISCRETE, VK_DRIVER_ID_NVIDIA_PROPRIETARY, 0, 32, true, true, true }

/* clang-format off */
const known_chip known_chips[KNOWN_CHIP_COUNT] = {
    {"h100",    "NVIDIA", "nvidia", NVIDIA,                        32, 32,         1024, 48 << 10},
    {"navi21",  "RDNA2",  NULL,     RADV(DISCRETE, false, false),  64, UINT32_MAX, 1024, 64 << 10},
    {"navi31",  "RDNA3",  "rdna3",  RADV(DISCRETE, true, false),   64, UINT32_MAX, 1024, 64 << 10},
    {"strix1",  "RDNA3",  "rdna3",  RADV(INTEGRATED, true, false), 64, UINT32_MAX, 1024, 64 << 10},
    {"gfx1201", "RDNA4",  "rdna4",  RADV(DISCRETE, true, true),    64, UINT32_MAX, 1024, 64 << 10},
    {"tgl",     "Xe-LP",  NULL,     ANV(INTEGRATED, 8, false),     32, 64,         1024, 48 << 10},
    {"mtl",     "Xe-LP",  NULL,     ANV(INTEGRATED, 8, false),     32, 128,        1024, 48 << 10},
    {"dg2",     "Arc A",  "xe-hpg", ANV(DISCRETE, 8, true),        32, 128,        1024, 48 << 10},
    {"lnl",     "Xe2",    "xe2",    ANV(INTEGRATED, 16, true),     32, 64,         1024, 48 << 10},
    {"bmg",     "Xe2",    "xe2",    ANV(DISCRETE, 16, true),       32, 64,         1024, 48 << 10},
    /* The least that Vulkan allows, from a maker that the table does not know. */
    {"minimum", "other",  "lavapipe", {.narrowest_subgroup = 8},   8,  16,         128,  16 << 10},
};
/* clang-format on */

const known_chip *known_chip_named(const char *name) {
    for (const known_chip *chip = known_chips; chip < known_chips + KNOWN_CHIP_COUNT; chip++) {
        if (strcmp(chip->name, name) == 0) {
            return chip;
        }
    }
    return NULL;
}

oa_vk_capabilities known_chip_capabilities(const known_chip *chip) {
    oa_vk_capabilities capabilities = {
        .identity = chip->identity,
        .architecture = oa_vk_architecture_of(&chip->identity),
        .max_invocations = chip->max_invocations,
        .shared_bytes = chip->shared_bytes,
        .subgroup_size = chip->widest_subgroup,
        .min_subgroup_size = chip->identity.narrowest_subgroup,
        .max_subgroup_size = chip->widest_subgroup,
        .max_subgroups = chip->max_subgroups,
        .subgroup_size_control = true,
    };
    capabilities.processors = capabilities.architecture->processors;
    if (chip->layout != NULL) {
        const oa_matrix_shape shape = matrix_driver_named(chip->layout)->shape;
        capabilities.matrix_shapes[capabilities.matrix_shape_count++] =
            (oa_vk_matrix_shape){OA_F16, shape.m, shape.n, shape.k};
    }
    return capabilities;
}
