// Shows which elements the hardware reads for a descriptor. wgmma has tcgen05.mma's canonical
// layouts, and its descriptors differ only by lacking the version bit.
//
// Each element holds a part of its own address, and the left operand is an identity.
#include "wgmma.cuh"

constexpr u32 WINDOW_BYTES = 40 << 10;
constexpr u32 N = 128;
constexpr u32 F16_ONE = 0x3c00;

template <int IS_MN_MAJOR>
DEVICE void multiply(f32 (&d)[N / 2], u64 descriptor) {
    const u32 row = threadIdx.x / 4;
    const u32 column = threadIdx.x % 4 * 2;
    const u32 pair = row == column ? F16_ONE : row == column + 1 ? F16_ONE << 16 : 0;
    asm volatile("wgmma.fence.sync.aligned;\n" PRODUCT(128) FOUR(64, 65, 65, 64)
                 ", %66, 0, 1, 1, %67;\n"
                 "wgmma.commit_group.sync.aligned;\n"
                 "wgmma.wait_group.sync.aligned 0;"
                 : BIND_128("=f")
                 : "r"(pair), "r"(0), "l"(descriptor), "n"(IS_MN_MAJOR)
                 : "memory");
}

// One warpgroup. Addresses count from the window's start, in the descriptor and in
// `addresses[k][n]`.
extern "C" __global__ void omniattn_wgmma_reader(u64 descriptor, int is_mn_major,
                                                 u32 (*addresses)[N]) {
    __shared__ __align__(1024) u16 window[WINDOW_BYTES / 2];
    descriptor += __cvta_generic_to_shared(window) >> 4;
    for (int shift = 0; shift <= 8; shift += 8) {
        __syncthreads();
        for (u32 i = threadIdx.x; i < WINDOW_BYTES / 2; i += blockDim.x) {
            asm("cvt.rn.f16.u32 %0, %1;" : "=h"(window[i]) : "r"(2 * i >> shift & 0xff));
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
        f32 d[N / 2];
        if (is_mn_major) {
            multiply<1>(d, descriptor);
        } else {
            multiply<0>(d, descriptor);
        }
        for (u32 i = 0; i < N / 2 && threadIdx.x < 32; i++) {
            u32 &address =
                addresses[threadIdx.x / 4 + i / 2 % 2 * 8][i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2];
            address = (shift != 0 ? address : 0) | u32(d[i]) << shift;
        }
    }
}
