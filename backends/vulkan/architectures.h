/* What the kernels assume of each family of chips: tiles, subgroup sizes and quirks. Nothing else
 * asks who made a device. docs/chips.md gives the sources. */
#ifndef OA_VULKAN_ARCHITECTURES_H
#define OA_VULKAN_ARCHITECTURES_H

#include <vulkan/vulkan_core.h>

#include "omniattn/omniattn.h"

enum { OA_VK_VENDOR_AMD = 0x1002, OA_VK_VENDOR_NVIDIA = 0x10de, OA_VK_VENDOR_INTEL = 0x8086 };

/* What a driver says of a chip that tells its generation, since Vulkan has no query for that. */
typedef struct oa_vk_identity {
    uint32_t vendor_id;
    VkPhysicalDeviceType type;
    VkDriverId driver_id;
    uint32_t driver_version;
    uint32_t narrowest_subgroup;
    bool lists_matrices;
    bool lists_8_bit_float_matrices;
    bool has_mixed_sign_dot_products; /* accelerated ones, of packed bytes */
} oa_vk_identity;

typedef enum oa_vk_quirk {
    OA_VK_COMPILES_SLOWLY = 1 << 0,      /* so loops along a head stay rolled */
    OA_VK_ROUNDS_TO_EVEN = 1 << 1,       /* and keeps subnormals, so it may narrow to f16 itself */
    OA_VK_SLOW_BUFFER_UPDATES = 1 << 2,  /* so a dispatch stores a call's arguments */
    OA_VK_LITTLE_SHARED_MEMORY = 1 << 3, /* in a whole processor, so decode streams past it */
    OA_VK_IMPRECISE_BF16 = 1 << 4,       /* so bf16 does without matrices */
    OA_VK_COPIES_ACCUMULATORS = 1 << 5   /* that a loop carries, so products start from zero */
} oa_vk_quirk;

/* Multiprocessors, compute units or Xe cores, and what each one has. */
typedef struct oa_vk_processors {
    uint32_t count;
    uint32_t registers; /* of 32 bits */
    uint32_t shared_bytes;
} oa_vk_processors;

/* ---- portable ---- */

/* How much of a device to use. Settings follow from a profile and the problem. */
typedef struct oa_portable_profile {
    int32_t invocations;
    int32_t rows;
    int32_t keys;    /* that one invocation scores */
    int32_t outputs; /* of a row in one invocation, unless V is too wide for that */
    int32_t slice_dim;
    int32_t slice_values; /* elements of V in shared memory at a time */
    int32_t unroll;
} oa_portable_profile;

typedef struct oa_portable_backward_profile {
    int32_t invocations;
    int32_t lines;     /* own ones of an invocation */
    int32_t dq_walked; /* lines that it scores them against */
    int32_t dkv_walked;
    int32_t slice_dim;
    int32_t unroll;
} oa_portable_backward_profile;

/* Each points into a list of ever smaller profiles, which ends with no invocations. A plan takes
 * the first whose tiles fit. */
typedef struct oa_portable_tiles {
    const oa_portable_profile *usual;
    const oa_portable_profile *wide; /* for f32, which keeps residues, and for V beyond 256 */
    const oa_portable_backward_profile *backward;
} oa_portable_tiles;

/* ---- matrix ---- */

typedef enum oa_matrix_switch {
    OA_MATRIX_PREFETCHES = 1 << 0,
    OA_MATRIX_IS_LAZY = 1 << 1,
    OA_MATRIX_TRANSPOSES_V = 1 << 2
} oa_matrix_switch;

typedef struct oa_matrix_tuning {
    int32_t max_dim; /* of K and V */
    int32_t tile_q;
    int32_t tile_kv;
    int32_t subgroup_rows; /* 0 for one tile of scores */
    int32_t key_splits;
    int32_t v_splits;
    int32_t shared_q;
    uint32_t switches;
} oa_matrix_tuning;

typedef struct oa_backward_tiling {
    int32_t own_tile;
    int32_t walked_tile;
    int32_t subgroup_lines; /* 0 for one tile of scores */
    int32_t splits;
    int32_t step;
    int32_t shared_operands;
    int32_t buffers;
    int32_t prefetch;
} oa_backward_tiling;

typedef struct oa_backward_tuning {
    int32_t max_dim;
    oa_backward_tiling dq;
    oa_backward_tiling dkv;
} oa_backward_tuning;

/* Lists by head size, up to OA_MAX_HEAD_DIM. In decode and streaming, tile_q is the most, and the
 * splits are for one subgroup's rows. */
typedef struct oa_matrix_tiles {
    const oa_matrix_tuning *prefill;
    const oa_matrix_tuning *decode;
    const oa_matrix_tuning *streamed;
    const oa_backward_tuning *backward;
} oa_matrix_tiles;

/* ---- The table ---- */

typedef struct oa_vk_architecture {
    const char *name;
    bool (*matches)(const oa_vk_identity *identity);
    uint32_t portable_lanes;     /* the subgroup size to require; 0 leaves it to the compiler */
    uint32_t matrix_lanes;       /* likewise; 0 for a lane to each column of a product */
    uint32_t quirks;             /* oa_vk_quirk */
    oa_vk_processors processors; /* but for what the driver reports; a count of 0 is guessed */
    oa_portable_tiles portable;
    const oa_matrix_tiles *matrix; /* NULL without matrix units, whatever the driver lists */
} oa_vk_architecture;

/* Never NULL: the last row matches everything. */
const oa_vk_architecture *oa_vk_architecture_of(const oa_vk_identity *identity);

#endif
