// Copies lines to shared memory, in the compute type and padded with zeros. The whole workgroup
// takes part, and an invocation moves octets. Walked lines go into a ring of BUFFERS tiles, a step
// at a time.

const int MOST_OCTETS = (QK_PADDED > VO_PADDED ? QK_PADDED : VO_PADDED) / 8;

// An invocation's share in one pass over `lines` lines.
struct Share {
    bool exists;
    int line;
    int octet;
};

Share share_of(int side, int lines, int pass) {
    ivec2 place = loader_place(pass, octets_of(side));
    return Share(is_in_tile(pass, octets_of(side), lines), place.x, place.y);
}

Octet fetch_share(int side, int dtype, Lines lines, int index, Share share) {
    int dim = dim_of(side);
    bool is_padding = octets_of(side) * 8 - 8 >= dim && share.octet * 8 >= dim;
    if (is_padding || !share.exists) {
        return ZERO_OCTET;
    }
    return load_line_octet(side, dtype, lines, index, share.octet * 8);
}

void stash_share(int side, int dtype, int start, Share share, Octet octet) {
    if (share.exists) {
        vectors[start + share.line * pitch_of(side) + share.octet] = octet_packed(dtype, octet);
    }
}

// ---- Own lines ----

void stage_own_octet(int side, Lines lines, int pass) {
    Share share = share_of(side, OWN_TILE, pass);
    Octet octet = fetch_share(side, own_dtype(side), lines, own_index(share.line), share);
    stash_share(side, own_dtype(side), own_start(side), share, octet);
}

void stage_own(int side) {
    const int PASSES = (OWN_TILE * MOST_OCTETS + THREADS - 1) / THREADS;
    Lines lines = own_lines(side);
    if (item.rows > 0) {
        REPEAT(pass, PASSES) { stage_own_octet(side, lines, pass); }
    }
}

void stage_own_terms() {
    uvec2 start = ROW_LINES(terms).start;
    ROLLED for (int row = int(gl_LocalInvocationIndex); row < OWN_TILE; row += THREADS) {
        row_terms[row] = load_terms(start, own_index(row));
    }
}

// ---- Walked lines ----

const int STEP_PASSES = (STEP * MOST_OCTETS + THREADS - 1) / THREADS;
const int TERM_PASSES = WALKS_ROWS ? (STEP + THREADS - 1) / THREADS : 1;

Lines walked[2];
uvec2 terms_start;

// A step's lines wait here while another's are multiplied. Rows bring their terms on the VO side.
Octet in_flight[2][STEP_PASSES];
vec2 terms_in_flight[TERM_PASSES];

void find_walked_lines() {
    walked[QK] = walked_lines(QK);
    walked[VO] = walked_lines(VO);
    terms_start = ROW_LINES(terms).start;
}

void fetch_octet(int side, KeyTile tile, int first_line, int pass) {
    Share share = share_of(side, STEP, pass);
    int index = walked_index(tile, first_line + share.line);
    in_flight[side][pass] = fetch_share(side, walked_dtype(side), walked[side], index, share);
}

void fetch(int side, KeyTile tile, int first_line) {
    REPEAT(pass, STEP_PASSES) { fetch_octet(side, tile, first_line, pass); }
    UNROLL for (int pass = 0; pass < TERM_PASSES; pass++) {
        if (WALKS_ROWS && side == VO) {
            int line = first_line + int((gl_LocalInvocationIndex + pass * THREADS) % STEP);
            terms_in_flight[pass] = load_terms(terms_start, walked_index(tile, line));
        }
    }
}

void stash(int side, int ring_line) {
    int start = walked_start(side) + ring_line * pitch_of(side);
    REPEAT(pass, STEP_PASSES) {
        stash_share(side, walked_dtype(side), start, share_of(side, STEP, pass),
                    in_flight[side][pass]);
    }
    UNROLL for (int pass = 0; pass < TERM_PASSES; pass++) {
        uint line = gl_LocalInvocationIndex + pass * THREADS;
        if (WALKS_ROWS && side == VO && line < STEP) {
            row_terms[ring_line + line] = terms_in_flight[pass];
        }
    }
}
