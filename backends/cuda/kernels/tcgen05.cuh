// The instruction layer of sm_100a: tensor memory, products, and all that orders them.
//
// A whole converged warp calls each function, except for store_operand. tests/tcgen05/tcgen05.cuh
// is a second implementation, so whatever touches an operand or a barrier must come through here.
#pragma once

#include "blackwell_wait.cuh"
#include "hopper_rings.cuh"

// ---- Barriers ----

DEVICE void start_barrier(Barrier &barrier, int arrivals) {
    if (elect_one()) {
        barrier.init(arrivals);
    }
}

// Once for the warp.
DEVICE void arrive(Barrier &barrier) {
    __syncwarp();
    if (elect_one()) {
        barrier.arrive();
    }
}

DEVICE void await(Barrier &barrier, u32 parity) { wait_or_trap(barrier, parity); }

// A barrier orders accesses to tensor memory only between these two.
DEVICE void fence_before_arrival() {
    asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
}

DEVICE void fence_after_wait() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

// ---- Operands in shared memory ----

// Counts as one arrival.
template <typename Tile>
DEVICE void copy_operand(Tile &to, const TensorMap &map, BoxOrigin origin, Barrier &done) {
    if (elect_one()) {
        copy_tile(to, map, origin, done);
    }
}

DEVICE void store_operand(u32 address, uint4 value) { store_shared(address, value); }

// Between such stores and the arrival that lets products read them.
DEVICE void fence_operands() { fence_async_proxy(); }

// ---- Tensor memory. An address is lane << 16 | column. ----

// The block's only allocation, and its first call of this layer. `address` is in shared memory.
DEVICE void allocate_columns(u32 &address, u32 columns) {
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;" ::"r"(
                     shared_address(&address)),
                 "r"(columns)
                 : "memory");
    asm volatile("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" ::: "memory");
}

DEVICE void release_columns(u32 address, u32 columns) {
    asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(address),
                 "r"(columns)
                 : "memory");
}

// These move 16 lanes of 64 columns, in the layouts of fragments.cuh and 32 registers a thread.
DEVICE void load_sums(f32 *d, u32 address) {
    asm volatile("tcgen05.ld.sync.aligned.16x256b.x8.b32 {" NAMES_64 "}, [%32];"
                 : BIND_64("=f")
                 : "r"(address)
                 : "memory");
}

DEVICE void store_sums(u32 address, const f32 *d) {
    asm volatile("tcgen05.st.sync.aligned.16x256b.x8.b32 [%32], {" NAMES_64 "};" ::BIND_64("f"),
                 "r"(address)
                 : "memory");
}

DEVICE void store_pairs(u32 address, const u32 *d) {
    asm volatile("tcgen05.st.sync.aligned.16x128b.x16.b32 [%32], {" NAMES_64 "};" ::BIND_64("r"),
                 "r"(address)
                 : "memory");
}

DEVICE void await_loads() { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); }
DEVICE void await_stores() { asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory"); }

// ---- Products: sums = (keep ? sums : 0) + left * right ----

DEVICE void multiply_shared(u32 sums, u64 left, u64 right, u32 product, bool keep) {
    if (elect_one()) {
        asm volatile(
            "{\n"
            ".reg .pred keep;\n"
            "setp.ne.b32 keep, %4, 0;\n"
            "tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, keep;\n"
            "}" ::"r"(sums),
            "l"(left), "l"(right), "r"(product), "r"(u32(keep))
            : "memory");
    }
}

// The left operand is in tensor memory, two elements to a column.
DEVICE void multiply_pairs(u32 sums, u32 left, u64 right, u32 product, bool keep) {
    if (elect_one()) {
        asm volatile(
            "{\n"
            ".reg .pred keep;\n"
            "setp.ne.b32 keep, %4, 0;\n"
            "tcgen05.mma.cta_group::1.kind::f16 [%0], [%1], %2, %3, keep;\n"
            "}" ::"r"(sums),
            "r"(left), "l"(right), "r"(product), "r"(u32(keep))
            : "memory");
    }
}

// One arrival, once all this warp's products are complete.
DEVICE void commit(Barrier &barrier) {
    if (elect_one()) {
        asm volatile(
            "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(
                shared_address(&barrier))
            : "memory");
    }
}

// A whole warpgroup calls it.
template <int REGISTERS, bool GROWS>
DEVICE void set_registers() {
    if constexpr (GROWS) {
        grow_registers<REGISTERS>();
    } else {
        shrink_registers<REGISTERS>();
    }
}
