// The state of a block: its tensor memory, what has touched it and the operands, and the products
// that wait for a commit. It lies in global memory.
#pragma once

#include "elements.cuh"
#include "model_ordering.cuh"
#include "report.h"
#include "shared_memory.cuh"

// The host sets it.
extern "C" {
__device__ model_report *tcgen05_model_memory;
}

#define OUT_OF_LINE __device__ __noinline__

namespace model {

constexpr u32 LANES = 128;
constexpr u32 COLUMNS = 512;
constexpr u32 GRANULE_LANES = 16;
constexpr u32 GRANULE_COLUMNS = 8;
constexpr u32 GRANULE_BYTES = 1024;
constexpr u32 SHARED_GRANULES = 256;  // all that a descriptor can name
constexpr u32 MOST_BARRIERS = 56;
constexpr u32 MOST_PENDING = 16;

struct PendingProduct {
    Product product;
    SharedMatrix a;
    SharedMatrix b;
    u32 a_column;
    u32 d_column;
    bool is_a_in_tensor_memory;
    bool keeps_d;
};

struct WarpState {
    Clock seen;     // what its arrivals publish, and what orders accesses to shared memory
    Clock ordered;  // what orders its accesses to tensor memory
    u32 started[KINDS];
    u32 completed[KINDS];
    // Its latest run of products with one accumulator and shape.
    u64 pipeline;
    u32 pipeline_start;
    u32 pending_count;
    PendingProduct pending[MOST_PENDING];
};

struct Ledger {
    u32 slot;
    u32 first_column;  // those from here on are allocated
    u32 barrier_count;
    u32 copier_count;
    u8 barrier_numbers[256];  // from 1, by the low bits of the address
    BarrierClocks barriers[MOST_BARRIERS];
    WarpState warps[MOST_WARPS];
    Granule tensor_granules[COLUMNS / GRANULE_COLUMNS][LANES / GRANULE_LANES];
    Granule shared_granules[SHARED_GRANULES];
};

struct Block : Ledger {
    u32 cells[COLUMNS][LANES];
};
static_assert(sizeof(Block) <= MODEL_BLOCK_BYTES && sizeof(model_report) <= MODEL_REPORT_BYTES, "");

__shared__ Block *block;

DEVICE WarpState &own() { return block->warps[warp()]; }

template <int BYTES>
DEVICE void copy_text(char (&to)[BYTES], const char *from) {
    NO_UNROLL for (int i = 0; i < BYTES - 1 && from[i] != '\0'; i++) { to[i] = from[i]; }
}

// The kernel goes on, so that the context survives to tell of the fault.
OUT_OF_LINE void report(Refusal reason, const char *instruction, u64 operand) {
    model_report &report = *tcgen05_model_memory;
    if (atomicAdd(&report.faults, 1) == 0) {
        report.operand = operand;
        report.block = blockIdx.x;
        report.warp = warp();
        copy_text(report.instruction, instruction);
        copy_text(report.reason, reason);
    }
}

struct Instruction {
    const char *name;

    DEVICE bool accepts(Refusal refusal, u64 operand) const {
        if (refusal != nullptr) {
            report(refusal, name, operand);
        }
        return refusal == nullptr;
    }

    DEVICE bool is_uniform(u64 operand) const {
        const bool is_same = __all_sync(ALL_LANES, operand == __shfl_sync(ALL_LANES, operand, 0));
        return accepts(is_same ? nullptr : "the warp's threads give different operands", operand);
    }

    OUT_OF_LINE void touch_shared(u32 address, const Access &access, bool writes) const {
        if (address / GRANULE_BYTES >= SHARED_GRANULES) {
            report("it leaves shared memory", name, address);
            return;
        }
        Granule &granule = block->shared_granules[address / GRANULE_BYTES];
        accepts(writes ? granule.write(access) : granule.read(access), address);
    }

    // False if the rectangle cannot be reached at all.
    OUT_OF_LINE bool touch_cells(u32 address, u32 lanes, u32 columns, const Access &access,
                                 bool writes) const {
        const u32 lane = address >> 16;
        const u32 column = address & 0xffff;
        if (lane + lanes > LANES || column < block->first_column || column + columns > COLUMNS) {
            return accepts("it leaves the allocated tensor memory", address);
        }
        if (lane % GRANULE_LANES != 0 || column % GRANULE_COLUMNS != 0) {
            return accepts("not modelled: an address between granules", address);
        }
        const u32 height = lanes / GRANULE_LANES;
        NO_UNROLL for (u32 i = thread(); i < columns / GRANULE_COLUMNS * height; i += WARP) {
            Granule &granule = block->tensor_granules[column / GRANULE_COLUMNS + i / height]
                                                     [lane / GRANULE_LANES + i % height];
            accepts(writes ? granule.write(access) : granule.read(access), address);
        }
        __syncwarp();
        return true;
    }
};

// Every thread of the warp stores the same.
DEVICE void set(u32 &variable, u32 value) {
    __syncwarp();
    variable = value;
    __syncwarp();
}

DEVICE Stamp start_access(Kind kind) {
    const u32 count = own().started[kind] + 1;
    set(own().started[kind], count);
    return {own_agent(kind), count};
}

// Waits for a free block's worth of the model's memory.
DEVICE Block *claim_block() {
    u32 slot = blockIdx.x % MODEL_BLOCKS;
    while (thread() == 0 && atomicExch(&tcgen05_model_memory->is_held[slot], 1) != 0) {
        slot = (slot + 1) % MODEL_BLOCKS;
    }
    slot = __shfl_sync(ALL_LANES, slot, 0);
    __threadfence();
    char *const memory = reinterpret_cast<char *>(tcgen05_model_memory) + MODEL_REPORT_BYTES +
                         u64(slot) * MODEL_BLOCK_BYTES;
    NO_UNROLL for (u32 word = thread(); word < sizeof(Ledger) / 4; word += WARP) {
        reinterpret_cast<u32 *>(memory)[word] = 0;
    }
    Block *const claimed = reinterpret_cast<Block *>(memory);
    set(claimed->slot, slot);
    return claimed;
}

}  // namespace model
