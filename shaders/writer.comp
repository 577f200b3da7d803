#version 460
// Writes words to memory from push constants, which leave out the zeros. backends/vulkan/writer.c
// packs them.
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_shader_16bit_storage : require

#include "common/address.glsl"

const uint MASKS = 8;
layout(local_size_x = 128) in;

// clang-format off
layout(push_constant, std430) uniform Pushed {
    uvec2 address;
    uint count;
    uint is_listed[MASKS];  // a bit for each word
    uint listed[53];
} pushed;
// clang-format on

void main() {
    for (uint word = gl_LocalInvocationIndex; word < pushed.count; word += gl_WorkGroupSize.x) {
        uint mask = pushed.is_listed[word / 32];
        uint place = bitCount(bitfieldExtract(mask, 0, int(word % 32)));
        for (uint earlier = 0; earlier < word / 32; earlier++) {
            place += bitCount(pushed.is_listed[earlier]);
        }
        uint value = 0;
        if ((mask >> word % 32 & 1) != 0) {
            value = pushed.listed[place];
        }
        Bytes4(add_bytes(pushed.address, 4 * word)).value = value;
    }
}
