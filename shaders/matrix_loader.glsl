// Copies rows of Q, K and V to shared memory, in the compute type and padded with zeros. The whole
// workgroup takes part, and an invocation moves octets: eight adjacent elements.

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

const int QUERY_OCTETS = QUERY_CHUNK / 8;
const int QUERY_PASSES = (TILE_Q * QUERY_OCTETS + THREADS - 1) / THREADS;

// Rows past the item's last repeat that one.
Octet fetch_query(WorkItem item, int first_dim, int pass) {
    ivec2 place = loader_place(pass, QUERY_OCTETS);
    int first = first_dim + place.y * 8;
    if (QK_DIM % QUERY_CHUNK != 0 && first >= QK_DIM) {
        return ZERO_OCTET;
    }
    return load_octet(Q_DTYPE, query_address(item, min(place.x, item.rows - 1)), first, QK_DIM);
}

void stash_query(Scoring scoring, int pass, Octet octet) {
    ivec2 place = loader_place(pass, QUERY_OCTETS);
    uint sign_bits = scoring.query_sign < 0 ? 0x80008000u : 0u;
    if (is_in_tile(pass, QUERY_OCTETS, TILE_Q)) {
        vectors[QUERY_START + place.x * QUERY_PITCH + place.y] =
            octet_packed(Q_DTYPE, octet) ^ sign_bits;
    }
}

// QUERY_CHUNK dimensions from `first_dim`, times the sign of the scale.
void stage_queries(WorkItem item, Scoring scoring, int first_dim) {
    Octet fetched[QUERY_PASSES];
    ALONG_HEAD(pass, QUERY_PASSES, fetched[pass] = fetch_query(item, first_dim, pass));
    ALONG_HEAD(pass, QUERY_PASSES, stash_query(scoring, pass, fetched[pass]));
}

// K or V. Every field is a constant.
struct Cached {
    bool is_value;
    bool by_dim;  // a row of shared memory is a dimension, and not a key
    int dtype;
    int dim;
    int octets;
    int start;
    int pitch;
};

#define CACHED_KEYS Cached(false, false, K_DTYPE, QK_DIM, QK_PADDED / 8, 0, KEY_PITCH)
#define CACHED_VALUES \
    Cached(true, V_BY_DIM != 0, V_DTYPE, V_DIM, V_PADDED / 8, VALUE_START, VALUE_PITCH)

// An invocation takes two octets in two passes: the same of two adjacent keys to store them by
// dimension, or else in q4_0 the two that share their bytes.
#define PASSES(padded, in_pairs)                                    \
    (in_pairs ? (TILE_KV * padded / 16 + THREADS - 1) / THREADS * 2 \
              : (TILE_KV * padded / 8 + THREADS - 1) / THREADS)
const int KEY_PAIRS = TILE_KV / 2;
const int KEY_PASSES = PASSES(QK_PADDED, K_DTYPE == Q4_0);
const int VALUE_PASSES = PASSES(V_PADDED, (V_BY_DIM != 0 || V_DTYPE == Q4_0));
const int CACHED_PASSES = KEY_PASSES > VALUE_PASSES ? KEY_PASSES : VALUE_PASSES;

bool shares_bytes(Cached tensor) { return QUANTISED && tensor.dtype == Q4_0 && !tensor.by_dim; }

// A tile waits here while the one before it is multiplied.
Octet in_flight[CACHED_PASSES];

ivec2 cached_place(Cached tensor, int pass) {
    if (shares_bytes(tensor)) {
        // Every other pair of blocks starts with the high nibbles, which spreads stores over banks.
        ivec2 place = loader_place(pass / 2, tensor.octets / 2);
        return ivec2(place.x, (place.y & ~1) * 2 + (place.y & 1) + ((pass ^ place.y >> 2) & 1) * 2);
    }
    if (!tensor.by_dim) {
        return loader_place(pass, tensor.octets);
    }
    uint index = gl_LocalInvocationIndex + pass / 2 * THREADS;
    return ivec2(index % KEY_PAIRS * 2 + pass % 2, index / KEY_PAIRS);
}

bool has_place(Cached tensor, int pass) {
    return tensor.by_dim || shares_bytes(tensor) ? is_in_tile(pass / 2, tensor.octets, KEY_PAIRS)
                         : is_in_tile(pass, tensor.octets, TILE_KV);
}

Octet fetch_octet(Cached tensor, WorkItem item, KeyTile tile, uint table, int pass) {
    ivec2 place = cached_place(tensor, pass);
    bool is_padding = tensor.octets * 8 - 8 >= tensor.dim && place.y * 8 >= tensor.dim;
    if (is_padding || !has_place(tensor, pass)) {
        return ZERO_OCTET;
    }
    if (shares_bytes(tensor) && pass % 2 == 1) {
        return with_other_nibbles(in_flight[pass & ~1]);
    }
    return load_cached(tensor.is_value, item, tile, table, place.x, place.y * 8);
}

void fetch(Cached tensor, WorkItem item, KeyTile tile, uint table) {
    ALONG_HEAD(pass, CACHED_PASSES, in_flight[pass] = fetch_octet(tensor, item, tile, table, pass));
}

// Four elements, by the driver's own f16 arithmetic. A code in the mantissa of 1024 needs no
// conversion, and its product with the scale is rounded once.
uvec2 dequantised_natively(int dtype, Octet octet, int quad) {
    if (dtype == E4M3) {
        f16vec4 values = f16vec4(scaled_quad(dtype, octet, quad));
        return uvec2(packFloat2x16(values.xy), packFloat2x16(values.zw));
    }
    uvec2 codes = uvec2(block_codes(dtype, octet)[quad]) >> uvec2(0, 8) & 0x00ff00ffu;
    f16vec2 even = unpackFloat2x16(codes.x | 0x64006400u);
    f16vec2 odd = unpackFloat2x16(codes.y | 0x64006400u);
    precise f16vec4 integers =
        f16vec4(even.x, odd.x, even.y, odd.y) - float16_t(1024 + code_bias(dtype));
    f16vec4 values = integers * unpackFloat2x16(octet.low.w).x;
    return uvec2(packFloat2x16(values.xy), packFloat2x16(values.zw));
}

uvec4 cached_words(int dtype, Octet octet) {
    if (!is_quantised(dtype)) {
        return octet_packed(dtype, octet);
    }
    if (NATIVE_NARROWING != 0 && COMPUTE_DTYPE == F16) {
        return uvec4(dequantised_natively(dtype, octet, 0), dequantised_natively(dtype, octet, 1));
    }
    return dequantised_packed(dtype, octet);
}

void stash_by_dim(Cached tensor, ivec2 place, uvec4 even_key, uvec4 odd_key) {
    int word = place.x / 2;
    int first = tensor.start + place.y * 8 * tensor.pitch + word / 4;
    uvec4 even_dims = (even_key & 0xffffu) | odd_key << 16;
    uvec4 odd_dims = even_key >> 16 | (odd_key & 0xffff0000u);
    UNROLL for (int pair = 0; pair < 4; pair++) {
        vectors[first + 2 * pair * tensor.pitch][word % 4] = even_dims[pair];
        vectors[first + (2 * pair + 1) * tensor.pitch][word % 4] = odd_dims[pair];
    }
}

void stash_octet(Cached tensor, int pass) {
    if (!has_place(tensor, pass)) {
        return;
    }
    ivec2 place = cached_place(tensor, pass);
    uvec4 words = cached_words(tensor.dtype, in_flight[pass]);
    if (!tensor.by_dim) {
        vectors[tensor.start + place.x * tensor.pitch + place.y] = words;
    } else if (pass % 2 == 1) {
        stash_by_dim(tensor, place, cached_words(tensor.dtype, in_flight[pass & ~1]), words);
    }
}

void stash(Cached tensor) { ALONG_HEAD(pass, CACHED_PASSES, stash_octet(tensor, pass)); }
