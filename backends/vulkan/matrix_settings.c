#include "matrix_settings.h"

#include "error.h"
#include "matrix_tuning.h"

const char *const oa_matrix_setting_names[] = {
    "matrix_m",      "matrix_n", "matrix_k",         "shared_route", "transposed",
    "subgroup_rows", "v_splits", "shared_q",         "prefetch",     "lazy",
    "compact",       "v_by_dim", "native_narrowing", "key_splits",   NULL};

enum {
    VECTOR_BYTES = 16,
    DIM_STEP = OA_MATRIX_DIM_STEP,
    STREAMED_DIM_STEP = 8 * OA_MATRIX_MAX_SIDE_LANES,
    MAX_TILE = 256,
    MAX_SUBGROUP_ROWS = 32,
    MAX_V_SPLITS = 16,
    STAGED_ROW_TABLES = 3
};

static int32_t smaller(int32_t a, int32_t b) { return a < b ? a : b; }

static int32_t larger(int32_t a, int32_t b) { return a > b ? a : b; }

static int32_t round_up(int32_t value, int32_t step) { return (value + step - 1) / step * step; }

static bool streams(const oa_settings *settings) {
    return settings->value[OA_MATRIX_PREFETCH] == OA_MATRIX_STREAMED;
}

oa_matrix_method oa_matrix_method_of(const oa_settings *settings) {
    const int32_t *value = settings->value;
    return (oa_matrix_method){
        .shape = {(uint32_t)value[OA_MATRIX_M], (uint32_t)value[OA_MATRIX_N],
                  (uint32_t)value[OA_MATRIX_K]},
        .shared_route = value[OA_MATRIX_SHARED_ROUTE] != 0,
        .orientation = value[OA_MATRIX_ORIENTATION] != 0 ? OA_MATRIX_TRANSPOSED : OA_MATRIX_DIRECT,
    };
}

/* A lane for each column is the hardware's own width, at which weights need the fewest shuffles. */
uint32_t oa_matrix_lanes(const oa_vk_capabilities *capabilities, oa_matrix_shape shape) {
    if (!capabilities->subgroup_size_control) {
        return capabilities->subgroup_size;
    }
    const uint32_t tuned = capabilities->architecture->matrix_lanes;
    return oa_vk_nearest_lanes(capabilities, tuned != 0 ? tuned : shape.n);
}

static bool is_usable(const oa_vk_capabilities *capabilities, oa_matrix_shape shape) {
    return oa_matrix_shape_suits(shape, oa_matrix_lanes(capabilities, shape));
}

oa_status oa_matrix_best_shape(const oa_vk_capabilities *capabilities, oa_dtype compute_dtype,
                               oa_matrix_shape *shape, oa_error *reason) {
    if (compute_dtype != OA_F16 && compute_dtype != OA_BF16) {
        return OA_UNSUPPORTED(reason, "compute_dtype is %s; matrix units take f16 or bf16",
                              oa_dtype_name(compute_dtype));
    }
    if (compute_dtype == OA_BF16 && !capabilities->int16) {
        return OA_UNSUPPORTED(reason, "compute_dtype is bf16, which needs shaderInt16");
    }
    if (compute_dtype == OA_BF16 && oa_vk_has_quirk(capabilities, OA_VK_IMPRECISE_BF16)) {
        return OA_UNSUPPORTED(reason, "compute_dtype is bf16, in which %s's matrices are imprecise",
                              capabilities->architecture->name);
    }
    *shape = (oa_matrix_shape){0};
    for (uint32_t i = 0; i < capabilities->matrix_shape_count; i++) {
        const oa_vk_matrix_shape *listed = &capabilities->matrix_shapes[i];
        const oa_matrix_shape candidate = {listed->m, listed->n, listed->k};
        if (listed->dtype == compute_dtype && is_usable(capabilities, candidate) &&
            candidate.m * candidate.n * candidate.k > shape->m * shape->n * shape->k) {
            *shape = candidate;
        }
    }
    if (shape->m == 0) {
        return OA_UNSUPPORTED(
            reason, "compute_dtype is %s, and the device lists no such matrices with sides 8 or 16",
            oa_dtype_name(compute_dtype));
    }
    return OA_OK;
}

static bool is_offered(const oa_vk_capabilities *capabilities, oa_dtype dtype,
                       oa_matrix_shape shape) {
    for (uint32_t i = 0; i < capabilities->matrix_shape_count; i++) {
        const oa_vk_matrix_shape *listed = &capabilities->matrix_shapes[i];
        if (listed->dtype == dtype && listed->m == shape.m && listed->n == shape.n &&
            listed->k == shape.k) {
            return true;
        }
    }
    for (uint32_t i = 0; i < capabilities->flexible_shape_count; i++) {
        const oa_vk_matrix_shape *unit = &capabilities->flexible_shapes[i];
        if (unit->dtype == dtype && shape.m % unit->m == 0 && shape.n % unit->n == 0 &&
            shape.k % unit->k == 0) {
            return true;
        }
    }
    return false;
}

/* The dimensions of Q to stage at once, so that they take no more room than K and V do. */
static int32_t chunk_that_fits(int32_t dim, int32_t rows, int32_t vectors) {
    int32_t chunk = dim;
    while (chunk > DIM_STEP && rows * (chunk / 8 + 1) > vectors) {
        chunk = round_up(chunk / 2, DIM_STEP);
    }
    return chunk;
}

static int32_t query_vectors(const oa_settings *settings, int32_t dims) {
    return dims != 0 ? settings->value[OA_TILE_Q] * (dims / 8 + 1) : 0;
}

/* Rows are padded by one vector, which spreads a column over the banks. Memory that is needed only
 * before or after the walk over keys lies on top of K and V. */
oa_matrix_geometry oa_matrix_geometry_of(const oa_vk_capabilities *capabilities,
                                         const oa_structure *structure,
                                         const oa_settings *settings) {
    const int32_t *value = settings->value;
    const oa_matrix_method method = oa_matrix_method_of(settings);
    const bool v_by_dim = value[OA_MATRIX_V_BY_DIM] != 0;
    const int32_t shared_q = value[OA_MATRIX_SHARED_Q];
    const int32_t key_splits = value[OA_MATRIX_KEY_SPLITS];
    const int32_t subgroups =
        value[OA_TILE_Q] / value[OA_MATRIX_SUBGROUP_ROWS] * key_splits * value[OA_MATRIX_V_SPLITS];
    const int32_t dim_step = streams(settings) ? STREAMED_DIM_STEP : DIM_STEP;
    oa_matrix_geometry to = {
        .lanes = (int32_t)oa_matrix_lanes(capabilities, method.shape),
        .qk_padded = round_up(structure->qk_dim, dim_step),
        .v_padded = round_up(structure->v_dim, dim_step * value[OA_MATRIX_V_SPLITS]),
        .scratch_pitch = (int32_t)oa_matrix_keys(method.shape, method.orientation) / 4 + 1,
    };
    to.threads = subgroups * to.lanes;
    to.key_pitch = to.qk_padded / 8 + 1;
    to.value_pitch = (v_by_dim ? value[OA_TILE_KV] : to.v_padded) / 8 + 1;
    to.value_start = value[OA_TILE_KV] * to.key_pitch;

    const int32_t value_rows = v_by_dim ? to.v_padded : value[OA_TILE_KV];
    const int32_t value_end = streams(settings) ? 0 : to.value_start + value_rows * to.value_pitch;
    to.shared_dims =
        shared_q == OA_MATRIX_ALL_OF_Q ? to.qk_padded : smaller(shared_q, to.qk_padded);
    const int32_t passing_dims = to.qk_padded - to.shared_dims;
    to.query_chunk = streams(settings) ? passing_dims
                                       : chunk_that_fits(passing_dims, value[OA_TILE_Q], value_end);
    const int32_t chunk_end = query_vectors(settings, to.query_chunk);
    to.query_chunk = larger(to.query_chunk, DIM_STEP); /* the shader divides by it */
    to.query_start = larger(value_end, chunk_end);
    const int32_t query_end = to.query_start + query_vectors(settings, to.shared_dims);
    if (method.shared_route) {
        to.scratch_start = to.shared_dims != 0 ? query_end : value_end;
    }
    const int32_t queries = (int32_t)oa_matrix_queries(method.shape, method.orientation);
    const int32_t scratch_end = to.scratch_start + subgroups * queries * to.scratch_pitch;
    const int32_t join_end = key_splits > 1 || streams(settings)
                                 ? (key_splits + 1) / 2 * value[OA_TILE_Q] * (to.v_padded / 4 + 1)
                                 : 0;
    to.shared_vectors = larger(query_end, larger(scratch_end, join_end));
    return to;
}

oa_vk_footprint oa_matrix_footprint(const oa_vk_capabilities *capabilities,
                                    const oa_structure *structure, const oa_settings *settings) {
    const int32_t *value = settings->value;
    const oa_matrix_geometry geometry = oa_matrix_geometry_of(capabilities, structure, settings);
    const int32_t own_keys = value[OA_TILE_KV] / value[OA_MATRIX_KEY_SPLITS];
    const int32_t own_dims = geometry.v_padded / value[OA_MATRIX_V_SPLITS];
    const int32_t row_words = (geometry.qk_padded - geometry.shared_dims) / 2 + own_keys + own_dims;
    const int32_t subgroups = geometry.threads / geometry.lanes;
    const int32_t elements_in_flight =
        streams(settings) ? subgroups * own_keys * (geometry.qk_padded + own_dims)
                          : value[OA_TILE_KV] * larger(geometry.qk_padded, geometry.v_padded);
    const int32_t octets = round_up(elements_in_flight / 8, geometry.threads) / geometry.threads;
    const int32_t table_keys =
        streams(settings) ? subgroups * own_keys : STAGED_ROW_TABLES * value[OA_TILE_KV];
    return (oa_vk_footprint){
        .invocations = (uint32_t)geometry.threads,
        .array_registers = (uint32_t)(value[OA_MATRIX_SUBGROUP_ROWS] * row_words / geometry.lanes) +
                           (uint32_t)octets * oa_vk_octet_registers(structure),
        .shared_bytes = (uint32_t)geometry.shared_vectors * VECTOR_BYTES +
                        oa_vk_row_table_bytes(structure, table_keys),
    };
}

static oa_status check_setting(const oa_settings *settings, int index, int32_t least, int32_t most,
                               oa_error *reason) {
    static const char *const tile_names[] = {"tile_q", "tile_kv"};
    const char *name = index < OA_FIRST_OWN_SETTING
                           ? tile_names[index]
                           : oa_matrix_setting_names[index - OA_FIRST_OWN_SETTING];
    const int32_t value = settings->value[index];
    if (least == 0 && value > most) {
        return OA_UNSUPPORTED(reason, "%s is %d; it must be %s", name, value,
                              most == 1 ? "0 or 1" : "0, 1 or 2");
    }
    if (value < least || value > most || (value & (value - 1)) != 0) {
        return OA_UNSUPPORTED(reason, "%s is %d; here it must be a power of two from %d to %d",
                              name, value, least, most);
    }
    return OA_OK;
}

oa_status oa_matrix_settle_method(const oa_vk_capabilities *capabilities, oa_dtype dtype,
                                  oa_matrix_method method, oa_settings *settings,
                                  oa_error *reason) {
    oa_setting_default(settings, OA_MATRIX_M, (int32_t)method.shape.m);
    oa_setting_default(settings, OA_MATRIX_N, (int32_t)method.shape.n);
    oa_setting_default(settings, OA_MATRIX_K, (int32_t)method.shape.k);
    oa_setting_default(settings, OA_MATRIX_SHARED_ROUTE, method.shared_route);
    oa_setting_default(settings, OA_MATRIX_ORIENTATION, (int32_t)method.orientation);
    OA_TRY(check_setting(settings, OA_MATRIX_SHARED_ROUTE, 0, 1, reason));
    OA_TRY(check_setting(settings, OA_MATRIX_ORIENTATION, 0, 1, reason));
    const oa_matrix_shape shape = oa_matrix_method_of(settings).shape;
    if (!is_offered(capabilities, dtype, shape)) {
        return OA_UNSUPPORTED(reason, "the device has no %s matrices of %ux%ux%u",
                              oa_dtype_name(dtype), shape.m, shape.n, shape.k);
    }
    if (!is_usable(capabilities, shape)) {
        return OA_UNSUPPORTED(reason,
                              "the matrices are %ux%ux%u; sides must be 8 or 16, with matrix_k the "
                              "largest, and a lane must hold 2 to %d elements of a product",
                              shape.m, shape.n, shape.k, OA_MATRIX_MAX_ELEMENTS);
    }
    if (settings->value[OA_MATRIX_SHARED_ROUTE] == 0 && !capabilities->subgroup_size_control) {
        return OA_UNSUPPORTED(reason, "shared_route is 0, which needs control of subgroup size");
    }
    return OA_OK;
}

static int32_t largest_tile(int32_t mask_block) {
    return mask_block != 0 ? smaller(mask_block, MAX_TILE) : MAX_TILE;
}

static oa_status settle_tiles(const oa_matrix_tuning *tuned, const oa_problem *problem,
                              oa_settings *settings, oa_error *reason) {
    const int32_t *value = settings->value;
    const oa_matrix_method method = oa_matrix_method_of(settings);
    const int32_t queries = (int32_t)oa_matrix_queries(method.shape, method.orientation);
    const int32_t most_rows = largest_tile(problem->structure.mask_block_q);
    const int32_t most_keys = largest_tile(problem->structure.mask_block_kv);

    oa_setting_default(settings, OA_TILE_Q,
                       smaller(larger(tuned->tile_q, value[OA_MATRIX_SUBGROUP_ROWS]), most_rows));
    oa_setting_default(settings, OA_TILE_KV,
                       larger((int32_t)method.shape.k, smaller(tuned->tile_kv, most_keys)));
    const int32_t key_steps = value[OA_TILE_KV] / (int32_t)method.shape.k;
    oa_setting_default(settings, OA_MATRIX_SUBGROUP_ROWS,
                       larger(queries, smaller(tuned->subgroup_rows, value[OA_TILE_Q] / 4)));
    oa_setting_default(settings, OA_MATRIX_V_SPLITS, tuned->v_splits);
    oa_setting_default(settings, OA_MATRIX_KEY_SPLITS, smaller(tuned->key_splits, key_steps));

    OA_TRY(check_setting(settings, OA_TILE_Q, queries, most_rows, reason));
    OA_TRY(check_setting(settings, OA_TILE_KV, (int32_t)method.shape.k, most_keys, reason));
    OA_TRY(check_setting(settings, OA_MATRIX_SUBGROUP_ROWS, queries,
                         smaller(value[OA_TILE_Q], MAX_SUBGROUP_ROWS), reason));
    OA_TRY(check_setting(settings, OA_MATRIX_KEY_SPLITS, 1, key_steps, reason));
    return check_setting(settings, OA_MATRIX_V_SPLITS, 1, MAX_V_SPLITS, reason);
}

static int32_t default_laziness(const oa_vk_capabilities *capabilities,
                                const oa_matrix_tuning *tuned, oa_matrix_method method) {
    if (oa_vk_has_quirk(capabilities, OA_VK_COPIES_ACCUMULATORS) &&
        oa_matrix_can_add_apart(method)) {
        return OA_MATRIX_ADDED_APART;
    }
    return (tuned->switches & OA_MATRIX_IS_LAZY) != 0;
}

static oa_status settle_switches(const oa_vk_capabilities *capabilities,
                                 const oa_matrix_tuning *tuned, oa_settings *settings,
                                 oa_error *reason) {
    const oa_matrix_method method = oa_matrix_method_of(settings);
    const struct {
        int index;
        int32_t usual;
        int32_t most;
    } switches[] = {
        {OA_MATRIX_PREFETCH, (tuned->switches & OA_MATRIX_PREFETCHES) != 0, OA_MATRIX_STREAMED},
        {OA_MATRIX_LAZY, default_laziness(capabilities, tuned, method), OA_MATRIX_ADDED_APART},
        {OA_MATRIX_COMPACT, oa_vk_has_quirk(capabilities, OA_VK_COMPILES_SLOWLY), 1},
        {OA_MATRIX_V_BY_DIM, (tuned->switches & OA_MATRIX_TRANSPOSES_V) != 0, 1},
        {OA_MATRIX_NATIVE_NARROWING, oa_vk_has_quirk(capabilities, OA_VK_ROUNDS_TO_EVEN), 1},
    };
    for (size_t i = 0; i < sizeof switches / sizeof *switches; i++) {
        oa_setting_default(settings, switches[i].index, switches[i].usual);
        OA_TRY(check_setting(settings, switches[i].index, 0, switches[i].most, reason));
    }
    oa_setting_default(settings, OA_MATRIX_SHARED_Q, tuned->shared_q);
    const int32_t shared_q = settings->value[OA_MATRIX_SHARED_Q];
    if (shared_q != OA_MATRIX_ALL_OF_Q && shared_q % DIM_STEP != 0) {
        return OA_UNSUPPORTED(reason, "shared_q is %d; it must be 0, 1 or a multiple of %d",
                              shared_q, DIM_STEP);
    }
    if (settings->value[OA_MATRIX_LAZY] == OA_MATRIX_ADDED_APART &&
        !oa_matrix_can_add_apart(method)) {
        return OA_UNSUPPORTED(reason, "lazy is 2, which needs shared_route 0 and transposed 1");
    }
    if (streams(settings) && (method.shared_route || method.orientation != OA_MATRIX_DIRECT)) {
        return OA_UNSUPPORTED(reason,
                              "prefetch is 2, which needs shared_route and transposed to be 0");
    }
    return OA_OK;
}

static bool streams_by_default(const oa_vk_capabilities *capabilities, const oa_problem *problem,
                               oa_matrix_method usual, const oa_settings *settings) {
    const oa_matrix_method method = oa_matrix_method_of(settings);
    return usual.may_stream && oa_matrix_prefers_streaming(capabilities, &problem->structure) &&
           oa_problem_decode_rows(problem) <= OA_MATRIX_MOST_STREAMED_ROWS &&
           !method.shared_route && method.orientation == OA_MATRIX_DIRECT;
}

oa_status oa_matrix_shrink_to_fit(const oa_vk_capabilities *capabilities, uint32_t shared_bytes,
                                  const oa_structure *structure, const oa_matrix_shrinker *shrinker,
                                  const oa_settings *given, oa_settings *settings,
                                  oa_error *reason) {
    const uint32_t lanes = oa_matrix_lanes(capabilities, oa_matrix_method_of(settings).shape);
    for (;;) {
        const oa_vk_footprint group = shrinker->footprint(capabilities, structure, settings);
        const uint32_t subgroups = group.invocations / lanes;
        if (group.invocations > capabilities->max_invocations ||
            (capabilities->subgroup_size_control && subgroups > capabilities->max_subgroups)) {
            if (!shrinker->shrink_group(structure, given, settings)) {
                return OA_UNSUPPORTED(
                    reason,
                    "%s make %u subgroups of %u; the device allows %u subgroups and %u invocations",
                    shrinker->group_settings, subgroups, lanes, capabilities->max_subgroups,
                    capabilities->max_invocations);
            }
        } else if (group.shared_bytes <= shared_bytes) {
            return OA_OK;
        } else if (!shrinker->shrink_memory(capabilities, structure, given, settings)) {
            return OA_UNSUPPORTED(reason,
                                  "qk_dim %d and v_dim %d need %u bytes of shared memory with "
                                  "tile_q %d and tile_kv %d; the limit is %u",
                                  structure->qk_dim, structure->v_dim, group.shared_bytes,
                                  settings->value[OA_TILE_Q], settings->value[OA_TILE_KV],
                                  shared_bytes);
        }
    }
}

static bool shrink_group(const oa_structure *structure, const oa_settings *given,
                         oa_settings *settings) {
    (void)structure;
    return oa_setting_halve(given, OA_TILE_Q, settings->value[OA_MATRIX_SUBGROUP_ROWS], settings) ||
           oa_setting_halve(given, OA_MATRIX_V_SPLITS, 1, settings) ||
           oa_setting_halve(given, OA_MATRIX_KEY_SPLITS, 1, settings);
}

/* With a step of keys for each split. */
static bool halve_keys(const oa_settings *given, oa_settings *settings) {
    const int32_t *value = settings->value;
    const bool is_tight = value[OA_TILE_KV] == value[OA_MATRIX_K] * value[OA_MATRIX_KEY_SPLITS];
    return given->value[OA_TILE_KV] == OA_UNSET &&
           (!is_tight || oa_setting_halve(given, OA_MATRIX_KEY_SPLITS, 1, settings)) &&
           oa_setting_halve(given, OA_TILE_KV, value[OA_MATRIX_K], settings);
}

static bool shrink_memory(const oa_vk_capabilities *capabilities, const oa_structure *structure,
                          const oa_settings *given, oa_settings *settings) {
    const oa_matrix_geometry geometry = oa_matrix_geometry_of(capabilities, structure, settings);
    const int32_t *value = settings->value;
    const int32_t rows = value[OA_MATRIX_SUBGROUP_ROWS];
    if (given->value[OA_MATRIX_SHARED_Q] == OA_UNSET && value[OA_MATRIX_SHARED_Q] >= DIM_STEP) {
        settings->value[OA_MATRIX_SHARED_Q] -= DIM_STEP;
        return true;
    }
    const bool queries_take_most =
        !streams(settings) && query_vectors(settings, geometry.shared_dims) > geometry.query_start;
    return (queries_take_most && oa_setting_halve(given, OA_TILE_Q, rows, settings)) ||
           halve_keys(given, settings) || oa_setting_halve(given, OA_TILE_Q, rows, settings) ||
           oa_setting_halve(given, OA_MATRIX_V_BY_DIM, 0, settings) ||
           oa_setting_halve(given, OA_MATRIX_SHARED_Q, 0, settings) ||
           oa_setting_halve(given, OA_MATRIX_V_SPLITS, 1, settings);
}

oa_status oa_matrix_configure(const oa_vk_capabilities *capabilities, uint32_t shared_bytes,
                              const oa_problem *problem, oa_matrix_method method,
                              oa_settings *settings, oa_error *reason) {
    const oa_structure *structure = &problem->structure;
    const oa_settings given = *settings;
    if (streams(&given)) {
        method.orientation = OA_MATRIX_DIRECT;
    }
    OA_TRY(
        oa_matrix_settle_method(capabilities, structure->compute_dtype, method, settings, reason));
    if (streams_by_default(capabilities, problem, method, settings)) {
        oa_setting_default(settings, OA_MATRIX_PREFETCH, OA_MATRIX_STREAMED);
    }
    const oa_matrix_method settled = oa_matrix_method_of(settings);
    const oa_matrix_tuning tuned = oa_matrix_tuning_for(
        capabilities, problem, (int32_t)oa_matrix_queries(settled.shape, settled.orientation),
        streams(settings));
    OA_TRY(settle_tiles(&tuned, problem, settings, reason));
    OA_TRY(settle_switches(capabilities, &tuned, settings, reason));
    static const oa_matrix_shrinker shrinker = {oa_matrix_footprint, shrink_group, shrink_memory,
                                                "tile_q, subgroup_rows and the splits"};
    return oa_matrix_shrink_to_fit(capabilities, shared_bytes, structure, &shrinker, &given,
                                   settings, reason);
}
