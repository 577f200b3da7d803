#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
// Each subgroup multiplies f16 matrices from registers into 8 independent f32 sums.
#include "arguments.glsl"

layout(constant_id = 0) const uint M = 16;
layout(constant_id = 1) const uint N = 16;
layout(constant_id = 2) const uint K = 16;

const uint LEFTS = 2;
const uint RIGHTS = 4;
const uint STRIDE = 64; // in elements, and no less than any side
const uint OPERAND_ELEMENTS = STRIDE * STRIDE;

#define Left coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sum coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

layout(buffer_reference, std430, buffer_reference_align = 16) buffer Floats { float at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Halves { float16_t at[]; };

void main() {
    const int by_rows = gl_CooperativeMatrixLayoutRowMajor;
    Left lefts[LEFTS];
    Right rights[RIGHTS];
    Sum sums[LEFTS * RIGHTS];
    [[unroll]] for (uint i = 0; i < LEFTS; i++) {
        coopMatLoad(lefts[i], Halves(source).at, i * OPERAND_ELEMENTS, STRIDE, by_rows);
    }
    [[unroll]] for (uint i = 0; i < RIGHTS; i++) {
        coopMatLoad(rights[i], Halves(source).at, (LEFTS + i) * OPERAND_ELEMENTS, STRIDE, by_rows);
    }
    [[unroll]] for (uint i = 0; i < LEFTS * RIGHTS; i++) {
        sums[i] = Sum(0.0);
    }
    for (uint iteration = 0; iteration < iterations; iteration++) {
        [[unroll]] for (uint i = 0; i < LEFTS * RIGHTS; i++) {
            sums[i] = coopMatMulAdd(lefts[i / RIGHTS], rights[i % RIGHTS], sums[i]);
        }
    }
    [[unroll]] for (uint i = 1; i < LEFTS * RIGHTS; i++) {
        sums[0] += sums[i];
    }
    // All store the same values, so their order does not matter.
    coopMatStore(sums[0], Floats(sink).at, STRIDE, STRIDE, by_rows);
    sink.at[0] = gl_NumSubgroups;
}
