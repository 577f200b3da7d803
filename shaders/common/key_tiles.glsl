// The walk over an item's tiles of keys, and which keys of a tile a row sees. Tiles start at
// multiples of TILE_KV from the mask's first column, or else at key 0. A mask's full runs come
// first, then its partial blocks. Every invocation of a workgroup takes the same walk:
//
//   KeyWalk walk = start_key_walk(item);
//   KeyTile tile;
//   while (next_key_tile(item, walk, tile)) { ... }

const uint NO_BIT_TILE = ~0u;
const int MASK_ROW_BYTES = (BLOCK_KV + 31) / 32 * 4;

struct KeyTile {
    int first_key;
    uint bit_tile;  // of a partial block
    int end_key;    // none is visible from here on; by position, the tile at key 0 may be short
};

struct KeyWalk {
    int next_key;  // in the span of keys being walked: the whole range, a run or a partial block
    int end_key;
    uint bit_tile;
    uint next_run;
    uint end_run;
    uint next_partial;
    uint end_partial;
};

void enter_span(WorkItem item, inout KeyWalk walk, int first_key, int end_key) {
    first_key = max(first_key, item.first_key);
    walk.end_key = min(end_key, item.end_key);
    int aligned = item.mask_origin + (first_key - item.mask_origin) / WALKED_TILE * WALKED_TILE;
    walk.next_key = first_key < walk.end_key ? aligned : walk.end_key;
}

// A view may come from an application's kernel, so any column and any count are safe here.
void enter_blocks(WorkItem item, inout KeyWalk walk, uint first_column, uint count) {
    uint columns = uint(item.end_key - item.mask_origin + WALKED_BLOCK - 1) / WALKED_BLOCK;
    uint first = min(first_column, columns);
    uint end = first + min(count, columns - first);
    enter_span(item, walk, item.mask_origin + int(first) * WALKED_BLOCK,
               item.mask_origin + int(end) * WALKED_BLOCK);
}

KeyWalk start_key_walk(WorkItem item) {
    KeyWalk walk = KeyWalk(0, 0, NO_BIT_TILE, 0, 0, 0, 0);
    if (!MASKED) {
        enter_span(item, walk, item.first_key, item.end_key);
        return walk;
    }
    if (BY_POSITION && item.first_key == item.end_key) {  // the mask may lack its block row
        return walk;
    }
    uint block_row = item.sequence * ARG(mask_batch_step) +
                     item.head / ARG(heads_per_mask_head) * ARG(mask_head_step) +
                     item.mask_row / OWN_BLOCK;
    uvec4 lists = Bytes16(advance(ARG(mask_rows), block_row, 16u)).value;  // an oa_mask_row
    walk.next_run = min(lists.x, ARG(mask_run_count));
    walk.end_run = walk.next_run + min(lists.y, ARG(mask_run_count) - walk.next_run);
    walk.next_partial = min(lists.z, ARG(mask_partial_count));
    walk.end_partial =
        walk.next_partial + min(lists.w, ARG(mask_partial_count) - walk.next_partial);
    return walk;
}

bool spans_remain(KeyWalk walk) {
    return walk.next_run < walk.end_run || walk.next_partial < walk.end_partial;
}

void enter_next_span(WorkItem item, inout KeyWalk walk) {
    if (walk.next_run < walk.end_run) {
        uvec2 run = Bytes8(advance(ARG(mask_runs), walk.next_run, 8u)).value;
        walk.next_run++;
        enter_blocks(item, walk, run.x, run.y);
    } else {
        uvec2 partial = Bytes8(advance(ARG(mask_partials), walk.next_partial, 8u)).value;
        walk.next_partial++;
        walk.bit_tile = partial.y;
        enter_blocks(item, walk, partial.x, partial.y < ARG(mask_tile_count) ? 1 : 0);
    }
}

// False at the end of the walk, where `tile` means nothing.
bool next_key_tile(WorkItem item, inout KeyWalk walk, out KeyTile tile) {
    if (MASKED) {
        while (walk.next_key >= walk.end_key && spans_remain(walk)) {
            enter_next_span(item, walk);
        }
    }
    tile = KeyTile(walk.next_key, walk.bit_tile, item.end_key);
    bool exists = walk.next_key < walk.end_key;
    walk.next_key += WALKED_TILE;
    if (BY_POSITION) {
        tile.first_key = max(tile.first_key, 0);
        tile.end_key = min(walk.next_key, walk.end_key);
    }
    return exists;
}

// A ring hides the keys that it has overwritten, and the item's range starts after those.
int first_key_of(WorkItem item, int token) {
    return RING != 0 ? max(token + item.band_first, item.first_key) : token + item.band_first;
}

// Whether the rows from `first_row` to `last_row` see every key of the tile.
bool sees_whole_tile(WorkItem item, KeyTile tile, int first_row, int last_row) {
    int last_token = token_of(item, last_row);
    int end_key = tile.first_key + WALKED_TILE;
    return tile.bit_tile == NO_BIT_TILE && tile.first_key >= first_key_of(item, last_token) &&
           end_key <= min(tile.end_key, token_of(item, first_row) + item.band_end) &&
           (!BY_POSITION || last_token < item.tokens_in_mask);
}

uint low_bits(int count) { return count >= 32 ? ~0u : (1u << max(count, 0)) - 1; }

uint tile_word(KeyTile tile, uint block_row, uint block_column) {
    uvec2 words = advance(ARG(mask_tiles), tile.bit_tile, uint(BLOCK_Q * MASK_ROW_BYTES));
    return Bytes4(add_bytes(words, block_row * MASK_ROW_BYTES + block_column / 32 * 4)).value;
}

// Bit n tells whether `row` sees the key `column + n` of the tile. `column` is a multiple of 32,
// and bits past the tile mean nothing. Any row below TILE_Q is safe to ask about.
uint visible_bits(WorkItem item, KeyTile tile, int row, int column) {
    int key = tile.first_key + column;
    int token = token_of(item, row);
    uint bits = low_bits(min(tile.end_key, token + item.band_end) - key) &
                ~low_bits(first_key_of(item, token) - key);
    if (MASKED && tile.bit_tile != NO_BIT_TILE) {
        // Rows and columns that wrap round the block are another item's, or hidden above.
        uint block_row = uint(item.mask_row + token) % BLOCK_Q;
        uint block_column = uint(key - item.mask_origin) % BLOCK_KV;
        uint shift = block_column % 32;
        uint set = tile_word(tile, block_row, block_column) >> shift;
        if (BY_POSITION && shift != 0) {
            set |= tile_word(tile, block_row, (block_column + 32) % BLOCK_KV) << (32 - shift);
        }
        bits &= set;
    }
    return !BY_POSITION || token < item.tokens_in_mask ? bits : 0;
}
