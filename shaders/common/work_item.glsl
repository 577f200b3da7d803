// What a workgroup computes: one tile of rows, over a range of keys. In prefill a row is a token of
// one head, and in decode several heads share the tile (rows.glsl). Kernels number rows and tokens
// from the tile's first, and keys from the sequence's first. With a mask addressed by position,
// tiles start at multiples of their size in q_pos, so a sequence's first may be short.

// Beyond any distance between a token and a key, yet safe to add to either.
const int UNBOUNDED = 1 << 30;
const int MAX_LENGTH = 1 << 29;  // OA_MAX_LENGTH

struct WorkItem {
    uint sequence;
    uint head;  // the first of `heads`
    uint heads;
    uint kv_head;
    int first_token;
    int tokens;
    int rows;  // 1 to TILE_Q; the rest of the tile is not this item's
    // The sequence's lengths, and where it starts in packed tensors.
    int q_len;
    int kv_len;
    int q_first;
    int kv_first;
    // The item has this part of the keys. With several parts, its results go to slots.
    uint part;
    uint parts;
    uint first_slot;
    // No row sees a key outside this range, which lies within the length. Read none from end_key
    // on.
    int first_key;
    int end_key;
    // Causal and window let `token` see the keys from token + band_first up to, but without,
    // token + band_end.
    int band_first;
    int band_end;
    uvec2 centre;  // q_pos - kv_pos for token 0 and key 0, in 64 bits
    uvec2 keys;    // slot 0 of this head; with pages, in the pool's first
    uvec2 values;
    uvec2 pages;         // the sequence's row of the page table
    int mask_row;        // of token 0
    int mask_origin;     // the key of the mask's first column
    int tokens_in_mask;  // by position only: from token 0 to the mask's end
};

// lavapipe loads from a constant address even in a branch not taken, so load from this, and
// outside any branch on is_given, which would undo the choice.
uvec2 given_or_harmless(uvec2 address) {
    return is_given(address) ? address : uvec2(pushed.stored);
}

int sequence_value(uvec2 tensor, uvec2 stride, uint sequence, int scalar) {
    uvec2 address = is_given(tensor) ? advance(tensor, sequence, stride) : uvec2(pushed.stored);
    int loaded = int(InputWord(address).value);
    return is_given(tensor) ? loaded : scalar;
}

uvec2 head_address(uvec2 base, uint sequence, uvec2 batch_stride, uint head, uvec2 head_stride) {
    return advance(advance(base, sequence, batch_stride), head, head_stride);
}

// For K, V and their scales.
#define CACHE_START(tensor, item)                                                              \
    advance(head_address(ARG(tensor##_base), PAGED ? 0 : item.sequence,                        \
                         ARG(tensor##_batch_stride), item.kv_head, ARG(tensor##_head_stride)), \
            item.kv_first, ARG(tensor##_token_stride))

int kv_offset_of(uint sequence) {
    return sequence_value(ARG(kv_offsets), ARG(kv_offsets_stride), sequence, ARG(kv_offset));
}

// q_pos - kv_pos for the first token and key of the item's sequence, in 64 bits.
uvec2 diagonal(WorkItem item) {
    if (ARG(bottom_right) != 0) {
        return widen(item.kv_len - item.q_len);
    }
    int q_offset =
        sequence_value(ARG(q_offsets), ARG(q_offsets_stride), item.sequence, ARG(q_offset));
    return subtract64(widen(q_offset), widen(kv_offset_of(item.sequence)));
}

void find_heads(inout WorkItem item, uint head_tile) {
    item.head = head_tile;
    item.heads = 1;
    if (DECODE != 0) {
        uint group_tiles = (ARG(group_heads) + ARG(tile_heads) - 1) / ARG(tile_heads);
        uint first = head_tile % group_tiles * ARG(tile_heads);
        item.head = head_tile / group_tiles * ARG(group_heads) + first;
        item.heads = min(ARG(tile_heads), ARG(group_heads) - first);
    }
    item.kv_head = item.head / ARG(heads_per_kv_head);
}

void find_tokens(inout WorkItem item, uint row_tile) {
    int tile_tokens = DECODE != 0 ? int(ARG(tile_tokens)) : TILE_Q;
    int aligned = int(row_tile) * tile_tokens;
    item.first_token = aligned;
    item.mask_row = aligned;
    item.mask_origin = 0;
    if (BY_POSITION) {
        int kv_offset = kv_offset_of(item.sequence);
        uvec2 q_offset = add64(diagonal(item), widen(kv_offset));
        aligned -= int(q_offset.x) & (tile_tokens - 1);
        item.first_token = max(aligned, 0);
        item.mask_row = clamp64(add64(q_offset, widen(item.first_token)), UNBOUNDED);
        item.mask_origin = -clamp(kv_offset, -MAX_LENGTH, MAX_LENGTH);
    }
    item.tokens = min(aligned + tile_tokens, item.q_len) - item.first_token;
    item.rows = item.tokens * int(item.heads);
}

void keep_keys_in_mask(inout WorkItem item) {
    bool has_rows = uint(item.mask_row) < uint(ARG(mask_q_len));
    item.tokens_in_mask = ARG(mask_q_len) - item.mask_row;
    item.end_key = clamp(has_rows ? item.mask_origin + ARG(mask_kv_len) : 0, 0, item.end_key);
    item.first_key = min(max(item.first_key, item.mask_origin), item.end_key);
}

void keep_keys_in_part(inout WorkItem item) {
    int aligned = item.first_key - ((item.first_key - item.mask_origin) & (TILE_KV - 1));
    uint tiles = uint(item.end_key - aligned + TILE_KV - 1) / TILE_KV;
    uint share = tiles / item.parts;
    uint longer_parts = tiles % item.parts;
    int first = aligned + int(item.part * share + min(item.part, longer_parts)) * TILE_KV;
    int end = first + int(share + uint(item.part < longer_parts)) * TILE_KV;
    item.end_key = clamp(end, item.first_key, item.end_key);
    item.first_key = clamp(first, item.first_key, item.end_key);
}

void find_keys(inout WorkItem item) {
    item.centre = add64(diagonal(item), widen(item.first_token));
    item.band_first = -UNBOUNDED;
    item.band_end = UNBOUNDED;
    if (ARG(window_left) >= 0) {
        item.band_first = clamp64(subtract64(item.centre, widen(ARG(window_left))), UNBOUNDED);
    }
    if (ARG(window_right) >= 0) {
        item.band_end = clamp64(add64(item.centre, widen(ARG(window_right))), UNBOUNDED) + 1;
    }
    int oldest_key = RING != 0 ? max(item.kv_len - ARG(kv_slots), 0) : 0;
    item.end_key = clamp(item.tokens - 1 + item.band_end, 0, item.kv_len);
    item.first_key = min(max(item.band_first, oldest_key), item.end_key);
    if (BY_POSITION) {
        keep_keys_in_mask(item);
    }
    if (DECODE != 0) {
        keep_keys_in_part(item);
    }
    item.keys = CACHE_START(k, item);
    item.values = CACHE_START(v, item);
    item.pages = advance(ARG(page_table), item.sequence, ARG(page_table_stride));
}

void take_sequence(inout WorkItem item, uint sequence, uint part) {
    int kv_len = sequence_value(ARG(kv_lens), ARG(kv_lens_stride), sequence, ARG(kv_len));
    item.sequence = sequence;
    item.q_len = ARG(q_len);
    item.kv_len = clamp(kv_len, 0, ARG(kv_len));
    item.q_first = 0;
    item.kv_first = 0;
    item.part = part;
    item.parts = ARG(parts);
    item.first_slot = sequence * item.q_len * item.parts;
}

// Reads an oa_listed_tile, and returns its tile of rows.
uint take_list_entry(inout WorkItem item, uint entry) {
    uvec2 address = advance(ARG(item_list), entry + 1, 32u);
    uvec4 front = InputVector(address).value;
    uvec4 back = InputVector(add_bytes(address, 16)).value;
    item.sequence = front.x;
    item.q_first = PACKED != 0 ? int(front.z) : 0;
    item.q_len = int(front.w);
    item.kv_first = PACKED != 0 ? int(back.x) : 0;
    item.kv_len = int(back.y);
    item.part = back.z & 0xffffu;
    item.parts = back.z >> 16;
    item.first_slot = back.w;
    return front.y;
}

// False for the spare workgroups of a grid that is folded over several axes or longer than its
// list, and for an empty tile. src/arguments.def gives the order of items.
bool find_work_item(out WorkItem item) {
    uint group = gl_WorkGroupID.z * gl_NumWorkGroups.y + gl_WorkGroupID.y;
    group = group * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    uint index = ARG(first_item) + group;
    bool is_listed = (PACKED != 0 || DECODE != 0) && is_given(ARG(item_list));
    uint row_tiles = ARG(row_tiles);
    if (PACKED != 0 || DECODE != 0) {
        uint count = InputWord(given_or_harmless(ARG(item_list))).value;
        row_tiles = is_listed ? count : row_tiles;
    }
    uint part_items = ARG(lanes) * row_tiles;
    if (group >= ARG(end_item) - ARG(first_item) || (is_listed && index >= part_items)) {
        return false;
    }
    uint part = DECODE != 0 ? index / part_items : 0;
    index -= part * part_items;
    uint first_lane = index / (ARG(group_lanes) * row_tiles) * ARG(group_lanes);
    uint width = min(ARG(group_lanes), ARG(lanes) - first_lane);
    uint rest = index - first_lane * row_tiles;
    uint lane = first_lane + rest % width;
    uint row_tile = WALKS_ROWS ? rest / width : row_tiles - 1 - rest / width;

    uint head_tiles = DECODE != 0 || WALKS_ROWS ? ARG(head_tiles) : ARG(q_heads);
    if (is_listed) {
        row_tile = take_list_entry(item, row_tile);
    } else {
        take_sequence(item, lane / head_tiles, part);
    }
    if (WALKS_ROWS) {  // backward_item.glsl finds the rest
        item.kv_head = lane % head_tiles;
        item.first_token = int(row_tile) * TILE_KV;
        return true;
    }
    find_heads(item, lane % head_tiles);
    find_tokens(item, row_tile);
    find_keys(item);
    return !BY_POSITION || item.tokens > 0;
}
