// The descriptors of tcgen05.mma, from the PTX manual's "Matrix Descriptors". A host test compiles
// this too, so it includes nothing and follows prelude.cuh.
#pragma once

// Which way a tile's rows of 64 elements run: along the sum, or along the result's columns.
enum class Major : u32 { K, MN };

// Of the tile at `address`. Tiles are panels under the 128-byte swizzle.
DEVICE constexpr u64 operand_descriptor(u32 address, Major major, u32 panel_bytes) {
    constexpr u32 EIGHT_ROWS = 1024;
    constexpr u32 UNUSED_LEADING_BYTES = 16;
    constexpr u32 VERSION = 1;
    constexpr u32 SWIZZLE_128 = 2;
    const u32 leading_bytes = major == Major::MN ? panel_bytes : UNUSED_LEADING_BYTES;
    const u32 low = (address & 0x3ffff) >> 4 | leading_bytes >> 4 << 16;
    const u32 high = EIGHT_ROWS >> 4 | VERSION << 14 | SWIZZLE_128 << 29;
    return u64(high) << 32 | low;
}

// Of the part that starts so much later. The address is the lowest field, and never overflows.
DEVICE constexpr u64 advanced(u64 descriptor, u32 bytes) {
    return descriptor >> 32 << 32 | (u32(descriptor) + (bytes >> 4));
}

// Of a dense product into f32 that is 16 deep, and whose left operand is K-major.
DEVICE constexpr u32 product_descriptor(bool is_bf16, u32 rows, u32 columns, Major right) {
    constexpr u32 F32_RESULT = 1;
    const u32 types = F32_RESULT << 4 | u32(is_bf16) << 7 | u32(is_bf16) << 10;
    return types | u32(right) << 16 | columns >> 3 << 17 | rows >> 4 << 24;
}
