/* NVIDIA's tiles were timed on an H100. AMD's and Intel's were chosen from the code that Mesa
 * compiles for them: see tools/chips.py. */
#include "architectures.h"

enum { ANY_DIM = OA_MAX_HEAD_DIM, KI = 1024 };

/* ---- portable ---- */

enum { MANY_REGISTERS, ANY_GPU, LITTLE_SHARED, FEW_REGISTERS, LITTLE_CODE, SMALLEST, END };

/* invocations, rows, keys, outputs, slice_dim, slice_values, unroll */
static const oa_portable_profile forward[END + 1] = {
    [MANY_REGISTERS] = {128, 8, 8, 8, 32, 2048, 8}, [ANY_GPU] = {256, 4, 4, 8, 32, 2048, 4},
    [LITTLE_SHARED] = {128, 4, 4, 8, 16, 1024, 4},  [FEW_REGISTERS] = {256, 4, 4, 4, 16, 1024, 1},
    [LITTLE_CODE] = {64, 4, 2, 8, 16, 512, 1},      [SMALLEST] = {32, 4, 1, 8, 8, 128, 1},
};

/* invocations, lines, dq_walked, dkv_walked, slice_dim, unroll */
static const oa_portable_backward_profile backward[END + 1] = {
    [MANY_REGISTERS] = {128, 4, 4, 4, 32, 4}, [ANY_GPU] = {128, 4, 4, 4, 32, 4},
    [LITTLE_SHARED] = {128, 4, 4, 4, 16, 4},  [FEW_REGISTERS] = {128, 2, 2, 1, 16, 1},
    [LITTLE_CODE] = {64, 4, 2, 2, 16, 1},     [SMALLEST] = {32, 4, 1, 1, 8, 1},
};

#define PROFILES(usual, wide) \
    { &forward[usual], &forward[wide], &backward[usual] }

/* ---- matrix ----
 *
 * Forward:  head size, tile_q, tile_kv, subgroup_rows, key_splits, v_splits, shared_q,
 *           switches
 * Backward: head size, and for dQ and then for dK and dV: the own and the walked tile,
 *           subgroup_lines, splits, step, shared_operands, buffers, prefetch */

enum {
    PREFETCH = OA_MATRIX_PREFETCHES,
    LAZY = OA_MATRIX_IS_LAZY,
    V_BY_DIM = OA_MATRIX_TRANSPOSES_V
};

static const oa_matrix_tuning software_staged[] = {{ANY_DIM, 32, 8, 0, 1, 1, 0, LAZY}};
static const oa_matrix_tuning software_streamed[] = {{ANY_DIM, 8, 16, 0, 2, 1, 0, LAZY}};
static const oa_backward_tuning software_backward[] = {
    {ANY_DIM, {32, 8, 0, 1, 8, 0, 1, 0}, {32, 8, 0, 1, 8, 0, 1, 0}},
};
static const oa_matrix_tiles software = {software_staged, software_staged, software_streamed,
                                         software_backward};

static const oa_matrix_tuning nvidia_prefill[] = {
    {64, 128, 64, 32, 1, 1, 0, PREFETCH}, {128, 128, 64, 0, 1, 1, 0, PREFETCH},
    {192, 128, 32, 0, 1, 1, 0, PREFETCH}, {256, 128, 32, 0, 1, 1, 48, PREFETCH | LAZY},
    {ANY_DIM, 32, 16, 0, 1, 4, 0, 0},
};
static const oa_matrix_tuning nvidia_decode[] = {
    {64, 64, 64, 0, 4, 1, 0, PREFETCH},
    {128, 64, 32, 0, 2, 2, 0, PREFETCH},
    {256, 64, 32, 0, 1, 4, 0, PREFETCH},
    {ANY_DIM, 32, 16, 0, 1, 8, 0, PREFETCH},
};
/* Further rows are quicker in workgroups of their own, which find K and V in the cache. */
static const oa_matrix_tuning nvidia_streamed[] = {
    {64, 16, 128, 0, 4, 1, 0, 0},
    {128, 16, 64, 0, 4, 1, 0, 0},
    {ANY_DIM, 16, 64, 0, 4, 2, 1, 0},
};
static const oa_backward_tuning nvidia_backward[] = {
    {64, {128, 32, 32, 1, 32, 0, 2, 1}, {128, 64, 0, 1, 32, 0, 2, 2}},
    {128, {128, 32, 0, 1, 32, 0, 2, 2}, {128, 16, 0, 1, 16, 1, 1, 2}},
    {256, {64, 16, 0, 2, 16, 0, 1, 2}, {64, 16, 0, 2, 16, 0, 1, 1}},
    {ANY_DIM, {16, 16, 0, 4, 16, 0, 1, 0}, {16, 16, 0, 4, 16, 0, 1, 0}},
};
static const oa_matrix_tiles nvidia = {nvidia_prefill, nvidia_decode, nvidia_streamed,
                                       nvidia_backward};

/* Only a setting asks for it. */
static const oa_matrix_tuning any_streamed[] = {{ANY_DIM, 16, 32, 0, 2, 2, 1, LAZY}};

/* A subgroup takes as many rows and dimensions as fit 256 registers. More rows reuse each operand
 * that it loads, and every split of the dimensions repeats products or exchanges them. */
static const oa_matrix_tuning rdna3_prefill[] = {
    {64, 128, 32, 32, 1, 1, 0, PREFETCH | LAZY | V_BY_DIM},
    {128, 128, 32, 0, 1, 1, 0, PREFETCH | LAZY | V_BY_DIM},
    {256, 64, 32, 0, 1, 2, 0, PREFETCH | LAZY | V_BY_DIM},
    {ANY_DIM, 32, 16, 0, 1, 4, 1, LAZY | V_BY_DIM},
};
static const oa_matrix_tuning rdna_decode[] = {
    {128, 64, 32, 0, 2, 2, 0, PREFETCH | LAZY | V_BY_DIM},
    {256, 64, 16, 0, 1, 4, 0, PREFETCH | LAZY | V_BY_DIM},
    {ANY_DIM, 32, 16, 0, 1, 8, 1, LAZY | V_BY_DIM},
};
static const oa_backward_tuning rdna3_backward[] = {
    {64, {128, 32, 32, 1, 16, 0, 2, 2}, {128, 32, 0, 1, 16, 0, 2, 2}},
    {128, {128, 16, 0, 1, 16, 0, 2, 1}, {128, 16, 0, 1, 16, 1, 2, 2}},
    {256, {32, 16, 0, 4, 16, 0, 2, 1}, {32, 16, 0, 4, 16, 0, 2, 1}},
    {ANY_DIM, {16, 16, 0, 8, 16, 0, 1, 0}, {16, 16, 0, 8, 16, 0, 1, 0}},
};
static const oa_matrix_tiles rdna3 = {rdna3_prefill, rdna_decode, any_streamed, rdna3_backward};

/* An operand takes half as many registers as on RDNA3, where both halves of a subgroup hold it. */
static const oa_matrix_tuning rdna4_prefill[] = {
    {64, 128, 32, 32, 1, 1, 0, PREFETCH | LAZY | V_BY_DIM},
    {128, 128, 16, 32, 1, 1, 0, PREFETCH | LAZY | V_BY_DIM},
    {256, 128, 16, 0, 1, 1, 0, LAZY | V_BY_DIM},
    {ANY_DIM, 32, 16, 0, 1, 4, 1, LAZY | V_BY_DIM},
};
static const oa_backward_tuning rdna4_backward[] = {
    {64, {128, 32, 32, 1, 16, 0, 2, 2}, {128, 32, 32, 1, 16, 0, 2, 2}},
    {128, {128, 16, 0, 1, 16, 0, 2, 1}, {128, 16, 0, 1, 16, 0, 2, 1}},
    {256, {64, 16, 0, 2, 16, 0, 1, 1}, {64, 16, 0, 2, 16, 0, 1, 1}},
    {ANY_DIM, {16, 16, 0, 8, 16, 0, 1, 0}, {16, 16, 0, 8, 16, 0, 1, 0}},
};
static const oa_matrix_tiles rdna4 = {rdna4_prefill, rdna_decode, any_streamed, rdna4_backward};

/* Of a lane's 128 registers, uniform values take some forty. That leaves room for 32 sums. */
static const oa_matrix_tuning xe_prefill[] = {
    {64, 128, 16, 0, 1, 2, 1, LAZY | V_BY_DIM},
    {128, 64, 16, 0, 1, 4, 1, LAZY | V_BY_DIM},
    {256, 32, 16, 0, 1, 8, 1, LAZY | V_BY_DIM},
    {ANY_DIM, 16, 16, 0, 1, 16, 1, LAZY | V_BY_DIM},
};
/* With fewer subgroups, a lane's share of K and V would not fit its registers while it is loaded.
 */
static const oa_matrix_tuning arc_a_decode[] = {
    {128, 32, 16, 0, 1, 8, 1, LAZY | V_BY_DIM},
    {256, 32, 16, 0, 1, 16, 1, LAZY | V_BY_DIM},
    {ANY_DIM, 16, 16, 0, 1, 16, 1, LAZY | V_BY_DIM},
};
static const oa_matrix_tuning xe2_decode[] = {
    {128, 32, 16, 0, 1, 4, 1, LAZY | V_BY_DIM},
    {256, 32, 16, 0, 1, 8, 1, LAZY | V_BY_DIM},
    {ANY_DIM, 16, 16, 0, 1, 16, 1, LAZY | V_BY_DIM},
};
static const oa_backward_tuning arc_a_backward[] = {
    {64, {32, 16, 0, 4, 16, 2, 1, 0}, {32, 16, 0, 4, 16, 2, 1, 0}},
    {128, {32, 16, 0, 4, 16, 2, 1, 0}, {16, 16, 0, 8, 16, 2, 1, 0}},
    {ANY_DIM, {8, 16, 0, 16, 16, 2, 1, 0}, {8, 16, 0, 16, 16, 2, 1, 0}},
};
static const oa_backward_tuning xe2_backward[] = {
    {64, {64, 16, 0, 2, 16, 2, 1, 0}, {32, 16, 0, 4, 16, 2, 1, 0}},
    {128, {32, 16, 0, 4, 16, 2, 1, 0}, {16, 16, 0, 8, 16, 2, 1, 0}},
    {ANY_DIM, {16, 16, 0, 8, 16, 2, 1, 0}, {16, 16, 0, 8, 16, 2, 1, 0}},
};
static const oa_matrix_tiles arc_a = {xe_prefill, arc_a_decode, any_streamed, arc_a_backward};
static const oa_matrix_tiles xe2 = {xe_prefill, xe2_decode, any_streamed, xe2_backward};

/* ---- Recognition ---- */

/* AMD's own drivers list matrices on every chip, and so did Mesa's for Intel before 25.2. */
static bool surely_has_matrix_units(const oa_vk_identity *chip) {
    const bool may_emulate = chip->driver_id == VK_DRIVER_ID_AMD_PROPRIETARY ||
                             chip->driver_id == VK_DRIVER_ID_AMD_OPEN_SOURCE ||
                             (chip->driver_id == VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA &&
                              chip->driver_version < VK_MAKE_API_VERSION(0, 25, 2, 0));
    return chip->lists_matrices && !may_emulate;
}

static bool is_software(const oa_vk_identity *chip) {
    return chip->type == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

static bool is_nvidia(const oa_vk_identity *chip) { return chip->vendor_id == OA_VK_VENDOR_NVIDIA; }

static bool is_amd(const oa_vk_identity *chip) { return chip->vendor_id == OA_VK_VENDOR_AMD; }

static bool is_from_rdna1(const oa_vk_identity *chip) {
    return is_amd(chip) && chip->narrowest_subgroup == 32;
}

static bool is_from_rdna3(const oa_vk_identity *chip) {
    return is_amd(chip) && (chip->has_mixed_sign_dot_products || surely_has_matrix_units(chip));
}

static bool is_from_rdna4(const oa_vk_identity *chip) {
    return is_from_rdna3(chip) && chip->lists_8_bit_float_matrices;
}

static bool is_intel(const oa_vk_identity *chip) { return chip->vendor_id == OA_VK_VENDOR_INTEL; }

static bool is_from_arc_a(const oa_vk_identity *chip) {
    return is_intel(chip) &&
           (chip->type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU || surely_has_matrix_units(chip));
}

static bool is_from_xe2(const oa_vk_identity *chip) {
    return is_intel(chip) && chip->narrowest_subgroup == 16;
}

static bool is_anything(const oa_vk_identity *chip) {
    (void)chip;
    return true;
}

/* The first row that matches, so a later generation takes its latest forerunner's. */
static const oa_vk_architecture architectures[] = {
    {.name = "software",
     .matches = is_software,
     .quirks = OA_VK_COMPILES_SLOWLY | OA_VK_SLOW_BUFFER_UPDATES, /* the latter, to test it */
     .processors = {4, 1024 * KI, 1024 * KI},
     .portable = PROFILES(LITTLE_CODE, LITTLE_CODE),
     .matrix = &software},
    {.name = "NVIDIA",
     .matches = is_nvidia,
     .matrix_lanes = 32,
     .quirks = OA_VK_ROUNDS_TO_EVEN | OA_VK_SLOW_BUFFER_UPDATES | OA_VK_LITTLE_SHARED_MEMORY,
     .processors = {0, 64 * KI, 48 * KI}, /* all that the driver sets aside, even on an H100 */
     .portable = PROFILES(MANY_REGISTERS, ANY_GPU),
     .matrix = &nvidia},
    {.name = "RDNA4",
     .matches = is_from_rdna4,
     .portable_lanes = 64,
     .matrix_lanes = 32,
     .processors = {0, 96 * KI, 64 * KI},
     .portable = PROFILES(ANY_GPU, ANY_GPU),
     .matrix = &rdna4},
    {.name = "RDNA3",
     .matches = is_from_rdna3,
     .portable_lanes = 64,
     .matrix_lanes = 32,
     .quirks = OA_VK_IMPRECISE_BF16,
     .processors = {0, 64 * KI, 64 * KI},
     .portable = PROFILES(ANY_GPU, ANY_GPU),
     .matrix = &rdna3},
    {.name = "RDNA2",
     .matches = is_from_rdna1,
     .portable_lanes = 32,
     .processors = {0, 64 * KI, 64 * KI},
     .portable = PROFILES(ANY_GPU, ANY_GPU)},
    {.name = "GCN",
     .matches = is_amd,
     .processors = {0, 64 * KI, 64 * KI},
     .portable = PROFILES(ANY_GPU, ANY_GPU)},
    {.name = "Xe2",
     .matches = is_from_xe2,
     .matrix_lanes = 16,
     .quirks = OA_VK_COPIES_ACCUMULATORS,
     .processors = {0, 128 * KI, 128 * KI},
     .portable = PROFILES(FEW_REGISTERS, FEW_REGISTERS),
     .matrix = &xe2},
    {.name = "Arc A",
     .matches = is_from_arc_a,
     .matrix_lanes = 8,
     .quirks = OA_VK_COPIES_ACCUMULATORS,
     .processors = {0, 128 * KI, 128 * KI},
     .portable = PROFILES(FEW_REGISTERS, FEW_REGISTERS),
     .matrix = &arc_a},
    {.name = "Xe-LP",
     .matches = is_intel,
     .processors = {6, 112 * KI, 64 * KI},
     .portable = PROFILES(FEW_REGISTERS, FEW_REGISTERS)},
    /* Asks the least of registers, requires no subgroup size and trusts no rounding. */
    {.name = "other",
     .matches = is_anything,
     .processors = {0, 64 * KI, 64 * KI},
     .portable = PROFILES(FEW_REGISTERS, FEW_REGISTERS),
     .matrix = &arc_a},
};

const oa_vk_architecture *oa_vk_architecture_of(const oa_vk_identity *identity) {
    const oa_vk_architecture *row = architectures;
    while (!row->matches(identity)) {
        row++;
    }
    return row;
}
