// Asynchronous copies, matrix loads and warp matrix products of sm_80 and later.
#pragma once

#include "shared_memory.cuh"

constexpr int CHUNK_BYTES = 16;  // of a copy, and of a row of an 8x8 matrix

// Unless it `reads`, a copy writes zeros and its source may be anything.
DEVICE void copy_chunk(u32 to, u64 from, bool reads) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(reads ? CHUNK_BYTES : 0)
                 : "memory");
}

template <int BYTES>
DEVICE void copy_small(u32 to, u64 from, bool reads) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(BYTES),
                 "r"(reads ? BYTES : 0)
                 : "memory");
}

DEVICE void copies_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// For this thread's own groups of copies.
template <int STILL_RUNNING>
DEVICE void copies_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(STILL_RUNNING) : "memory");
}

// Four 8x8 matrices. Lane l gives the address of row l % 8 of matrix l / 8.
DEVICE void load_matrices(u32 (&to)[4], u32 row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row)
                 : "memory");
}

DEVICE void load_transposed_matrices(u32 (&to)[4], u32 row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row)
                 : "memory");
}

// d += a * b, for 16 rows, 16 deep and 8 wide: four registers of d and of a, and two of b.
DEVICE void product_add(f32 *d, const u32 *a, const u32 *b) {
    asm("mma.sync.aligned.m16n8k16.row.col." PRODUCT_TYPES
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
