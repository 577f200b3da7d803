// Conversions between f32 and the bits of f16 and bf16.

// Vulkan leaves the rounding of conversions open, so these two round to nearest even by hand.
uint bf16_bits(float value) {
    uint bits = floatBitsToUint(value);
    bool is_nan = (bits & 0x7fffffffu) > 0x7f800000u;
    return is_nan ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}

uint f16_bits(float value) {
    uint bits = floatBitsToUint(value);
    uint size = bits & 0x7fffffffu;
    uint normal = ((size + 0xfffu + (size >> 13 & 1u)) >> 13) - (112u << 10);
    uint smallest_normal = 113u << 23;
    uint subnormal = uint(roundEven(uintBitsToFloat(min(size, smallest_normal)) * 16777216.0));
    uint rounded = size < smallest_normal ? subnormal : min(normal, 0x7c00u);
    return (size > 0x7f800000u ? 0x7e00u : rounded) | (bits >> 16 & 0x8000u);
}

// These three take F16 or BF16.
uint narrow(int dtype, float value) { return dtype == F16 ? f16_bits(value) : bf16_bits(value); }

uint pack_pair(int dtype, vec2 pair) { return narrow(dtype, pair.x) | narrow(dtype, pair.y) << 16; }

vec2 unpack_pair(int dtype, uint word) {
    if (dtype == F16) {
        return unpackHalf2x16(word);
    }
    return uintBitsToFloat(uvec2(word << 16, word & 0xffff0000u));
}

// The bits of an f32, since the value may be infinite or NaN.
uint widened_f16_bits(uint bits) {
    bool is_finite = (bits & 0x7c00u) != 0x7c00u;
    return is_finite ? floatBitsToUint(unpackHalf2x16(bits).x)
                     : (bits & 0x8000u) << 16 | 0x7f800000u | (bits & 0x3ffu) << 13;
}
