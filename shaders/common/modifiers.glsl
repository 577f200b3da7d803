// ALiBi, bias, the score expression and dropout, for one row of one key tile. Any row below TILE_Q
// and any column below TILE_KV is safe to ask about.

struct DropoutKey {
    uint low;
    uint high;
};
#define OA_FUNCTION
#define u32 uint
#include "dropout.def"
#undef u32

#ifndef SCORE_WORD_COUNT
#define SCORE_COST 0
#define SCORE_IS_LONG false
#endif

// Columns count from an invocation's first, so that they are constants.
struct RowModifier {
    float slope;
    float distance;  // q_pos - kv_pos at column 0
    uvec2 bias;
    uvec2 key_stride;
    uint first_column;
    uint last_column;
#ifdef SCORE_WORD_COUNT
    ScoreRow expression;
    bool exists;
#endif
};

float float_of(uvec2 value) {
    bool fits = int(value.y) == int(value.x) >> 31;
    return fits ? float(int(value.x)) : float(int(value.y)) * 4294967296.0 + float(value.x);
}

RowModifier start_row_modifier(WorkItem item, KeyTile tile, int row, int first_column) {
    RowModifier modifier;
    int key = tile.first_key + first_column;
    int token = token_of(item, row);
    if (ALIBI != 0) {
        uvec2 slope = advance(ARG(alibi_slopes), head_of(item, row), ARG(alibi_slopes_stride));
        modifier.slope = uintBitsToFloat(Bytes4(slope).value);
        modifier.distance = float_of(add64(item.centre, widen(token - key)));
    }
    if (BIAS_DTYPE != 0) {
        modifier.key_stride = ARG(bias_key_stride);
        modifier.bias = advance(ROW_ADDRESS(bias, item, min(row, item.rows - 1), 0), tile.first_key,
                                modifier.key_stride);
        modifier.first_column = first_column;
        modifier.last_column = item.end_key - 1 - tile.first_key;
    }
#ifdef SCORE_WORD_COUNT
    int kv_offset = kv_offset_of(item.sequence);
    int q = item.first_token + token;
    modifier.expression = start_score_row(ScorePlace(
        int(item.sequence), int(head_of(item, row)), q, key, kv_offset + int(item.centre.x) + token,
        kv_offset + key, item.q_first + q, item.kv_first + key));
    modifier.exists = DECODE != 0 || row < item.rows;
#endif
    return modifier;
}

// Whether modified_score has a quick form, which gives the same bits, and this row may take it.
bool may_be_quick(RowModifier modifier) {
#ifdef SCORE_WORD_COUNT
    return SCORE_HAS_NEAR_FORM && modifier.expression.is_near;
#else
    return false;
#endif
}

// As the bits of an f32, since it may be -inf.
uint bias_bits(uvec2 address) {
    if (BIAS_DTYPE == F32) {
        return Bytes4(address).value;
    }
    uint bits = uint(Bytes2(address).value);
    return BIAS_DTYPE == BF16 ? bits << 16 : widened_f16_bits(bits);
}

// Also true of NaN, which is not above -1e9 either.
bool bias_hides(uint bits) {
    return bits >= floatBitsToUint(-1e9) || (bits >> 31 == 0 && bits > 0x7f800000u);
}

// After ALiBi and the bias.
float biased_score(RowModifier modifier, float score, int column, out bool is_hidden) {
    is_hidden = false;
    if (ALIBI != 0) {
        score = fma(-modifier.slope, abs(modifier.distance - float(column)), score);
    }
    if (BIAS_DTYPE != 0) {
        uint key = min(modifier.first_column + column, modifier.last_column);
        uint bits = bias_bits(advance(modifier.bias, key, modifier.key_stride));
        is_hidden = bias_hides(bits);
        score += uintBitsToFloat(is_hidden ? 0u : bits);
    }
    return score;
}

// NO_PEAK if the key is hidden. `is_quick` is a constant.
float modified_score(RowModifier modifier, float score, int column, bool is_quick) {
    bool is_hidden;
    score = biased_score(modifier, score, column, is_hidden);
#ifdef SCORE_WORD_COUNT
    // Rows past the end are hidden too, lest their scores sway a vote among rows. NaN stays.
    score = score_element(modifier.expression, score, column, is_quick, false).score;
    bool is_past_end = !modifier.exists;
    bool is_minus_infinity = floatBitsToUint(score) == MINUS_INFINITY_BITS;
    return is_hidden || is_past_end || is_minus_infinity ? NO_PEAK : score;
#else
    return is_hidden ? NO_PEAK : max(score, NO_PEAK);
#endif
}

struct RowDropout {
    DropoutKey key;
    uint first_position;
    uint threshold;
};

RowDropout start_row_dropout(WorkItem item, KeyTile tile, int row) {
    uvec2 loaded = Bytes8(given_or_harmless(ARG(seed_address))).value;
    uvec2 seed = is_given(ARG(seed_address)) ? loaded : ARG(seed);
    uint kv_offset = uint(kv_offset_of(item.sequence));
    DropoutKey key = dropout_absorb(DropoutKey(seed.x, seed.y), ARG(batch_base) + item.sequence);
    key = dropout_absorb(key, ARG(head_base) + head_of(item, row));
    key = dropout_absorb(key, kv_offset + item.centre.x + uint(token_of(item, row)));
    return RowDropout(key, kv_offset + uint(tile.first_key), ARG(dropout_threshold));
}

float after_dropout(RowDropout dropout, float value, int column) {
    bool keeps =
        dropout_draw(dropout.key, dropout.first_position + uint(column)) >= dropout.threshold;
    return keeps ? value : 0.0;
}
