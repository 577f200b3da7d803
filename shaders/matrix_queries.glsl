// Q, through shared memory into operands. Its first SHARED_DIMS dimensions stay there, and the
// others go on to registers.

const int QK_STEPS = QK_PADDED / MATRIX_K;
const int SHARED_STEPS = SHARED_DIMS / MATRIX_K;
QueryOperand queries[QUERY_TILES][QK_STEPS];  // from SHARED_STEPS on

// Room in shared memory for some octets of each row, and one of padding. Both fields are constants.
struct QueryStage {
    int start;
    int octets;
};

#define KEPT_QUERIES QueryStage(QUERY_START, SHARED_DIMS / 8)
#define PASSING_QUERIES QueryStage(0, QUERY_CHUNK / 8)

const int WIDEST_STAGE = SHARED_DIMS > QUERY_CHUNK ? SHARED_DIMS : QUERY_CHUNK;
const int QUERY_PASSES = (TILE_Q * WIDEST_STAGE / 8 + THREADS - 1) / THREADS;
const int CHUNKS = (QK_PADDED - SHARED_DIMS + QUERY_CHUNK - 1) / QUERY_CHUNK;
const bool PADS_QUERIES = SHARED_DIMS + CHUNKS * QUERY_CHUNK > QK_DIM;

// Rows past the item's last repeat that one.
Octet fetch_query(WorkItem item, QueryStage stage, int first_dim, int pass) {
    ivec2 place = loader_place(pass, stage.octets);
    int first = first_dim + place.y * 8;
    if (pass * THREADS >= TILE_Q * stage.octets || (STREAMED == 0 && PADS_QUERIES && first >= QK_DIM)) {
        return ZERO_OCTET;
    }
    return load_query(query_address(item, min(place.x, item.rows - 1)), first);
}

void stash_query(Scoring scoring, QueryStage stage, int pass, Octet octet) {
    ivec2 place = loader_place(pass, stage.octets);
    uint sign_bits = scoring.query_sign < 0 ? 0x80008000u : 0u;
    if (is_in_tile(pass, stage.octets, TILE_Q)) {
        vectors[stage.start + place.x * (stage.octets + 1) + place.y] =
            octet_packed(Q_DTYPE, octet) ^ sign_bits;
    }
}

// The dimensions from `first_dim`, times the sign of the scale.
void stage_queries(WorkItem item, Scoring scoring, QueryStage stage, int first_dim) {
    Octet fetched[QUERY_PASSES];
    ALONG_HEAD(pass, QUERY_PASSES, fetched[pass] = fetch_query(item, stage, first_dim, pass));
    ALONG_HEAD(pass, QUERY_PASSES, stash_query(scoring, stage, pass, fetched[pass]));
}

QueryOperand staged_query(QueryStage stage, int query_tile, int step) {
    QueryOperand query;
    int pitch = stage.octets + 1;
    int first = stage.start + first_row_of(query_tile) * pitch + step * MATRIX_K / 8;
    coopMatLoad(query, vectors, first, pitch, BY_QUERY);
    return query;
}

QueryOperand query_operand(int query_tile, int step) {
    if (SHARED_STEPS == QK_STEPS || (SHARED_STEPS != 0 && step < SHARED_STEPS)) {
        return staged_query(KEPT_QUERIES, query_tile, step);
    }
    return queries[query_tile][step];
}

const int CHUNK_STEPS = QUERY_CHUNK / MATRIX_K;

// The chunk does not index `queries`. NVIDIA's compiler unrolls no loop that holds a barrier, and
// an array that such a loop indexes leaves the registers, at a quarter of the speed.
void take_query_step(int chunk, int step) {
    if (step / CHUNK_STEPS == chunk) {
        UNROLL for (int q = 0; q < QUERY_TILES; q++) {
            queries[q][SHARED_STEPS + step] = staged_query(PASSING_QUERIES, q, step % CHUNK_STEPS);
        }
    }
}

void load_query_chunk(WorkItem item, Scoring scoring, int chunk) {
    stage_queries(item, scoring, PASSING_QUERIES, SHARED_DIMS + chunk * QUERY_CHUNK);
    barrier();
    ALONG_HEAD(step, QK_STEPS - SHARED_STEPS, take_query_step(chunk, step));
    barrier();  // the next chunk, or the first keys, take this memory
}

void load_queries(WorkItem item, Scoring scoring) {
    if (SHARED_DIMS != 0) {
        stage_queries(item, scoring, KEPT_QUERIES, 0);
    }
    if (CHUNKS != 0) {
        ALONG_HEAD(chunk, CHUNKS, load_query_chunk(item, scoring, CHUNKS > 1 ? chunk : 0));
    } else if (STREAMED != 0) {
        barrier();  // the walk has none
    }
}
