// What a workgroup of a backward kernel computes. It owns a tile of lines, and walks tiles of the
// other kind: for dQ it owns rows and walks keys, and for dK and dV (WALKS_ROWS) the reverse. Each
// line has a vector on two sides:
//
//   side   a row's   a key's   their product   the own line's gradient
//   QK     Q         K         the score       the walked vectors, weighted by ds
//   VO     dO        V         dp              for a key, the walked vectors weighted by p
//
// With WALKS_ROWS the WorkItem is a mirror image, whose `tokens` and `rows` are keys and whose
// `keys` are rows, so common/key_tiles.glsl walks it like any other. Only the lengths, and q_first
// and kv_first, keep their meaning.

const int QK = 0;
const int VO = 1;
const int OWN_TILE = WALKS_ROWS ? TILE_KV : TILE_Q;

// A loop that is unrolled unless the kernel is COMPACT, where it starts from a 0 that no compiler
// knows. ALONG_HEAD would write the body twice, and Mesa inlines every copy before it drops the
// dead.
#define REPEAT(index, count) \
    UNROLL for (int index = COMPACT != 0 ? ARG(kv_slots) >> 31 : 0; index < (count); index++)

WorkItem item;
int stored_lines;  // item.rows, and then the keys past the length, which get zeros

// Every `side` is a constant.
int dim_of(int side) { return side == QK ? QK_DIM : V_DIM; }

int row_dtype(int side) { return side == QK ? Q_DTYPE : OUT_DTYPE; }

int key_dtype(int side) { return side == QK ? K_DTYPE : V_DTYPE; }

int own_dtype(int side) { return WALKS_ROWS ? key_dtype(side) : row_dtype(side); }

int walked_dtype(int side) { return WALKS_ROWS ? row_dtype(side) : key_dtype(side); }

// Into an array that has the QK side's entries and then the VO side's. It stays within bounds even
// in dead code, on which RADV would otherwise crash. NVIDIA's compiler folds a min() too late to
// keep the array in registers.
int sided_index(int side, int index, int qk_count, int vo_count) {
    int entry = side == QK ? index : qk_count + index;
    return entry < qk_count + vo_count ? entry : 0;
}

// ---- The mirror image ----

void find_own_keys() {
    int aligned = item.first_token;
    item.mask_row = aligned;
    item.mask_origin = 0;
    if (BY_POSITION) {
        int kv_offset = kv_offset_of(item.sequence);
        aligned -= kv_offset & (TILE_KV - 1);
        item.first_token = max(aligned, 0);
        item.mask_row = clamp64(add64(widen(kv_offset), widen(item.first_token)), UNBOUNDED);
        item.mask_origin = -clamp64(add64(diagonal(item), widen(kv_offset)), MAX_LENGTH);
    }
    bool is_listed = PACKED != 0 && is_given(ARG(item_list));
    int end = min(aligned + TILE_KV, is_listed ? int(item.first_slot) : ARG(kv_slots));
    stored_lines = end - item.first_token;
    item.tokens = max(min(end, item.kv_len) - item.first_token, 0);
    item.rows = item.tokens;
}

void find_walked_rows() {
    item.centre = subtract64(widen(item.first_token), diagonal(item));
    item.band_first = -UNBOUNDED;
    item.band_end = UNBOUNDED;
    if (ARG(window_right) >= 0) {
        item.band_first = clamp64(subtract64(item.centre, widen(ARG(window_right))), UNBOUNDED);
    }
    if (ARG(window_left) >= 0) {
        item.band_end = clamp64(add64(item.centre, widen(ARG(window_left))), UNBOUNDED) + 1;
    }
    item.end_key = item.tokens > 0 ? clamp(item.tokens - 1 + item.band_end, 0, item.q_len) : 0;
    if (BY_POSITION) {
        bool has_keys = uint(item.mask_row) < uint(ARG(mask_kv_len));
        item.tokens_in_mask = ARG(mask_kv_len) - item.mask_row;
        item.end_key = clamp(has_keys ? item.mask_origin + ARG(mask_q_len) : 0, 0, item.end_key);
    }
    item.first_key = clamp(max(item.band_first, item.mask_origin), 0, item.end_key);
    if (item.first_key == item.end_key) {
        // The mask may lack this column, and lavapipe would still read its lists.
        item.mask_row = 0;
    }
}

bool find_backward_item() {
    if (!find_work_item(item)) {
        return false;
    }
    if (WALKS_ROWS) {
        item.head = item.kv_head * ARG(heads_per_kv_head);
        find_own_keys();
        find_walked_rows();
    } else {
        stored_lines = item.rows;
    }
    return stored_lines > 0;
}

// With WALKS_ROWS the item takes a walk for each query head, which `index` counts from 0. After the
// last, item.head stays valid, since lavapipe loads a head's values once more.
bool enter_next_head(inout uint index) {
    index++;
    bool exists = WALKS_ROWS && index < ARG(heads_per_kv_head);
    item.head += uint(exists);
    return exists;
}

// The item and a tile of its walk, as far as common/modifiers.glsl reads them.
void as_in_forward(KeyTile walked, out WorkItem rows, out KeyTile keys) {
    rows = item;
    keys = walked;
    if (WALKS_ROWS) {
        rows.first_token = walked.first_key;
        rows.rows = item.end_key - walked.first_key;
        rows.centre = subtract64(widen(item.first_token + walked.first_key), item.centre);
        rows.end_key = item.first_token + item.rows;
        keys.first_key = item.first_token;
    }
}

// ---- Where lines lie ----

// A tensor's lines in one head of the item's sequence.
struct Lines {
    uvec2 start;
    uvec2 stride;
};

#define LINES(tensor, head, first)                                                            \
    Lines(advance(head_address(ARG(tensor##_base), item.sequence, ARG(tensor##_batch_stride), \
                               head, ARG(tensor##_head_stride)),                              \
                  first, ARG(tensor##_token_stride)),                                         \
          ARG(tensor##_token_stride))
#define ROW_LINES(tensor) LINES(tensor, item.head, item.q_first)
#define KEY_LINES(tensor) LINES(tensor, item.kv_head, item.kv_first)

Lines row_lines(int side) { return side == QK ? ROW_LINES(q) : ROW_LINES(dout); }

Lines key_lines(int side) { return side == QK ? KEY_LINES(k) : KEY_LINES(v); }

Lines own_lines(int side) { return WALKS_ROWS ? key_lines(side) : row_lines(side); }

Lines walked_lines(int side) { return WALKS_ROWS ? row_lines(side) : key_lines(side); }

// These two give a line's index in its sequence. Lines past the item's repeat its last one, which
// is finite, so what lies past a length is never read.
int own_index(int line) { return item.first_token + min(line, item.rows - 1); }

int walked_index(KeyTile tile, int line) { return min(tile.first_key + line, item.end_key - 1); }

// As load_octet. The offset is added first, since it is the same for all of an invocation's loads.
Octet load_line_octet(int side, int dtype, Lines lines, int index, int first) {
    uvec2 start = add_bytes(lines.start, first * element_bytes(dtype));
    return load_octet_at(dtype, advance(start, index, lines.stride), first, dim_of(side));
}

// A row's LSE and delta, where `start` is ROW_LINES(terms)'s.
vec2 load_terms(uvec2 start, int index) {
    return uintBitsToFloat(Bytes8(advance(start, index, 8u)).value);
}
