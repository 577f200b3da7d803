// Octets of e4m3, q8_0 and q4_0. As in elements.glsl, loading touches nothing that it has loaded.
// Such an Octet holds
//   low.xyz  its bytes; of a block, two aligned words and the next two bytes
//   low.w    the scale: a row's f32, or a block's f16
//   high.x   not 0 if a block's words start two bytes early, or if a row has a scale
//   high.y   of q4_0, the shift to its nibbles
//   high.z   free for a loader's own use

const int BLOCK_ELEMENTS = 32;

bool is_quantised(int dtype) { return QUANTISED && dtype >= E4M3; }

bool has_blocks(int dtype) { return QUANTISED && dtype >= Q8_0; }

uint code_bytes(int dtype) { return dtype == Q8_0 ? BLOCK_ELEMENTS : BLOCK_ELEMENTS / 2; }

// Of an element, or of the block that holds it.
uint offset_in_row(int dtype, uint element) {
    return has_blocks(dtype) ? element / BLOCK_ELEMENTS * (2 + code_bytes(dtype))
                             : element * (dtype == E4M3 ? 1 : element_bytes(dtype));
}

// Octet `index` of `run` adjacent ones from the block's element `first`. Those of a run share
// loads. Blocks are aligned to two bytes only, but the scale comes first, so no load leaves the
// block.
Octet load_block_octet(int dtype, uvec2 block, uint first, uint index, uint run) {
    uvec2 codes = add_bytes(block, 2 + first % code_bytes(dtype));
    uvec2 aligned = uvec2(codes.x & ~3u, codes.y);
    uint offset = 8 * index % code_bytes(dtype);
    Octet octet;
    octet.low.x = InputWord(add_bytes(aligned, offset)).value;
    octet.low.y = InputWord(add_bytes(aligned, offset + 4)).value;
    if (offset + 8 < min(8 * run, code_bytes(dtype))) {
        octet.low.z = InputWord(add_bytes(aligned, offset + 8)).value;
    } else {
        octet.low.z = uint(InputHalf(add_bytes(codes, offset + 6)).value);
    }
    octet.low.w = uint(InputHalf(block).value);
    octet.high = uvec4(codes.x & 2u, (first + 8 * index) / code_bytes(dtype) * 4, 0, 0);
    return octet;
}

// The octet of q4_0 that lies sixteen elements from this one, in the same block.
Octet with_other_nibbles(Octet octet) {
    octet.high.y ^= 4;
    return octet;
}

// 8-bit storage is optional, so a byte comes with the other one of its aligned pair.
uvec2 load_bytes(uvec2 address, int count) {
    uvec2 words = uvec2(0);
    UNROLL for (int i = 0; i < 8; i += ALIGNMENT >= 2 ? 2 : 1) {
        if (i < count) {
            uvec2 byte = add_bytes(address, i);
            uint pair = uint(InputHalf(uvec2(byte.x & ~1u, byte.y)).value);
            uint wanted = ALIGNMENT >= 2 && i + 1 < count ? 0xffffu : 0xffu;
            words[i / 4] |= (pair >> byte.x % 2 * 8 & wanted) << i % 4 * 8;
        }
    }
    return words;
}

// As load_octet_at.
uvec2 load_e4m3_bytes(uvec2 address, int first, int dim) {
    int count = (dim & 7) == 0 ? 8 : dim - first;
    return ALIGNMENT >= 8 && count >= 8 ? InputPair(address).value : load_bytes(address, count);
}

// A byte for each element of a block's octet: its integer plus code_bias.
uvec2 block_codes(int dtype, Octet octet) {
    uvec2 bytes = octet.high.x != 0 ? octet.low.xy >> 16 | octet.low.yz << 16 : octet.low.xy;
    return dtype == Q8_0 ? bytes ^ 0x80808080u : bytes >> octet.high.y & 0x0f0f0f0fu;
}

uint code_bias(int dtype) { return dtype == Q8_0 ? 128 : 8; }

// Moved down a bit, the exponent and mantissa make an f16 of 1/256 of the value, subnormals too.
vec4 e4m3_values(uint bytes) {
    vec2 even = unpackHalf2x16((bytes << 8 & 0x80008000u) | (bytes << 7 & 0x3f803f80u));
    vec2 odd = unpackHalf2x16((bytes & 0x80008000u) | (bytes >> 1 & 0x3f803f80u));
    return vec4(even.x, odd.x, even.y, odd.y) * 256.0;
}

// The first or second four elements times their scale, in f32.
vec4 scaled_quad(int dtype, Octet octet, int quad) {
    if (dtype == E4M3) {
        return e4m3_values(octet.low[quad]) *
               (octet.high.x != 0 ? uintBitsToFloat(octet.low.w) : 1.0);
    }
    // In the mantissa of 2^23 a code needs no conversion, which some chips run at an eighth of the
    // rate.
    uvec4 codes = uvec4(block_codes(dtype, octet)[quad]) >> uvec4(0, 8, 16, 24) & 0xffu;
    precise vec4 integers = uintBitsToFloat(codes | 0x4b000000u) - (8388608.0 + code_bias(dtype));
    return integers * unpackHalf2x16(octet.low.w).x;
}

// To nearest even, for finite values: far cheaper than `narrow`.
vec4 rounded_to_compute_type(vec4 values) {
    uvec4 bits = floatBitsToUint(values);
    if (COMPUTE_DTYPE == F32) {
        return values;
    }
    if (COMPUTE_DTYPE == BF16) {
        return uintBitsToFloat((bits + 0x7fffu + (bits >> 16 & 1u)) & 0xffff0000u);
    }
    // The last place of this sum is that of the value as an f16.
    vec4 large = uintBitsToFloat(max(bits & 0x7f800000u, 113u << 23)) * 12288.0;
    precise vec4 rounded = (values + large) - large;
    return rounded;
}

// As octet_values and octet_packed.
mat2x4 dequantised_values(int dtype, Octet octet) {
    return mat2x4(rounded_to_compute_type(scaled_quad(dtype, octet, 0)),
                  rounded_to_compute_type(scaled_quad(dtype, octet, 1)));
}

uvec2 pack_exactly(vec4 values) {
    if (COMPUTE_DTYPE == F16) {
        return uvec2(packHalf2x16(values.xy), packHalf2x16(values.zw));
    }
    return floatBitsToUint(values.xz) >> 16 | floatBitsToUint(values.yw);
}

uvec4 dequantised_packed(int dtype, Octet octet) {
    mat2x4 values = dequantised_values(dtype, octet);
    return uvec4(pack_exactly(values[0]), pack_exactly(values[1]));
}
