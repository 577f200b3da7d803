// Barriers, bulk tensor copies and register budgets of sm_90a.
#pragma once

#include "shared_memory.cuh"

constexpr int WARPGROUP = 128;

struct Barrier {
    u64 state;

    DEVICE void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                     "r"(arrivals)
                     : "memory");
    }

    DEVICE void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this))
                     : "memory");
    }

    // The phase ends once copies have also delivered this many bytes.
    DEVICE void arrive_expecting(u32 bytes) {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
            : "memory");
    }

    // Until the phase of this parity has ended. On a new barrier, parity 1 counts as ended.
    DEVICE void wait(u32 parity) {
        asm volatile(
            "{\n"
            ".reg .pred ended;\n"
            "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
            "@!ended bra again;\n"
            "}" ::"r"(shared_address(this)),
            "r"(parity)
            : "memory");
    }
};

// Orders this thread's ordinary shared-memory writes before later copies and matrix products.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// True in one lane of a converged warp, the same one every time.
DEVICE bool elect_one() {
    u32 elected;
    asm volatile(
        "{\n"
        ".reg .pred chosen;\n"
        "elect.sync _|chosen, 0xffffffff;\n"
        "selp.u32 %0, 1, 0, chosen;\n"
        "}"
        : "=r"(elected));
    return elected;
}

// A CUtensorMap over [sequence or page, head, token, dim].
struct __align__(64) TensorMap {
    u64 opaque[16];
};

struct BoxOrigin {
    i32 dim;
    i32 token;
    i32 head;
    i32 sequence;
};

DEVICE void prefetch_map(const TensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// What lies outside the tensor arrives as zeros.
DEVICE void copy_box(u32 to, const TensorMap &map, BoxOrigin at, Barrier &done) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
        "l"(&map), "r"(at.dim), "r"(at.token), "r"(at.head), "r"(at.sequence),
        "r"(shared_address(&done))
        : "memory");
}

DEVICE void prefetch_box(const TensorMap &map, BoxOrigin at) {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
                 "r"(at.dim), "r"(at.token), "r"(at.head), "r"(at.sequence)
                 : "memory");
}

DEVICE void commit_bulk_copies() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Until the copies that this thread has committed have read shared memory.
DEVICE void await_bulk_reads() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Until they have also written.
DEVICE void await_bulk_writes() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

// Adds f32s in shared memory to global ones, atomically. Returns once it has read them.
DEVICE void add_in_bulk(u64 to, u32 from, u32 bytes) {
    asm volatile(
        "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(to),
        "r"(from), "r"(bytes)
        : "memory");
    commit_bulk_copies();
    await_bulk_reads();
}

// The same, in place of what was there.
DEVICE void store_in_bulk(u64 to, u32 from, u32 bytes) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(from),
                 "r"(bytes)
                 : "memory");
    commit_bulk_copies();
    await_bulk_reads();
}

// Orders bulk copies to global memory and this thread's ordinary accesses, both ways.
DEVICE void fence_global_async_proxy() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

DEVICE u32 load_acquiring(u64 address) {
    u32 value;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
    return value;
}

DEVICE void store_releasing(u64 address, u32 value) {
    asm volatile("st.release.gpu.global.u32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}

// Four fragments of 8 by 8. Lane 8 * i + j gives the address for column j of fragment i.
DEVICE void store_transposed(u32 address, const u32 *fragments) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
        "r"(fragments[0]), "r"(fragments[1]), "r"(fragments[2]), "r"(fragments[3])
        : "memory");
}

template <int REGISTERS>
DEVICE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
DEVICE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}
