#version 460
// Reports which elements of A, of B and of a product each lane holds. One subgroup runs, on
// matrices whose element (row, column) is row * SIDE + column, which f16 and bf16 both hold
// exactly.
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#include "matrix_types.glsl"

layout(local_size_x_id = 48) in;

// These and Holding follow backends/vulkan/matrix_layout.h.
const int SIDE = 16;
const int MAX_LANES = 64;
const int MAX_ELEMENTS = 32;

struct Holding {
    uint elements;
    uint place[MAX_LANES][MAX_ELEMENTS];
};

// clang-format off
layout(buffer_reference, std430, buffer_reference_align = 4) writeonly buffer Probe {
    uint lanes;
    Holding a;
    Holding b;
    Holding product;
};

layout(push_constant) uniform Pushed { Probe probe; };
// clang-format on

// LEFT times RIGHT equals PLACES.
const int PLACES = 0;
const int LEFT = 1;
const int RIGHT = 2;
const int PITCH = SIDE / 8;
const int VECTORS = SIDE * PITCH;
shared uvec4 inputs[3 * VECTORS];

float input_value(uint matrix, uint row, uint column) {
    if (matrix == LEFT) {
        return column == 0 ? row * SIDE : (column == 1 ? 1 : 0);
    }
    if (matrix == RIGHT) {
        return row == 0 ? 1 : (row == 1 ? column : 0);
    }
    return row * SIDE + column;
}

uint pack_exactly(vec2 pair) {
    uvec2 bits = floatBitsToUint(pair);
    return BFLOAT != 0 ? bits.x >> 16 | bits.y : packHalf2x16(pair);
}

void write_inputs() {
    for (uint index = gl_LocalInvocationIndex; index < 3 * VECTORS; index += LANES) {
        uint matrix = index / VECTORS;
        uint row = index % VECTORS / PITCH;
        uvec4 words;
        for (uint pair = 0; pair < 4; pair++) {
            uint column = index % PITCH * 8 + pair * 2;
            words[pair] = pack_exactly(
                vec2(input_value(matrix, row, column), input_value(matrix, row, column + 1)));
        }
        inputs[index] = words;
    }
    barrier();
}

// clang-format off
#define REPORT(holding, matrix)                                                              \
    if (gl_LocalInvocationIndex == 0) {                                                      \
        probe.holding.elements = matrix.length();                                            \
    }                                                                                        \
    [[unroll]] for (int element = 0; element < matrix.length(); element++) {                 \
        if (element < MAX_ELEMENTS && gl_SubgroupID == 0) {                                  \
            probe.holding.place[gl_SubgroupInvocationID][element] =                          \
                uint(float(matrix[element]));                                                \
        }                                                                                    \
    }
// clang-format on

void main() {
    write_inputs();
    if (gl_LocalInvocationIndex == 0) {
        probe.lanes = gl_SubgroupSize;
    }
    MatrixA a;
    MatrixB b;
    coopMatLoad(a, inputs, PLACES * VECTORS, PITCH, ROW_MAJOR);
    coopMatLoad(b, inputs, PLACES * VECTORS, PITCH, ROW_MAJOR);
    REPORT(a, a)
    REPORT(b, b)
    coopMatLoad(a, inputs, LEFT * VECTORS, PITCH, ROW_MAJOR);
    coopMatLoad(b, inputs, RIGHT * VECTORS, PITCH, ROW_MAJOR);
    Product product = coopMatMulAdd(a, b, Product(0.0));
    REPORT(product, product)
}
