// K and V from memory straight into operands, with no shared memory and no barrier between
// subgroups.
//
// A lane holds a few keys of an operand and a few of its dimensions. Keys must be those of the
// driver's layout, but dimensions may come in any order, if Q and the output use the same. So a
// lane loads whole octets of its keys, and spends them over successive operands.

// Each subgroup has a table of its own keys.
const int ROW_TABLES = THREADS / LANES;
const int TABLE_KEYS = SUBGROUP_KEYS;
const int TABLE_THREADS = LANES;
#define table_thread() gl_SubgroupInvocationID
#include "common/cache.glsl"

// oa_matrix_side, for each side of a KeyOperand. backends/vulkan/matrix_layout.h explains it.
layout(constant_id = 74) const int INNER_LANES = 4;
layout(constant_id = 75) const uint INNER_OF_LANE = 0;
layout(constant_id = 76) const uint INNER_OF_SLOT = 0;
layout(constant_id = 77) const uint INNER_SLOT_OF_ELEMENT = 0;
layout(constant_id = 78) const uint RANK_OF_INNER = 0;
layout(constant_id = 79) const uint SLOT_OF_INNER = 0;
layout(constant_id = 80) const int OUTER_LANES = 8;
layout(constant_id = 81) const uint OUTER_OF_LANE = 0;
layout(constant_id = 82) const uint OUTER_OF_SLOT = 0;
layout(constant_id = 83) const uint OUTER_SLOT_OF_ELEMENT = 0;
layout(constant_id = 84) const uint RANK_OF_OUTER = 0;
layout(constant_id = 85) const uint SLOT_OF_OUTER = 0;

struct Side {
    int size;
    int slots;
    int lanes;
    uint of_lane;
    uint of_slot;
    uint slot_of_element;
    uint rank_of_place;
    uint slot_of_place;
};

#define SIDE(NAME, size)                                                          \
    Side(size, size / NAME##_LANES, NAME##_LANES, NAME##_OF_LANE, NAME##_OF_SLOT, \
         NAME##_SLOT_OF_ELEMENT, RANK_OF_##NAME, SLOT_OF_##NAME)

// K or V. Every field is a constant.
struct Streamed {
    bool is_value;
    int dtype;
    int dim;
    Side keys;
    Side dims;
    int rows;    // that a lane loads
    int octets;  // of each
};

const int KEY_ROWS = SUBGROUP_KEYS / OUTER_LANES;
const int KEY_OCTETS = QK_PADDED / 8 / INNER_LANES;
const int VALUE_ROWS = SUBGROUP_KEYS / INNER_LANES;
const int VALUE_OCTETS = V_SLICE / 8 / OUTER_LANES;

#define STREAMED_KEYS \
    Streamed(false, K_DTYPE, QK_DIM, SIDE(OUTER, KEYS), SIDE(INNER, MATRIX_K), KEY_ROWS, KEY_OCTETS)
#define STREAMED_VALUES                                                                  \
    Streamed(true, V_DTYPE, V_DIM, SIDE(INNER, MATRIX_K), SIDE(OUTER, KEYS), VALUE_ROWS, \
             VALUE_OCTETS)

// The next tile waits here while this one is multiplied.
Octet keys_in_flight[KEY_ROWS][KEY_OCTETS];
Octet values_in_flight[VALUE_ROWS][VALUE_OCTETS];
uvec4 key_words[KEY_ROWS][KEY_OCTETS];
uvec4 value_words[VALUE_ROWS][VALUE_OCTETS];

// ---- The order of dimensions ----

// Lanes take turns at runs of adjacent octets. Single ones make each load contiguous over the
// lanes, but the octets of a block share their scale and their words.
int run_of(Streamed tensor) {
    return has_blocks(tensor.dtype) ? min(tensor.octets & -tensor.octets, BLOCK_ELEMENTS / 8) : 1;
}

int first_dim_of(Streamed tensor, uint rank, uint octet) {
    uint run = run_of(tensor);
    return int((octet / run * tensor.dims.lanes + rank) * run + octet % run) * 8;
}

// The dimension that successive operands have at `place`.
int dim_at(Streamed tensor, uint place) {
    uint within = place % tensor.dims.size;
    uint held =
        place / tensor.dims.size * tensor.dims.slots + apply(tensor.dims.slot_of_place, within);
    uint element =
        is_interleaved(tensor.dtype) ? (held & 4) | (held & 1) << 1 | (held & 2) >> 1 : held % 8;
    return first_dim_of(tensor, apply(tensor.dims.rank_of_place, within), held / 8) + int(element);
}

int output_dim_at(int column) {
    return column / V_SLICE * V_SLICE + dim_at(STREAMED_VALUES, column % V_SLICE);
}

Octet load_query(uvec2 row, int first) {
    Octet octet = ZERO_OCTET;
    UNROLL for (int i = 0; i < 8; i++) {
        int dim = dim_at(STREAMED_KEYS, first) + dim_at(STREAMED_KEYS, i);
        uvec2 address = add_bytes(row, min(dim, QK_DIM - 1) * element_bytes(Q_DTYPE));
        uint bits = Q_DTYPE == F32 ? InputWord(address).value : uint(InputHalf(address).value);
        bits = QK_DIM == QK_PADDED || dim < QK_DIM ? bits : 0;
        if (Q_DTYPE != F32) {
            octet.low[i / 2] |= bits << i % 2 * 16;
        } else if (i < 4) {
            octet.low[i % 4] = bits;
        } else {
            octet.high[i % 4] = bits;
        }
    }
    return octet;
}

// ---- Loads ----

void hold(Streamed tensor, int row, int index, Octet octet) {
    if (tensor.is_value) {
        values_in_flight[row][index] = octet;
    } else {
        keys_in_flight[row][index] = octet;
    }
}

// After a branch round its loads, NVIDIA's compiler waits for each row's scale in order to pack
// it. So a block of a missing page is read from elsewhere, and high.z clears its scale later.
bool reads_missing_rows(Streamed tensor) { return PAGED && has_blocks(tensor.dtype); }

Octet load_from_any_row(Streamed tensor, CacheRow row, int skipped, int index, int run) {
    if (!reads_missing_rows(tensor)) {
        return load_from_row(tensor.is_value, row, skipped, index, run);
    }
    uvec2 block = add_bytes(row.address, offset_in_row(tensor.dtype, skipped));
    row.address = row.exists ? block : uvec2(pushed.stored);
    Octet octet = load_from_row(tensor.is_value, row, 0, index, run);
    octet.high.z = row.exists ? ~0u : 0u;
    return octet;
}

void fetch_octet(Streamed tensor, CacheRow found, int row, int index) {
    int run = run_of(tensor);
    int skipped = first_dim_of(tensor, 0, index - index % run);
    bool is_padded = tensor.dim < (tensor.is_value ? V_PADDED : QK_PADDED);
    if (!is_padded || found.first + skipped < tensor.dim) {
        hold(tensor, row, index, load_from_any_row(tensor, found, skipped, index % run, run));
    }
}

void fetch_row(Streamed tensor, WorkItem item, KeyTile tile, int row) {
    uint lane = gl_SubgroupInvocationID;
    Side keys = tensor.keys;
    int key = row / keys.slots * keys.size + apply(keys.of_slot, row % keys.slots) +
              apply(keys.of_lane, lane);
    uint rank = apply(tensor.dims.rank_of_place, apply(tensor.dims.of_lane, lane));
    int first = (tensor.is_value ? first_output_dim() : 0) + first_dim_of(tensor, rank, 0);
    CacheRow found = find_row(tensor.is_value, item, tile, gl_SubgroupID, key, first);
    ALONG_HEAD(index, tensor.octets, hold(tensor, row, index, ZERO_OCTET));
    if (found.exists || reads_missing_rows(tensor)) {
        ALONG_HEAD(index, tensor.octets, fetch_octet(tensor, found, row, index));
    }
}

KeyTile own_share(KeyTile tile) {
    tile.first_key += first_own_key();
    return tile;
}

void fetch(Streamed tensor, WorkItem item, KeyTile tile) {
    ALONG_HEAD(row, tensor.rows, fetch_row(tensor, item, own_share(tile), row));
}

// ---- Operands ----

uvec4 words_of(Streamed tensor, Octet octet) {
    if (reads_missing_rows(tensor)) {
        octet.low.w &= octet.high.z;
    }
    return converted_words(tensor.dtype, octet);
}

void convert_key(int row) {
    ALONG_HEAD(i, KEY_OCTETS, key_words[row][i] = words_of(STREAMED_KEYS, keys_in_flight[row][i]));
}

void convert_value(int row) {
    ALONG_HEAD(i, VALUE_OCTETS,
               value_words[row][i] = words_of(STREAMED_VALUES, values_in_flight[row][i]));
}

#if BFLOAT
#define HALF_OF_WORD(word, high) uintBitsToBFloat16EXT(uint16_t((word) >> 16 * (high)))
#else
#define HALF_OF_WORD(word, high) unpackFloat2x16(word)[high]
#endif

KeyOperand operand_of(Streamed tensor, int key_step, int dim_step) {
    KeyOperand operand;
    UNROLL for (int element = 0; element < operand.length(); element++) {
        int row = key_step * tensor.keys.slots + apply(tensor.keys.slot_of_element, element);
        int held = dim_step * tensor.dims.slots + apply(tensor.dims.slot_of_element, element);
        uint word = tensor.is_value ? value_words[row][held / 8][held / 2 & 3]
                                    : key_words[row][held / 8][held / 2 & 3];
        operand[element] = HALF_OF_WORD(word, held & 1);
    }
    return operand;
}

KeyOperand key_operand(int tile, int step) { return operand_of(STREAMED_KEYS, tile, step); }

KeyOperand value_operand(int step, int tile) { return operand_of(STREAMED_VALUES, step, tile); }

// ---- The walk ----

// Writes the table that was looked up, and starts on the one after.
void advance_table(WorkItem item, KeyTile later) {
    if (TABULATED) {
        scratch_barrier();
        write_row_table(item, gl_SubgroupID);
        scratch_barrier();
        look_up_tile(item, own_share(later));
    }
}

void fetch_first_tile(WorkItem item, KeyTile tile, KeyTile next) {
    if (TABULATED) {
        look_up_tile(item, own_share(tile));
    }
    advance_table(item, next);
    fetch(STREAMED_KEYS, item, tile);
    fetch(STREAMED_VALUES, item, tile);
}

void place_first_tile(WorkItem item) {}

// Each tensor's registers are refilled as soon as they are spent, so loads have a whole turn to
// arrive. After the last tile they are a harmless repeat.
void take_tile(WorkItem item, Scoring scoring, KeyTile tile, KeyTile next, KeyTile after_next,
               uint table) {
    advance_table(item, after_next);
    ALONG_HEAD(row, KEY_ROWS, convert_key(row));
    multiply_keys();
    fetch(STREAMED_KEYS, item, next);
    score_tile(item, scoring, tile);
    weigh_tile(item, tile);
    ALONG_HEAD(row, VALUE_ROWS, convert_value(row));
    multiply_values();
    fetch(STREAMED_VALUES, item, next);
}
