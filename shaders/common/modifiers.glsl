// ALiBi, bias and dropout, for one row of one key tile. Any row below TILE_Q and any column below
// TILE_KV is safe to ask about.

struct DropoutKey {
    uint low;
    uint high;
};
#define OA_FUNCTION
#define u32 uint
#include "dropout.def"
#undef u32

struct RowModifier {
    float slope;
    float distance;  // q_pos - kv_pos at column 0
    uvec2 bias;
    uvec2 key_stride;
    int last_column;
};

float float_of(uvec2 value) {
    bool fits = int(value.y) == int(value.x) >> 31;
    return fits ? float(int(value.x)) : float(int(value.y)) * 4294967296.0 + float(value.x);
}

RowModifier start_row_modifier(WorkItem item, KeyTile tile, int row) {
    RowModifier modifier = RowModifier(0.0, 0.0, uvec2(0), uvec2(0), 0);
    if (ALIBI != 0) {
        uvec2 slope = advance(ARG(alibi_slopes), item.head, ARG(alibi_slopes_stride));
        modifier.slope = uintBitsToFloat(Bytes4(slope).value);
        modifier.distance = float_of(add64(item.centre, widen(row - tile.first_key)));
    }
    if (BIAS_DTYPE != 0) {
        modifier.key_stride = ARG(bias_key_stride);
        modifier.bias = advance(ROW_ADDRESS(bias, item, min(row, item.rows - 1)), tile.first_key,
                                modifier.key_stride);
        modifier.last_column = item.end_key - 1 - tile.first_key;
    }
    return modifier;
}

// As the bits of an f32, since it may be -inf.
uint bias_bits(uvec2 address) {
    if (BIAS_DTYPE == F32) {
        return Bytes4(address).value;
    }
    uint bits = uint(Bytes2(address).value);
    if (BIAS_DTYPE == BF16) {
        return bits << 16;
    }
    bool is_finite = (bits & 0x7c00u) != 0x7c00u;
    return is_finite ? floatBitsToUint(unpackHalf2x16(bits).x)
                     : (bits & 0x8000u) << 16 | 0x7f800000u | (bits & 0x3ffu);
}

// Also true of NaN, which is not above -1e9 either.
bool bias_hides(uint bits) {
    return bits >= floatBitsToUint(-1e9) || (bits >> 31 == 0 && bits > 0x7f800000u);
}

// NO_PEAK if the key is hidden.
float modified_score(RowModifier modifier, float score, int column) {
    if (ALIBI != 0) {
        score = fma(-modifier.slope, abs(modifier.distance - float(column)), score);
    }
    if (BIAS_DTYPE != 0) {
        uint bits = bias_bits(
            advance(modifier.bias, min(column, modifier.last_column), modifier.key_stride));
        bool hides = bias_hides(bits);
        score = hides ? NO_PEAK : score + uintBitsToFloat(hides ? 0u : bits);
    }
    return max(score, NO_PEAK);
}

struct RowDropout {
    DropoutKey key;
    uint first_position;
    uint threshold;
};

RowDropout start_row_dropout(WorkItem item, KeyTile tile, int row) {
    // lavapipe loads from a constant address even in a branch not taken, so both must be valid.
    bool on_device = is_given(ARG(seed_address));
    uvec2 loaded = Bytes8(on_device ? ARG(seed_address) : uvec2(pushed.stored)).value;
    uvec2 seed = on_device ? loaded : ARG(seed);
    uint kv_offset = uint(kv_offset_of(item.sequence));
    DropoutKey key = dropout_absorb(DropoutKey(seed.x, seed.y), ARG(batch_base) + item.sequence);
    key = dropout_absorb(key, ARG(head_base) + item.head);
    key = dropout_absorb(key, kv_offset + item.centre.x + uint(row));
    return RowDropout(key, kv_offset + uint(tile.first_key), ARG(dropout_threshold));
}

float after_dropout(RowDropout dropout, float value, int column) {
    bool keeps =
        dropout_draw(dropout.key, dropout.first_position + uint(column)) >= dropout.threshold;
    return keeps ? value : 0.0;
}
