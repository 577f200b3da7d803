// A warpgroup that owns 64 rows of each item. It starts one tile's scores together with the
// previous tile's output, and computes a softmax while the other warpgroups have the tensor cores.
#pragma once

#include "hopper_output.cuh"
#include "hopper_turns.cuh"

class Consumer {
public:
    // `warp` counts among the consumers' warps.
    DEVICE Consumer(Pipeline &pipeline, const Arguments &args, const TensorMap &out_map, int warp)
        : pipeline_(pipeline),
          args_(args),
          out_map_(out_map),
          scoring_(args),
          warp_(warp),
          index_(warp / (WARPGROUP / WARP)) {}

    DEVICE void run() {
        Turn::begin(index_);
        u32 flags = await_keys(at_);
        await_queries();
        start_scores();
        const VisibleElements visible = find_visible(flags);
        products_wait<0>();
        finish_scores<Pace::SLOW>(flags, visible);
        softmax_.rebase_and_weigh(weights_, levels_, output_, scoring_);
        apply_dropout();

        at_.count++;
        NO_UNROLL for (flags = await_keys(at_); flags != ENDS_STREAM; at_.count++) {
            flags = run_step(flags);
        }
        start_previous_output();
        f32 normalisers[2];
        finish_previous_softmax(normalisers);
        finish_previous_output();
        store_previous_item(normalisers);
        Turn::end(index_);
        if constexpr (STAGES_OUTPUT) {
            OutputBand::await_free();
        }
    }

private:
    static constexpr int TURN_BARRIERS = 1;
    static constexpr int QUERY_BARRIERS = TURN_BARRIERS + CONSUMERS;
    // Whether the next tile's keys arrive before this one's softmax.
    static constexpr bool KEYS_COME_EARLY = STAGES > 2;
    using Turn = Turns<CONSUMERS, TURN_BARRIERS>;

    // The first of this thread's two rows, within the tile.
    DEVICE static int row() {
        const u32 thread = thread_index_here() - WARPGROUP;
        return thread / WARP * 16 + thread % WARP / 4;
    }

    // A warp would idle while its scores run, since the second product cannot start before they
    // end, and again while that runs. So what only some tiles need is done at those two times.
    // Returns the next step's flags.
    DEVICE u32 run_step(u32 flags) {
        const bool starts_item = flags & STARTS_ITEM;
        if (RARELY(starts_item)) {
            pipeline_.query_ring.release(query_at_);
            query_at_.count++;
            await_queries();
        }
        Turn::await(index_);
        start_scores();
        f32 normalisers[2] = {};
        if (RARELY(starts_item)) {
            finish_previous_softmax(normalisers);
        }
        const VisibleElements visible = find_visible(flags);
        start_previous_output();
        Turn::pass(index_);

        products_wait<1>();
        finish_scores<Pace::FAST>(flags, visible);
        if (!SCORES_CLIMB && RARELY(starts_item)) {
            softmax_.start(levels_, scoring_);
        }
        const u32 early_flags = KEYS_COME_EARLY ? await_keys({at_.count + 1}) : 0;

        finish_previous_output();  // that product reads the weights' registers
        has_output_ = !starts_item;
        if (RARELY(starts_item)) {
            store_previous_item(normalisers);
        }
        if (RARELY(!try_weigh(visible))) {
            softmax_.rebase_and_weigh(weights_, levels_, output_, scoring_);
        }
        apply_dropout();
        return KEYS_COME_EARLY ? early_flags : await_keys({at_.count + 1});
    }

    DEVICE u32 await_keys(Cursor<STAGES> at) {
        pipeline_.key_ring.wait_filled(at);
        // The shuffle tells the compiler that branches on the flags do not diverge.
        return __shfl_sync(ALL_LANES, pipeline_.step(at).flags, 0);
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

    DEVICE VisibleElements find_visible(u32 flags) const {
        VisibleElements visible;
        if (RARELY(flags & HIDES_KEYS)) {
            visible.find(pipeline_.step(at_).tile, row());
        }
        return visible;
    }

    template <Pace PACE>
    DEVICE void finish_scores(u32 flags, const VisibleElements &visible) {
        pin(levels_);
        pipeline_.key_ring.release(at_);
        scoring_.apply(levels_);
        if constexpr (MODIFIED) {
            const Step &step = pipeline_.step(at_);
            modify_scores<PACE>(levels_, args_, step.rows, step.tile, row());
        }
        if (RARELY(flags & HIDES_KEYS)) {
            visible.hide_others(levels_);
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
    DEVICE bool try_weigh(const VisibleElements &visible) {
        [[maybe_unused]] const auto has_row = [&](int half) {
            return pipeline_.step(at_).rows.has(args_, row() + 8 * half);
        };
        return !SCORES_CLIMB && softmax_.try_weigh(weights_, levels_, args_, scoring_, has_row,
                                                   MASKED ? &visible : nullptr);
    }

    DEVICE void apply_dropout() {
        if constexpr (OA_DROPOUT) {
            const Step &step = pipeline_.step(at_);
            drop_weights(weights_, args_, step.rows, step.tile, row());
        }
    }

    DEVICE void finish_previous_softmax(f32 (&normalisers)[2]) {
        softmax_.finish(normalisers, args_, scoring_, pipeline_.step(at_.previous()).rows, row());
    }

    DEVICE void store_previous_item(const f32 (&normalisers)[2]) {
        const Rows &rows = pipeline_.step(at_.previous()).rows;
        if constexpr (STAGES_OUTPUT) {
            const OutputBand band(pipeline_, warp_);
            OutputBand::await_free();
            band.fill(output_, normalisers);
            band.send(args_, out_map_, rows);
        } else {
            store_output(output_, normalisers, args_, rows, row());
        }
    }

    Pipeline &pipeline_;
    const Arguments &args_;
    const TensorMap &out_map_;
    const Scoring scoring_;
    const int warp_;
    const int index_;
    Cursor<STAGES> at_;
    Cursor<Q_STAGES> query_at_;
    FragmentSoftmax softmax_;
    f32 levels_[SCORES];
    u32 weights_[SCORES / 2];
    f32 output_[V_PADDED / 2] = {};
    bool has_output_ = false;  // until an item's first product, output_ holds leftovers
};
