// What every kernel includes first. It needs only the features that the backend requires.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#ifdef SCORE_WORD_COUNT  // defined only when a plan compiles its score expression
#extension GL_EXT_spirv_intrinsics : require
#endif

#define UNROLL [[unroll]]
#define ROLLED [[dont_unroll]]

// A loop along the head's dimensions, in a kernel with the setting COMPACT. Arrays stay in a GPU's
// registers only if it is unrolled, but a software driver then compiles for tens of seconds.
// clang-format off
#define ALONG_HEAD(index, count, statement)                                 \
    if (COMPACT != 0) {                                                     \
        ROLLED for (int index = 0; index < (count); index++) { statement; } \
    } else {                                                                \
        UNROLL for (int index = 0; index < (count); index++) { statement; } \
    }
// clang-format on

// clang-format off
#include "common/structure.glsl"
#include "common/arguments.glsl"
#include "common/address.glsl"
#include "common/elements.glsl"
#include "common/quantised.glsl"
#include "common/work_item.glsl"
#include "common/rows.glsl"
#include "common/key_tiles.glsl"
#include "common/scoring.glsl"
#ifdef SCORE_WORD_COUNT
#include "common/score_expression.glsl"
#endif
#include "common/modifiers.glsl"
// clang-format on
