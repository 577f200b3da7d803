// A warpgroup that owns 64 rows of each item. It starts one tile's scores together with the
// previous tile's output, and computes a softmax while the other warpgroups have the tensor cores.
#pragma once

#include "fragments.cuh"
#include "hopper_pipeline.cuh"
#include "hopper_turns.cuh"

class Consumer {
public:
    DEVICE Consumer(Pipeline &pipeline, const Arguments &args, int index)
        : pipeline_(pipeline), args_(args), scoring_(args), index_(index) {}

    DEVICE void run() {
        Turn::begin(index_);
        u32 flags = await_keys();
        await_queries();
        start_scores();
        products_wait<0>();
        finish_scores<Pace::SLOW>(flags);
        softmax_.rebase_and_weigh(weights_, levels_, output_, scoring_);
        apply_dropout();

        NO_UNROLL for (at_.count++; (flags = await_keys()) != ENDS_STREAM; at_.count++) {
            if (RARELY(flags & STARTS_ITEM)) {
                pipeline_.query_ring.release(query_at_);
                query_at_.count++;
                await_queries();
            }
            Turn::await(index_);
            start_scores();
            start_previous_output();
            Turn::pass(index_);
            products_wait<1>();
            finish_scores<Pace::FAST>(flags);

            has_output_ = !(flags & STARTS_ITEM);
            bool is_weighed = false;
            if (RARELY(flags & STARTS_ITEM)) {
                finish_previous_item();
            } else {
                finish_previous_output();  // that product reads the weights' registers
                is_weighed = try_weigh();
            }
            if (RARELY(!is_weighed)) {
                softmax_.rebase_and_weigh(weights_, levels_, output_, scoring_);
            }
            apply_dropout();
        }
        start_previous_output();
        finish_previous_item();
        Turn::end(index_);
    }

private:
    static constexpr int TURN_BARRIERS = 1;
    static constexpr int QUERY_BARRIERS = TURN_BARRIERS + CONSUMERS;
    using Turn = Turns<CONSUMERS, TURN_BARRIERS>;

    // The first of this thread's two rows, within the tile.
    DEVICE static int row() {
        const u32 thread = thread_index_here() - WARPGROUP;
        return thread / WARP * 16 + thread % WARP / 4;
    }

    DEVICE u32 await_keys() {
        pipeline_.key_ring.wait_filled(at_);
        // The shuffle tells the compiler that branches on the flags do not diverge.
        return __shfl_sync(ALL_LANES, pipeline_.step(at_).flags, 0);
    }

    DEVICE u32 own_queries() const {
        return shared_address(&pipeline_.queries[query_at_.slot()]) +
               index_ * CONSUMER_ROWS * PANEL_ROW_BYTES;
    }

    DEVICE void await_queries() {
        if (consumers_load_queries(args_)) {
            load_queries();
        } else {
            pipeline_.query_ring.wait_filled(query_at_);
        }
    }

    DEVICE void load_queries() {
        constexpr int OCTETS = QK_PADDED / 8;
        constexpr int LOADS_IN_FLIGHT = OA_Q_DTYPE != OA_COMPUTE_DTYPE ? 4 : 1;
        const Rows &rows = pipeline_.step(at_).rows;
        const i32 first_token = rows.first + index_ * CONSUMER_ROWS;
        const u64 first_row = TILE_ROW_ADDRESS(args_, q, rows, index_ * CONSUMER_ROWS);
        const u32 thread = thread_index_here() % WARPGROUP;
        named_barrier_sync(QUERY_BARRIERS + index_, WARPGROUP);  // all have read the old queries
#pragma unroll LOADS_IN_FLIGHT
        for (u32 pass = 0; pass < CONSUMER_ROWS * OCTETS / WARPGROUP; pass++) {
            const u32 place = pass * WARPGROUP + thread;
            const u32 own_row = place / OCTETS;
            const u32 octet = place % OCTETS;
            uint4 packed = {};
            if (first_token + i32(own_row) < rows.q_len(args_) && octet < QK_DIM / 8) {
                const u64 from = first_row + own_row * args_.q_token_stride +
                                 octet * 8 * ELEMENT_BYTES<OA_Q_DTYPE>;
                packed = load_eight_packed<OA_Q_DTYPE>(from, query_sign(args_));
            }
            const u32 swizzled = own_row * PANEL_ROW_BYTES + (octet ^ own_row) % 8 * 16;
            store_shared(own_queries() + octet / 8 * QueryPanels::PANEL_BYTES + swizzled, packed);
        }
        fence_async_proxy();
        named_barrier_sync(QUERY_BARRIERS + index_, WARPGROUP);
    }

    DEVICE void start_scores() {
        const SharedOperand queries(own_queries(), QueryPanels::PANEL_BYTES);
        const SharedOperand keys(shared_address(&pipeline_.keys[at_.slot()]),
                                 KeyPanels::PANEL_BYTES);
        products_begin();
        product_set(levels_, queries.at(0, 0), keys.at(0, 0));
        UNROLL for (int dim = 16; dim < QK_PADDED; dim += 16) {
            product_add(levels_, queries.at(0, dim), keys.at(0, dim));
        }
        products_commit();
    }

    template <Pace PACE>
    DEVICE void finish_scores(u32 flags) {
        pin(levels_);
        pipeline_.key_ring.release(at_);
        const Step &step = pipeline_.step(at_);
        scoring_.apply(levels_);
        if constexpr (MODIFIED) {
            modify_scores<PACE>(levels_, args_, step.rows, step.tile, row());
        }
        if (RARELY(flags & HIDES_KEYS)) {
            hide_invisible(levels_, args_, step.rows, step.tile, row());
        }
    }

    DEVICE void start_previous_output() {
        const Cursor<STAGES> previous = at_.previous();
        pipeline_.value_ring.wait_filled(previous);
        const SharedOperand values(shared_address(&pipeline_.values[previous.slot()]),
                                   ValuePanels::PANEL_BYTES);
        pin(output_);
        products_begin();
        UNROLL for (int key = 0; key < TILE_KV; key += 16) {
            product_by_rows(output_, &weights_[key / 4], values.at(key, 0),
                            key != 0 || has_output_);
        }
        products_commit();
    }

    DEVICE void finish_previous_output() {
        products_wait<0>();
        pin(output_);
        pipeline_.value_ring.release(at_.previous());
    }

    // Where scores climb, the attempt would be wasted.
    DEVICE bool try_weigh() {
        [[maybe_unused]] const auto has_row = [&](int half) {
            return pipeline_.step(at_).rows.has(args_, row() + 8 * half);
        };
        return !SCORES_CLIMB && softmax_.try_weigh(weights_, levels_, args_, scoring_, has_row);
    }

    DEVICE void apply_dropout() {
        if constexpr (OA_DROPOUT) {
            const Step &step = pipeline_.step(at_);
            drop_weights(weights_, args_, step.rows, step.tile, row());
        }
    }

    DEVICE void finish_previous_item() {
        const Rows &rows = pipeline_.step(at_.previous()).rows;
        f32 normalisers[2];
        softmax_.finish(normalisers, args_, scoring_, rows, row());
        finish_previous_output();
        store_output(output_, normalisers, args_, rows, row());
    }

    Pipeline &pipeline_;
    const Arguments &args_;
    const Scoring scoring_;
    const int index_;
    Cursor<STAGES> at_;
    Cursor<Q_STAGES> query_at_;
    FragmentSoftmax softmax_;
    f32 levels_[SCORES];
    u32 weights_[SCORES / 2];
    f32 output_[V_PADDED / 2] = {};
    bool has_output_ = false;  // until an item's first product, output_ holds leftovers
};
