// 64-bit device addresses as uvec2 (low, high), so that shaderInt64 is not needed. Offsets within a
// reference may be 32-bit and signed, so every access adds its whole offset to the address first.

// clang-format off
#define REFERENCE(Name, Type, bytes) \
    layout(buffer_reference, std430, buffer_reference_align = bytes) buffer Name { Type value; }
// For what no invocation writes, so that loads of it may be merged and hoisted.
#define INPUT_REFERENCE(Name, Type, bytes) \
    layout(buffer_reference, std430, buffer_reference_align = bytes) restrict readonly buffer Name { Type value; }
// clang-format on
INPUT_REFERENCE(InputHalf, uint16_t, 2);
INPUT_REFERENCE(InputWord, uint, 4);
INPUT_REFERENCE(InputPair, uvec2, 8);
INPUT_REFERENCE(InputVector, uvec4, 16);
REFERENCE(Bytes2, uint16_t, 2);
REFERENCE(Bytes4, uint, 4);
REFERENCE(Bytes8, uvec2, 8);
REFERENCE(Bytes16, uvec4, 16);

bool is_given(uvec2 address) { return (address.x | address.y) != 0; }

uvec2 add64(uvec2 a, uvec2 b) {
    uint carry;
    uint low = uaddCarry(a.x, b.x, carry);
    return uvec2(low, a.y + b.y + carry);
}

// `advance` gives address + index * stride. In a shader that has true 64-bit integers it takes
// three instructions, and with pairs of words thirteen.
#ifdef HAS_INT64
uvec2 add_bytes(uvec2 address, uint bytes) { return unpackUint2x32(packUint2x32(address) + bytes); }

uvec2 advance(uvec2 address, uint index, uvec2 stride) {
    return unpackUint2x32(packUint2x32(address) + index * packUint2x32(stride));
}
#else
uvec2 add_bytes(uvec2 address, uint bytes) { return add64(address, uvec2(bytes, 0)); }

uvec2 advance(uvec2 address, uint index, uvec2 stride) {
    uvec2 product;
    umulExtended(index, stride.x, product.y, product.x);
    product.y += index * stride.y;
    return add64(address, product);
}
#endif

uvec2 advance(uvec2 address, uint index, uint stride) {
    return advance(address, index, uvec2(stride, 0));
}

// Signed sums that may pass 32 bits.
uvec2 widen(int value) { return uvec2(value, value >> 31); }

uvec2 subtract64(uvec2 a, uvec2 b) {
    uint borrow;
    uint low = usubBorrow(a.x, b.x, borrow);
    return uvec2(low, a.y - b.y - borrow);
}

int clamp64(uvec2 value, int limit) {
    bool fits = int(value.y) == int(value.x) >> 31;
    int saturated = int(value.y) < 0 ? -limit : limit;
    return fits ? clamp(int(value.x), -limit, limit) : saturated;
}
