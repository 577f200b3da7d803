// A subgroup's share of the output: in registers during the walk, and then to memory.

const int V_SLICE = V_PADDED / V_SPLITS;
const int OUTPUT_TILES = V_SLICE / KEYS;

// The shared route may not skip its barriers: lavapipe takes a subgroup's barrier for the
// workgroup's.
const bool SKIPS_RESCALING = LAZY != 0 && SHARED_ROUTE == 0;

// NVIDIA's compiler keeps a second copy of matrices that one arm of a branch changes, but not of
// floats. So only one of these two arrays is used.
const bool HOLDS_FLOATS = SKIPS_RESCALING && TRANSPOSED == 0;
Product outputs[QUERY_TILES][OUTPUT_TILES];
float output_floats[QUERY_TILES][OUTPUT_TILES][ELEMENTS];

Product output_of(int q, int tile) {
    if (!HOLDS_FLOATS) {
        return outputs[q][tile];
    }
    Product matrix = Product(0.0);
    UNROLL for (int element = 0; element < ELEMENTS; element++) {
        matrix[element] = output_floats[q][tile][element];
    }
    return matrix;
}

void set_output(int q, int tile, Product matrix) {
    if (!HOLDS_FLOATS) {
        outputs[q][tile] = matrix;
        return;
    }
    UNROLL for (int element = 0; element < ELEMENTS; element++) {
        output_floats[q][tile][element] = matrix[element];
    }
}

void clear_output(int q, int tile) { set_output(q, tile, Product(0.0)); }

int first_row_of(int query_tile) { return row_group() * SUBGROUP_ROWS + query_tile * QUERIES; }

int first_output_dim() { return value_split() * V_SLICE; }

void scale_elements(int q, int tile) {
    if (HOLDS_FLOATS) {
        UNROLL for (int element = 0; element < ELEMENTS; element++) {
            output_floats[q][tile][element] *= factors[q][slot_of(element)];
        }
        return;
    }
    Product scaled = Product(0.0);
    UNROLL for (int element = 0; element < ELEMENTS; element++) {
        scaled[element] = outputs[q][tile][element] * factors[q][slot_of(element)];
    }
    outputs[q][tile] = scaled;
}

// Element by element where it can be: NVIDIA's compiler keeps a second copy of the output for a
// product of whole matrices.
void apply_factors() {
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        if (SHARED_ROUTE != 0) {
            Product repeated = repeat_for_queries(factors[q]);
            ALONG_HEAD(tile, OUTPUT_TILES, outputs[q][tile] = outputs[q][tile] * repeated);
        } else {
            ALONG_HEAD(tile, OUTPUT_TILES, scale_elements(q, tile));
        }
    }
}

void finish_rows(WorkItem item, Scoring scoring) {
    FOR_EACH_ROW(q, slot) {
        int row = first_row_of(q) + query_of(slot);
        factors[q][slot] *= row_total(item, scoring, row, bases[q][slot], sums[q][slot]).factor;
        if (row < item.rows && key_of_lane() == 0 && key_split() == 0 && first_output_dim() == 0) {
            store_statistics(item, scoring, row, bases[q][slot], sums[q][slot]);
        }
    }
    apply_factors();
}

const int TILE_PAIRS = ELEMENTS / 2;

// A copy, so that if the long loop of stores stays rolled, only the copy leaves the registers.
vec2 pairs[QUERY_TILES][OUTPUT_TILES * TILE_PAIRS];

void take_pairs(int q, int tile) {
    Product matrix = output_of(q, tile);
    UNROLL for (int pair = 0; pair < TILE_PAIRS; pair++) {
        pairs[q][tile * TILE_PAIRS + pair] = vec2(matrix[2 * pair], matrix[2 * pair + 1]);
    }
}

// Rounding by hand takes forty instructions a pair, while nothing else runs beside it.
void store_pair(WorkItem item, uvec2 row, int first_dim, int dim, vec2 pair) {
    if (NATIVE_NARROWING != 0 && OUT_DTYPE == F16 && ALIGNMENT >= 4 && V_DIM == V_PADDED &&
        !is_partial(item)) {
        uint64_t address = packUint2x32(row) + uint(2 * first_dim) + uint(2 * dim);
        Bytes4(address).value = packFloat2x16(f16vec2(pair));
    } else {
        store_result(item, row, first_dim + dim, pair);
    }
}

void store_from_registers(WorkItem item) {
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        ALONG_HEAD(tile, OUTPUT_TILES, take_pairs(q, tile));
    }
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        UNROLL for (int pair = 0; pair < TILE_PAIRS; pair++) {
            int row = first_row_of(q) + query_of(slot_of(2 * pair));
            int dim = first_output_dim() + key_of_lane() + key_of_score(2 * pair);
            uvec2 address = output_address(item, row);
            if (row < item.rows) {
                ALONG_HEAD(tile, OUTPUT_TILES,
                           store_pair(item, address, dim, tile * KEYS,
                                      pairs[q][tile * TILE_PAIRS + pair]));
            }
        }
    }
}

const int STORE_PASSES = (QUERIES * KEYS / 4 + LANES - 1) / LANES;

// The query and the four dimensions of a tile that this lane stores.
ivec2 store_place(int pass) {
    uint index = gl_SubgroupInvocationID + pass * LANES;
    return ivec2(index / (KEYS / 4), index % (KEYS / 4));
}

void store_tile(WorkItem item, int q, int tile, uvec2 rows[STORE_PASSES]) {
    store_scratch(output_of(q, tile));
    UNROLL for (int pass = 0; pass < STORE_PASSES; pass++) {
        ivec2 place = store_place(pass);
        if (place.x < min(QUERIES, item.rows - first_row_of(q))) {
            store_result(item, rows[pass], first_output_dim() + tile * KEYS + place.y * 4,
                         uintBitsToFloat(vectors[scratch_row(place.x) + place.y]));
        }
    }
}

// Adjacent lanes write adjacent bytes, whatever the layout.
void store_through_scratch(WorkItem item) {
    barrier();  // scratch tiles may take the memory of K and V
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        uvec2 rows[STORE_PASSES];
        UNROLL for (int pass = 0; pass < STORE_PASSES; pass++) {
            rows[pass] = output_address(item, first_row_of(q) + store_place(pass).x);
        }
        ALONG_HEAD(tile, OUTPUT_TILES, store_tile(item, q, tile, rows));
    }
}

void store_outputs(WorkItem item) {
    if (HOLDS_PAIRS) {
        store_from_registers(item);
    } else {
        store_through_scratch(item);
    }
}
