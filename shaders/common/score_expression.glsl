// A plan's score expression. Only a shader that is compiled at plan time includes this.
// src/expr/emit.h describes the text that the host generates, and this file is what that needs.

// SignedZeroInfNanPreserve, for 32-bit floats. The host takes it out for a device that lacks it.
spirv_execution_mode(capabilities = [4466], 4461, 32);

#define OA_FUNCTION
#define PRECISE precise
#define i32 int
#define u32 uint
#define u64 uvec2
#define f32 float
#define SCORE_ARGUMENTS
#define SCORE_WORD(index) pushed.stored.score_words[index]

const bool IS_COARSE = COMPUTE_DTYPE != F32;

// NMin and NMax, which unlike min and max are defined for NaN.
spirv_instruction(set = "GLSL.std.450", id = 79) float real_min(float x, float y);
spirv_instruction(set = "GLSL.std.450", id = 80) float real_max(float x, float y);

#define bits_of floatBitsToUint
#define real_of uintBitsToFloat
#define fast_exp2 exp2
#define rough_sqrt sqrt
#define join_words uvec2

float fast_reciprocal(float x) { return 1.0 / x; }

float rough_divide(float x, float y) { return x / y; }

// Through the bits, or Mesa would take int(float(i)) for i.
int real_truncate(float x) {
    uint size = bits_of(x) & 0x7fffffffu;
    int minus = int(bits_of(x)) >> 31;
    int saturated = size > 0x7f800000u ? 0 : minus ^ 0x7fffffff;
    return size < bits_of(2147483648.0) ? (int(real_of(size)) ^ minus) - minus : saturated;
}

float real_from_f16(uint bits) { return real_of(widened_f16_bits(bits)); }

uint high_product(uint x, uint y) {
    uint high;
    uint low;
    umulExtended(x, y, high, low);
    return high;
}

uint read_u32(uvec2 address) { return Bytes4(address).value; }

uint read_u16(uvec2 address) { return uint(Bytes2(address).value); }

// The backend does not require 8-bit storage.
uint read_u8(uvec2 address) {
    return read_u16(uvec2(address.x & ~1u, address.y)) >> (address.x & 1u) * 8 & 0xffu;
}

#define SCORE_SUMS
#define SCORE_SUM(read) read,
void add_to_gradient(int read, uvec2 address, float value);  // in backward_atomics.glsl

// clang-format off
#include "tanh.def"
#include "functions.def"
#include "score_steps.def"
// clang-format on

#undef i32
#undef u32
#undef u64
#undef f32
