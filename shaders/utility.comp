#version 460
// The GLSL side of the kernels in src/utilities/, whose utilities.def lists what they need.
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require

#include "common/address.glsl"

#define i32 int
#define u32 uint
#define u64 uvec2
#define f32 float
#define oa_i32 int
#define oa_u32 uint
#define oa_u64 uvec2
#define Vector uvec4
#define CONSTANT const
#define OA_FUNCTION
#define UNROLL [[unroll]]
#define ROLLED [[dont_unroll]]

const uint F32 = 1;  // as in oa_dtype
const uint F16 = 2;
const uint BOOL = 8;

#include "common/halves.glsl"
#include "common/quotient.glsl"

layout(constant_id = 32) const uint TILE_Q = 128;
layout(constant_id = 33) const uint TILE_KV = 128;
layout(constant_id = 35) const uint DTYPE = F32;

const uint THREADS = 128;  // OA_UTILITY_THREADS
layout(local_size_x = THREADS) in;

// A block is pushed whole, or else stored whole in the workspace.
// clang-format off
#define BEGIN_ARGUMENTS layout(push_constant, std430) uniform Pushed { uvec2 stored;
#define END_ARGUMENTS } args;
#define BEGIN_STORED_ARGUMENTS \
    layout(buffer_reference, std430, buffer_reference_align = 8) restrict readonly buffer Stored {
#define END_STORED_ARGUMENTS }; layout(push_constant, std430) uniform Pushed { Stored args; };
#define BEGIN_STRUCT(name) struct oa_##name {
#define END_STRUCT(name) };
#define OA_ARGUMENT(type, name) oa_##type name;
// clang-format on

#define SHARED_WORDS(count) shared uint shared_words[count]
#define shared_add(index, value) atomicAdd(shared_words[index], value)
#define shared_or(index, value) atomicOr(shared_words[index], value)
#define shared_max(index, value) atomicMax(shared_words[index], value)

uint thread() { return gl_LocalInvocationIndex; }
uint count_bits(uint bits) { return uint(bitCount(bits)); }
uint highest_bit(uint bits) { return uint(findMSB(bits)); }
uvec4 zero_vector() { return uvec4(0); }
#define vector_of uvec4

#define bits_of floatBitsToUint
#define real_of uintBitsToFloat
#define real_exp2 exp2
#define real_log2 log2

float exact_sum(float x, float y) {
    precise float sum = x + y;
    return sum;
}

float exact_product(float x, float y) {
    precise float product = x * y;
    return product;
}

bool equals(uvec2 wide, uint value) { return wide == uvec2(value, 0); }
uint place_in_vector(uvec2 address) { return address.x % 16; }
uvec2 start_of_vector(uvec2 address) { return uvec2(address.x & ~15u, address.y); }

uint load_half_word(uvec2 address) { return uint(Bytes2(address).value); }
uint load_word(uvec2 address) { return Bytes4(address).value; }
uvec4 load_vector(uvec2 address) { return Bytes16(address).value; }

// 8-bit storage is optional, so this reads the aligned pair that holds the byte.
uint load_byte(uvec2 address) {
    return load_half_word(uvec2(address.x & ~1u, address.y)) >> address.x % 2 * 8 & 0xffu;
}

void store_half_word(uvec2 address, uint bits) { Bytes2(address).value = uint16_t(bits); }
void store_word(uvec2 address, uint word) { Bytes4(address).value = word; }
void store_pair(uvec2 address, uint low, uint high) { Bytes8(address).value = uvec2(low, high); }
void store_vector(uvec2 address, uvec4 words) { Bytes16(address).value = words; }

#include "utilities/utilities.def"

void main() {
    uint line = gl_WorkGroupID.z * gl_NumWorkGroups.y + gl_WorkGroupID.y;
    uint group = line * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    if (group < args.groups) {
        run(group);
    }
}
