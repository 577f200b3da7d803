// Which accesses the manual's rules put in order, tracked with vector clocks.
//
// An agent is a series of accesses that complete in order: one warp's loads, say, or the copies
// that signal one barrier. A clock tells how many of each agent's are known to be complete. Waits,
// fences, commits and barriers pass that knowledge on, and an access that lacks it is refused. So a
// missing one shows in every run, whatever the timing.
#pragma once

#include "model_decoding.cuh"

namespace model {

enum Kind : u32 { LOADS, STORES, PRODUCTS, PLAIN_STORES, KINDS };

constexpr u32 MOST_WARPS = 12;
constexpr u32 FIRST_COPIER = MOST_WARPS * KINDS;
constexpr u32 AGENTS = 64;

DEVICE u32 thread() { return threadIdx.x % WARP; }
DEVICE u32 warp() { return threadIdx.x / WARP; }
DEVICE u32 own_agent(Kind kind) { return warp() * KINDS + kind; }

// An agent's access number `count`, from 1.
struct __align__(8) Stamp {
    u32 agent;
    u32 count;
};

struct Clock {
    u32 counts[AGENTS];

    DEVICE u32 operator[](u32 agent) const {
        return *static_cast<const volatile u32 *>(&counts[agent]);
    }

    DEVICE bool covers(Stamp stamp) const { return (*this)[stamp.agent] >= stamp.count; }

    // The whole warp calls these two. Several may add to a barrier's clock at once.
    DEVICE void learn(Stamp stamp) {
        if (thread() == 0) {
            atomicMax(&counts[stamp.agent], stamp.count);
        }
        settle();
    }

    DEVICE void join(const Clock &other) {
        NO_UNROLL for (u32 agent = thread(); agent < AGENTS; agent += WARP) {
            atomicMax(&counts[agent], other[agent]);
        }
        settle();
    }

private:
    DEVICE static void settle() {
        __threadfence_block();
        __syncwarp();
    }
};

struct Access {
    Stamp stamp;
    const Clock &known;
    u32 pipeline_start;  // the agent's writes from this count on need no wait

    DEVICE bool follows(Stamp write) const {
        return known.covers(write) || (write.agent == stamp.agent && write.count >= pipeline_start);
    }
};

constexpr u32 NO_PIPELINE = ~0U;

// A piece of memory that is tracked as one.
struct Granule {
    Stamp written;
    Stamp last_read;

    DEVICE Refusal read(const Access &access) {
        const Stamp earlier = last_read;
        last_read = access.stamp;
        if (written.count == 0) {
            return "it reads what nothing has written";
        }
        if (!access.follows(written)) {
            return "it reads before a write is known to be complete";
        }
        if (earlier.agent != access.stamp.agent && !access.known.covers(earlier)) {
            return "not modelled: two warps read at once";
        }
        return nullptr;
    }

    DEVICE Refusal write(const Access &access) {
        const Granule before = *this;
        *this = {access.stamp, {}};
        if (!access.follows(before.written)) {
            return "it writes before another write is known to be complete";
        }
        if (!access.known.covers(before.last_read)) {
            return "it writes before a read is known to be complete";
        }
        return nullptr;
    }
};

// What the arrivals of a barrier's phases have published.
struct BarrierClocks {
    Clock by_parity[2];
    u32 arrivals_each;
    u32 arrivals;
    Stamp last_copy;

    // For the phase that the arrival to come belongs to.
    DEVICE Clock &count_arrival() {
        const u32 before = thread() == 0 ? atomicAdd(&arrivals, 1) : 0;
        return by_parity[__shfl_sync(ALL_LANES, before, 0) / arrivals_each % 2];
    }
};

}  // namespace model
