// tcgen05.mma. A product is checked when it is issued, and computed as late as may be: at the
// commit.
#pragma once

#include "model_machine.cuh"

namespace model {

DEVICE f32 value_of(u16 bits, const Operand &operand) {
    const f32 value = operand.is_bf16 ? widen<BF16>(bits) : widen<F16>(bits);
    return operand.is_negated ? -value : value;
}

DEVICE u16 shared_element(const SharedMatrix &matrix, u32 mn, u32 k) {
    return *static_cast<volatile u16 *>(__cvta_shared_to_generic(element_address(matrix, mn, k)));
}

// With an M of 128, row m of A and of D is lane m. A column of A holds two elements, the low first.
DEVICE u16 a_element(const PendingProduct &p, u32 m, u32 k) {
    return p.is_a_in_tensor_memory ? u16(block->cells[p.a_column + k / 2][m] >> k % 2 * 16)
                                   : shared_element(p.a, m, k);
}

// A thread has every 32nd row.
OUT_OF_LINE void compute(const PendingProduct &pending) {
    constexpr u32 ROWS = LANES / WARP;
    constexpr u32 BATCH = 4;  // columns, whose loads overlap
    const PendingProduct p = pending;
    f32 staged[ROWS * PRODUCT_K];  // by a loop, which compiles much sooner
    NO_UNROLL for (u32 i = 0; i < ROWS * PRODUCT_K; i++) {
        const u32 m = i / PRODUCT_K * WARP + thread();
        staged[i] = value_of(a_element(p, m, i % PRODUCT_K), p.product.a);
    }
    f32 a[ROWS][PRODUCT_K];
    UNROLL for (u32 i = 0; i < ROWS * PRODUCT_K; i++) {
        a[i / PRODUCT_K][i % PRODUCT_K] = staged[i];
    }
    NO_UNROLL for (u32 first = 0; first < p.product.n; first += BATCH) {
        u32(*const cells)[LANES] = &block->cells[p.d_column + first];
        f32 d[BATCH][ROWS];
        UNROLL for (u32 i = 0; i < BATCH * ROWS; i++) {
            const u32 bits = p.keeps_d ? cells[i / ROWS][i % ROWS * WARP + thread()] : 0;
            d[i / ROWS][i % ROWS] = __uint_as_float(bits);
        }
        UNROLL for (u32 n = 0; n < BATCH; n++) {
            const f32 own_b =
                value_of(shared_element(p.b, first + n, thread() % PRODUCT_K), p.product.b);
            f32 dots[ROWS] = {};
            UNROLL for (u32 k = 0; k < PRODUCT_K; k++) {
                const f32 b = __shfl_sync(ALL_LANES, own_b, k);
                UNROLL for (u32 i = 0; i < ROWS; i++) { dots[i] = fmaf(a[i][k], b, dots[i]); }
            }
            UNROLL for (u32 i = 0; i < ROWS; i++) {
                cells[n][i * WARP + thread()] = __float_as_uint(d[n][i] + dots[i]);
            }
        }
    }
    __syncwarp();
}

// False unless all of the matrix has been written, and so lies within the block's shared memory.
OUT_OF_LINE bool read_matrix(const Instruction &mma, u64 descriptor, const Operand &operand,
                             u32 extent, Stamp stamp, SharedMatrix &matrix) {
    if (!mma.accepts(decode_matrix(descriptor, operand.is_mn_major, matrix), descriptor)) {
        return false;
    }
    bool exists = true;
    NO_UNROLL for (u32 chunk = thread(); chunk < 2 * extent; chunk += WARP) {  // of 16 bytes
        const u32 address = operand.is_mn_major
                                ? element_address(matrix, chunk / PRODUCT_K * 8, chunk % PRODUCT_K)
                                : element_address(matrix, chunk / 2, chunk % 2 * 8);
        const u32 granule = address / GRANULE_BYTES;
        mma.touch_shared(address, {stamp, own().seen, NO_PIPELINE}, false);
        exists &= granule < SHARED_GRANULES && block->shared_granules[granule].written.count != 0;
    }
    return __all_sync(ALL_LANES, exists);
}

// Products are in order only if they have the same accumulator and shape.
DEVICE u32 join_pipeline(u32 d, const Product &product, Stamp stamp) {
    const u64 pipeline = u64(product.m << 16 | product.n) << 32 | d;
    set(own().pipeline_start, own().pipeline == pipeline ? own().pipeline_start : stamp.count);
    own().pipeline = pipeline;
    return own().pipeline_start;
}

OUT_OF_LINE void issue(u32 d, u64 a, bool is_a_in_tensor_memory, u64 b, u32 descriptor,
                       bool keeps_d) {
    const Instruction mma = {"tcgen05.mma"};
    PendingProduct p = {};
    if (!mma.is_uniform(a) || !mma.is_uniform(b) || !mma.is_uniform(u64(d) << 1 | keeps_d) ||
        !mma.accepts(decode_product(descriptor, p.product), descriptor)) {
        return;
    }
    const Product &product = p.product;
    if (is_a_in_tensor_memory && product.a.is_mn_major) {
        mma.accepts("A in tensor memory cannot be transposed", descriptor);
        return;
    }
    if (own().pending_count == MOST_PENDING) {
        mma.accepts("not modelled: so many products without a commit", descriptor);
        return;
    }
    const Stamp stamp = start_access(PRODUCTS);
    const Access sums = {stamp, own().ordered, join_pipeline(d, product, stamp)};
    const bool has_a = is_a_in_tensor_memory
                           ? mma.touch_cells(u32(a), product.m, PRODUCT_K / 2,
                                             {stamp, own().ordered, NO_PIPELINE}, false)
                           : read_matrix(mma, a, product.a, product.m, stamp, p.a);
    const bool has_b = read_matrix(mma, b, product.b, product.n, stamp, p.b);
    if (!mma.touch_cells(d, product.m, product.n, sums, true) || !has_a || !has_b) {
        return;
    }
    p.a_column = u32(a);
    p.d_column = d;
    p.is_a_in_tensor_memory = is_a_in_tensor_memory;
    p.keeps_d = keeps_d;
    own().pending[own().pending_count] = p;
    set(own().pending_count, own().pending_count + 1);
}

DEVICE void complete_products() {
    NO_UNROLL for (u32 i = 0; i < own().pending_count; i++) { compute(own().pending[i]); }
    set(own().pending_count, 0);
}

}  // namespace model
