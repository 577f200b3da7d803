// What a workgroup computes: one tile of rows of one head, over a range of keys. Kernels number
// rows from the tile's first, and keys from the sequence's first. With a mask addressed by
// position, tiles of rows start at multiples of TILE_Q in q_pos, so a sequence's first may be
// short.

// Beyond any distance between a row and a key, yet safe to add to either.
const int UNBOUNDED = 1 << 30;
const int MAX_LENGTH = 1 << 29;  // OA_MAX_LENGTH

struct WorkItem {
    uint sequence;
    uint head;
    uint kv_head;
    int first_row;
    int rows;  // 1 to TILE_Q; the rest of the tile is not this item's
    // No row sees a key outside this range, which lies within the length. Read none from end_key
    // on.
    int first_key;
    int end_key;
    // Causal and window let `row` see the keys from row + band_first up to, but without, row +
    // band_end.
    int band_first;
    int band_end;
    uvec2 centre;  // q_pos - kv_pos for row 0 and key 0, in 64 bits
    uvec2 keys;    // key 0 of this head
    uvec2 values;
    int mask_row;      // of row 0
    int mask_origin;   // the key of the mask's first column
    int rows_in_mask;  // by position only: from row 0 to the mask's end
};

int sequence_value(uvec2 tensor, uvec2 stride, uint sequence, int scalar) {
    return is_given(tensor) ? int(Bytes4(advance(tensor, sequence, stride)).value) : scalar;
}

uvec2 head_address(uvec2 base, uint sequence, uvec2 batch_stride, uint head, uvec2 head_stride) {
    return advance(advance(base, sequence, batch_stride), head, head_stride);
}

int kv_offset_of(uint sequence) {
    return sequence_value(ARG(kv_offsets), ARG(kv_offsets_stride), sequence, ARG(kv_offset));
}

// q_pos - kv_pos for row 0 and key 0 of a sequence, in 64 bits.
uvec2 diagonal(uint sequence, int kv_len) {
    if (ARG(bottom_right) != 0) {
        return widen(kv_len - ARG(q_len));
    }
    int q_offset = sequence_value(ARG(q_offsets), ARG(q_offsets_stride), sequence, ARG(q_offset));
    return subtract64(widen(q_offset), widen(kv_offset_of(sequence)));
}

void align_rows(inout WorkItem item, int kv_len) {
    int kv_offset = kv_offset_of(item.sequence);
    uvec2 q_offset = add64(diagonal(item.sequence, kv_len), widen(kv_offset));
    int aligned = item.first_row - int(q_offset.x % TILE_Q);
    item.first_row = max(aligned, 0);
    item.rows = min(aligned + TILE_Q, ARG(q_len)) - item.first_row;
    item.mask_row = clamp64(add64(q_offset, widen(item.first_row)), UNBOUNDED);
    item.mask_origin = -clamp(kv_offset, -MAX_LENGTH, MAX_LENGTH);
}

void keep_keys_in_mask(inout WorkItem item) {
    bool has_rows = uint(item.mask_row) < uint(ARG(mask_q_len));
    item.rows_in_mask = ARG(mask_q_len) - item.mask_row;
    item.end_key = clamp(has_rows ? item.mask_origin + ARG(mask_kv_len) : 0, 0, item.end_key);
    item.first_key = min(max(item.first_key, item.mask_origin), item.end_key);
}

void find_rows_and_keys(inout WorkItem item) {
    int kv_len = sequence_value(ARG(kv_lens), ARG(kv_lens_stride), item.sequence, ARG(kv_len));
    kv_len = clamp(kv_len, 0, ARG(kv_len));
    if (BY_POSITION) {
        align_rows(item, kv_len);
    }
    item.centre = add64(diagonal(item.sequence, kv_len), widen(item.first_row));
    item.band_first = -UNBOUNDED;
    item.band_end = UNBOUNDED;
    if (ARG(window_left) >= 0) {
        item.band_first = clamp64(subtract64(item.centre, widen(ARG(window_left))), UNBOUNDED);
    }
    if (ARG(window_right) >= 0) {
        item.band_end = clamp64(add64(item.centre, widen(ARG(window_right))), UNBOUNDED) + 1;
    }
    item.end_key = clamp(item.rows - 1 + item.band_end, 0, kv_len);
    item.first_key = clamp(item.band_first, 0, item.end_key);
    if (BY_POSITION) {
        keep_keys_in_mask(item);
    }
}

// False for the spare workgroups of a grid that is folded over several axes, and for an empty tile.
// src/arguments.def gives the order of items.
bool find_work_item(out WorkItem item) {
    uint group = gl_WorkGroupID.z * gl_NumWorkGroups.y + gl_WorkGroupID.y;
    group = group * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    if (group >= ARG(end_item) - ARG(first_item)) {
        return false;
    }
    uint index = ARG(first_item) + group;
    uint first_lane = index / (ARG(group_lanes) * ARG(row_tiles)) * ARG(group_lanes);
    uint width = min(ARG(group_lanes), ARG(lanes) - first_lane);
    uint rest = index - first_lane * ARG(row_tiles);
    uint lane = first_lane + rest % width;

    item.sequence = lane / ARG(q_heads);
    item.head = lane % ARG(q_heads);
    item.kv_head = item.head / ARG(heads_per_kv_head);
    item.first_row = int(ARG(row_tiles) - 1 - rest / width) * TILE_Q;
    item.rows = min(TILE_Q, ARG(q_len) - item.first_row);
    item.keys = head_address(ARG(k_base), item.sequence, ARG(k_batch_stride), item.kv_head,
                             ARG(k_head_stride));
    item.values = head_address(ARG(v_base), item.sequence, ARG(v_batch_stride), item.kv_head,
                               ARG(v_head_stride));
    item.mask_row = item.first_row;
    item.mask_origin = 0;
    find_rows_and_keys(item);
    return !BY_POSITION || item.rows > 0;
}

#define ROW_ADDRESS(tensor, item, row)                                                             \
    advance(head_address(ARG(tensor##_base), item.sequence, ARG(tensor##_batch_stride), item.head, \
                         ARG(tensor##_head_stride)),                                               \
            item.first_row + row, ARG(tensor##_token_stride))

uvec2 query_address(WorkItem item, int row) { return ROW_ADDRESS(q, item, row); }

uvec2 output_address(WorkItem item, int row) { return ROW_ADDRESS(out, item, row); }

uvec2 key_address(WorkItem item, int key) { return advance(item.keys, key, ARG(k_token_stride)); }

uvec2 value_address(WorkItem item, int key) {
    return advance(item.values, key, ARG(v_token_stride));
}
