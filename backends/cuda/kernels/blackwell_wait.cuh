// A wait that cannot hang.
#pragma once

#include "hopper_instructions.cuh"

// Far beyond any wait of a working kernel, which is for one tile.
constexpr u32 WAIT_LIMIT_MICROSECONDS = 10000000;

DEVICE bool phase_has_ended(Barrier &barrier, u32 parity) {
    u32 has_ended;
    asm volatile(
        "{\n"
        ".reg .pred ended;\n"
        "mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2;\n"
        "selp.u32 %0, 1, 0, ended;\n"
        "}"
        : "=r"(has_ended)
        : "r"(shared_address(&barrier)), "r"(parity)
        : "memory");
    return has_ended;
}

// Roughly, and modulo 2^22.
DEVICE u32 microseconds() {
    u32 nanoseconds;
    asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(nanoseconds));
    return nanoseconds >> 10;
}

// Past the limit the launch fails. One attempt counts for only so much, so that the time for which
// a debugger or another process holds the GPU is not taken for a fault.
DEVICE void wait_or_trap(Barrier &barrier, u32 parity) {
    constexpr u32 LONGEST_ATTEMPT = 20000;
    if (!phase_has_ended(barrier, parity)) {
        u32 waited = 0;
        NO_UNROLL for (u32 before = microseconds(); !phase_has_ended(barrier, parity);) {
            const u32 now = microseconds();
            waited += min(now - before, LONGEST_ATTEMPT);
            before = now;
            if (waited > WAIT_LIMIT_MICROSECONDS) {
                __trap();
            }
        }
    }
    __syncwarp();
}
