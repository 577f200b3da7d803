// A warp that turns scores into weights for 32 rows of one Q tile, and writes their results.
//
// The rows are the lanes of tensor memory that the warp may reach. It takes them as two bands of
// 16, each in the layout of fragments.cuh.
#pragma once

#include "blackwell_pipeline.cuh"
#include "fragments.cuh"

class SoftmaxWarp {
public:
    DEVICE SoftmaxWarp(Pipeline &pipeline, const Arguments &args, Columns columns, int tile,
                       int quarter)
        : pipeline_(pipeline),
          args_(args),
          scoring_(args),
          columns_{columns.first + (quarter * WARP << 16)},
          tile_(tile) {}

    DEVICE void run() {
        NO_UNROLL for (Cursor<STEP_SLOTS> step; pipeline_.await_step(step); step.count++) {
            const Turn &turn = pipeline_.steps[step.slot()][tile_];
            const u32 flags = pipeline_.flags(step, tile_);
            if (RARELY((flags & STARTS_ROWS) && softmax_loads_queries(args_))) {
                load_queries(turn.rows);
            }
            if (flags & TAKES_KEYS) {
                weigh_tile(turn, flags);
            }
            if (RARELY(flags & ENDS_ROWS)) {
                finish_rows(turn.rows);
            }
            pipeline_.release_step(step);
        }
        pipeline_.leave();
    }

private:
    static constexpr int BANDS = 2;
    static constexpr int BAND_ROWS = 16;
    static constexpr int MOVED_COLUMNS = 64;  // by one load or store
    static constexpr int MOVED_SUMS = MOVED_COLUMNS / 2;

    // The first of this thread's two rows of a band, within the tile.
    DEVICE static int row(int band) {
        const u32 thread = thread_index_here() % WARPGROUP;
        return thread / WARP * WARP + band * BAND_ROWS + thread % WARP / 4;
    }

    DEVICE static u32 place(int band, int column) { return (band * BAND_ROWS << 16) + column; }

    // This warp has seen the scores that last read the old queries.
    DEVICE void load_queries(const Rows &rows) {
        constexpr int OCTETS = QK_DIM / 8;
        constexpr int LOADS_IN_FLIGHT = OA_Q_DTYPE != OA_COMPUTE_DTYPE ? 8 : 1;
        const u32 thread = thread_index_here() % WARPGROUP;
        const u32 octet = thread % OCTETS;
        const u32 panel = shared_address(pipeline_.queries[tile_].bytes[octet / 8]);
#pragma unroll LOADS_IN_FLIGHT
        for (int pass = 0; pass < OCTETS; pass++) {
            const u32 own_row = thread / WARP * WARP + (pass * WARP + thread % WARP) / OCTETS;
            uint4 packed = {};
            if (rows.has(args_, own_row)) {
                const u64 from = TILE_ROW_ADDRESS(args_, q, rows, own_row);
                packed = load_eight_packed<OA_Q_DTYPE>(from + octet * 8 * ELEMENT_BYTES<OA_Q_DTYPE>,
                                                       query_sign(args_));
            }
            store_operand(panel + own_row * PANEL_ROW_BYTES + (octet ^ own_row) % 8 * 16, packed);
        }
        fence_operands();
        arrive(pipeline_.query_rings[tile_].filled[0]);
    }

    DEVICE void take_scores(f32 (&levels)[BANDS][SCORES]) {
        await_next(pipeline_.scores_ready[tile_], score_parity_);
        fence_after_wait();
        UNROLL for (int band = 0; band < BANDS; band++) {
            UNROLL for (int column = 0; column < TILE_KV; column += MOVED_COLUMNS) {
                load_sums(&levels[band][column / 2], columns_.scores(tile_) + place(band, column));
            }
        }
        await_loads();
        fence_before_arrival();
        arrive(pipeline_.scores_read[Columns::score_buffer(tile_)]);
    }

    DEVICE void await_output() {
        await_next(pipeline_.output_ready[tile_], output_parity_);
        fence_after_wait();
    }

    DEVICE void weigh_tile(const Turn &turn, u32 flags) {
        const bool has_output = !(flags & STARTS_ROWS);
        f32 levels[BANDS][SCORES];
        take_scores(levels);
        UNROLL for (int band = 0; band < BANDS; band++) {
            finish_scores(levels[band], turn, flags, band);
            [[maybe_unused]] const auto has_row = [&](int half) {
                return turn.rows.has(args_, row(band) + 8 * half);
            };
            u32 weights[SCORES / 2];
            f32 factors[4] = {1, 1, 1, 1};  // stands in for the output, which is in tensor memory
            const bool is_weighed =
                !SCORES_CLIMB && has_output &&
                softmax_[band].try_weigh(weights, levels[band], args_, scoring_, has_row);
            if (RARELY(!is_weighed)) {
                softmax_[band].rebase_and_weigh(weights, levels[band], factors, scoring_);
            }
            if constexpr (OA_DROPOUT) {
                drop_weights(weights, args_, turn.rows, turn.keys, row(band));
            }
            if (band == 0 && has_output) {
                await_output();
            }
            __syncwarp();
            store_pairs(columns_.weights(tile_) + place(band, 0), weights);
            if (RARELY(!is_weighed) && has_output) {
                rescale(band, factors);
            }
        }
        await_stores();
        fence_before_arrival();
        arrive(pipeline_.weights_ready[tile_]);
    }

    DEVICE void finish_scores(f32 (&levels)[SCORES], const Turn &turn, u32 flags, int band) const {
        scoring_.apply(levels);
        if constexpr (MODIFIED) {
            modify_scores<Pace::FAST>(levels, args_, turn.rows, turn.keys, row(band));
        }
        if (RARELY(flags & HIDES_KEYS)) {
            hide_invisible(levels, args_, turn.rows, turn.keys, row(band));
        }
    }

    DEVICE void rescale(int band, const f32 (&factors)[4]) {
        if (__all_sync(ALL_LANES, factors[0] == 1 && factors[2] == 1)) {
            return;
        }
        NO_UNROLL for (int column = 0; column < V_DIM; column += MOVED_COLUMNS) {
            const u32 address = columns_.output(tile_) + place(band, column);
            f32 sums[MOVED_SUMS];
            load_sums(sums, address);
            await_loads();
            UNROLL for (int i = 0; i < MOVED_SUMS; i++) { sums[i] *= factors[i % 4]; }
            store_sums(address, sums);
        }
    }

    DEVICE void finish_rows(const Rows &rows) {
        f32 normalisers[BANDS][2];
        UNROLL for (int band = 0; band < BANDS; band++) {
            softmax_[band].finish(normalisers[band], args_, scoring_, rows, row(band));
        }
        await_output();
        UNROLL for (int band = 0; band < BANDS; band++) {
            f32 output[V_DIM / 2];
            __syncwarp();
            UNROLL for (int column = 0; column < V_DIM; column += MOVED_COLUMNS) {
                load_sums(&output[column / 2], columns_.output(tile_) + place(band, column));
            }
            await_loads();
            store_output(output, normalisers[band], args_, rows, row(band));
        }
    }

    Pipeline &pipeline_;
    const Arguments &args_;
    const Scoring scoring_;
    const Columns columns_;  // from this warp's first lane
    const int tile_;
    FragmentSoftmax softmax_[BANDS];
    u32 score_parity_ = 0;
    u32 output_parity_ = 0;
};
