// A subgroup's share of the gradients: in registers during the walk, and then to memory.

const int QK_TILES = QK_PADDED / SPLITS / KEYS;
const int VO_TILES = WALKS_ROWS ? VO_PADDED / SPLITS / KEYS : 0;
const int MOST_TILES = QK_TILES > VO_TILES ? QK_TILES : VO_TILES;

Product sums[QUERY_TILES][QK_TILES + VO_TILES];

bool has_tile(int side, int tile) { return tile < (side == QK ? QK_TILES : VO_TILES); }

int sum_of(int side, int tile) { return sided_index(side, tile, QK_TILES, VO_TILES); }

void clear_sums() {
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        REPEAT(tile, QK_TILES + VO_TILES) { sums[q][tile] = Product(0.0); }
    }
}

// ---- Adding a step ----

QueryOperand weights[QUERY_TILES];  // of MATRIX_K walked lines

// weights_operand rounds bf16 by a bare addition, which would carry NVIDIA's NaN into the sign.
float safe_to_round(float weight) {
    return BFLOAT != 0 ? intBitsToFloat(min(floatBitsToInt(weight), 0x7fc00000)) : weight;
}

void add_tile(int side, int ring_line, int tile) {
    if (has_tile(side, tile)) {
        KeyOperand lines;
        int first = walked_start(side) + ring_line * pitch_of(side) + first_octet(side);
        coopMatLoad(lines, vectors, first + tile * KEYS / 8, pitch_of(side), BY_INNER);
        UNROLL for (int q = 0; q < QUERY_TILES; q++) {
            int sum = sum_of(side, tile);
#if TRANSPOSED
            if (ADDS_APART != 0) {
                Product part = MULTIPLY_ADD(weights[q], lines, Product(0.0));
                sums[q][sum] = added_apart(sums[q][sum], part);
            } else
#endif
            sums[q][sum] = MULTIPLY_ADD(weights[q], lines, sums[q][sum]);
        }
    }
}

void add_weighted_lines(int side, int ring_line) {
    UNROLL for (int cell = 0; cell < CELLS; cell++) {
        scores[tile_of_cell(cell)][score_of_cell(cell)] = safe_to_round(cells[side][cell]);
    }
    UNROLL for (int part = 0; part < STEP / MATRIX_K; part++) {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) { weights[q] = weights_operand(q, part); }
        REPEAT(tile, MOST_TILES) { add_tile(side, ring_line + part * MATRIX_K, tile); }
    }
}

// ---- Storing ----

// Rounding f16 by hand takes forty instructions a pair, while nothing else runs beside it.
uint pack_gradients(int dtype, vec2 pair) {
    return NATIVE_NARROWING != 0 && dtype == F16 ? packFloat2x16(f16vec2(pair))
                                                 : pack_pair(dtype, pair);
}

// A copy, so that if the long loop of stores stays rolled, only the copy leaves the registers.
float results[MOST_TILES][ELEMENTS];

void take_results(int side, int q, int tile) {
    if (has_tile(side, tile)) {
        take_scores(0, 0, sums[q][sum_of(side, tile)]);
        UNROLL for (int element = 0; element < ELEMENTS; element++) {
            results[tile][element] = scores[0][element];
        }
    }
}

// Elements that one store takes: two if they are neighbours in a line.
const int STORED_TOGETHER = (KEY_OF_ELEMENT & 15u) == 1 ? 2 : 1;

void store_result(int side, GradientLine line, int tile, int element) {
    int first = 8 * first_octet(side) + key_of_lane() + tile * KEYS + key_of_score(element);
    if (has_tile(side, tile) && STORED_TOGETHER == 2) {
        store_gradient(side, line, first, vec2(results[tile][element], results[tile][element | 1]));
    } else if (has_tile(side, tile)) {
        store_gradient(side, line, first, results[tile][element]);
    }
}

void store_elements(int side, int q, int element) {
    int line = first_own_line() + q * QUERIES + query_of(slot_of(element));
    GradientLine to = gradient_line(side, line);
    if (line < stored_lines) {
        REPEAT(tile, MOST_TILES) { store_result(side, to, tile, element); }
    }
}

// No loop surrounds this, since the sums would leave the registers if it stayed rolled.
void store_lines(int side, int q) {
    REPEAT(tile, MOST_TILES) { take_results(side, q, tile); }
    REPEAT(index, ELEMENTS / STORED_TOGETHER) { store_elements(side, q, index * STORED_TOGETHER); }
}

void store_sums(int side) {
    store_lines(side, 0);
    if (QUERY_TILES == 2) {
        store_lines(side, QUERY_TILES - 1);
    }
}
