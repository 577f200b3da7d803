// Q, through shared memory into operands.

const int QK_STEPS = QK_PADDED / MATRIX_K;
QueryOperand queries[QUERY_TILES][QK_STEPS];  // unused with SHARED_Q

const int QUERY_OCTETS = QUERY_CHUNK / 8;
const int QUERY_PASSES = (TILE_Q * QUERY_OCTETS + THREADS - 1) / THREADS;

// Rows past the item's last repeat that one.
Octet fetch_query(WorkItem item, int first_dim, int pass) {
    ivec2 place = loader_place(pass, QUERY_OCTETS);
    return load_query(query_address(item, min(place.x, item.rows - 1)), first_dim + place.y * 8);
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

QueryOperand staged_query(int query_tile, int step) {
    QueryOperand query;
    int first = QUERY_START + first_row_of(query_tile) * QUERY_PITCH + step * MATRIX_K / 8;
    coopMatLoad(query, vectors, first, QUERY_PITCH, BY_QUERY);
    return query;
}

const int CHUNK_STEPS = QUERY_CHUNK / MATRIX_K;

// The chunk does not index `queries`. NVIDIA's compiler unrolls no loop that holds a barrier, and
// an array that such a loop indexes leaves the registers, at a quarter of the speed.
void take_query_step(int chunk, int step) {
    if (step / CHUNK_STEPS == chunk) {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) {
            queries[q][step] = staged_query(q, step % CHUNK_STEPS);
        }
    }
}

void load_query_chunk(WorkItem item, Scoring scoring, int chunk) {
    stage_queries(item, scoring, chunk * QUERY_CHUNK);
    barrier();
    ALONG_HEAD(step, QK_STEPS, take_query_step(chunk, step));
    barrier();  // the next chunk, or the first keys, take this memory
}

void load_queries(WorkItem item, Scoring scoring) {
    if (SHARED_Q != 0) {
        stage_queries(item, scoring, 0);
        if (STREAMED != 0) {
            barrier();  // the walk has none
        }
    } else {
        const int CHUNKS = (QK_STEPS + CHUNK_STEPS - 1) / CHUNK_STEPS;
        ALONG_HEAD(chunk, CHUNKS, load_query_chunk(item, scoring, CHUNKS > 1 ? chunk : 0));
    }
}
