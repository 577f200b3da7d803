#version 460
// Counts the lanes of a subgroup in a workgroup like the portable kernel's.
#extension GL_EXT_buffer_reference : require
#extension GL_KHR_shader_subgroup_arithmetic : require

layout(local_size_x = 64) in;

// clang-format off
layout(buffer_reference, std430, buffer_reference_align = 4) writeonly buffer Count { uint lanes; };
layout(push_constant) uniform Pushed { Count count; };
// clang-format on

void main() {
    uint lanes = subgroupAdd(gl_LocalInvocationIndex / 64 + 1);
    if (gl_LocalInvocationIndex == 0) {
        count.lanes = lanes;
    }
}
