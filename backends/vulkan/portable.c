#include "portable.h"

#include "occupancy.h"
#include "pipeline.h"

enum {
    ROWS = OA_FIRST_OWN_SETTING, /* that one invocation holds */
    COLUMNS,                     /* invocations that share a row */
    SLICE_DIM,                   /* elements of Q and K in shared memory at a time */
    SLICE_KEYS,                  /* keys of V in shared memory at a time */
    UNROLL,                      /* terms of a product in one turn of an inner loop */
    SETTING_END
};

static const char *const setting_names[] = {"rows",       "columns", "slice_dim",
                                            "slice_keys", "unroll",  NULL};

enum {
    MAX_COLUMNS = 32,
    MAX_ACCUMULATORS = 512,
    DECODE_INVOCATIONS = 128,
    DECODE_KEYS = 32,
    DECODE_SLICE_VALUES = 1024
};

static int32_t smaller(int32_t a, int32_t b) { return a < b ? a : b; }

static int32_t larger(int32_t a, int32_t b) { return a > b ? a : b; }

static int32_t divide_up(int32_t count, int32_t divisor) { return (count + divisor - 1) / divisor; }

/* The first power of two from `least` that holds `count`, but no more than `most`. */
static int32_t power_of_two_for(int64_t count, int32_t least, int32_t most) {
    int32_t power = least;
    while (power < count && power < most) {
        power *= 2;
    }
    return power;
}

static int32_t value_quads(const oa_structure *structure) {
    return 2 * divide_up(structure->v_dim, 8);
}

static int32_t invocations(const int32_t *value) {
    return value[OA_TILE_Q] / value[ROWS] * value[COLUMNS];
}

static int64_t shared_bytes(const oa_structure *structure, const int32_t *value) {
    const int32_t tile_q = value[OA_TILE_Q];
    const int32_t tile_kv = value[OA_TILE_KV];
    const int32_t operands = value[SLICE_DIM] / 4 * (tile_q + 1 + tile_kv + 1);
    const int32_t weights = tile_q / 4 * (tile_kv + 4);
    const int32_t statistics = value[COLUMNS] * tile_q / 4;
    const int32_t values = value[SLICE_KEYS] * value_quads(structure);
    return 16 * ((int64_t)larger(operands, weights) + larger(statistics, values)) +
           oa_vk_row_table_bytes(structure, tile_kv);
}

static int32_t default_columns(const oa_portable_profile *from, const oa_structure *structure) {
    return power_of_two_for(divide_up(4 * value_quads(structure), from->outputs), 8, MAX_COLUMNS);
}

static int32_t default_tile_q(const oa_portable_profile *from, const oa_problem *problem,
                              int32_t limit, const int32_t *value) {
    const int32_t least = 2 * value[ROWS];
    const int32_t groups = smaller(from->invocations, limit) / value[COLUMNS];
    int32_t tile = power_of_two_for(groups / 2 + 1, 2, groups) * value[ROWS];
    if (problem->typical_q_len != 0) {
        /* Half of the invocations stay, since they also do the loading. */
        tile = power_of_two_for(problem->typical_q_len, larger(least, tile / 2), tile);
    }
    const int32_t block = problem->structure.mask_block_q;
    return block != 0 ? smaller(tile, block) : tile;
}

/* The smallest tile that holds the rows. Every invocation helps to load K and V, so few rows get
 * more columns. Tiles of keys are small, so that several workgroups share a processor. */
static void fill_decode_defaults(const oa_portable_profile *from, const oa_problem *problem,
                                 int32_t limit, oa_settings *settings) {
    const int32_t *value = settings->value;
    const int32_t wanted = smaller(smaller(from->invocations, limit), DECODE_INVOCATIONS);
    const int32_t block = problem->structure.mask_block_q;
    const int32_t fewest_columns = default_columns(from, &problem->structure);
    oa_setting_default(settings, ROWS, 4);
    const int32_t least = 2 * value[ROWS];
    const int32_t most = power_of_two_for(wanted / fewest_columns / 2 + 1, 2, wanted) * value[ROWS];
    const int32_t tile_q = power_of_two_for(oa_problem_decode_rows(problem), least, most);
    oa_setting_default(settings, OA_TILE_Q, block != 0 ? smaller(tile_q, block) : tile_q);
    oa_setting_default(settings, COLUMNS,
                       power_of_two_for(wanted * value[ROWS] / value[OA_TILE_Q], 8, MAX_COLUMNS));
    const int32_t keys = smaller(from->keys * value[COLUMNS], DECODE_KEYS);
    const int32_t block_kv = problem->structure.mask_block_kv;
    oa_setting_default(settings, OA_TILE_KV, block_kv != 0 ? smaller(keys, block_kv) : keys);
}

static void fill_defaults(const oa_portable_profile *from, const oa_problem *problem,
                          int32_t max_invocations, oa_settings *settings) {
    const oa_structure *structure = &problem->structure;
    const int32_t *value = settings->value;
    const int32_t quads = value_quads(structure);
    if (structure->decode) {
        fill_decode_defaults(from, problem, max_invocations, settings);
    }
    oa_setting_default(settings, ROWS, from->rows);
    oa_setting_default(settings, COLUMNS, default_columns(from, structure));
    oa_setting_default(settings, OA_TILE_Q, default_tile_q(from, problem, max_invocations, value));
    const int32_t keys = from->keys * value[COLUMNS];
    const int32_t block = structure->mask_block_kv;
    oa_setting_default(settings, OA_TILE_KV, block != 0 ? smaller(keys, block) : keys);
    oa_setting_default(settings, SLICE_DIM,
                       power_of_two_for(structure->qk_dim, 8, from->slice_dim));
    const int32_t slice_values =
        structure->decode ? smaller(from->slice_values, DECODE_SLICE_VALUES) : from->slice_values;
    const int32_t slice_keys = slice_values / power_of_two_for(quads, 2, 128) / 4;
    oa_setting_default(settings, SLICE_KEYS, smaller(larger(slice_keys, 1), value[OA_TILE_KV]));
    oa_setting_default(settings, UNROLL, from->unroll);
}

static oa_status check_ranges(const oa_settings *settings, oa_error *reason) {
    static const struct {
        const char *name;
        int32_t least;
        int32_t most;
    } ranges[SETTING_END] = {
        [OA_TILE_Q] = {"tile_q", 8, 1024},
        [OA_TILE_KV] = {"tile_kv", 8, 1024},
        [ROWS] = {"rows", 4, 8},
        [COLUMNS] = {"columns", 8, MAX_COLUMNS},
        [SLICE_DIM] = {"slice_dim", 8, 128},
        [SLICE_KEYS] = {"slice_keys", 1, 128},
        [UNROLL] = {"unroll", 1, 32},
    };
    for (int i = 0; i < SETTING_END; i++) {
        const int32_t value = settings->value[i];
        if (value != OA_UNSET &&
            value != power_of_two_for(value, ranges[i].least, ranges[i].most)) {
            return OA_UNSUPPORTED(reason, "%s is %d, not a power of two from %d to %d",
                                  ranges[i].name, value, ranges[i].least, ranges[i].most);
        }
    }
    return OA_OK;
}

static oa_status check_at_most(const char *name, int64_t value, const char *limit_name,
                               int64_t limit, oa_error *reason) {
    if (value > limit) {
        return OA_UNSUPPORTED(reason, "%s is %lld, more than %s (%lld)", name, (long long)value,
                              limit_name, (long long)limit);
    }
    return OA_OK;
}

static oa_status check_fit(const oa_device *device, const oa_structure *structure,
                           const int32_t *value, oa_error *reason) {
    const int32_t outputs = 4 * divide_up(value_quads(structure), value[COLUMNS]);
    const int32_t scores = divide_up(value[OA_TILE_KV], value[COLUMNS]);
    if (structure->mask_block_q != 0) {
        OA_TRY(check_at_most("tile_q", value[OA_TILE_Q], "mask_block_q", structure->mask_block_q,
                             reason));
        OA_TRY(check_at_most("tile_kv", value[OA_TILE_KV], "mask_block_kv",
                             structure->mask_block_kv, reason));
    }
    OA_TRY(check_at_most("rows", value[ROWS], "tile_q / 2", value[OA_TILE_Q] / 2, reason));
    OA_TRY(check_at_most("slice_keys", value[SLICE_KEYS], "tile_kv", value[OA_TILE_KV], reason));
    OA_TRY(check_at_most("the number of accumulators", (int64_t)value[ROWS] * (outputs + scores),
                         "an invocation may hold", MAX_ACCUMULATORS, reason));
    OA_TRY(check_at_most("tile_q / rows * columns", invocations(value), "a workgroup's invocations",
                         oa_vk_capabilities_of(device)->max_invocations, reason));
    return check_at_most("the size of the tiles", shared_bytes(structure, value),
                         "the bytes of shared memory", device->shared_bytes, reason);
}

static oa_status configure(const oa_device *device, const oa_problem *problem,
                           oa_settings *settings, oa_error *reason) {
    const oa_vk_capabilities *capabilities = oa_vk_capabilities_of(device);
    const int32_t max_invocations =
        capabilities->max_invocations < 1024 ? (int32_t)capabilities->max_invocations : 1024;
    const oa_settings given = *settings;
    OA_TRY(check_ranges(&given, reason));
    const oa_portable_tiles *tiles = &capabilities->architecture->portable;
    const bool is_wide =
        problem->structure.compute_dtype == OA_F32 || problem->structure.v_dim > 256;
    oa_status status = OA_ERROR_UNSUPPORTED;
    for (const oa_portable_profile *profile = is_wide ? tiles->wide : tiles->usual;
         profile->invocations != 0 && status != OA_OK; profile++) {
        *settings = given;
        fill_defaults(profile, problem, max_invocations, settings);
        status = check_fit(device, &problem->structure, settings->value,
                           profile[1].invocations == 0 ? reason : NULL);
    }
    return status;
}

static oa_vk_footprint footprint(const oa_structure *structure, const int32_t *value) {
    const int32_t threads = invocations(value);
    const int32_t outputs = 4 * divide_up(value_quads(structure), value[COLUMNS]);
    const int32_t totals = structure->compute_dtype == OA_F32 ? 3 : 2;
    const int32_t scores = divide_up(value[OA_TILE_KV], value[COLUMNS]);
    const int32_t octets =
        divide_up((value[OA_TILE_Q] + value[OA_TILE_KV]) * value[SLICE_DIM] / 8, threads) +
        divide_up(value[SLICE_KEYS] * value_quads(structure) / 2, threads);
    return (oa_vk_footprint){
        .invocations = (uint32_t)threads,
        .array_registers = (uint32_t)(value[ROWS] * (totals * outputs + scores)) +
                           (uint32_t)octets * oa_vk_octet_registers(structure),
        .shared_bytes = (uint32_t)shared_bytes(structure, value),
    };
}

/* The shaders are right at any size, so one that does not suit the workgroup is not required. */
static uint32_t lanes_for(const oa_vk_capabilities *capabilities, uint32_t workgroup_size) {
    const uint32_t tuned = capabilities->architecture->portable_lanes;
    if (tuned == 0 || !capabilities->subgroup_size_control) {
        return 0;
    }
    const uint32_t lanes = oa_vk_nearest_lanes(capabilities, tuned);
    return workgroup_size >= lanes && workgroup_size / lanes <= capabilities->max_subgroups ? lanes
                                                                                            : 0;
}

oa_status oa_vk_portable_compile(oa_device *device, const char *shader, int32_t workgroup_size,
                                 oa_program *program, oa_error *error) {
    const oa_vk_pipeline_desc desc = {
        .shader = shader,
        .program = program,
        .derived = &workgroup_size,
        .derived_count = 1,
        .subgroup_size = lanes_for(oa_vk_capabilities_of(device), (uint32_t)workgroup_size)};
    oa_vk_pipeline *pipeline = NULL;
    OA_TRY(oa_vk_pipeline_create(device, &desc, &pipeline, error));
    program->native = pipeline;
    return OA_OK;
}

static oa_status compile(oa_device *device, oa_program *program, oa_error *error) {
    OA_TRY(oa_vk_portable_compile(device, "portable", invocations(program->settings.value), program,
                                  error));
    program->busy_groups = oa_vk_busy_groups(
        oa_vk_capabilities_of(device), footprint(&program->structure, program->settings.value));
    return OA_OK;
}

const oa_kernel oa_vk_portable_kernel = {
    .name = "portable",
    .tuned_settings =
        "tile_q=8|16|32|64|128,tile_kv=32|64|128,rows=4|8,"
        "columns=8|16|32,slice_dim=16|32|64,unroll=1|2|4|8",
    .own_settings = setting_names,
    .decodes = true,
    .configure = configure,
    .compile = compile,
};
