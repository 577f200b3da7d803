#include "matrix_backward_settings.h"

#include "backward.h"
#include "error.h"

enum {
    SUBGROUP_LINES = OA_MATRIX_ORIENTATION + 1,
    SPLITS,
    STEP,
    SHARED_OPERANDS,
    BUFFERS,
    PREFETCH,
    COMPACT,
    NATIVE_NARROWING,
    ADDS_APART
};

const char *const oa_matrix_backward_setting_names[] = {
    "matrix_m",         "matrix_n",       "matrix_k", "shared_route",
    "transposed",       "subgroup_lines", "splits",   "step",
    "shared_operands",  "buffers",        "prefetch", "compact",
    "native_narrowing", "adds_apart",     NULL};

enum {
    VECTOR_BYTES = 16,
    TERM_BYTES = 8,
    DIM_STEP = 16, /* a subgroup's share of a head is padded to a multiple */
    MAX_TILE = 256,
    MAX_SPLITS = 16,
    /* One word tells which lines of a step, and which cells of a lane, are visible. */
    WORD_BITS = 32
};

static int32_t smaller(int32_t a, int32_t b) { return a < b ? a : b; }

static int32_t larger(int32_t a, int32_t b) { return a > b ? a : b; }

static int32_t round_up(int32_t value, int32_t step) { return (value + step - 1) / step * step; }

static int32_t ring_lines(const oa_structure *structure, const int32_t *value) {
    return value[BUFFERS] * value[oa_vk_walked_tile(structure)];
}

/* Lines are padded by one vector, which spreads a column over the banks. Own lines that go on to
 * registers lie, for that while, on top of everything else. */
oa_backward_geometry oa_backward_geometry_of(const oa_vk_capabilities *capabilities,
                                             const oa_structure *structure,
                                             const oa_settings *settings) {
    const int32_t *value = settings->value;
    const oa_matrix_method method = oa_matrix_method_of(settings);
    const int32_t own = value[oa_vk_own_tile(structure)];
    const int32_t subgroups = own / value[SUBGROUP_LINES] * value[SPLITS];
    oa_backward_geometry to = {
        .lanes = (int32_t)oa_matrix_lanes(capabilities, method.shape),
        .qk_padded = round_up(structure->qk_dim, DIM_STEP * value[SPLITS]),
        .vo_padded = round_up(structure->v_dim, DIM_STEP * value[SPLITS]),
        .scratch_pitch = (int32_t)oa_matrix_keys(method.shape, method.orientation) / 4 + 1,
    };
    to.threads = subgroups * to.lanes;
    const int32_t qk_pitch = to.qk_padded / 8 + 1;
    const int32_t vo_pitch = to.vo_padded / 8 + 1;
    to.walked_vo_start = ring_lines(structure, value) * qk_pitch;
    int32_t end = to.walked_vo_start + ring_lines(structure, value) * vo_pitch;
    if (value[SHARED_OPERANDS] >= 1) {
        to.own_vo_start = end;
        end += own * vo_pitch;
    }
    if (value[SHARED_OPERANDS] == 2) {
        to.own_qk_start = end;
        end += own * qk_pitch;
    }
    if (value[SPLITS] > 1) {
        to.exchange_start = end;
        end += subgroups * value[SUBGROUP_LINES] * value[STEP] / 2; /* two f32s for each cell */
    }
    if (method.shared_route) {
        to.scratch_start = end;
        end += subgroups * (int32_t)oa_matrix_queries(method.shape, method.orientation) *
               to.scratch_pitch;
    }
    to.shared_vectors = larger(end, own * larger(qk_pitch, vo_pitch));
    return to;
}

static oa_vk_footprint footprint(const oa_vk_capabilities *capabilities,
                                 const oa_structure *structure, const oa_settings *settings) {
    const int32_t *value = settings->value;
    const oa_backward_geometry geometry =
        oa_backward_geometry_of(capabilities, structure, settings);
    const int32_t terms =
        structure->backward == OA_KEY_GRADIENTS ? ring_lines(structure, value) : value[OA_TILE_Q];
    return (oa_vk_footprint){
        .invocations = (uint32_t)geometry.threads,
        .shared_bytes = (uint32_t)(geometry.shared_vectors * VECTOR_BYTES + terms * TERM_BYTES),
    };
}

static oa_backward_tiling find_tiling(const oa_vk_capabilities *capabilities,
                                      const oa_structure *structure) {
    const oa_backward_tuning *row = capabilities->architecture->matrix->backward;
    while (row->max_dim < larger(structure->qk_dim, structure->v_dim)) {
        row++;
    }
    return structure->backward == OA_KEY_GRADIENTS ? row->dkv : row->dq;
}

/* Gives the setting its default, brought into the range, and checks it. */
static oa_status settle(oa_settings *settings, int index, int32_t wanted, int32_t least,
                        int32_t most, oa_error *reason) {
    oa_setting_default(settings, index, larger(least, smaller(wanted, most)));
    return oa_vk_check_setting(oa_matrix_backward_setting_names, settings, index, least, most,
                               reason);
}

static oa_status settle_tiling(const oa_vk_capabilities *capabilities,
                               const oa_structure *structure, const oa_backward_tiling *tuned,
                               oa_settings *settings, oa_error *reason) {
    const int32_t *value = settings->value;
    const oa_matrix_method method = oa_matrix_method_of(settings);
    const int32_t side = (int32_t)oa_matrix_queries(method.shape, method.orientation);
    const int32_t depth = (int32_t)method.shape.k;
    const int32_t lanes = (int32_t)oa_matrix_lanes(capabilities, method.shape);
    const int own = oa_vk_own_tile(structure);
    const int walked = oa_vk_walked_tile(structure);

    OA_TRY(settle(settings, own, larger(tuned->own_tile, value[SUBGROUP_LINES]), side,
                  oa_vk_largest_tile(structure, own, MAX_TILE), reason));
    OA_TRY(settle(settings, walked, larger(tuned->walked_tile, value[STEP]), depth,
                  oa_vk_largest_tile(structure, walked, MAX_TILE), reason));
    OA_TRY(settle(settings, SUBGROUP_LINES, smaller(tuned->subgroup_lines, value[own] / 4), side,
                  smaller(smaller(value[own], 2 * side), WORD_BITS * lanes / depth), reason));
    OA_TRY(settle(settings, SPLITS, tuned->splits, 1, MAX_SPLITS, reason));
    const int32_t most_step = smaller(WORD_BITS, WORD_BITS * lanes / value[SUBGROUP_LINES]);
    OA_TRY(settle(settings, STEP, tuned->step, depth, smaller(most_step, value[walked]), reason));
    OA_TRY(settle(settings, SHARED_OPERANDS, tuned->shared_operands, 0, 2, reason));
    OA_TRY(settle(settings, BUFFERS, tuned->buffers, 1, 2, reason));
    return settle(settings, PREFETCH, tuned->prefetch, 0, 2, reason);
}

static oa_status settle_quirks(const oa_vk_capabilities *capabilities, oa_settings *settings,
                               oa_error *reason) {
    const bool is_slow = oa_vk_has_quirk(capabilities, OA_VK_COMPILES_SLOWLY);
    const bool rounds_to_even = oa_vk_has_quirk(capabilities, OA_VK_ROUNDS_TO_EVEN);
    const bool copies = oa_vk_has_quirk(capabilities, OA_VK_COPIES_ACCUMULATORS);
    const bool can_add_apart = oa_matrix_can_add_apart(oa_matrix_method_of(settings));
    OA_TRY(settle(settings, COMPACT, is_slow, 0, 1, reason));
    OA_TRY(settle(settings, NATIVE_NARROWING, rounds_to_even, 0, 1, reason));
    return settle(settings, ADDS_APART, copies, 0, can_add_apart, reason);
}

static bool shrink_group(const oa_structure *structure, const oa_settings *given,
                         oa_settings *settings) {
    return oa_setting_halve(given, oa_vk_own_tile(structure), settings->value[SUBGROUP_LINES],
                            settings) ||
           oa_setting_halve(given, SPLITS, 1, settings);
}

static bool shrink_memory(const oa_vk_capabilities *capabilities, const oa_structure *structure,
                          const oa_settings *given, oa_settings *settings) {
    const oa_backward_geometry geometry =
        oa_backward_geometry_of(capabilities, structure, settings);
    const int32_t *value = settings->value;
    const int own = oa_vk_own_tile(structure);
    const int32_t pitch = larger(geometry.qk_padded, geometry.vo_padded) / 8 + 1;
    const bool own_lines_decide = value[own] * pitch == geometry.shared_vectors;
    return (own_lines_decide && oa_setting_halve(given, own, value[SUBGROUP_LINES], settings)) ||
           oa_setting_halve(given, oa_vk_walked_tile(structure), value[STEP], settings) ||
           oa_setting_halve(given, STEP, value[OA_MATRIX_K], settings) ||
           oa_setting_halve(given, BUFFERS, 1, settings) ||
           oa_setting_halve(given, own, value[SUBGROUP_LINES], settings) ||
           oa_setting_halve(given, SHARED_OPERANDS, 0, settings) ||
           oa_setting_halve(given, SPLITS, 1, settings);
}

oa_status oa_matrix_backward_configure(const oa_vk_capabilities *capabilities,
                                       uint32_t shared_bytes, const oa_problem *problem,
                                       oa_matrix_method method, oa_settings *settings,
                                       oa_error *reason) {
    const oa_structure *structure = &problem->structure;
    const oa_settings given = *settings;
    const oa_backward_tiling tuned = find_tiling(capabilities, structure);
    OA_TRY(
        oa_matrix_settle_method(capabilities, structure->compute_dtype, method, settings, reason));
    OA_TRY(settle_tiling(capabilities, structure, &tuned, settings, reason));
    OA_TRY(settle_quirks(capabilities, settings, reason));
    static const oa_matrix_shrinker shrinker = {footprint, shrink_group, shrink_memory,
                                                "the tile, subgroup_lines and splits"};
    return oa_matrix_shrink_to_fit(capabilities, shared_bytes, structure, &shrinker, &given,
                                   settings, reason);
}
