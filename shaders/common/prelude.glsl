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
