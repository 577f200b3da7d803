// x / y rounded to nearest even, which Vulkan's division is not. Where an operand or the result is
// not a normal number, it is the driver's.
float exact_quotient(float x, float y) {
    uvec2 bits = floatBitsToUint(vec2(x, y));
    ivec2 exponents = ivec2(bits >> 23 & 0xffu);
    uvec2 significands = (bits & 0x7fffffu) | 0x800000u;
    bool is_below_one = significands.x < significands.y;
    int exponent = exponents.x - exponents.y + (is_below_one ? 126 : 127);
    uint rest = is_below_one ? 2 * significands.x : significands.x;
    uint digits = 0;  // the significand and one more bit
    for (int digit = 0; digit < 25; digit++) {
        bool fits = rest >= significands.y;
        digits = 2 * digits + uint(fits);
        rest = 2 * (fits ? rest - significands.y : rest);
    }
    uint rounded = (digits >> 1) + (digits & (uint(rest != 0) | digits >> 1) & 1u);
    uint sign_bit = (bits.x ^ bits.y) & 0x80000000u;
    bool is_normal = all(lessThan(uvec3(ivec3(exponents, exponent) - 1), uvec3(254)));
    return is_normal ? uintBitsToFloat(sign_bit | (uint(exponent - 1 << 23) + rounded)) : x / y;
}
