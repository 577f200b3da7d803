#extension GL_EXT_buffer_reference : require

layout(local_size_x = 256) in;

layout(buffer_reference, std430, buffer_reference_align = 16) buffer Vectors { uvec4 at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Words { uint at[]; };

// probe_arguments in probe.h.
layout(push_constant) uniform Arguments {
    Vectors source;
    Words sink;
    uint iterations;
};
