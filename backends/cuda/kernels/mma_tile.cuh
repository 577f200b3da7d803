// Tiles in shared memory for mma.sync: their layout, how a row gets there, and a warp's two kinds
// of product with them.
#pragma once

#include "mma_instructions.cuh"

constexpr int BAND_ROWS = 16;  // of one product

// Rows in the compute type. A swizzle, or else an odd pitch, spreads eight of them over the banks.
template <int ROWS, int COLUMNS>
struct __align__(128) Tile {
    static constexpr int CHUNKS = COLUMNS / 8;
    static constexpr bool IS_SWIZZLED = CHUNKS % 8 == 0;
    static constexpr int PITCH = (IS_SWIZZLED ? CHUNKS : CHUNKS + 1) * CHUNK_BYTES;
    char bytes[ROWS * PITCH];

    DEVICE u32 address(u32 row, u32 chunk) const {
        return shared_address(this) + row * PITCH +
               (IS_SWIZZLED ? chunk ^ row % 8 : chunk) * CHUNK_BYTES;
    }

    // From the address of chunk 0 or 1, modulo 8, by multiples of 16 rows and 16 columns.
    DEVICE static u32 moved(u32 address, int rows, int columns) {
        const int within_swizzle = IS_SWIZZLED ? 2 * columns % 128 : 0;
        return (address ^ within_swizzle) + (rows * PITCH + 2 * columns - within_swizzle);
    }
};

// A lane's place in the matrices that a product loads from a tile. dkv adds the tile's address
// after the swizzle, so that its two streamed tiles share the registers with swizzled offsets.
template <int ROWS, int COLUMNS>
class Corner {
public:
    DEVICE Corner(const Tile<ROWS, COLUMNS> &tile, u32 row, u32 chunk)
        : late_(OWNS_KEYS ? shared_address(&tile) : 0), early_(tile.address(row, chunk) - late_) {}

    DEVICE u32 moved(int rows, int columns) const {
        return Tile<ROWS, COLUMNS>::moved(early_, rows, columns) + late_;
    }

private:
    const u32 late_;
    const u32 early_;
};

// LANES lanes fill CHUNKS chunks, each starting at its own, which is `to`. Chunks past the row's
// end are zeros. A row of bytes may end in the middle of one.
template <int ROW_BYTES, int CHUNKS, int LANES>
DEVICE void copy_row(u32 to, u32 lane, u64 row, bool exists) {
    constexpr int HALF = CHUNK_BYTES / 2;
    const u64 from = row + lane * CHUNK_BYTES;
    UNROLL for (int passed = 0; passed < CHUNKS * CHUNK_BYTES; passed += LANES * CHUNK_BYTES) {
        const u32 offset = passed + lane * CHUNK_BYTES;
        if (ROW_BYTES % CHUNK_BYTES != 0 && offset + HALF == ROW_BYTES) {
            copy_small<HALF>(to + passed, from + passed, exists);
            copy_small<HALF>(to + passed + HALF, from + passed, false);
        } else if (offset < CHUNKS * CHUNK_BYTES) {
            copy_chunk(to + passed, from + passed, exists && offset < ROW_BYTES);
        }
    }
}

// 16 columns of each of a warp's bands. One load from a tile then serves them all.
template <int BANDS>
struct LeftOperands {
    u32 of_band[BANDS][4];
};

// For the eight columns of `dots` from `column`.
template <int BANDS, int COUNT>
DEVICE void add_eight_dots(f32 (&dots)[BANDS][COUNT], const LeftOperands<BANDS> &left, int column,
                           const u32 *right) {
    UNROLL for (int band = 0; band < BANDS; band++) {
        product_add(&dots[band][column / 2], left.of_band[band], right);
    }
}

// Of the warp's rows, whose 16 columns from 16 * depth are `left_at(depth)`, and the tile's.
template <int BANDS, int COUNT, int ROWS, int COLUMNS, typename LeftAt>
DEVICE void add_dots(f32 (&dots)[BANDS][COUNT], LeftAt left_at, const Tile<ROWS, COLUMNS> &tile,
                     int first_row, u32 lane) {
    const Corner corner(tile, lane % 8 + lane / 16 * 8, lane / 8 % 2);
    UNROLL for (int depth = 0; depth < COLUMNS / 16; depth++) {
        const LeftOperands<BANDS> left = left_at(depth);
        UNROLL for (int row = 0; row < 2 * COUNT; row += 16) {
            u32 right[4];
            load_matrices(right, corner.moved(first_row + row, 16 * depth));
            add_eight_dots(dots, left, row, &right[0]);
            add_eight_dots(dots, left, row + 8, &right[2]);
        }
    }
}

// `weights` has the layout of dots, two to a register. `first_column` is a multiple of 64.
template <int BANDS, int COUNT, int PAIRS, int ROWS, int COLUMNS>
DEVICE void add_weighted_rows(f32 (&sums)[BANDS][COUNT], const u32 (&weights)[BANDS][PAIRS],
                              const Tile<ROWS, COLUMNS> &tile, int first_row, u32 first_column,
                              u32 lane) {
    const Corner corner(tile, lane % 16, first_column / 8 + lane / 16);
    UNROLL for (int row = 0; row < 4 * PAIRS; row += 16) {
        UNROLL for (int column = 0; column < 2 * COUNT; column += 16) {
            u32 right[4];
            load_transposed_matrices(right, corner.moved(first_row + row, column));
            UNROLL for (int band = 0; band < BANDS; band++) {
                product_add(&sums[band][column / 2], &weights[band][row / 4], &right[0]);
                product_add(&sums[band][column / 2 + 4], &weights[band][row / 4], &right[2]);
            }
        }
    }
}
