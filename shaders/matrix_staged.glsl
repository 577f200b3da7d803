// K and V by way of shared memory, in the compute type and padded with zeros. The whole workgroup
// loads each tile.

// While one tile's V and the next one's K are loaded, the table of the third is written.
const int ROW_TABLES = 3;
const int TABLE_KEYS = TILE_KV;
const int TABLE_THREADS = THREADS;
#define table_thread() gl_LocalInvocationIndex
#include "common/cache.glsl"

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

// Eight invocations can take turns along a key, 128 bytes of f16 at a time. Each then finds fewer
// keys than if a key had an invocation for every octet.
const int LINE_OCTETS = 8;
const int LINE_KEYS = THREADS / LINE_OCTETS;
const bool LINES_FILL_TILE = THREADS % LINE_OCTETS == 0 && TILE_KV * LINE_OCTETS % THREADS == 0;

bool loads_by_lines(Cached tensor) {
    bool goes_in_pairs = tensor.by_dim || shares_bytes(tensor);
    bool has_whole_lines = tensor.octets % LINE_OCTETS == 0;
    return LINES_FILL_TILE && has_whole_lines && !goes_in_pairs;
}

ivec2 cached_place(Cached tensor, int pass) {
    if (loads_by_lines(tensor)) {
        uint thread = gl_LocalInvocationIndex;
        int lines = tensor.octets / LINE_OCTETS;
        return ivec2(thread / LINE_OCTETS + pass / lines * LINE_KEYS,
                     thread % LINE_OCTETS + pass % lines * LINE_OCTETS);
    }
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
    if (loads_by_lines(tensor)) {
        int first = int(gl_LocalInvocationIndex % LINE_OCTETS) * 8;
        int skipped = pass % (tensor.octets / LINE_OCTETS) * LINE_OCTETS * 8;
        CacheRow row = find_row(tensor.is_value, item, tile, table, place.x, first);
        return row.exists ? load_from_row(tensor.is_value, row, skipped, 0, 1) : ZERO_OCTET;
    }
    return load_cached(tensor.is_value, item, tile, table, place.x, place.y * 8);
}

void fetch(Cached tensor, WorkItem item, KeyTile tile, uint table) {
    ALONG_HEAD(pass, CACHED_PASSES, in_flight[pass] = fetch_octet(tensor, item, tile, table, pass));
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

KeyOperand key_operand(int tile, int step) {
    KeyOperand keys;
    int first = (first_own_key() + tile * KEYS) * KEY_PITCH + step * MATRIX_K / 8;
    coopMatLoad(keys, vectors, first, KEY_PITCH, BY_OUTER);
    return keys;
}

KeyOperand value_operand(int step, int tile) {
    KeyOperand values;
    int key = first_own_key() + step * MATRIX_K;
    if (V_BY_DIM != 0) {
        int first = VALUE_START + (first_output_dim() + tile * KEYS) * VALUE_PITCH + key / 8;
        coopMatLoad(values, vectors, first, VALUE_PITCH, BY_OUTER);
    } else {
        int first = VALUE_START + key * VALUE_PITCH + first_output_dim() / 8 + tile * KEYS / 8;
        coopMatLoad(values, vectors, first, VALUE_PITCH, BY_INNER);
    }
    return values;
}

int output_dim_at(int column) { return column; }

Octet load_query(uvec2 row, int first) { return load_octet(Q_DTYPE, row, first, QK_DIM); }

void fetch_first_tile(WorkItem item, KeyTile tile, KeyTile next) {
    if (TABULATED) {
        look_up_tile(item, tile);
        write_row_table(item, 0);
        look_up_tile(item, next);
        barrier();
    }
    fetch(CACHED_KEYS, item, tile, 0);
}

// Once the queries have left shared memory.
void place_first_tile(WorkItem item) {
    stash(CACHED_KEYS);
    if (TABULATED) {
        write_row_table(item, 1);
    }
}

// Finds V's rows during the wait at the barrier, unless that takes registers that are scarce.
const bool FETCHES_EARLY = TABULATED && QUERY_TILES == 1;

// Where the output takes half of NVIDIA's registers, the next K would spill during the softmax.
const bool FETCHES_KEYS_LATE = QUERY_TILES * OUTPUT_TILES * ELEMENTS >= 128 && TRANSPOSED == 0;

// K and V have one buffer each, and each is refilled while the other is read.
void take_tile(WorkItem item, Scoring scoring, KeyTile tile, KeyTile next, KeyTile after_next,
               inout uint table) {
    uint next_table = table == 2 ? 0 : table + 1;
    if (TABULATED) {
        look_up_tile(item, after_next);
    }
    if (PREFETCH != 0 && FETCHES_EARLY) {
        fetch(CACHED_VALUES, item, tile, table);
    }
    barrier();
    if (PREFETCH != 0 && !FETCHES_EARLY) {
        fetch(CACHED_VALUES, item, tile, table);
    }
    multiply_keys();
    if (PREFETCH == 0) {
        fetch(CACHED_VALUES, item, tile, table);
    }
    stash(CACHED_VALUES);
    if (PREFETCH != 0 && !FETCHES_KEYS_LATE) {
        fetch(CACHED_KEYS, item, next, next_table);  // after the last tile, a harmless repeat
    }
    score_tile(item, scoring, tile);
    if (TABULATED) {  // at the end of the turn, this makes NVIDIA's compiler copy the output
        write_row_table(item, 3 - table - next_table);
    }
    barrier();
    if (PREFETCH != 0 && FETCHES_KEYS_LATE) {
        fetch(CACHED_KEYS, item, next, next_table);
    }
    weigh_tile(item, tile);
    multiply_values();
    if (PREFETCH == 0) {
        fetch(CACHED_KEYS, item, next, next_table);
    }
    stash(CACHED_KEYS);
    table = next_table;
}
