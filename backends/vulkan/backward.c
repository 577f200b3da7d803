#include "backward.h"

#include "error.h"

int32_t oa_vk_largest_tile(const oa_structure *structure, int tile, int32_t most) {
    const int32_t block = tile == OA_TILE_Q ? structure->mask_block_q : structure->mask_block_kv;
    return block != 0 && block < most ? block : most;
}

oa_status oa_vk_check_setting(const char *const *own_settings, const oa_settings *settings,
                              int index, int32_t least, int32_t most, oa_error *reason) {
    static const char *const tile_names[] = {"tile_q", "tile_kv"};
    const char *name = index < OA_FIRST_OWN_SETTING ? tile_names[index]
                                                    : own_settings[index - OA_FIRST_OWN_SETTING];
    const int32_t value = settings->value[index];
    if (value < least || value > most || (value & (value - 1)) != 0) {
        return OA_UNSUPPORTED(reason, "%s is %d; here it must be %s from %d to %d", name, value,
                              least == 0 ? "a number" : "a power of two", least, most);
    }
    return OA_OK;
}
