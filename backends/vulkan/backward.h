/* The backward kernels. Each computes dQ, or dK and dV, as its program's structure says. It owns a
 * tile of lines, which are rows for dQ and otherwise keys, and walks tiles of the other kind. */
#ifndef OA_VULKAN_BACKWARD_H
#define OA_VULKAN_BACKWARD_H

#include "backend.h"

extern const oa_kernel oa_vk_matrix_backward_kernel;
extern const oa_kernel oa_vk_portable_backward_kernel;

/* These two are OA_TILE_Q and OA_TILE_KV, in either order. */
static inline int oa_vk_own_tile(const oa_structure *structure) {
    return structure->backward == OA_KEY_GRADIENTS ? OA_TILE_KV : OA_TILE_Q;
}

static inline int oa_vk_walked_tile(const oa_structure *structure) {
    return structure->backward == OA_KEY_GRADIENTS ? OA_TILE_Q : OA_TILE_KV;
}

/* The largest value of OA_TILE_Q or OA_TILE_KV, up to `most`, that divides the mask's blocks. */
int32_t oa_vk_largest_tile(const oa_structure *structure, int tile, int32_t most);

/* OA_ERROR_UNSUPPORTED, naming the setting, unless it is in the range and has at most one bit. */
oa_status oa_vk_check_setting(const char *const *own_settings, const oa_settings *settings,
                              int index, int32_t least, int32_t most, oa_error *reason);

#endif
