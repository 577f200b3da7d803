// With KEY_SPLITS, several subgroups have each summed some keys of the same rows. They join their
// results in the shared memory that held K and V, in a fixed order.

// Statistics are [split][row], and the outputs [split][row][quad].
const int JOIN_PITCH = V_PADDED / 4 + 1;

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

void publish_output(int q, int tile) {
    int row = key_split() * TILE_Q + first_row_of(q);
    int first = row * JOIN_PITCH + (first_output_dim() + tile * KEYS) / 4;
    coopMatStore(outputs[q][tile], vectors, first, JOIN_PITCH, BY_QUERY);
}

void join_and_store_outputs(WorkItem item) {
    const int QUADS = V_PADDED / 4;
    barrier();
    UNROLL for (int q = 0; q < QUERY_TILES; q++) {
        ALONG_HEAD(tile, OUTPUT_TILES, publish_output(q, tile));
    }
    barrier();
    ROLLED for (uint index = gl_LocalInvocationIndex; index < item.rows * QUADS; index += THREADS) {
        int row = int(index / QUADS);
        int quad = int(index % QUADS);
        vec4 total = vec4(0);
        UNROLL for (int split = 0; split < KEY_SPLITS; split++) {
            total += uintBitsToFloat(vectors[(split * TILE_Q + row) * JOIN_PITCH + quad]);
        }
        store_result(item, output_address(item, row), 4 * quad, total);
    }
}
