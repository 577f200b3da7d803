// The token and the head of each row of a tile, and where its query and its results lie.

// In decode, row r is head r % heads of token r / heads. Rows past the item's last repeat that one
// in every way, so they never sway a vote among rows.
int token_of(WorkItem item, int row) {
    if (DECODE == 0) {
        return row;
    }
    // Exact while rows and heads are at most 1024, and all of an item's rows share the division.
    uint reciprocal = ((1u << 20) + item.heads - 1) / item.heads;
    return int(uint(min(row, item.rows - 1)) * reciprocal >> 20);
}

uint head_of(WorkItem item, int row) {
    if (DECODE == 0) {
        return item.head;
    }
    return item.head + min(row, item.rows - 1) - token_of(item, row) * item.heads;
}

// `first` is where the sequence starts on the tensor's token axis.
#define ROW_ADDRESS(tensor, item, row, first)                                           \
    advance(head_address(ARG(tensor##_base), item.sequence, ARG(tensor##_batch_stride), \
                         head_of(item, row), ARG(tensor##_head_stride)),                \
            first + item.first_token + token_of(item, row), ARG(tensor##_token_stride))

uvec2 query_address(WorkItem item, int row) { return ROW_ADDRESS(q, item, row, item.q_first); }

// A row of part_rows: the output in f32, and then the statistics.
const int PART_OUTPUTS = (V_DIM + 7) / 8 * 8;
const uint PART_ROW_BYTES = 4 * (PART_OUTPUTS + 8);

bool is_partial(WorkItem item) { return DECODE != 0 && item.parts > 1; }

uvec2 part_address(WorkItem item, int row) {
    uint slot = item.first_slot + (item.first_token + token_of(item, row)) * item.parts + item.part;
    return advance(ARG(part_rows), slot * ARG(q_heads) + head_of(item, row), PART_ROW_BYTES);
}

uvec2 output_address(WorkItem item, int row) {
    return is_partial(item) ? part_address(item, row) : ROW_ADDRESS(out, item, row, item.q_first);
}

// As store_output, for a row from output_address.
void store_result(WorkItem item, uvec2 row, int first, float value) {
    if (!is_partial(item)) {
        store_output(row, first, value);
    } else if (first < PART_OUTPUTS) {
        Bytes4(add_bytes(row, 4 * first)).value = floatBitsToUint(value);
    }
}

void store_result(WorkItem item, uvec2 row, int first, vec2 values) {
    if (!is_partial(item)) {
        store_output(row, first, values);
    } else if (first < PART_OUTPUTS) {
        Bytes8(add_bytes(row, 4 * first)).value = floatBitsToUint(values);
    }
}

void store_result(WorkItem item, uvec2 row, int first, vec4 values) {
    if (!is_partial(item)) {
        store_output(row, first, values);
    } else if (first < PART_OUTPUTS) {
        Bytes16(add_bytes(row, 4 * first)).value = floatBitsToUint(values);
    }
}
