// Where the rows of K and V lie, and their loads. A kernel includes this after it has declared
// THREADS, and ROW_TABLES: how many tiles' tables it needs at once.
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
shared uvec2 row_tables[TABULATED ? ROW_TABLES * TABLE_COLUMNS * TILE_KV : 1];

#define TABLE_ENTRY(table, column, key) row_tables[((table)*TABLE_COLUMNS + (column)) * TILE_KV + (key)]

const int LOOKUPS = (TILE_KV + THREADS - 1) / THREADS;
const uint PAGE_SLOTS = PAGED ? PAGE_SIZE : 1;  // safe to divide by
uint found_tokens[LOOKUPS];
uint found_pages[LOOKUPS];

uint looked_up_key(int lookup) { return lookup * THREADS + gl_LocalInvocationIndex; }

// The item must have keys, but the tile may lie past them.
void look_up_tile(WorkItem item, KeyTile tile) {
    UNROLL for (int lookup = 0; lookup < LOOKUPS; lookup++) {
        int key = tile.first_key + int(looked_up_key(lookup) % TILE_KV);
        uint slot = clamp(key, item.first_key, item.end_key - 1);
        if (RING != 0) {
            slot %= uint(ARG(kv_slots));
        }
        found_tokens[lookup] = PAGED ? slot % PAGE_SLOTS : slot;
        found_pages[lookup] = 0;
        if (PAGED) {
            found_pages[lookup] = Bytes4(add_bytes(item.pages, slot / PAGE_SLOTS * 4)).value;
        }
    }
}

#define FOUND_ADDRESS(tensor, start, lookup)                                            \
    advance(advance(start, found_pages[lookup], ARG(tensor##_batch_stride)), found_tokens[lookup], \
            ARG(tensor##_token_stride))

// Always safe to read, so that its load needs no branch.
#define FOUND_SCALE(tensor, item, lookup, exists)                         \
    (exists && is_given(ARG(tensor##_base))                               \
         ? FOUND_ADDRESS(tensor, CACHE_START(tensor, item), lookup) \
         : uvec2(pushed.stored))

void write_row_table(WorkItem item, uint table) {
    UNROLL for (int lookup = 0; lookup < LOOKUPS; lookup++) {
        uint key = looked_up_key(lookup);
        if (key < TILE_KV) {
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

// The octet from element `first` of a key of the tile, which is below TILE_KV. `is_value` is a
// constant.
Octet load_cached(bool is_value, WorkItem item, KeyTile tile, uint table, int key, int first) {
    int dtype = is_value ? V_DTYPE : K_DTYPE;
    int dim = is_value ? V_DIM : QK_DIM;
    int column = is_value ? VALUE_COLUMN : KEY_COLUMN;
    // Added before the key's offset, this is the same for all of an invocation's loads.
    uint offset = is_quantised(dtype) ? 0 : first * element_bytes(dtype);
    uvec2 address;
    bool exists = true;
    if (TABULATED) {
        uvec2 row = TABLE_ENTRY(table, column, key);
        exists = !PAGED || is_given(row);
        address = add_bytes(row, offset);
    } else {
        address = advance(add_bytes(is_value ? item.values : item.keys, offset),
                          min(tile.first_key + key, item.end_key - 1),
                          is_value ? ARG(v_token_stride) : ARG(k_token_stride));
    }
    Octet octet = ZERO_OCTET;
    if (exists) {
        if (!is_quantised(dtype)) {
            octet = load_octet_at(dtype, address, first, dim);
        } else if (dtype != E4M3) {
            octet = load_block_octet(dtype, address, first);
        } else {
            octet = load_e4m3_octet(address, first, dim);
            octet.low.w = Bytes4(TABLE_ENTRY(table, column + SCALE_COLUMNS, key)).value;
        }
    }
    if (dtype == E4M3) {
        octet.high.x = uint(is_given(is_value ? ARG(v_scale_base) : ARG(k_scale_base)));
    }
    return octet;
}
