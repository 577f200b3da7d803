/* The matrix kernel's settings, and what follows from them. Pure functions of their arguments. */
#ifndef OA_MATRIX_SETTINGS_H
#define OA_MATRIX_SETTINGS_H

#include "backend.h"
#include "capabilities.h"
#include "matrix_layout.h"
#include "occupancy.h"

/* docs/vulkan-matrix.md explains each. */
enum {
    OA_MATRIX_M = OA_FIRST_OWN_SETTING,
    OA_MATRIX_N,
    OA_MATRIX_K,
    OA_MATRIX_SHARED_ROUTE,
    OA_MATRIX_ORIENTATION,
    OA_MATRIX_SUBGROUP_ROWS,
    OA_MATRIX_V_SPLITS,
    OA_MATRIX_SHARED_Q,
    OA_MATRIX_PREFETCH,
    OA_MATRIX_LAZY,
    OA_MATRIX_COMPACT,
    OA_MATRIX_V_BY_DIM,
    OA_MATRIX_NATIVE_NARROWING,
    OA_MATRIX_KEY_SPLITS
};
extern const char *const oa_matrix_setting_names[];

/* The settings that rest on what the driver does, and so must be confirmed on the device. */
typedef struct oa_matrix_method {
    oa_matrix_shape shape;
    bool shared_route;
    oa_matrix_orientation orientation;
    bool may_stream; /* defaults may; a setting that asks for it always does */
} oa_matrix_method;

/* The value of OA_MATRIX_SHARED_Q for every dimension. Any other counts them. */
enum { OA_MATRIX_ALL_OF_Q = 1 };

/* The value of OA_MATRIX_PREFETCH with which K and V never leave the registers. */
enum { OA_MATRIX_STREAMED = 2 };

/* The value of OA_MATRIX_LAZY with which a tile's products also start from zero. */
enum { OA_MATRIX_ADDED_APART = 2 };

oa_matrix_method oa_matrix_method_of(const oa_settings *settings);

/* Whether products can start from zero and be added element by element. */
static inline bool oa_matrix_can_add_apart(oa_matrix_method method) {
    return !method.shared_route && method.orientation == OA_MATRIX_TRANSPOSED;
}

/* The subgroup size that the kernel and its probe run at. */
uint32_t oa_matrix_lanes(const oa_vk_capabilities *capabilities, oa_matrix_shape shape);

/* The largest listed shape that the kernel can use, or OA_ERROR_UNSUPPORTED and the reason. */
oa_status oa_matrix_best_shape(const oa_vk_capabilities *capabilities, oa_dtype compute_dtype,
                               oa_matrix_shape *shape, oa_error *reason);

/* Fills and checks the settings that make up a method, with `method` as their default. */
oa_status oa_matrix_settle_method(const oa_vk_capabilities *capabilities, oa_dtype dtype,
                                  oa_matrix_method method, oa_settings *settings, oa_error *reason);

/* How a kernel makes room. Each `shrink` gives up one step of whatever `given` leaves unset, and
 * returns false if nothing is left. */
typedef struct oa_matrix_shrinker {
    oa_vk_footprint (*footprint)(const oa_vk_capabilities *capabilities,
                                 const oa_structure *structure, const oa_settings *settings);
    bool (*shrink_group)(const oa_structure *structure, const oa_settings *given,
                         oa_settings *settings);
    bool (*shrink_memory)(const oa_vk_capabilities *capabilities, const oa_structure *structure,
                          const oa_settings *given, oa_settings *settings);
    const char *group_settings; /* those that decide the size of a workgroup, for a refusal */
} oa_matrix_shrinker;

/* Shrinks complete settings until the device takes their workgroup and its shared memory. */
oa_status oa_matrix_shrink_to_fit(const oa_vk_capabilities *capabilities, uint32_t shared_bytes,
                                  const oa_structure *structure, const oa_matrix_shrinker *shrinker,
                                  const oa_settings *given, oa_settings *settings,
                                  oa_error *reason);

/* As oa_kernel's configure, with `method` as the default of its settings. */
oa_status oa_matrix_configure(const oa_vk_capabilities *capabilities, uint32_t shared_bytes,
                              const oa_problem *problem, oa_matrix_method method,
                              oa_settings *settings, oa_error *reason);

/* The derived constants of shaders/matrix_settings.glsl, in its order. */
typedef struct oa_matrix_geometry {
    int32_t lanes;
    int32_t threads;
    int32_t qk_padded;
    int32_t v_padded;
    int32_t shared_dims; /* of Q */
    int32_t query_chunk;
    /* These count vectors of 16 bytes in shared memory. */
    int32_t query_start;
    int32_t key_pitch;
    int32_t value_start;
    int32_t value_pitch;
    int32_t scratch_start;
    int32_t scratch_pitch;
    int32_t shared_vectors;
} oa_matrix_geometry;

/* For settings that oa_matrix_configure has accepted. */
oa_matrix_geometry oa_matrix_geometry_of(const oa_vk_capabilities *capabilities,
                                         const oa_structure *structure,
                                         const oa_settings *settings);

oa_vk_footprint oa_matrix_footprint(const oa_vk_capabilities *capabilities,
                                    const oa_structure *structure, const oa_settings *settings);

#endif
