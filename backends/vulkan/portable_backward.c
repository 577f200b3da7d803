#include "backward.h"
#include "device.h"
#include "portable.h"

enum {
    COLUMNS = OA_FIRST_OWN_SETTING, /* invocations that share an own line */
    SLICE_DIM,                      /* elements of each line in shared memory at a time */
    UNROLL,                         /* terms of a weighted sum in one turn of its loop */
    COMPACT,                        /* loops along the head stay rolled */
    LINES                           /* own lines of an invocation */
};

static const char *const setting_names[] = {"columns", "slice_dim", "unroll",
                                            "compact", "lines",     NULL};

enum {
    MOST_LANE_WALKED = 8, /* so that one word tells which of an invocation's scores are visible */
    FEWEST_COLUMNS = 8,
    MOST_COLUMNS = 32,
    MAX_TILE = 256
};

static int32_t smaller(int32_t a, int32_t b) { return a < b ? a : b; }

static int32_t larger(int32_t a, int32_t b) { return a > b ? a : b; }

static int32_t invocations(const oa_structure *structure, const int32_t *value) {
    return value[oa_vk_own_tile(structure)] / value[LINES] * value[COLUMNS];
}

static int32_t shared_bytes(const oa_structure *structure, const int32_t *value) {
    const int32_t own = value[oa_vk_own_tile(structure)];
    const int32_t walked = value[oa_vk_walked_tile(structure)];
    const int32_t slices = value[SLICE_DIM] / 4 * (own + 1 + walked + 1);
    const int32_t weights = own / value[LINES] * (walked + 1);
    return 16 * larger(slices, weights);
}

/* Enough for each to sum one octet of a line. */
static int32_t default_columns(const oa_structure *structure, int32_t most) {
    const bool sums_v = structure->backward == OA_KEY_GRADIENTS;
    const int32_t dim = larger(structure->qk_dim, sums_v ? structure->v_dim : 0);
    int32_t columns = FEWEST_COLUMNS;
    while (columns * 8 < dim && columns < smaller(most, MOST_COLUMNS)) {
        columns *= 2;
    }
    return columns;
}

static oa_status settle(const oa_portable_backward_profile *from, bool is_compact,
                        const oa_structure *structure, oa_settings *settings, oa_error *reason) {
    const int32_t *value = settings->value;
    const int own = oa_vk_own_tile(structure);
    const int walked = oa_vk_walked_tile(structure);
    const int32_t most_own = oa_vk_largest_tile(structure, own, MAX_TILE);
    const int32_t most_walked = oa_vk_largest_tile(structure, walked, MAX_TILE);
    oa_setting_default(
        settings, COLUMNS,
        default_columns(structure, value[walked] != OA_UNSET ? value[walked] : most_walked));
    OA_TRY(oa_vk_check_setting(setting_names, settings, COLUMNS, FEWEST_COLUMNS,
                               smaller(MOST_COLUMNS, most_walked), reason));
    const int32_t columns = value[COLUMNS];
    oa_setting_default(settings, LINES, from->lines);
    OA_TRY(oa_vk_check_setting(setting_names, settings, LINES, 2, 4, reason));
    oa_setting_default(settings, own,
                       smaller(from->invocations / columns * value[LINES], most_own));
    const int32_t lane_walked = own == OA_TILE_Q ? from->dq_walked : from->dkv_walked;
    oa_setting_default(settings, walked, smaller(lane_walked * columns, most_walked));
    oa_setting_default(settings, SLICE_DIM, from->slice_dim);
    oa_setting_default(settings, UNROLL, from->unroll);
    oa_setting_default(settings, COMPACT, is_compact);
    OA_TRY(oa_vk_check_setting(setting_names, settings, own, value[LINES], most_own, reason));
    OA_TRY(oa_vk_check_setting(setting_names, settings, walked, columns,
                               smaller(MOST_LANE_WALKED * columns, most_walked), reason));
    OA_TRY(oa_vk_check_setting(setting_names, settings, SLICE_DIM, 8, 64, reason));
    OA_TRY(oa_vk_check_setting(setting_names, settings, UNROLL, 1, 8, reason));
    return oa_vk_check_setting(setting_names, settings, COMPACT, 0, 1, reason);
}

static oa_status check_fit(const oa_device *device, const oa_structure *structure,
                           const int32_t *value, oa_error *reason) {
    const uint32_t most = oa_vk_capabilities_of(device)->max_invocations;
    if ((uint32_t)invocations(structure, value) > most) {
        return OA_UNSUPPORTED(reason, "the tiles and columns make %d invocations; the limit is %u",
                              invocations(structure, value), most);
    }
    if ((uint32_t)shared_bytes(structure, value) > device->shared_bytes) {
        return OA_UNSUPPORTED(reason, "the tiles need %d bytes of shared memory; the limit is %u",
                              shared_bytes(structure, value), device->shared_bytes);
    }
    return OA_OK;
}

static oa_status configure(const oa_device *device, const oa_problem *problem,
                           oa_settings *settings, oa_error *reason) {
    const oa_vk_capabilities *capabilities = oa_vk_capabilities_of(device);
    const bool is_compact = oa_vk_has_quirk(capabilities, OA_VK_COMPILES_SLOWLY);
    const oa_settings given = *settings;
    oa_status status = OA_ERROR_UNSUPPORTED;
    for (const oa_portable_backward_profile *profile =
             capabilities->architecture->portable.backward;
         profile->invocations != 0 && status != OA_OK; profile++) {
        *settings = given;
        OA_TRY(settle(profile, is_compact, &problem->structure, settings, reason));
        status = check_fit(device, &problem->structure, settings->value,
                           profile[1].invocations == 0 ? reason : NULL);
    }
    return status;
}

static oa_status compile(oa_device *device, oa_program *program, oa_error *error) {
    const int32_t workgroup_size = invocations(&program->structure, program->settings.value);
    return oa_vk_portable_compile(device, "portable_backward", workgroup_size, program, error);
}

const oa_kernel oa_vk_portable_backward_kernel = {
    .name = "portable",
    .tuned_settings =
        "tile_q=16|32|64|128,tile_kv=16|32|64|128,columns=8|16|32,"
        "slice_dim=16|32,lines=2|4",
    .own_settings = setting_names,
    .configure = configure,
    .compile = compile,
};
