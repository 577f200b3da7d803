// From the two dot products of a row and a key to their weights in the gradients, as the end of
// src/arguments.def defines them. An invocation holds a grid of at most 32 such cells: LANE_OWN of
// the item's lines by LANE_WALKED of a walked tile's. The kernel defines those, COMPACT, and
//   int own_offset(int), int walked_offset(int)   from a Corner; constants for constants
//   vec2 terms_of(KeyTile, int row)               as load_terms, for a row of its tile

// An invocation's first lines in their tiles. All its lines of a kind lie in one aligned run of 32.
struct Corner {
    int own;
    int walked;
};

const int CELLS = LANE_OWN * LANE_WALKED;

// [QK] comes as dot(q, k) and leaves as ds, without the scale. [VO] comes as dot(dout, v) and
// leaves as p, or 0 if dropped.
float cells[2][CELLS];

int cell_of(int own, int walked) { return own * LANE_WALKED + walked; }

// ---- Which cells are visible ----

// Rows past the item's last must add nothing to these, so they count as hidden.
const bool HAS_SUMMED_GRADIENTS = (WALKS_ROWS ? 0 : BIAS_GRADIENT + SCORE_HAS_GRADIENTS) != 0;

// Whether the own lines from `first` to `last` see the whole tile.
bool is_whole(KeyTile tile, int first, int last) {
    return sees_whole_tile(item, tile, first, last) && (!HAS_SUMMED_GRADIENTS || last < item.rows);
}

// A mask's tiles of bits are not transposed. Only by position can a run of keys span two words.
bool mask_shows_key(KeyTile rows, Corner corner, int own, int walked) {
    int row = rows.first_key + corner.walked + walked_offset(walked) - item.mask_origin;
    uint first_column = item.mask_row + corner.own;
    uint column = (first_column + own_offset(own)) % BLOCK_KV;
    uint word =
        tile_word(rows, uint(row) % BLOCK_Q, BY_POSITION ? column : first_column % BLOCK_KV);
    return (word >> column % 32 & 1u) != 0;
}

// A bit for each cell.
uint visible_cells(KeyTile tile, Corner corner) {
    KeyTile band = KeyTile(tile.first_key, WALKS_ROWS ? NO_BIT_TILE : tile.bit_tile, tile.end_key);
    uint visible = 0;
    UNROLL for (int own = 0; own < LANE_OWN; own++) {
        int line = corner.own + own_offset(own);
        uint bits = visible_bits(item, band, line, corner.walked & ~31) >> (corner.walked & 31);
        bits = HAS_SUMMED_GRADIENTS && line >= item.rows ? 0 : bits;
        UNROLL for (int walked = 0; walked < LANE_WALKED; walked++) {
            visible |= (bits >> walked_offset(walked) & 1u) << cell_of(own, walked);
        }
    }
    if (WALKS_ROWS && MASKED && tile.bit_tile != NO_BIT_TILE) {
        REPEAT(cell, CELLS) {
            bool is_shown = mask_shows_key(tile, corner, cell / LANE_WALKED, cell % LANE_WALKED);
            visible &= ~(uint(!is_shown) << cell);
        }
    }
    return visible;
}

// ---- The weights ----

struct RowState {
    float lse;
    float delta;
    RowModifier modifier;
    RowDropout dropout;
    int first_key;  // of the invocation's, within the tile
    uvec2 dbias;    // at that key
    bool adds;      // to the summed gradients; false where another invocation has the same cells
};

// Rounded step by step as store_statistics rounds the LSE, so a lone key has 1 at any score. Huge
// scores may still differ from forward's in their last place, hence the bound.
float probability(float score, float lse) {
    precise float exponent = score * LOG2_E - lse;
    return exp2(min(exponent, 0.0));
}

void weigh_cell(Scoring scoring, RowState row, int cell, int column, bool is_visible) {
    precise float scaled = cells[QK][cell] * ARG(scale);
    float capped = SOFTCAP != 0 ? soft_cap(scoring, scaled) : scaled;
    bool is_hidden;
    float biased = biased_score(row.modifier, capped, column, is_hidden);
    float score = biased;
#ifdef SCORE_WORD_COUNT
    ScoreValue value = score_element(row.modifier.expression, biased, column, false, false);
    score = value.score;
    is_hidden = is_hidden || floatBitsToUint(score) == MINUS_INFINITY_BITS;
#endif
    is_visible = is_visible && !is_hidden;

    float p = probability(score, row.lse);
    float kept = p;
    float dp = cells[VO][cell];
    if (DROPOUT != 0) {
        kept = after_dropout(row.dropout, p, row.first_key + column);
        dp = after_dropout(row.dropout, dp * ARG(dropout_scale), row.first_key + column);
    }
    float ds = p * (dp - row.delta);
#ifdef SCORE_WORD_COUNT
#if SCORE_HAS_GRADIENTS
    if (!WALKS_ROWS && row.adds && is_visible) {
        add_score_gradients(row.modifier.expression, biased, column, ds);
    }
#endif
    ds *= value.slope;
#endif
    if (BIAS_GRADIENT != 0 && row.adds && is_visible) {
        add_atomically(advance(row.dbias, column, ARG(dbias_key_stride)), ds);
    }
    if (SOFTCAP != 0) {
        float ratio = capped * scoring.inverse_cap;
        ds *= fma(-ratio, ratio, 1.0);
    }
    cells[QK][cell] = is_visible ? ds : 0.0;
    cells[VO][cell] = is_visible ? kept : 0.0;
}

// For the invocation's row number `index`.
RowState start_row(KeyTile tile, Corner corner, int index, bool adds) {
    int row = WALKS_ROWS ? corner.walked + walked_offset(index) : corner.own + own_offset(index);
    int first_key = WALKS_ROWS ? corner.own : corner.walked;
    WorkItem rows;
    KeyTile keys;
    as_in_forward(tile, rows, keys);
    vec2 terms = terms_of(tile, row);
    RowState state;
    state.lse = terms.x;
    state.delta = terms.y;
    state.first_key = first_key;
    state.adds = adds;
    if (MODIFIED) {
        state.modifier = start_row_modifier(rows, keys, row, first_key);
    }
    if (DROPOUT != 0) {
        state.dropout = start_row_dropout(rows, keys, row);
    }
    if (BIAS_GRADIENT != 0) {
        state.dbias = advance(ROW_ADDRESS(dbias, rows, row, 0), keys.first_key + first_key,
                              ARG(dbias_key_stride));
    }
    return state;
}

const int LANE_ROWS = WALKS_ROWS ? LANE_WALKED : LANE_OWN;
const int LANE_KEYS = WALKS_ROWS ? LANE_OWN : LANE_WALKED;

void weigh_key(Scoring scoring, RowState state, int row, int key, uint visible) {
    int cell = WALKS_ROWS ? cell_of(key, row) : cell_of(row, key);
    int column = WALKS_ROWS ? own_offset(key) : walked_offset(key);
    weigh_cell(scoring, state, cell, column, (visible & 1u << cell) != 0);
}

// Long code is not written out for each cell. Only `cells` then leaves the registers.
void weigh_cells(Scoring scoring, KeyTile tile, Corner corner, uint visible, bool adds) {
    bool has_features = MODIFIED || SOFTCAP != 0 || DROPOUT != 0;
    if ((COMPACT != 0 && has_features) || SCORE_IS_LONG || HAS_SUMMED_GRADIENTS) {
        ROLLED for (int row = 0; row < LANE_ROWS; row++) {
            RowState state = start_row(tile, corner, row, adds);
            ROLLED for (int key = 0; key < LANE_KEYS; key++) {
                weigh_key(scoring, state, row, key, visible);
            }
        }
    } else {
        UNROLL for (int row = 0; row < LANE_ROWS; row++) {
            RowState state = start_row(tile, corner, row, adds);
            UNROLL for (int key = 0; key < LANE_KEYS; key++) {
                weigh_key(scoring, state, row, key, visible);
            }
        }
    }
}
