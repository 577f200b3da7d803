// With KEY_SPLITS, several subgroups have each summed some keys of the same rows. They join their
// results in shared memory, in a fixed order.

// Statistics are [split][row], and the outputs [copy][row][quad]. Splits take turns at the copies.
const int JOIN_PITCH = V_PADDED / 4 + 1;
const int COPY_VECTORS = TILE_Q * JOIN_PITCH;
const int COPIES = SHARED_VECTORS >= KEY_SPLITS * COPY_VECTORS ? KEY_SPLITS : (KEY_SPLITS + 1) / 2;

// Leaves each row the maximum and the sum over all splits, and a factor for this split's output.
void join_softmax(Scoring scoring) {
    barrier();
    FOR_EACH_ROW(q, slot) {
        if (key_of_lane() == 0 && value_split() == 0) {
            vectors[key_split() * TILE_Q + first_row_of(q) + query_of(slot)].xy =
                floatBitsToUint(vec2(bases[q][slot], sums[q][slot]));
        }
    }
    barrier();
    FOR_EACH_ROW(q, slot) {
        vec2 splits[KEY_SPLITS];
        float top = NO_PEAK;
        UNROLL for (int split = 0; split < KEY_SPLITS; split++) {
            splits[split] =
                uintBitsToFloat(vectors[split * TILE_Q + first_row_of(q) + query_of(slot)].xy);
            top = max(top, splits[split].x);
        }
        factors[q][slot] *= shrink_factor(scoring, bases[q][slot], top);
        bases[q][slot] = top;
        sums[q][slot] = 0;
        UNROLL for (int split = 0; split < KEY_SPLITS; split++) {
            sums[q][slot] += splits[split].y * shrink_factor(scoring, splits[split].x, top);
        }
    }
}

void publish_output(int q, int tile, bool adds) {
    int row = key_split() % COPIES * TILE_Q + first_row_of(q);
    int first = row * JOIN_PITCH + (first_output_dim() + tile * KEYS) / 4;
    Product sum = output_of(q, tile);
    if (adds) {
        Product earlier;
        coopMatLoad(earlier, vectors, first, JOIN_PITCH, BY_QUERY);
        sum = earlier + sum;
    }
    coopMatStore(sum, vectors, first, JOIN_PITCH, BY_QUERY);
}

// `adds` is a constant.
void take_turn(bool adds) {
    if (key_split() >= COPIES == adds) {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) {
            ALONG_HEAD(tile, OUTPUT_TILES, publish_output(q, tile, adds));
        }
    }
    barrier();
}

void join_and_store_outputs(WorkItem item) {
    barrier();
    take_turn(false);
    if (COPIES < KEY_SPLITS) {
        take_turn(true);
    }
    ROLLED for (uint index = gl_LocalInvocationIndex; index < item.rows * V_PADDED;
                index += THREADS) {
        int row = int(index / V_PADDED);
        int column = int(index % V_PADDED);
        float total = 0;
        UNROLL for (int copy = 0; copy < COPIES; copy++) {
            uint vector = copy * COPY_VECTORS + row * JOIN_PITCH + column / 4;
            total += uintBitsToFloat(vectors[vector][column % 4]);
        }
        store_result(item, output_address(item, row), output_dim_at(column), total);
    }
}
