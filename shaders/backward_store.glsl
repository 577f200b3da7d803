// Stores the gradients of an item's own lines.

int gradient_dtype(int side) { return GRAD_DTYPE != 0 ? GRAD_DTYPE : own_dtype(side); }

struct GradientLine {
    uvec2 address;
    bool is_within_length;
    bool accumulates;
    float factor;  // that every term of the sum shares, and so was left out of the weights
};

GradientLine gradient_line(int side, int line) {
    Lines lines = !WALKS_ROWS ? ROW_LINES(dq) : side == QK ? KEY_LINES(dk) : KEY_LINES(dv);
    GradientLine to;
    to.address = advance(lines.start, item.first_token + line, lines.stride);
    to.is_within_length = line < item.rows;
    to.accumulates = gradient_dtype(side) == F32 && ARG(accumulates) != 0;
    to.factor = side == QK ? ARG(scale) : DROPOUT != 0 ? ARG(dropout_scale) : 1.0;
    return to;
}

// Stores from element `first`, which is a multiple of the number stored. Elements past the line are
// dropped.
void store_gradient(int side, GradientLine line, int first, float sum) {
    int dtype = gradient_dtype(side);
    uvec2 address = add_bytes(line.address, first * element_bytes(dtype));
    precise float value = line.is_within_length ? sum * line.factor : 0.0;
    if (first < dim_of(side) && dtype == F32) {
        if (line.accumulates) {
            value += uintBitsToFloat(Bytes4(address).value);
        }
        Bytes4(address).value = floatBitsToUint(value);
    } else if (first < dim_of(side)) {
        Bytes2(address).value = uint16_t(narrow(dtype, value));
    }
}

uint pack_gradients(int dtype, vec2 pair);  // the kernel's: as pack_pair

void store_gradient(int side, GradientLine line, int first, vec2 sums) {
    int dtype = gradient_dtype(side);
    uvec2 address = add_bytes(line.address, first * element_bytes(dtype));
    precise vec2 values = line.is_within_length ? sums * line.factor : vec2(0);
    if (ALIGNMENT < 2 * element_bytes(dtype) || (dim_of(side) & 1) != 0) {
        store_gradient(side, line, first, sums.x);
        store_gradient(side, line, first + 1, sums.y);
    } else if (first < dim_of(side) && dtype == F32) {
        if (line.accumulates) {
            values += uintBitsToFloat(Bytes8(address).value);
        }
        Bytes8(address).value = floatBitsToUint(values);
    } else if (first < dim_of(side)) {
        Bytes4(address).value = pack_gradients(dtype, values);
    }
}
