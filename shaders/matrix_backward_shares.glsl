// From dot products to weights, where many subgroups divide the dimensions. Each adds up and weighs
// only its share of the cells, and then all read the weights. That takes one barrier more than
// join_splits, but a subgroup's loads no longer grow with the splits and its exponentials shrink.

const bool WEIGHS_IN_SHARES = SPLITS > 2 && CELLS >= 4;

// A subgroup's part of the exchange is [side][quad of cells][lane]. Weights replace the first part.
const int CELL_QUADS = CELLS / 4;
const int SIDE_VECTORS = CELL_QUADS * LANES;
const int PART_VECTORS = 2 * SIDE_VECTORS;

// This lane's place in the part of the first subgroup that has the same own lines.
uint first_part() {
    return EXCHANGE_START + gl_SubgroupID / SPLITS * SPLITS * PART_VECTORS +
           gl_SubgroupInvocationID;
}

vec4 quad_of(int side, int first) {
    return vec4(cells[side][first], cells[side][first + 1], cells[side][first + 2],
                cells[side][first + 3]);
}

void set_quad(int side, int first, vec4 values) {
    UNROLL for (int i = 0; i < 4; i++) { cells[side][first + i] = values[i]; }
}

// One side at a time, so that only half of the cells take registers.
void publish_products(int side, int ring_line) {
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        UNROLL for (int tile = 0; tile < KEY_TILES; tile++) {
            products[side][q][tile] = Product(0.0);
        }
    }
    REPEAT(term, MOST_TERMS) { add_term(side, ring_line, term); }
    take_cells(side);
    uint place = first_part() + gl_SubgroupID % SPLITS * PART_VECTORS + side * SIDE_VECTORS;
    UNROLL for (int quad = 0; quad < CELL_QUADS; quad++) {
        vectors[place + quad * LANES] = floatBitsToUint(quad_of(side, 4 * quad));
    }
}

vec4 sum_of_parts(uint place) {
    vec4 sum = uintBitsToFloat(vectors[place]);
    UNROLL for (int split = 1; split < SPLITS; split++) {
        sum += uintBitsToFloat(vectors[place + split * PART_VECTORS]);
    }
    return sum;
}

// In the compute type, from which weights_operand rounds to the same again.
#if BFLOAT
uint pack_weights(vec2 pair) { return PACK_WEIGHTS(safe_to_round(pair.x), safe_to_round(pair.y)); }

vec2 unpack_weights(uint word) { return uintBitsToFloat(uvec2(word << 16, word & 0xffff0000u)); }
#else
uint pack_weights(vec2 pair) { return packFloat2x16(f16vec2(pair)); }

vec2 unpack_weights(uint word) { return vec2(unpackFloat2x16(word)); }
#endif

// Each bit of a cell's index adds its own amount to a line. So any quad is the first one, seen from
// another corner.
Corner corner_of_quad(Corner corner, uint quad) {
    UNROLL for (int bit = 0; bit < 3; bit++) {
        int cell = 4 << bit;
        if (cell < CELLS && (quad >> bit & 1u) != 0) {
            corner.own += own_offset(cell / LANE_WALKED);
            corner.walked += walked_offset(cell % LANE_WALKED);
        }
    }
    return corner;
}

void publish_weights(int side, uint place) {
    vec4 quad = quad_of(side, 0);
    vectors[place + side * SIDE_VECTORS].xy = uvec2(pack_weights(quad.xy), pack_weights(quad.zw));
}

void weigh_quad(Scoring scoring, KeyTile tile, Corner corner, uint visible, uint quad) {
    uint place = first_part() + quad * LANES;
    set_quad(QK, 0, sum_of_parts(place + QK * SIDE_VECTORS));
    set_quad(VO, 0, sum_of_parts(place + VO * SIDE_VECTORS));
    corner = corner_of_quad(corner, quad);
    REPEAT(cell, 4) {
        int row = WALKS_ROWS ? cell % LANE_WALKED : cell / LANE_WALKED;
        int key = WALKS_ROWS ? cell / LANE_WALKED : cell % LANE_WALKED;
        weigh_key(scoring, start_row(tile, corner, row, true), row, key, visible >> 4 * quad);
    }
    publish_weights(QK, place);
    if (WALKS_ROWS) {
        publish_weights(VO, place);
    }
}

void weigh_in_shares(Scoring scoring, KeyTile tile, Corner corner, uint visible) {
    uint split = gl_SubgroupID % SPLITS;
    barrier();
    if (SPLITS <= CELL_QUADS || split < CELL_QUADS) {
        REPEAT(turn, (CELL_QUADS + SPLITS - 1) / SPLITS) {
            weigh_quad(scoring, tile, corner, visible, turn * SPLITS + split);
        }
    }
    barrier();
}

void add_published_side(int side, int ring_line) {
    UNROLL for (int quad = 0; quad < CELL_QUADS; quad++) {
        uvec2 words = vectors[first_part() + side * SIDE_VECTORS + quad * LANES].xy;
        set_quad(side, 4 * quad, vec4(unpack_weights(words.x), unpack_weights(words.y)));
    }
    add_weighted_lines(side, ring_line);
}

void add_in_shares(Scoring scoring, KeyTile tile, Corner corner, uint visible, int ring_line) {
    weigh_in_shares(scoring, tile, corner, visible);
    if (WALKS_ROWS) {
        add_published_side(VO, ring_line);
    }
    add_published_side(QK, ring_line);
}
