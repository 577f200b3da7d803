// The warp that takes backward's items, walks their tiles and starts the copies. If a tensor must
// be converted, the other warps of its warpgroup take the same walk, and help with that.
#pragma once

#include "hopper_backward_pipeline.cuh"

struct TensorMaps {
    TensorMap q;
    TensorMap k;
    TensorMap v;
    TensorMap dout;

    DEVICE const TensorMap &of(Queries /*tensor*/) const { return q; }
    DEVICE const TensorMap &of(Keys /*tensor*/) const { return k; }
    DEVICE const TensorMap &of(Values /*tensor*/) const { return v; }
    DEVICE const TensorMap &of(OutputGradients /*tensor*/) const { return dout; }
};

class Producer {
public:
    DEVICE Producer(Pipeline &pipeline, const Arguments &args, const TensorMaps &maps,
                    bool is_first_warp)
        : pipeline_(pipeline), args_(args), maps_(maps), is_first_warp_(is_first_warp) {}

    DEVICE void run() {
        NO_UNROLL for (u32 index = SUMS_IN_ORDER ? draw_item() : args_.first_item + blockIdx.x;
                       index < end_of_items(args_); index = next_item(index)) {
            if (SUMS_IN_ORDER && leads()) {
                pipeline_.order.items[count_ % STEP_SLOTS] = index;
            }
            walk_.start(args_, index);
            if (walk_.next(args_)) {
                run_item();
            } else {
                publish_without_tiles(IS_EMPTY);
            }
        }
        publish_without_tiles(ENDS_STREAM);
    }

private:
    // One thread of the block. Its whole warp calls it.
    DEVICE bool leads() const { return is_first_warp_ && elect_one(); }

    DEVICE u32 next_item(u32 index) {
        if constexpr (SUMS_IN_ORDER) {
            return draw_item();
        }
        return gridDim.x + (args_.item_counter == 0 ? index : draw_item());
    }

    DEVICE u32 draw_item() {
        u32 drawn = 0;
        if (threadIdx.x == 0) {
            drawn = atomicAdd(reinterpret_cast<u32 *>(args_.item_counter), 1);
        }
        if constexpr (CONVERTS) {
            if (threadIdx.x == 0) {
                pipeline_.drawn_item = drawn;
            }
            named_barrier_sync(PRODUCER_BARRIER, WARPGROUP);
            drawn = pipeline_.drawn_item;
            named_barrier_sync(PRODUCER_BARRIER, WARPGROUP);
        }
        return args_.first_item + __shfl_sync(ALL_LANES, drawn, 0);
    }

    DEVICE void run_item() {
        prefetch<ResidentScored>();
        prefetch<ResidentWeighed>();
        bool is_first = true;
        NO_UNROLL for (bool more = true; more; count_++, is_first = false) {
            const Span span = streamed_span(args_, walk_.at);
            const u32 flags = walk_.at.tile.hides_any() ? HIDES_KEYS : 0;
            if (leads()) {
                pipeline_.step(count_).pair = walk_.at;
            }
            more = walk_.next(args_);
            if (leads()) {
                pipeline_.step(count_).flags = flags | (more ? 0 : ENDS_ITEM);
            }
            stream_scored(span);
            stream_weighed(span);
            if (is_first) {
                load_slices();
            }
        }
    }

    DEVICE void publish_without_tiles(u32 flags) {
        const Cursor<STAGES> scored = {count_};
        const Cursor<WEIGHED_STAGES> weighed = {count_};
        if (is_first_warp_) {
            pipeline_.scored_ring.wait_empty(scored);
            pipeline_.weighed_ring.wait_empty(weighed);
        }
        if (leads()) {
            pipeline_.step(count_) = {flags, walk_.at};
            pipeline_.scored_ring.filled[scored.slot()].arrive();
            pipeline_.weighed_ring.filled[weighed.slot()].arrive();
        }
        count_++;
    }

    DEVICE void stream_scored(const Span &span) {
        constexpr int LANE_ROWS = OWNS_KEYS ? divide_up(TILE_Q, WARP) : 0;
        const Cursor<STAGES> at = {count_};
        if (is_first_warp_) {
            RowTerms terms[LANE_ROWS + 1];  // they arrive during the wait
            UNROLL for (int i = 0; i < LANE_ROWS; i++) {
                terms[i] = load_terms(args_, span, i * WARP + threadIdx.x);
            }
            pipeline_.scored_ring.wait_empty(at);
            UNROLL for (int i = 0; i < LANE_ROWS; i++) {
                const int place = i * WARP + StreamedTerms::place_of(threadIdx.x);
                if (TILE_Q % WARP == 0 || place < TILE_Q) {
                    pipeline_.terms[at.slot()].offsets[place] = terms[i].offset;
                    pipeline_.terms[at.slot()].deltas[place] = terms[i].delta;
                }
            }
            __syncwarp();
        }
        fill<StreamedScored>(pipeline_.scored[at.slot()], span, overshoots(span),
                             pipeline_.scored_ring.filled[at.slot()]);
    }

    DEVICE void stream_weighed(const Span &span) {
        const Cursor<WEIGHED_STAGES> at = {count_};
        if (is_first_warp_) {
            pipeline_.weighed_ring.wait_empty(at);
        }
        fill<StreamedWeighed>(pipeline_.weighed[at.slot()], span, overshoots(span),
                              pipeline_.weighed_ring.filled[at.slot()]);
    }

    // What lies past the sequence here reaches only gradients that are not stored, unless it is
    // summed into dq.
    DEVICE void load_slices() {
        Span span = resident_span(args_, walk_.at);
        NO_UNROLL for (int index = 0; index < SLICES; index++) {
            Slice &slice = pipeline_.slices[index];
            RingBarriers<1> &ring = pipeline_.slice_barriers[index].ring;
            if (is_first_warp_) {
                ring.wait_empty(slice_at_);
            }
            const bool has_tail = SUMS_DQ && overshoots<true, CONSUMER_ROWS>(span);
            fill<ResidentScored>(slice.scored, span, has_tail, ring.filled[0]);
            fill<ResidentWeighed>(slice.weighed, span, has_tail,
                                  pipeline_.slice_barriers[index].weighed_filled);
            span.first += CONSUMER_ROWS;
            span.count -= CONSUMER_ROWS;
        }
        slice_at_.count++;
    }

    // Whether a copy goes on past the sequence, into whatever the memory holds.
    template <bool ARE_KEYS = !OWNS_KEYS, int TOKENS = STREAMED_TOKENS>
    DEVICE bool overshoots(const Span &span) const {
        if constexpr (!ARE_KEYS && !OA_PACKED) {
            return false;
        }
        const i32 map_end = !ARE_KEYS ? args_.q_tokens : OA_PACKED ? args_.kv_slots : args_.kv_len;
        return span.count < TOKENS && span.first + span.count < map_end;
    }

    // A tensor map has one entry on an axis that repeats, so the index there is 0.
    template <typename Tensor>
    DEVICE BoxOrigin origin_of(const Span &span) const {
        return {0, span.first, Tensor::head_stride(args_) != 0 ? i32(span.head) : 0,
                Tensor::batch_stride(args_) != 0 ? i32(span.sequence) : 0};
    }

    template <typename Tensor>
    DEVICE void prefetch() const {
        if (!IS_CONVERTED<Tensor> && leads()) {
            BoxOrigin origin = origin_of<Tensor>(resident_span(args_, walk_.at));
            NO_UNROLL for (int slice = 0; slice < SLICES; slice++, origin.token += CONSUMER_ROWS) {
                UNROLL for (origin.dim = 0; origin.dim < Tensor::DIM; origin.dim += PANEL_COLUMNS) {
                    prefetch_box(maps_.of(Tensor()), origin);
                }
            }
        }
    }

    // The first warp has waited for `to` to be free.
    template <typename Tensor, typename Tile>
    DEVICE void fill(Tile &to, const Span &span, bool has_tail, Barrier &filled) {
        if constexpr (IS_CONVERTED<Tensor>) {
            named_barrier_sync(PRODUCER_BARRIER, WARPGROUP);
            convert<Tensor>(to, span);
            named_barrier_sync(PRODUCER_BARRIER, WARPGROUP);
            if (leads()) {
                filled.arrive();
            }
        } else if (is_first_warp_) {
            if (elect_one()) {
                copy_tile(to, maps_.of(Tensor()), origin_of<Tensor>(span),
                          has_tail ? pipeline_.tail_arrived : filled);
            }
            if (RARELY(has_tail)) {
                pipeline_.tail_arrived.wait(tail_parity_);
                tail_parity_ ^= 1;
                zero_tail(to, SUMS_DQ ? max(span.count, 0) : span.count);
                if (elect_one()) {
                    filled.arrive();
                }
            }
        }
    }

    // A thread takes the same octet of every 16th row, so its swizzle never changes.
    template <typename Tensor, typename Tile>
    DEVICE void convert(Tile &to, const Span &span) const {
        constexpr int PASS_ROWS = WARPGROUP / 8;
        constexpr int PASSES = Tile::PANEL_BYTES / PANEL_ROW_BYTES / PASS_ROWS;
        constexpr int TOGETHER = PASSES % 2 == 0 ? 2 : 1;
        const int first_row = thread_index_here() / 8;
        const int octet = thread_index_here() % 8;
        NO_UNROLL for (int panel = 0; panel < Tile::COUNT; panel++) {
            const int dim = panel * PANEL_COLUMNS + 8 * octet;
            const u32 place = shared_address(to.bytes[panel]) + (octet ^ first_row % 8) * 16;
            NO_UNROLL for (int row = first_row; row < PASSES * PASS_ROWS;
                           row += TOGETHER * PASS_ROWS) {
                uint4 packed[TOGETHER] = {};
                UNROLL for (int i = 0; i < TOGETHER; i++) {
                    if (row + i * PASS_ROWS < span.count && dim < Tensor::DIM) {
                        const u64 from = Tensor::row(args_, span, row + i * PASS_ROWS);
                        packed[i] = load_eight_packed<Tensor::DTYPE>(
                            from + dim * ELEMENT_BYTES<Tensor::DTYPE>, 1);
                    }
                }
                UNROLL for (int i = 0; i < TOGETHER; i++) {
                    store_shared(place + (row + i * PASS_ROWS) * PANEL_ROW_BYTES, packed[i]);
                }
            }
        }
        fence_async_proxy();
    }

    Pipeline &pipeline_;
    const Arguments &args_;
    const TensorMaps &maps_;
    const bool is_first_warp_;
    GradientWalk walk_;
    u32 count_ = 0;
    Cursor<1> slice_at_;
    u32 tail_parity_ = 0;
};
