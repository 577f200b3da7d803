// The order in which the warps of mma's backward work, and how they wait for each other.
//
// The two warps of a pair share a tensor core, so each waits where the other has products to run.
// The second also copies the streamed tiles. A pair's barriers order those copies too: a warp that
// has met its partner knows all that the partner knew.
#pragma once

#include "mma_backward_warp.cuh"

// Barrier 0 is __syncthreads.
enum NamedBarriers { BLOCK_BARRIER = 1, COPIER_BARRIER, PAIR_BARRIERS };
enum PairBarrier { FILLED, EMPTIED };  // of the pair's lockers

template <bool IS_FIRST, bool IS_SECOND>
class Role {
public:
    DEVICE Role(Shared &shared, const Arguments &args)
        : shared_(shared), args_(args), warp_(shared, args) {}

    DEVICE void run() {
        start();
        NO_UNROLL for (bool exists = has_flag(shared_.step(0), EXISTS); exists; tile_++) {
            if constexpr (IS_SECOND && !BY_TENSOR) {
                copies_wait<AHEAD - 1 - LEAD>();
                named_barrier_sync(COPIER_BARRIER, ROLE_THREADS);
                start_tile(shared_, args_, tile_ + AHEAD);
            }
            if (WALKS && RARELY(tile_ % STEP_BATCH == STEP_BATCH / 2) && is_first_warp_of_role()) {
                find_steps(shared_, args_, shared_.walk, shared_.walk_goes_on,
                           tile_ + STEP_BATCH / 2);
            }
            const bool hides_keys = has_flag(shared_.step(tile_), HIDES_KEYS);
            exists = has_flag(shared_.step(tile_ + 1), EXISTS);
            // With no branch between them, one strip's exponentials overlap another's products.
            if (!PAIRED && STRIPS > 1 && !RARELY(hides_keys)) {
                UNROLL for (int first = 0; first < STREAMED_TOKENS; first += STRIP) {
                    run_strip({tile_, first, false});
                }
            } else {
                NO_UNROLL for (int first = 0; first < STREAMED_TOKENS; first += STRIP) {
                    run_strip({tile_, STRIPS > 1 ? first : 0, hides_keys});
                }
            }
        }
        if constexpr (BY_PHASE && IS_FIRST) {
            signal(FILLED);
            await(EMPTIED);  // leaves no barrier half passed
        }
        warp_.store_results(shared_.resident);
    }

private:
    static constexpr bool WALKS = BY_TENSOR ? IS_FIRST : IS_SECOND;  // the one with time to spare
    // As the second warp starts a tile, it copies the one AHEAD. By tensor, others may still be in
    // the tile before. By phase, the first warp will enter the tile LEAD later without asking.
    static constexpr int AHEAD = STAGES - (BY_TENSOR ? 2 : 1);
    static constexpr int LEAD = !BY_PHASE ? 0 : STRIPS > 1 ? 1 : 2;

    DEVICE void signal(PairBarrier which) const {
        named_barrier_arrive(pair_barriers_ + which, 2 * WARP);
    }

    DEVICE void await(PairBarrier which) const {
        named_barrier_sync(pair_barriers_ + which, 2 * WARP);
    }

    // The assembler would start later loads so early that registers spill.
    DEVICE static void hold_back_loads() { __syncwarp(); }

    DEVICE void start() {
        GradientWalk walk;
        walk.start(args_, args_.first_item + blockIdx.x);
        if constexpr (IS_SECOND) {
            if (is_first_warp_of_role()) {
                shared_.resident = walk.at;
                find_steps(shared_, args_, walk, true, 0);
            }
            named_barrier_sync(COPIER_BARRIER, ROLE_THREADS);
            NO_UNROLL for (u32 tile = 0; tile < AHEAD; tile++) { start_tile(shared_, args_, tile); }
        }
        warp_.load_resident(walk.at);
        if constexpr (PAIRED) {
            copies_wait<AHEAD - (BY_PHASE ? LEAD : 1)>();
            named_barrier_sync(BLOCK_BARRIER, THREADS);
        }
        if constexpr (BY_PHASE && IS_SECOND) {
            await(FILLED);  // the first strip has none before it
            signal(EMPTIED);
        }
    }

    DEVICE void run_strip(const StripPlace &at) {
        if constexpr (!PAIRED) {
            run_alone(at);
        } else if constexpr (BY_TENSOR) {
            IS_FIRST ? run_scored_tensor(at) : run_weighed_tensor(at);
        } else {
            IS_FIRST ? run_first_phase(at) : run_second_phase(at);
        }
    }

    DEVICE void run_alone(const StripPlace &at) {
        Strip levels = {};
        Strip dots = {};
        warp_.multiply_scored(levels, at);
        warp_.finish_scores(levels, at);
        warp_.multiply_weighed(dots, at, [] {});
        const Factors factors = warp_.finish_dots(levels, dots, at);
        if constexpr (OWNS_KEYS) {
            hold_back_loads();
        }
        warp_.add_gradients(factors, at);
        hold_back_loads();
    }

    // The block's barrier tells that the lockers are empty, and after a tile's last strip that the
    // next tile has arrived. dv then runs beside the partner's copies.
    DEVICE void run_scored_tensor(const StripPlace &at) {
        Strip levels = {};
        Strip no_dots = {};
        Factors factors;
        warp_.multiply_scored(levels, at);
        warp_.finish_scores(levels, at);
        if constexpr (HANDS_LEVELS) {
            named_barrier_sync(BLOCK_BARRIER, THREADS);
            shared_.levels.put(levels);
            signal(FILLED);
            factors = warp_.finish_dots(levels, no_dots, at);
        } else {
            factors = warp_.finish_dots(levels, no_dots, at);
            named_barrier_sync(BLOCK_BARRIER, THREADS);
            shared_.weights.put(factors.weights);
            signal(FILLED);
        }
        warp_.add_gradients(factors, at);
    }

    DEVICE void run_weighed_tensor(const StripPlace &at) {
        if (at.first + STRIP == STREAMED_TOKENS) {
            copies_wait<AHEAD - (STRIPS > 1 ? 1 : 2)>();
        }
        named_barrier_arrive(BLOCK_BARRIER, THREADS);
        if (at.first == 0) {
            start_tile(shared_, args_, tile_ + AHEAD);
        }
        Strip levels;
        Strip dots = {};
        warp_.multiply_weighed(dots, at, [] {});
        await(FILLED);
        if constexpr (HANDS_LEVELS) {
            shared_.levels.take(levels);
        } else {
            PackedStrip weights;
            shared_.weights.take(weights);
            warp_.take_weights(levels, dots, weights, at);
        }
        const Factors factors = warp_.finish_dots(levels, dots, at);
        hold_back_loads();
        warp_.add_gradients(factors, at);
    }

    // The partner hears of the last strip's factors so late that its products run beside this
    // strip's exponentials.
    DEVICE void run_first_phase(const StripPlace &at) {
        Strip levels = {};
        Strip dots = {};
        warp_.multiply_scored(levels, at);
        warp_.multiply_weighed(dots, at, [this] { signal(FILLED); });
        warp_.finish_scores(levels, at);
        const Factors factors = warp_.finish_dots(levels, dots, at);
        await(EMPTIED);
        shared_.score_gradients.put(factors.score_gradients);
        if constexpr (HANDS_WEIGHTS) {
            shared_.weights.put(factors.weights);
        }
    }

    DEVICE void run_second_phase(const StripPlace &at) {
        Factors factors;
        await(FILLED);
        if constexpr (HANDS_WEIGHTS) {
            shared_.weights.take(factors.weights);
        }
        shared_.score_gradients.take(factors.score_gradients);
        signal(EMPTIED);
        warp_.add_gradients(factors, at);
    }

    Shared &shared_;
    const Arguments &args_;
    const u32 pair_barriers_ = PAIR_BARRIERS + threadIdx.x % ROLE_THREADS / WARP * 2;
    u32 tile_ = 0;
    Warp<IS_FIRST, IS_SECOND> warp_;
};
