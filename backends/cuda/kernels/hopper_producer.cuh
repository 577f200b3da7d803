// One warp that takes work items, walks their key tiles and starts the copies.
#pragma once

#include "hopper_pipeline.cuh"

struct TensorMaps {
    TensorMap q;
    TensorMap k;
    TensorMap v;
};

// A tensor map has one entry on an axis that repeats, so the index there is 0.
#define BOX_ORIGIN(args, name, sequence, head, token)               \
    BoxOrigin {                                                     \
        0, (token), (args).name##_head_stride != 0 ? i32(head) : 0, \
            (args).name##_batch_stride != 0 ? i32(sequence) : 0     \
    }

class Producer {
public:
    DEVICE Producer(Pipeline &pipeline, const Arguments &args, const TensorMaps &maps)
        : pipeline_(pipeline), args_(args), maps_(maps), index_(args.first_item + blockIdx.x) {}

    DEVICE void run() {
        start_item();
        // Keys run a tile ahead of values, which is the order that consumers free and need them in.
        NO_UNROLL for (bool more = true; more; at_.count++) {
            load_keys();
            if (at_.count != 0) {
                load_values(at_.previous());
            }
            if (starts_item_ && !consumers_load_queries(args_)) {
                load_queries();
            }
            more = advance();
        }
        pipeline_.key_ring.wait_empty(at_);
        if (elect_one()) {
            pipeline_.step(at_).flags = ENDS_STREAM;
            pipeline_.key_ring.filled[at_.slot()].arrive();
        }
        load_values(at_.previous());
    }

private:
    DEVICE void start_item() {
        item_ = work_item(args_, index_);
        if (!consumers_load_queries(args_) && elect_one()) {
            BoxOrigin origin = query_origin();
            UNROLL for (; origin.dim < QK_DIM; origin.dim += PANEL_COLUMNS) {
                prefetch_box(maps_.q, origin);
            }
        }
        walk_.start(args_, item_);
        starts_item_ = true;
        if (!walk_.next(args_, item_, tile_)) {
            // An item that sees nothing still has rows to write. A tile outside the tensor is
            // zeros.
            tile_ = {OA_MAX_LENGTH, 0, 0, 0, 0};
        }
    }

    DEVICE bool advance() {
        starts_item_ = false;
        if (walk_.next(args_, item_, tile_)) {
            return true;
        }
        if (args_.item_counter != 0) {
            u32 drawn = 0;
            if (threadIdx.x == 0) {
                drawn = atomicAdd(reinterpret_cast<u32 *>(args_.item_counter), 1);
            }
            index_ = args_.first_item + __shfl_sync(ALL_LANES, drawn, 0);
        }
        index_ += gridDim.x;
        if (index_ >= args_.end_item) {
            return false;
        }
        start_item();
        return true;
    }

    template <typename Tile>
    DEVICE static void copy_tile(Tile &to, const TensorMap &map, BoxOrigin origin, Barrier &done) {
        done.arrive_expecting(sizeof to);
        UNROLL for (int panel = 0; panel < Tile::COUNT; panel++) {
            origin.dim = panel * PANEL_COLUMNS;
            copy_box(shared_address(to.bytes[panel]), map, origin, done);
        }
    }

    DEVICE BoxOrigin query_origin() const {
        return BOX_ORIGIN(args_, q, item_.rows.sequence, item_.rows.head, item_.rows.first);
    }

    DEVICE void load_queries() {
        pipeline_.query_ring.wait_empty(query_at_);
        if (elect_one()) {
            copy_tile(pipeline_.queries[query_at_.slot()], maps_.q, query_origin(),
                      pipeline_.query_ring.filled[query_at_.slot()]);
        }
        query_at_.count++;
    }

    DEVICE void load_keys() {
        const u32 kv_head = item_.rows.head / args_.heads_per_kv_head;
        const u32 flags = (starts_item_ ? STARTS_ITEM : 0) | (tile_.hides_any() ? HIDES_KEYS : 0);
        pipeline_.key_ring.wait_empty(at_);
        if (elect_one()) {
            pipeline_.step(at_) = {flags, item_.rows, tile_};
            copy_tile(pipeline_.keys[at_.slot()], maps_.k,
                      BOX_ORIGIN(args_, k, item_.rows.sequence, kv_head, tile_.first_key),
                      pipeline_.key_ring.filled[at_.slot()]);
        }
        __syncwarp();
    }

    DEVICE void load_values(Cursor<STAGES> at) {
        const Step &step = pipeline_.step(at);
        const u32 kv_head = step.rows.head / args_.heads_per_kv_head;
        const i32 first_key = step.tile.first_key;
        const i32 valid_rows = step.tile.columns;
        // The map ends at args.kv_len, so a shorter sequence's tail is whatever the memory holds.
        const bool has_tail = valid_rows < TILE_KV && first_key + valid_rows < args_.kv_len;
        ValuePanels &values = pipeline_.values[at.slot()];
        Barrier &filled = pipeline_.value_ring.filled[at.slot()];
        pipeline_.value_ring.wait_empty(at);
        if (elect_one()) {
            copy_tile(values, maps_.v, BOX_ORIGIN(args_, v, step.rows.sequence, kv_head, first_key),
                      has_tail ? pipeline_.tail_arrived : filled);
        }
        if (has_tail) {
            pipeline_.tail_arrived.wait(tail_parity_);
            tail_parity_ ^= 1;
            zero_tail(values, valid_rows);
            if (elect_one()) {
                filled.arrive();
            }
        }
    }

    // A weight of 0 does not cancel NaN.
    DEVICE static void zero_tail(ValuePanels &values, int valid_rows) {
        NO_UNROLL for (u32 offset = valid_rows * PANEL_ROW_BYTES + threadIdx.x * 16;
                       offset < ValuePanels::PANEL_BYTES; offset += WARP * 16) {
            UNROLL for (int panel = 0; panel < ValuePanels::COUNT; panel++) {
                store_shared(shared_address(values.bytes[panel]) + offset, uint4{});
            }
        }
        fence_async_proxy();
        __syncwarp();
    }

    Pipeline &pipeline_;
    const Arguments &args_;
    const TensorMaps &maps_;
    u32 index_;
    WorkItem item_;
    KeyWalk walk_;
    KeyTile tile_ = {};
    bool starts_item_;
    Cursor<STAGES> at_;
    Cursor<Q_STAGES> query_at_;
    u32 tail_parity_ = 0;
};
