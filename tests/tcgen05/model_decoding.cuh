// Reads the descriptors of tcgen05.mma.cta_group::1.kind::f16, by tables 39 to 42 of the PTX manual
// (version 9.1) and its canonical layouts. It shares nothing with the kernel's encoders.
//
// A host test compiles this too, so it includes nothing and follows prelude.cuh.
#pragma once

namespace model {

// Null, or why something is refused. "not modelled" marks what the manual allows.
using Refusal = const char *;

DEVICE u32 field(u64 descriptor, int first_bit, int last_bit) {
    return u32(descriptor >> first_bit) & ((2U << (last_bit - first_bit)) - 1);
}

struct Operand {
    bool is_bf16;
    bool is_negated;
    bool is_mn_major;
};

struct Product {
    u32 m;
    u32 n;
    Operand a;
    Operand b;
};

constexpr u32 PRODUCT_K = 16;

DEVICE Refusal decode_product(u32 descriptor, Product &product) {
    const auto bit = [descriptor](int index) { return field(descriptor, index, index) != 0; };
    const u32 d_type = field(descriptor, 4, 5);
    const u32 a_type = field(descriptor, 7, 9);
    const u32 b_type = field(descriptor, 10, 12);
    product = {field(descriptor, 24, 28) << 4,
               field(descriptor, 17, 22) << 3,
               {a_type == 1, bit(13), bit(15)},
               {b_type == 1, bit(14), bit(16)}};
    if (bit(6) || bit(23) || bit(29)) {
        return "a reserved bit of the instruction descriptor is set";
    }
    if (field(descriptor, 0, 2) != 0) {
        return "sparsity is only for tcgen05.mma.sp";
    }
    if (bit(3)) {
        return "saturation is only for integers";
    }
    if (field(descriptor, 30, 31) != 0) {
        return "a shift is only for tcgen05.mma.ws";
    }
    if (d_type > 1 || a_type > 1 || b_type > 1) {
        return "kind::f16 has no such type";
    }
    if (product.m != 64 && product.m != 128) {
        return "M must be 64 or 128";
    }
    if (product.n < 8 || product.n > 256) {
        return "N must be 8 to 256";
    }
    if (d_type == 0 || a_type != b_type || product.m == 64) {
        return "not modelled: an f16 result, operands of two types, or an M of 64";
    }
    return nullptr;
}

// A matrix of 16-bit elements in shared memory.
struct SharedMatrix {
    u32 start;
    u32 leading_bytes;
    u32 stride_bytes;
    u32 swizzle_bytes;  // 16 for none
    bool is_mn_major;
};

DEVICE Refusal decode_matrix(u64 descriptor, bool is_mn_major, SharedMatrix &matrix) {
    const u32 mode = field(descriptor, 61, 63);
    matrix = {field(descriptor, 0, 13) << 4, field(descriptor, 16, 29) << 4,
              field(descriptor, 32, 45) << 4, mode == 0 ? 16U : 256U >> mode / 2, is_mn_major};
    if (field(descriptor, 14, 15) != 0 || field(descriptor, 30, 31) != 0 ||
        field(descriptor, 53, 60) != 0) {
        return "a reserved bit of the shared-memory descriptor is set";
    }
    if (field(descriptor, 46, 48) != 1) {
        return "bits 46 to 48 of the shared-memory descriptor must be 1";
    }
    if (field(descriptor, 52, 52) != 0) {
        return "an absolute leading address needs sm_103a";
    }
    if (mode == 3 || mode == 5 || mode == 7) {
        return "there is no such swizzle";
    }
    if (mode == 1) {
        return "the swizzle of 32-byte atoms is not for 16-bit elements";
    }
    // The manual says both that it is unused and that it is taken to be 1.
    if (mode != 0 && !is_mn_major && matrix.leading_bytes != 16) {
        return "the leading offset of a swizzled K-major matrix should be 1";
    }
    if (field(descriptor, 49, 51) != 0) {
        return "not modelled: a base offset";
    }
    return nullptr;
}

// Of the element in row or column `mn` of the result, at `k` along the sum.
DEVICE u32 element_address(const SharedMatrix &matrix, u32 mn, u32 k) {
    const u32 width = matrix.swizzle_bytes;
    const bool is_swizzled = width != 16;
    u32 address = matrix.start;
    if (matrix.is_mn_major) {
        const u32 along_mn = is_swizzled ? matrix.leading_bytes : matrix.stride_bytes;
        const u32 along_k = is_swizzled ? matrix.stride_bytes : matrix.leading_bytes;
        address += 2 * mn % width + 2 * mn / width * along_mn + k % 8 * width + k / 8 * along_k;
    } else {
        const u32 along_k = is_swizzled ? 16 : matrix.leading_bytes;
        address += mn % 8 * width + mn / 8 * matrix.stride_bytes + k % 8 * 2 + k / 8 * along_k;
    }
    // Swizzle<B, 4, 3>: B bits from the seventh are added to those from the fourth.
    return address ^ (address >> 3 & (width - 16));
}

// Where a thread's register lies, from the address of a tcgen05.ld or tcgen05.st.
struct Cell {
    u32 lane;
    u32 column;
};

DEVICE Cell cell_16x256b(u32 thread, u32 index) {
    return {thread / 4 + index / 2 % 2 * 8, index / 4 * 8 + thread % 4 * 2 + index % 2};
}

DEVICE Cell cell_16x128b(u32 thread, u32 index) {
    return {thread / 4 + index % 2 * 8, index / 2 * 4 + thread % 4};
}

}  // namespace model
