// Typed loads and stores along a tensor's last axis. Every `dtype` and `dim` is a specialization
// constant, so the branches on them cost nothing.

#include "common/halves.glsl"

int element_bytes(int dtype) { return dtype == F32 ? 4 : 2; }

// Eight adjacent elements as they lie in memory; only F32 uses `high`. Loading is apart from
// converting, so that a kernel can do other work while a load is in flight.
struct Octet {
    uvec4 low;
    uvec4 high;
};

const Octet ZERO_OCTET = Octet(uvec4(0), uvec4(0));

// Sixteen bytes, of which those past `count` elements are not read and come back as zero.
uvec4 load_elements(int dtype, uvec2 address, int count) {
    uvec4 words = uvec4(0);
    if (dtype == F32) {
        UNROLL for (int i = 0; i < 4; i++) {
            if (i < count) {
                words[i] = Bytes4(add_bytes(address, 4 * i)).value;
            }
        }
    } else {
        UNROLL for (int i = 0; i < 8; i++) {
            if (i < count) {
                words[i / 2] |= uint(Bytes2(add_bytes(address, 2 * i)).value) << (i % 2 * 16);
            }
        }
    }
    return words;
}

// Elements `first` to `first + 7`, at `address`, of a row of `dim` elements. `first` is a multiple
// of 8 and below `dim`. Elements past the row are zero.
Octet load_octet_at(int dtype, uvec2 address, int first, int dim) {
    Octet octet = ZERO_OCTET;
    if (ALIGNMENT >= 16 && ((dim & 7) == 0 || first + 8 <= dim)) {
        octet.low = InputVector(address).value;
        if (dtype == F32) {
            octet.high = InputVector(add_bytes(address, 16)).value;
        }
        return octet;
    }
    int count = (dim & 7) == 0 ? 8 : dim - first;
    octet.low = load_elements(dtype, address, count);
    if (dtype == F32) {
        octet.high = load_elements(dtype, add_bytes(address, 16), count - 4);
    }
    return octet;
}

Octet load_octet(int dtype, uvec2 row, int first, int dim) {
    return load_octet_at(dtype, add_bytes(row, first * element_bytes(dtype)), first, dim);
}

// Elements `2 * pair` and the next, exactly.
vec2 octet_pair(int dtype, Octet octet, int pair) {
    if (dtype != F32) {
        return unpack_pair(dtype, octet.low[pair]);
    }
    uvec4 words = pair < 2 ? octet.low : octet.high;
    return uintBitsToFloat((pair & 1) == 0 ? words.xy : words.zw);
}

// The octet in the compute type, which is F16 or BF16.
uvec4 octet_packed(int dtype, Octet octet) {
    if (dtype == COMPUTE_DTYPE) {
        return octet.low;
    }
    uvec4 words;
    UNROLL for (int pair = 0; pair < 4; pair++) {
        words[pair] = pack_pair(COMPUTE_DTYPE, octet_pair(dtype, octet, pair));
    }
    return words;
}

// The octet's two halves, rounded to the compute type.
mat2x4 octet_values(int dtype, Octet octet) {
    int type = dtype;
    if (COMPUTE_DTYPE != F32) {
        octet.low = octet_packed(dtype, octet);
        type = COMPUTE_DTYPE;
    }
    return mat2x4(octet_pair(type, octet, 0), octet_pair(type, octet, 1),
                  octet_pair(type, octet, 2), octet_pair(type, octet, 3));
}

// Stores into a row of the output, from element `first`, which is a multiple of the number stored.
// Elements past the row are dropped.
void store_output(uvec2 row, int first, float value) {
    uvec2 address = add_bytes(row, first * element_bytes(OUT_DTYPE));
    if (first >= V_DIM) {
        return;
    }
    if (OUT_DTYPE == F32) {
        Bytes4(address).value = floatBitsToUint(value);
    } else {
        Bytes2(address).value = uint16_t(narrow(OUT_DTYPE, value));
    }
}

void store_output(uvec2 row, int first, vec2 values) {
    uvec2 address = add_bytes(row, first * element_bytes(OUT_DTYPE));
    if (ALIGNMENT < 2 * element_bytes(OUT_DTYPE) || (V_DIM & 1) != 0) {
        store_output(row, first, values.x);
        store_output(row, first + 1, values.y);
    } else if (first < V_DIM && OUT_DTYPE == F32) {
        Bytes8(address).value = floatBitsToUint(values);
    } else if (first < V_DIM) {
        Bytes4(address).value = pack_pair(OUT_DTYPE, values);
    }
}

void store_output(uvec2 row, int first, vec4 values) {
    uvec2 address = add_bytes(row, first * element_bytes(OUT_DTYPE));
    if (ALIGNMENT < 4 * element_bytes(OUT_DTYPE) || (V_DIM & 3) != 0) {
        store_output(row, first, values.xy);
        store_output(row, first + 2, values.zw);
    } else if (first < V_DIM && OUT_DTYPE == F32) {
        Bytes16(address).value = floatBitsToUint(values);
    } else if (first < V_DIM) {
        Bytes8(address).value =
            uvec2(pack_pair(OUT_DTYPE, values.xy), pack_pair(OUT_DTYPE, values.zw));
    }
}
