#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_control_flow_attributes : require
// Reads every byte once: each workgroup takes an adjacent 64 KiB.
#include "arguments.glsl"

const uint LOADS = 16;

void main() {
    const uint first = gl_WorkGroupID.x * gl_WorkGroupSize.x * LOADS + gl_LocalInvocationID.x;
    uvec4 sum = uvec4(0);
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        sum += source.at[first + i * gl_WorkGroupSize.x];
    }
    // Next to never true, but no compiler can know that.
    if (sum.x + sum.y + sum.z + sum.w == 0x9E3779B9u) {
        sink.at[0] = first;
    }
}
