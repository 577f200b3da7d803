// One warp that takes work items, walks their key tiles and starts the copies.
#pragma once

#include "cache.cuh"
#include "hopper_pipeline.cuh"

// With pages a tile is several boxes, of the most keys that never cross a page's edge.
constexpr int TILE_ALIGNMENT = TILE_KV & -TILE_KV;
constexpr int BOX_KEYS = !PAGED ? TILE_KV : PAGE_SIZE < TILE_ALIGNMENT ? PAGE_SIZE : TILE_ALIGNMENT;
constexpr int BOXES = TILE_KV / BOX_KEYS;
static_assert(BOXES <= WARP, "a lane holds each box's page");

class Producer {
public:
    DEVICE Producer(Pipeline &pipeline, const Arguments &args, const TensorMaps &maps)
        : pipeline_(pipeline), args_(args), maps_(maps), index_(args.first_item + blockIdx.x) {}

    DEVICE void run() {
        // Where it can, it finds its first item while earlier work ends.
        if (MASKED || items_read_memory(args_)) {
            await_earlier_work();
        }
        start_item();
        await_earlier_work();
        // Keys run a tile ahead of values, which is the order that consumers free and need them in.
        NO_UNROLL for (bool more = true; more; at_.count++) {
            find_pages();
            load_keys();
            if (at_.count != 0) {
                load_values(at_.previous());
            }
            if (starts_item_ && !consumers_load_queries(args_)) {
                load_queries();
            }
            previous_page_ = page_;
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
        if (index_ >= end_of_items(args_)) {
            return false;
        }
        start_item();
        return true;
    }

    // The read completes while the producer waits for a free stage.
    DEVICE void find_pages() {
        if constexpr (PAGED) {
            const int column = threadIdx.x * BOX_KEYS;
            page_ = column < min(tile_.columns, TILE_KV)
                        ? page_of(args_, item_.rows, tile_.first_key + column)
                        : NO_PAGE;
        }
    }

    // The whole warp calls it, and lane i has the page of box i. `origin` is the tile's, as if
    // there were no pages.
    template <typename Tile>
    DEVICE void copy_pages(Tile &to, const TensorMap &map, BoxOrigin origin, u32 page,
                           u64 page_stride, Barrier &done) const {
        constexpr i32 OUTSIDE = -1;
        const i32 own_index = page >= args_.page_count ? OUTSIDE : page_stride != 0 ? i32(page) : 0;
        if (elect_one()) {
            done.arrive_expecting(sizeof to);
        }
        UNROLL for (int box = 0; box < BOXES; box++) {
            BoxOrigin at = {0, i32(u32(origin.token + box * BOX_KEYS) % PAGE_SIZE), origin.head,
                            __shfl_sync(ALL_LANES, own_index, box)};
            if (elect_one()) {
                UNROLL for (int panel = 0; panel < Tile::COUNT; panel++) {
                    at.dim = panel * PANEL_COLUMNS;
                    copy_box(shared_address(to.bytes[panel]) + box * BOX_KEYS * PANEL_ROW_BYTES,
                             map, at, done);
                }
            }
        }
    }

    DEVICE BoxOrigin query_origin() const {
        const Rows &rows = item_.rows;
        return BOX_ORIGIN(args_, q, rows.sequence, rows.head, rows.q_first + rows.first);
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
        const Rows &rows = item_.rows;
        const u32 kv_head = rows.kv_head(args_);
        const u32 flags = (starts_item_ ? STARTS_ITEM : 0) | (tile_.hides_any() ? HIDES_KEYS : 0);
        const BoxOrigin origin =
            BOX_ORIGIN(args_, k, rows.sequence, kv_head, rows.kv_first + tile_.first_key);
        KeyPanels &keys = pipeline_.keys[at_.slot()];
        Barrier &filled = pipeline_.key_ring.filled[at_.slot()];
        pipeline_.key_ring.wait_empty(at_);
        if (elect_one()) {
            pipeline_.step(at_) = {flags, rows, tile_};
            if constexpr (!PAGED) {
                copy_tile(keys, maps_.k, origin, filled);
            }
        }
        if constexpr (PAGED) {
            copy_pages(keys, maps_.k, origin, page_, args_.k_batch_stride, filled);
        }
        __syncwarp();
    }

    // Whether a copy goes on past the sequence's last key, into whatever the memory holds.
    DEVICE bool overshoots(i32 first_slot, i32 valid_rows) const {
        if constexpr (PAGED) {
            return valid_rows < TILE_KV && valid_rows % BOX_KEYS != 0;
        } else {
            const i32 map_end = OA_PACKED ? args_.kv_slots : args_.kv_len;
            return valid_rows < TILE_KV && first_slot + valid_rows < map_end;
        }
    }

    DEVICE void load_values(Cursor<STAGES> at) {
        const Step &step = pipeline_.step(at);
        const u32 kv_head = step.rows.kv_head(args_);
        const i32 first_slot = step.rows.kv_first + step.tile.first_key;
        const i32 valid_rows = step.tile.columns;
        const bool has_tail = overshoots(first_slot, valid_rows);
        const auto origin = [&] {
            return BOX_ORIGIN(args_, v, step.rows.sequence, kv_head, first_slot);
        };
        ValuePanels &values = pipeline_.values[at.slot()];
        Barrier &filled = pipeline_.value_ring.filled[at.slot()];
        Barrier &done = has_tail ? pipeline_.tail_arrived : filled;
        pipeline_.value_ring.wait_empty(at);
        if constexpr (PAGED) {
            copy_pages(values, maps_.v, origin(), previous_page_, args_.v_batch_stride, done);
        } else if (elect_one()) {
            copy_tile(values, maps_.v, origin(), done);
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

    Pipeline &pipeline_;
    const Arguments &args_;
    const TensorMaps &maps_;
    u32 index_;
    WorkItem item_;
    KeyWalk walk_;
    KeyTile tile_ = {};
    u32 page_ = NO_PAGE;
    u32 previous_page_ = NO_PAGE;
    bool starts_item_;
    Cursor<STAGES> at_;
    Cursor<Q_STAGES> query_at_;
    u32 tail_parity_ = 0;
};
