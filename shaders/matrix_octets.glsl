// What the loaders of Q, K and V share. An invocation moves octets: eight adjacent elements.

// The row and the octet that this invocation moves in a pass over rows of `octets`.
ivec2 loader_place(int pass, int octets) {
    uint thread = gl_LocalInvocationIndex;
    if (THREADS % octets == 0) {  // lets the compiler see that passes differ by a constant
        return ivec2(thread / octets + pass * (THREADS / octets), thread % octets);
    }
    uint index = thread + pass * THREADS;
    return ivec2(index / octets, index % octets);
}

bool is_in_tile(int pass, int octets, int rows) {
    int left = rows * octets - pass * THREADS;
    return left >= THREADS || (left > 0 && int(gl_LocalInvocationIndex) < left);
}

// Native dequantising of blocks swaps the middle two of every four elements.
bool is_interleaved(int dtype) {
    return has_blocks(dtype) && NATIVE_NARROWING != 0 && COMPUTE_DTYPE == F16;
}

// A code in the mantissa of 1024 needs no conversion, and its product with the scale is rounded
// once.
uint dequantised_pair(int dtype, Octet octet, int pair) {
    uint codes = block_codes(dtype, octet)[pair / 2] >> pair % 2 * 8 & 0x00ff00ffu;
    precise f16vec2 integers =
        unpackFloat2x16(codes | 0x64006400u) - float16_t(1024 + code_bias(dtype));
    return packFloat2x16(integers * unpackFloat2x16(octet.low.w).x);
}

uvec2 narrowed_quad(vec4 values) {
    return uvec2(packFloat2x16(f16vec2(values.xy)), packFloat2x16(f16vec2(values.zw)));
}

// An octet of K or V in the compute type, and interleaved if is_interleaved.
uvec4 converted_words(int dtype, Octet octet) {
    if (!is_quantised(dtype)) {
        return octet_packed(dtype, octet);
    }
    if (is_interleaved(dtype)) {
        return uvec4(dequantised_pair(dtype, octet, 0), dequantised_pair(dtype, octet, 1),
                     dequantised_pair(dtype, octet, 2), dequantised_pair(dtype, octet, 3));
    }
    if (NATIVE_NARROWING != 0 && COMPUTE_DTYPE == F16) {
        return uvec4(narrowed_quad(scaled_quad(dtype, octet, 0)),
                     narrowed_quad(scaled_quad(dtype, octet, 1)));
    }
    return dequantised_packed(dtype, octet);
}

uvec2 pairs_in_order(uint even, uint odd) {
    f16vec4 values = f16vec4(unpackFloat2x16(even), unpackFloat2x16(odd));
    return uvec2(packFloat2x16(values.xz), packFloat2x16(values.yw));
}

// Never interleaved.
uvec4 cached_words(int dtype, Octet octet) {
    uvec4 words = converted_words(dtype, octet);
    return is_interleaved(dtype)
               ? uvec4(pairs_in_order(words.x, words.y), pairs_in_order(words.z, words.w))
               : words;
}
