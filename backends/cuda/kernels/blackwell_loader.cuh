// One warp that takes work items, turns them into steps and starts the copies.
//
// Each Q tile has its own walk over the keys, as if it were an item by itself: the first in the
// even lanes, and the second in the odd. Where the walks meet, one copy of K and V serves both.
#pragma once

#include "blackwell_pipeline.cuh"

struct OperandMaps {
    TensorMap q;
    TensorMap k;
    TensorMap v;
};

class Loader {
public:
    DEVICE Loader(Pipeline &pipeline, const Arguments &args, const OperandMaps &maps)
        : pipeline_(pipeline), args_(args), maps_(maps) {}

    DEVICE void run() {
        u32 index = args_.first_item + blockIdx.x;
        NO_UNROLL for (; index < end_of_items(args_); index = next_item(index)) {
            load_item(index);
        }
        publish({ENDS_STREAM});

        // No commit may arrive in the shared memory of a block that has ended.
        pipeline_.key_ring.drain({steps_});
        pipeline_.value_ring.drain({steps_});
        UNROLL for (int tile = 0; tile < Q_TILES; tile++) {
            pipeline_.query_rings[tile].drain(queries_at_[tile]);
        }
    }

private:
    DEVICE static int own_tile() { return threadIdx.x % Q_TILES; }

    DEVICE u32 next_item(u32 index) const {
        if (args_.item_counter == 0) {
            return index + gridDim.x;
        }
        u32 drawn = 0;
        if (threadIdx.x == 0) {
            drawn = atomicAdd(reinterpret_cast<u32 *>(args_.item_counter), 1);
        }
        return args_.first_item + __shfl_sync(ALL_LANES, drawn, 0) + gridDim.x;
    }

    // The next key tile of the walk that is behind. A walk has a mask's partial blocks last.
    DEVICE static i32 next_key(bool is_walking, const KeyTile &keys) {
        constexpr u32 LATE = 1u << 31;
        const u32 rank = !is_walking ? ~0u : keys.first_key | (keys.bits != 0 ? LATE : 0);
        return __reduce_min_sync(ALL_LANES, rank) & ~LATE;
    }

    DEVICE void load_item(u32 index) {
        ItemPlace place = item_place(args_, index);
        place.row_tile = Q_TILES * place.row_tile + own_tile();
        const WorkItem item = work_item(args_, place);
        KeyWalk walk;
        // Rows that see nothing still have results to write. A tile outside the tensor is zeros.
        KeyTile keys = {OA_MAX_LENGTH};
        bool is_walking = item.rows.has(args_, 0);
        if (is_walking) {
            walk.start(args_, item);
            walk.next(args_, item, keys);
        }
        u32 start = STARTS_ROWS;
        NO_UNROLL for (; __any_sync(ALL_LANES, is_walking); steps_++) {
            const i32 first_key = next_key(is_walking, keys);
            Turn turn = {0, item.rows, keys};
            if (is_walking && keys.first_key == first_key) {
                turn.flags = TAKES_KEYS | start | (keys.hides_any() ? HIDES_KEYS : 0);
                is_walking = walk.next(args_, item, keys);
                turn.flags |= is_walking ? 0 : ENDS_ROWS;
                start = 0;
            }
            publish(turn);
            load_keys(item.rows, first_key);
            if (!softmax_loads_queries(args_)) {
                load_queries(item.rows, turn.flags);
            }
            load_values(item.rows, first_key, max(item.kv_len - first_key, 0));
        }
    }

    DEVICE void publish(const Turn &turn) {
        const Cursor<STEP_SLOTS> at = {steps_};
        __syncwarp();
        pipeline_.step_ring.await_empty(at);
        if (threadIdx.x < Q_TILES) {
            pipeline_.steps[at.slot()][own_tile()] = turn;
        }
        arrive(pipeline_.step_ring.filled[at.slot()]);
    }

    DEVICE void load_queries(const Rows &rows, u32 flags) {
        UNROLL for (int tile = 0; tile < Q_TILES; tile++) {
            if (__shfl_sync(ALL_LANES, flags, tile) & STARTS_ROWS) {
                const i32 token = rows.q_first + __shfl_sync(ALL_LANES, rows.first, tile);
                Ring<1> &ring = pipeline_.query_rings[tile];
                ring.await_empty(queries_at_[tile]);
                copy_operand(pipeline_.queries[tile], maps_.q,
                             BOX_ORIGIN(args_, q, rows.sequence, rows.head, token), ring.filled[0]);
                queries_at_[tile].count++;
            }
        }
    }

    DEVICE void load_keys(const Rows &rows, i32 first_key) {
        const Cursor<STAGES> at = {steps_};
        const BoxOrigin origin =
            BOX_ORIGIN(args_, k, rows.sequence, rows.kv_head(args_), rows.kv_first + first_key);
        pipeline_.key_ring.await_empty(at);
        copy_operand(pipeline_.keys[at.slot()], maps_.k, origin,
                     pipeline_.key_ring.filled[at.slot()]);
    }

    // A copy is bounded by the tensor and not the sequence, and a weight of 0 does not cancel NaN.
    DEVICE void load_values(const Rows &rows, i32 first_key, i32 valid_rows) {
        const Cursor<STAGES> at = {steps_};
        const BoxOrigin origin =
            BOX_ORIGIN(args_, v, rows.sequence, rows.kv_head(args_), rows.kv_first + first_key);
        const i32 map_end = OA_PACKED ? args_.kv_slots : args_.kv_len;
        const bool has_tail = valid_rows < TILE_KV && origin.token + valid_rows < map_end;
        ValuePanels &values = pipeline_.values[at.slot()];
        Barrier &filled = pipeline_.value_ring.filled[at.slot()];
        pipeline_.value_ring.await_empty(at);
        copy_operand(values, maps_.v, origin, has_tail ? pipeline_.tail_arrived : filled);
        if (has_tail) {
            await_next(pipeline_.tail_arrived, tail_parity_);
            clear_rows(values, valid_rows);
            arrive(filled);
        }
    }

    DEVICE static void clear_rows(ValuePanels &values, int first_row) {
        for (const auto &panel : values.bytes) {
            NO_UNROLL for (u32 offset = first_row * PANEL_ROW_BYTES + 16 * threadIdx.x;
                           offset < sizeof panel; offset += 16 * WARP) {
                store_operand(shared_address(panel) + offset, uint4{});
            }
        }
        fence_operands();
    }

    Pipeline &pipeline_;
    const Arguments &args_;
    const OperandMaps &maps_;
    u32 steps_ = 0;
    Cursor<1> queries_at_[Q_TILES];
    u32 tail_parity_ = 0;
};
