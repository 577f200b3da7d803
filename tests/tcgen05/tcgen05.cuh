// Takes the place of backends/cuda/kernels/tcgen05.cuh, with only instructions that sm_90 has.
// Barriers, bulk copies and the bounded wait are the real ones.
#pragma once

#include "blackwell_wait.cuh"
#include "hopper_rings.cuh"
#include "model_products.cuh"

namespace model {

DEVICE u8 &number_of(Barrier &barrier) {
    return block->barrier_numbers[shared_address(&barrier) / sizeof barrier % 256];
}

DEVICE BarrierClocks &clocks_of(Barrier &barrier) {
    if (number_of(barrier) == 0) {
        report("the barrier was not started", "mbarrier", shared_address(&barrier));
        return block->barriers[0];
    }
    return block->barriers[number_of(barrier) - 1];
}

// Publishes what the warp has seen, and that the access `done` is complete.
OUT_OF_LINE void publish(Barrier &barrier, Stamp done) {
    __syncwarp();
    Clock &clock = clocks_of(barrier).count_arrival();
    clock.join(own().seen);
    clock.learn(done);
}

OUT_OF_LINE void start_copy(u32 address, u32 bytes, Barrier &done) {
    const Instruction copy = {"cp.async.bulk.tensor"};
    Stamp &last = clocks_of(done).last_copy;
    if (last.count == 0) {
        copy.accepts(FIRST_COPIER + block->copier_count < AGENTS
                         ? nullptr
                         : "not modelled: copies to so many barriers",
                     address);
        set(last.agent, min(FIRST_COPIER + block->copier_count, AGENTS - 1));
        set(block->copier_count, block->copier_count + 1);
    }
    set(last.count, last.count + 1);
    copy.accepts(address % 1024 == 0 ? nullptr : "the swizzle's pattern starts elsewhere", address);
    NO_UNROLL for (u32 offset = thread() * GRANULE_BYTES; offset < bytes;
                   offset += WARP * GRANULE_BYTES) {
        copy.touch_shared(address + offset, {last, own().seen, NO_PIPELINE}, true);
    }
    publish(done, last);
}

// Both shapes, as the kernel repeats them.
constexpr u32 MOVED_LANES = 16;
constexpr u32 MOVED_COLUMNS = 64;
constexpr u32 MOVED_REGISTERS = 32;

// The cell at `address`. After a fault it is one that is safe to use.
OUT_OF_LINE u32 *start_move(u32 address, Kind kind) {
    const Instruction move = {kind == LOADS ? "tcgen05.ld" : "tcgen05.st"};
    const u32 lane = address >> 16;
    const bool is_own = lane / WARP == warp() % 4 && (lane + MOVED_LANES - 1) / WARP == warp() % 4;
    const bool is_legal =
        move.is_uniform(address) &&
        move.accepts(is_own ? nullptr : "those lanes are another warp's", address) &&
        move.touch_cells(address, MOVED_LANES, MOVED_COLUMNS,
                         {start_access(kind), own().ordered, NO_PIPELINE}, kind == STORES);
    return is_legal ? &block->cells[address & 0xffff][lane] : &block->cells[0][0];
}

DEVICE u32 &at(u32 *first, Cell cell) { return first[cell.column * LANES + cell.lane]; }

OUT_OF_LINE void complete_moves(Kind kind) {
    set(own().completed[kind], own().started[kind]);
    own().ordered.learn({own_agent(kind), own().completed[kind]});
}

}  // namespace model

// ---- Barriers ----

OUT_OF_LINE void start_barrier(Barrier &barrier, int arrivals) {
    if (model::thread() == 0) {
        u32 &count = model::block->barrier_count;
        if (count == model::MOST_BARRIERS || model::number_of(barrier) != 0) {
            model::report("not modelled: so many barriers", "mbarrier.init", count);
        } else {
            model::block->barriers[count].arrivals_each = arrivals;
            model::number_of(barrier) = ++count;
        }
        barrier.init(arrivals);
    }
    __syncwarp();
}

DEVICE void arrive(Barrier &barrier) {
    model::publish(barrier, {});
    if (model::thread() == 0) {
        barrier.arrive();
    }
    __syncwarp();
}

OUT_OF_LINE void await(Barrier &barrier, u32 parity) {
    wait_or_trap(barrier, parity);
    model::own().seen.join(model::clocks_of(barrier).by_parity[parity]);
}

OUT_OF_LINE void fence_before_arrival() {
    using namespace model;
    __syncwarp();
    own().seen.learn({own_agent(LOADS), own().completed[LOADS]});
    own().seen.learn({own_agent(STORES), own().completed[STORES]});
}

OUT_OF_LINE void fence_after_wait() { model::own().ordered.join(model::own().seen); }

// ---- Operands in shared memory ----

template <typename Tile>
DEVICE void copy_operand(Tile &to, const TensorMap &map, BoxOrigin origin, Barrier &done) {
    model::start_copy(shared_address(&to), sizeof to, done);
    if (model::thread() == 0) {
        copy_tile(to, map, origin, done);
    }
    __syncwarp();
}

// All of a warp's stores up to its next fence are one access.
OUT_OF_LINE void store_operand(u32 address, uint4 value) {
    using namespace model;
    const Stamp stamp = {own_agent(PLAIN_STORES), own().completed[PLAIN_STORES] + 1};
    Instruction{"st.shared"}.touch_shared(address, {stamp, own().seen, 0}, true);
    store_shared(address, value);
}

OUT_OF_LINE void fence_operands() {
    using namespace model;
    fence_async_proxy();
    __syncwarp();
    set(own().completed[PLAIN_STORES], own().completed[PLAIN_STORES] + 1);
    own().seen.learn({own_agent(PLAIN_STORES), own().completed[PLAIN_STORES]});
}

// ---- Tensor memory ----

// It gives the last columns, so that a smaller allocation does not start at 0.
OUT_OF_LINE void allocate_columns(u32 &address, u32 columns) {
    using namespace model;
    block = claim_block();
    __syncwarp();
    const bool is_legal = columns >= 32 && columns <= COLUMNS && (columns & (columns - 1)) == 0;
    Instruction{"tcgen05.alloc"}.accepts(
        is_legal ? nullptr : "the columns must be a power of 2 from 32 to 512", columns);
    set(block->first_column, is_legal ? COLUMNS - columns : 0);
    set(address, block->first_column);
}

// The block's last call of this layer. The host notices if there is none.
OUT_OF_LINE void release_columns(u32 address, u32 columns) {
    using namespace model;
    const Instruction release = {"tcgen05.dealloc"};
    const bool is_whole = address == block->first_column && address + columns == COLUMNS;
    release.accepts(is_whole ? nullptr : "that is not the allocation", address);
    release.touch_cells(address, LANES, columns, {{}, own().ordered, NO_PIPELINE}, true);
    __threadfence();
    __syncwarp();
    if (thread() == 0) {
        atomicExch(&tcgen05_model_memory->is_held[block->slot], 0);
    }
}

DEVICE void load_sums(f32 *d, u32 address) {
    using namespace model;
    u32 *const first = start_move(address, LOADS);
    UNROLL for (u32 i = 0; i < MOVED_REGISTERS; i++) {
        d[i] = __uint_as_float(at(first, cell_16x256b(thread(), i)));
    }
}

DEVICE void store_sums(u32 address, const f32 *d) {
    using namespace model;
    u32 *const first = start_move(address, STORES);
    UNROLL for (u32 i = 0; i < MOVED_REGISTERS; i++) {
        at(first, cell_16x256b(thread(), i)) = __float_as_uint(d[i]);
    }
}

DEVICE void store_pairs(u32 address, const u32 *d) {
    using namespace model;
    u32 *const first = start_move(address, STORES);
    UNROLL for (u32 i = 0; i < MOVED_REGISTERS; i++) {
        at(first, cell_16x128b(thread(), i)) = d[i];
    }
}

DEVICE void await_loads() { model::complete_moves(model::LOADS); }
DEVICE void await_stores() { model::complete_moves(model::STORES); }

// ---- Products ----

DEVICE void multiply_shared(u32 sums, u64 left, u64 right, u32 product, bool keep) {
    model::issue(sums, left, false, right, product, keep);
}

DEVICE void multiply_pairs(u32 sums, u32 left, u64 right, u32 product, bool keep) {
    model::issue(sums, left, true, right, product, keep);
}

OUT_OF_LINE void commit(Barrier &barrier) {
    using namespace model;
    complete_products();
    publish(barrier, {own_agent(PRODUCTS), own().started[PRODUCTS]});
    if (thread() == 0) {
        barrier.arrive();
    }
    __syncwarp();
}

// The model's own functions need more registers than the first warpgroup would keep.
template <int REGISTERS, bool GROWS>
DEVICE void set_registers() {}
