// A warpgroup that owns a slice of each backward item. Its products follow each other without a
// gap: one tile's gradients, the next tile's scores, and then its dots of dout and V, which take
// over the registers that the gradients' operands had. The exponentials run beside those dots, and
// the little work that is left beside another warpgroup's products. With SUMS_DQ, the previous
// tile's dq goes before the gradients, and leaves its registers while they run.
#pragma once

#include "backward_fragments.cuh"
#include "hopper_backward_pipeline.cuh"
#include "hopper_query_sums.cuh"
#include "hopper_turns.cuh"

// MAKES_SCORED stands for dq or dk, and MAKES_VALUES for dv.
template <bool MAKES_SCORED, bool MAKES_VALUES>
class Consumer {
public:
    DEVICE Consumer(Pipeline &pipeline, const Arguments &args, int index)
        : pipeline_(pipeline),
          args_(args),
          scoring_(args),
          index_(index),
          query_product_(pipeline, index) {}

    DEVICE void run() {
        Turn::begin(index_);
        NO_UNROLL for (u32 flags = await_step(count_); flags != ENDS_STREAM;
                       flags = await_step(count_)) {
            UNROLL for (f32 &sum : scored_sums_) { sum = 0; }
            UNROLL for (f32 &sum : value_sums_) { sum = 0; }
            if (RARELY(flags == IS_EMPTY)) {
                pipeline_.weighed_ring.wait_filled({count_});
                pipeline_.weighed_ring.release({count_});
                pipeline_.scored_ring.release({count_});
                query_product_.pass_without_tile(count_);
                count_++;
            } else {
                run_item(flags);
            }
            store_results(pipeline_.step(count_ - 1).pair);
        }
        query_product_.pass_without_tile(count_);
        Turn::end(index_);
    }

private:
    using Turn = Turns<CONSUMERS, TURN_BARRIERS>;
    static constexpr u32 SLICE_PANEL_BYTES = CONSUMER_ROWS * PANEL_ROW_BYTES;
    static constexpr u32 STREAMED_PANEL_BYTES = STREAMED_TOKENS * PANEL_ROW_BYTES;

    DEVICE void run_item(u32 flags) {
        if constexpr (!OWNS_KEYS) {
            const Span rows = row_span(args_, pipeline_.step(count_).pair);
            own_terms_[0] = load_terms(args_, rows, token());
            own_terms_[1] = load_terms(args_, rows, token() + 8);
        }
        pipeline_.slice_barriers[slice()].ring.wait_filled(slice_at_);
        pipeline_.slice_barriers[slice()].weighed_filled.wait(slice_at_.parity());
        pin_sums();
        NO_UNROLL for (bool is_first = true, is_last = false; !is_last; is_first = false) {
            is_last = flags & ENDS_ITEM;
            const bool hides_keys = flags & HIDES_KEYS;
            start_scores();
            products_wait<1>();
            if (!is_first) {
                release_previous();
            }
            pipeline_.weighed_ring.wait_filled({count_});
            start_dots();
            if (!is_first) {
                Turn::pass(index_);
            }
            products_wait<MAKES_SCORED ? 1 : 0>();
            finish_scores(hides_keys);
            // Waiting here is a branch, which stops the assembler from moving the next wait above
            // the exponentials. With two stages, the tile's copy has only just started.
            if (STAGES > 2 && !is_last) {
                flags = await_step(count_ + 1);
            }
            query_product_.await_room(count_);
            products_wait<0>();
            finish_dots(hides_keys, is_last);
            query_product_.share(count_, score_gradients_);
            query_product_.await_shares(count_ - 1, !is_first);
            // An item's last products go out of turn, so that its stores hold up no one.
            if (!is_last) {
                Turn::await(index_);
            }
            query_product_.start(count_ - 1, !is_first);
            start_gradients();
            query_product_.finish<1>(count_ - 1, !is_first);
            count_++;
            if (STAGES == 2 && !is_last) {
                flags = await_step(count_);
            }
        }
        finish_item();
    }

    DEVICE void finish_item() {
        query_product_.await_shares(count_ - 1, true);
        query_product_.start(count_ - 1, true);
        products_wait<0>();
        pin_sums();
        release_previous();
        if constexpr (SUMS_DQ) {  // whose product reads the keys of both slices
            UNROLL for (SliceBarriers &barriers : pipeline_.slice_barriers) {
                barriers.ring.release(slice_at_);
            }
        }
        query_product_.finish<0>(count_ - 1, true);
        slice_at_.count++;
    }

    DEVICE int slice() const { return index_ / SLICE_CONSUMERS; }

    // The first of this thread's two resident tokens, within the tile.
    DEVICE int token() const {
        const u32 thread = thread_index_here() % WARPGROUP;
        return slice() * CONSUMER_ROWS + thread / WARP * 16 + thread % WARP / 4;
    }

    DEVICE u32 await_step(u32 count) {
        pipeline_.scored_ring.wait_filled({count});
        // The shuffle tells the compiler that branches on the flags do not diverge.
        return __shfl_sync(ALL_LANES, pipeline_.step(count).flags, 0);
    }

    DEVICE void release_previous() {
        pipeline_.scored_ring.release({count_ - 1});
        if constexpr (MAKES_VALUES) {
            pipeline_.weighed_ring.release({count_ - 1});
        }
    }

    DEVICE void pin_sums() {
        if constexpr (MAKES_SCORED) {
            pin(scored_sums_);
        }
        if constexpr (MAKES_VALUES) {
            pin(value_sums_);
        }
    }

    DEVICE SharedOperand streamed_scored() const {
        return {shared_address(&pipeline_.scored[count_ % STAGES]), STREAMED_PANEL_BYTES};
    }

    DEVICE SharedOperand streamed_weighed() const {
        return {shared_address(&pipeline_.weighed[count_ % WEIGHED_STAGES]), STREAMED_PANEL_BYTES};
    }

    template <int DEPTH, bool SEEMS_TO_ADD = false>
    DEVICE void start_product(f32 (&to)[ELEMENTS], const void *own,
                              const SharedOperand &streamed) const {
        const SharedOperand resident(shared_address(own), SLICE_PANEL_BYTES);
        products_begin();
        if constexpr (SEEMS_TO_ADD) {
            const bool never = args_.q_heads == 0;
            product_over(to, resident.at(0, 0), streamed.at(0, 0), never);
        } else {
            product_set(to, resident.at(0, 0), streamed.at(0, 0));
        }
        UNROLL for (int dim = 16; dim < DEPTH; dim += 16) {
            product_add(to, resident.at(0, dim), streamed.at(0, dim));
        }
        products_commit();
    }

    DEVICE void start_scores() {
        query_product_.lend_registers(levels_);
        start_product<QK_PADDED, SUMS_DQ>(levels_, &pipeline_.slices[slice()].scored,
                                          streamed_scored());
    }

    DEVICE void start_dots() {
        if constexpr (MAKES_SCORED) {
            start_product<V_PADDED>(dots_, &pipeline_.slices[slice()].weighed, streamed_weighed());
        }
    }

    DEVICE auto terms() const {
        return [this](int first, int i) {
            return OWNS_KEYS ? pipeline_.terms[count_ % STAGES].of(first, i)
                             : own_terms_[half_of(i)];
        };
    }

    DEVICE void finish_scores(bool hides_keys) {
        pin(levels_);
        make_levels(levels_, args_, scoring_);
        if (RARELY(hides_keys)) {
            hide_in_pair(levels_, args_, pipeline_.step(count_).pair, token());
        }
        weigh_plain(levels_, scoring_, terms());
        pin(levels_);
    }

    DEVICE void finish_dots(bool hides_keys, bool is_last) {
        if constexpr (MAKES_SCORED) {
            pin(dots_);
        }
        if constexpr (!MAKES_VALUES) {
            pipeline_.weighed_ring.release({count_});
        }
        if (is_last && !SUMS_DQ) {
            pipeline_.slice_barriers[slice()].ring.release(slice_at_);
        }
        if (MAKES_SCORED && OA_COMPUTE_DTYPE == BF16 && RARELY(hides_keys)) {
            clear_hidden_dots(dots_, levels_);
        }
        differentiate(levels_, dots_, args_, scoring_, pipeline_.step(count_).pair,
                      WORKS_ON_SCORES ? token() : 0, terms());
        if constexpr (MAKES_SCORED) {
            pack(score_gradients_, dots_);
            pin(score_gradients_);
        }
        if constexpr (MAKES_VALUES) {
            pack(weights_, levels_);
            pin(weights_);
        }
    }

    template <int COUNT>
    DEVICE static void add_products(f32 (&sums)[COUNT], const u32 (&factors)[ELEMENTS / 2],
                                    const SharedOperand &streamed) {
        UNROLL for (int token = 0; token < STREAMED_TOKENS; token += 16) {
            product_by_rows(sums, &factors[token / 4], streamed.at(token, 0), true);
        }
    }

    DEVICE void start_gradients() {
        products_begin();
        if constexpr (MAKES_SCORED) {
            add_products(scored_sums_, score_gradients_, streamed_scored());
        }
        if constexpr (MAKES_VALUES) {
            add_products(value_sums_, weights_, streamed_weighed());
        }
        products_commit();
    }

    DEVICE void store_results(const TilePair &at) const {
        if constexpr (MAKES_SCORED) {
            store_gradients<ScoredGradients>(scored_sums_, args_.scale, args_, at, token());
        }
        if constexpr (MAKES_VALUES) {
            store_gradients<ValueGradients>(value_sums_, value_gradient_factor(args_), args_, at,
                                            token());
        }
    }

    Pipeline &pipeline_;
    const Arguments &args_;
    const Scoring scoring_;
    const int index_;
    QueryProduct query_product_;
    u32 count_ = 0;  // of steps
    Cursor<1> slice_at_;
    RowTerms own_terms_[2];
    f32 levels_[ELEMENTS];
    f32 dots_[ELEMENTS] = {};
    u32 weights_[ELEMENTS / 2];
    u32 score_gradients_[ELEMENTS / 2];
    f32 scored_sums_[QK_PADDED / 2];
    f32 value_sums_[V_PADDED / 2];
};
