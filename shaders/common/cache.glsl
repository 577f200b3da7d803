// Where the rows of K and V lie, and their loads. Before including this, a kernel declares
//   ROW_TABLES      how many tables it needs at once
//   TABLE_KEYS      the keys of a table, from a tile's first
//   TABLE_THREADS   the invocations that fill one, which table_thread() numbers
//
// In a plain cache an address takes one multiplication. With pages, a ring or scales for rows, one
// invocation finds each key of a tile, and leaves its addresses in a table in shared memory:
//
//   look_up_tile(item, tile);  // starts to load page numbers, so do other work next
//   write_row_table(item, table);
//   barrier();
//   load_cached(is_value, item, tile, table, ...);
//
// Keys outside the item's range repeat the nearest one inside. It is finite and they get no weight,
// so what lies past a length is never read.

const bool HAS_ROW_SCALES = K_DTYPE == E4M3 || V_DTYPE == E4M3;
const bool TABULATED = PAGED || RING != 0 || HAS_ROW_SCALES;

// backends/vulkan/occupancy.c mirrors the size. A row whose address is 0 reads as zeros.
const int KEY_COLUMN = 0;
const int VALUE_COLUMN = 1;
const int SCALE_COLUMNS = 2;  // from a row's column to its scale's
const int TABLE_COLUMNS = HAS_ROW_SCALES ? 4 : 2;
shared uvec2 row_tables[TABULATED ? ROW_TABLES * TABLE_COLUMNS * TABLE_KEYS : 1];

#define TABLE_ENTRY(table, column, key) \
    row_tables[((table)*TABLE_COLUMNS + (column)) * TABLE_KEYS + (key)]

const int LOOKUPS = (TABLE_KEYS + TABLE_THREADS - 1) / TABLE_THREADS;
const uint PAGE_SLOTS = PAGED ? PAGE_SIZE : 1;  // safe to divide by
uint found_tokens[LOOKUPS];
uint found_pages[LOOKUPS];

uint looked_up_key(int lookup) { return lookup * TABLE_THREADS + table_thread(); }

// The item must have keys, but the tile may lie past them.
void look_up_tile(WorkItem item, KeyTile tile) {
    UNROLL for (int lookup = 0; lookup < LOOKUPS; lookup++) {
        int key = tile.first_key + int(looked_up_key(lookup) % TABLE_KEYS);
        uint slot = clamp(key, item.first_key, item.end_key - 1);
        if (RING != 0) {
            slot %= uint(ARG(kv_slots));
        }
        found_tokens[lookup] = PAGED ? slot % PAGE_SLOTS : slot;
        found_pages[lookup] = 0;
        if (PAGED) {
            found_pages[lookup] = InputWord(add_bytes(item.pages, slot / PAGE_SLOTS * 4)).value;
        }
    }
}

#define FOUND_ADDRESS(tensor, start, lookup)                                                       \
    advance(advance(start, found_pages[lookup], ARG(tensor##_batch_stride)), found_tokens[lookup], \
            ARG(tensor##_token_stride))

// Always safe to read, so that its load needs no branch.
#define FOUND_SCALE(tensor, item, lookup, exists)                   \
    (exists && is_given(ARG(tensor##_base))                         \
         ? FOUND_ADDRESS(tensor, CACHE_START(tensor, item), lookup) \
         : uvec2(pushed.stored))

void write_row_table(WorkItem item, uint table) {
    UNROLL for (int lookup = 0; lookup < LOOKUPS; lookup++) {
        uint key = looked_up_key(lookup);
        if (key < TABLE_KEYS) {
            bool exists = !PAGED || found_pages[lookup] < ARG(page_count);
            uint kept = exists ? ~0u : 0u;
            TABLE_ENTRY(table, KEY_COLUMN, key) = FOUND_ADDRESS(k, item.keys, lookup) & kept;
            TABLE_ENTRY(table, VALUE_COLUMN, key) = FOUND_ADDRESS(v, item.values, lookup) & kept;
            if (K_DTYPE == E4M3) {
                TABLE_ENTRY(table, KEY_COLUMN + SCALE_COLUMNS, key) =
                    FOUND_SCALE(k_scale, item, lookup, exists);
            }
            if (V_DTYPE == E4M3) {
                TABLE_ENTRY(table, VALUE_COLUMN + SCALE_COLUMNS, key) =
                    FOUND_SCALE(v_scale, item, lookup, exists);
            }
        }
    }
}

struct CacheRow {
    bool exists;
    uvec2 address;  // of the element `first`, or of its block
    int first;
    uint scale;  // the bits of an e4m3 row's
};

// `is_value` is a constant, and `key` is below TABLE_KEYS. No load from the row starts before the
// element `first`, whose offset is added first since it is the same for all of an invocation's
// keys.
CacheRow find_row(bool is_value, WorkItem item, KeyTile tile, uint table, int key, int first) {
    int dtype = is_value ? V_DTYPE : K_DTYPE;
    int column = is_value ? VALUE_COLUMN : KEY_COLUMN;
    CacheRow row = CacheRow(true, uvec2(0), first, 0);
    if (TABULATED) {
        uvec2 start = TABLE_ENTRY(table, column, key);
        row.exists = !PAGED || is_given(start);
        row.address = add_bytes(start, offset_in_row(dtype, first));
    } else {
        uvec2 head = add_bytes(is_value ? item.values : item.keys, offset_in_row(dtype, first));
        row.address = advance(head, min(tile.first_key + key, item.end_key - 1),
                              is_value ? ARG(v_token_stride) : ARG(k_token_stride));
    }
    if (dtype == E4M3) {
        row.scale = InputWord(TABLE_ENTRY(table, column + SCALE_COLUMNS, key)).value;
    }
    return row;
}

// Octet `index` of `run` adjacent ones, which start `skipped` elements after row.first. In a tensor
// of blocks `skipped` counts whole blocks, and a run stays within one. The row exists.
Octet load_from_row(bool is_value, CacheRow row, int skipped, int index, int run) {
    int dtype = is_value ? V_DTYPE : K_DTYPE;
    int dim = is_value ? V_DIM : QK_DIM;
    if (has_blocks(dtype)) {
        uvec2 block = add_bytes(row.address, offset_in_row(dtype, skipped));
        return load_block_octet(dtype, block, row.first % BLOCK_ELEMENTS, index, run);
    }
    skipped += 8 * index;
    uvec2 address = add_bytes(row.address, offset_in_row(dtype, skipped));
    if (is_quantised(dtype)) {
        bool has_scale = is_given(is_value ? ARG(v_scale_base) : ARG(k_scale_base));
        return Octet(uvec4(load_e4m3_bytes(address, row.first + skipped, dim), 0, row.scale),
                     uvec4(has_scale, 0, 0, 0));
    }
    return load_octet_at(dtype, address, row.first + skipped, dim);
}

// The octet from element `first` of a key.
Octet load_cached(bool is_value, WorkItem item, KeyTile tile, uint table, int key, int first) {
    CacheRow row = find_row(is_value, item, tile, table, key, first);
    return row.exists ? load_from_row(is_value, row, 0, 0, 1) : ZERO_OCTET;
}
