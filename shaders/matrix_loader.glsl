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
    if (first_dim + QUERY_CHUNK - 8 >= QK_DIM && first >= QK_DIM) {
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
    int dtype;
    int dim;
    int octets;
    int start;
    int pitch;
};

#define CACHED_KEYS Cached(false, K_DTYPE, QK_DIM, QK_PADDED / 8, 0, KEY_PITCH)
#define CACHED_VALUES Cached(true, V_DTYPE, V_DIM, V_PADDED / 8, VALUE_START, VALUE_PITCH)

const int WIDEST_OCTETS = (QK_PADDED > V_PADDED ? QK_PADDED : V_PADDED) / 8;
const int CACHED_PASSES = (TILE_KV * WIDEST_OCTETS + THREADS - 1) / THREADS;

// A tile waits here while the one before it is multiplied.
Octet in_flight[CACHED_PASSES];

// Keys past the item's last repeat that one. It is finite and they get no weight, so what lies past
// a length is never read, and the loop needs no branch.
Octet fetch_octet(Cached tensor, WorkItem item, KeyTile tile, int pass) {
    ivec2 place = loader_place(pass, tensor.octets);
    bool is_padding = tensor.octets * 8 - 8 >= tensor.dim && place.y * 8 >= tensor.dim;
    if (is_padding || !is_in_tile(pass, tensor.octets, TILE_KV)) {
        return ZERO_OCTET;
    }
    int key = min(tile.first_key + place.x, item.end_key - 1);
    uvec2 row = tensor.is_value ? value_address(item, key) : key_address(item, key);
    return load_octet(tensor.dtype, row, place.y * 8, tensor.dim);
}

void stash_octet(Cached tensor, int pass) {
    ivec2 place = loader_place(pass, tensor.octets);
    if (is_in_tile(pass, tensor.octets, TILE_KV)) {
        vectors[tensor.start + place.x * tensor.pitch + place.y] =
            octet_packed(tensor.dtype, in_flight[pass]);
    }
}

void fetch(Cached tensor, WorkItem item, KeyTile tile) {
    ALONG_HEAD(pass, CACHED_PASSES, in_flight[pass] = fetch_octet(tensor, item, tile, pass));
}

void stash(Cached tensor) { ALONG_HEAD(pass, CACHED_PASSES, stash_octet(tensor, pass)); }
