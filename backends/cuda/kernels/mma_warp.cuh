// One warp's products and softmax: one or two bands of 16 rows, and its share of V's columns.
#pragma once

#include "mma_convert.cuh"

class Warp {
public:
    // Q must be in shared memory.
    DEVICE Warp(const QueryTile &queries, const Arguments &args, const Rows &rows)
        : args_(args), rows_(rows), scoring_(args), queries_(queries) {
        if constexpr (HOLDS_QUERIES) {
            UNROLL for (int depth = 0; depth < DEPTHS; depth++) {
                held_queries_[depth] = load_queries_at(query_corner(), depth);
            }
        }
    }

    DEVICE bool has_rows() const { return rows_.has(args_, first_row()); }

    DEVICE void attend(const Step &step, const KeyBuffers::Operand &keys,
                       const ValueBuffers::Operand &values) {
        f32 levels[BANDS][SCORES] = {};
        u32 weights[BANDS][SCORES / 2];
        multiply_keys(levels, keys);
        UNROLL for (int band = 0; band < BANDS; band++) {
            weigh(weights[band], levels[band], step, band);
        }
        add_weighted_rows(output_, weights, values, 0, first_column(), lane());
    }

    DEVICE void hand_over(Handover &to) const {
        UNROLL for (int band = 0; band < BANDS; band++) {
            to.softmax[band][thread_in_team()] = softmax_[band];
            UNROLL for (int i = 0; i < OUTPUTS / 4; i++) {
                const f32 *four = &output_[band][4 * i];
                to.outputs[band][i][thread_in_team()] = {four[0], four[1], four[2], four[3]};
            }
        }
    }

    DEVICE void absorb(const Handover &from) {
        UNROLL for (int band = 0; band < BANDS; band++) {
            const FragmentSoftmax &other = from.softmax[band][thread_in_team()];
            const float2 factors[2] = {softmax_[band].absorb(other, 0, scoring_),
                                       softmax_[band].absorb(other, 1, scoring_)};
            UNROLL for (int first = 0; first < OUTPUTS; first += 4) {
                const float4 four = from.outputs[band][first / 4][thread_in_team()];
                const f32 theirs[4] = {four.x, four.y, four.z, four.w};
                UNROLL for (int i = 0; i < 4; i++) {
                    f32 &own = output_[band][first + i];
                    own = fmaf(own, factors[half_of(i)].x, theirs[i] * factors[half_of(i)].y);
                }
            }
        }
    }

    DEVICE void store() {
        UNROLL for (int band = 0; band < BANDS; band++) {
            f32 normalisers[2];
            softmax_[band].finish(normalisers, args_, scoring_, rows_, quad_row(band));
            store_output(output_[band], normalisers, args_, rows_, quad_row(band),
                         first_column() / 8);
        }
    }

private:
    static constexpr int DEPTHS = QK_PADDED / 16;
    static constexpr int REGISTERS = 65536 / (THREADS * OA_BLOCKS);
    static constexpr int OTHER_REGISTERS = MODIFIED || OA_RING ? 96 : 56;
    static constexpr bool HOLDS_QUERIES =
        BANDS * DEPTHS <= 8 && BANDS * (4 * DEPTHS + SCORES + OUTPUTS) + OTHER_REGISTERS <=
                                   (REGISTERS < 224 ? REGISTERS : 224);

    DEVICE static u32 lane() { return thread_in_team() % WARP; }
    DEVICE static u32 first_row() { return thread_in_team() / WARP % ROW_WARPS * OA_WARP_ROWS; }

    DEVICE static u32 first_column() {
        return COLUMN_WARPS > 1 ? thread_in_team() / WARP / ROW_WARPS * WARP_COLUMNS : 0;
    }

    // The first of this thread's two rows of a band, within the tile.
    DEVICE static int quad_row(int band) {
        const u32 thread = thread_index_here();
        return thread / WARP % ROW_WARPS * OA_WARP_ROWS + band * BAND_ROWS + thread % WARP / 4;
    }

    using QueryOperands = LeftOperands<BANDS>;

    DEVICE u32 query_corner() const {
        const u32 own = lane();
        return queries_.address(first_row() + own % 16, own / 16);
    }

    DEVICE static QueryOperands load_queries_at(u32 corner, int depth) {
        QueryOperands loaded;
        UNROLL for (int band = 0; band < BANDS; band++) {
            load_matrices(loaded.of_band[band],
                          QueryTile::moved(corner, band * BAND_ROWS, 16 * depth));
        }
        return loaded;
    }

    DEVICE QueryOperands queries_at(u32 corner, int depth) const {
        return HOLDS_QUERIES ? held_queries_[depth] : load_queries_at(corner, depth);
    }

    DEVICE void multiply_keys(f32 (&levels)[BANDS][SCORES],
                              const Tile<TILE_KV, QK_PADDED> &keys) const {
        const u32 own = lane();
        const u32 corner = query_corner();
        add_dots(
            levels, [&](int depth) { return queries_at(corner, depth); }, keys, 0, own);
    }

    template <typename Tensor>
    DEVICE void multiply_keys(f32 (&levels)[BANDS][SCORES], const RawTile<Tensor> &keys) const {
        constexpr int PIECE_DEPTHS = PIECE_ELEMENTS<Tensor::DTYPE> / 4;  // of a quad's four pieces
        const u32 queries_from = query_corner();
        UNROLL for (int first = 0; first < DEPTHS; first += PIECE_DEPTHS) {
            Piece<Tensor> pieces[TILE_KV / 8];
            UNROLL for (int i = 0; i < TILE_KV / 8; i++) {
                pieces[i].read(keys, 8 * i + lane() / 4, first / PIECE_DEPTHS * 4 + lane() % 4,
                               args_);
            }
            UNROLL for (int depth = 0; depth < PIECE_DEPTHS; depth += 2) {
                const QueryOperands low = queries_at(queries_from, first + depth);
                const QueryOperands high = queries_at(queries_from, first + depth + 1);
                UNROLL for (int i = 0; i < TILE_KV / 8; i++) {
                    const uint4 chunk = pieces[i].chunk(depth / 2);
                    const u32 b[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
                    add_eight_dots(levels, low, 8 * i, &b[0]);
                    add_eight_dots(levels, high, 8 * i, &b[2]);
                }
            }
        }
    }

    DEVICE void weigh(u32 (&weights)[SCORES / 2], f32 (&levels)[SCORES], const Step &step,
                      int band) {
        scoring_.apply(levels);
        if constexpr (MODIFIED) {
            modify_scores<Pace::FAST>(levels, args_, rows_, step.tile, quad_row(band));
        }
        if (RARELY(step.hides_keys)) {
            hide_invisible(levels, args_, rows_, step.tile, quad_row(band));
        }
        [[maybe_unused]] const auto has_row = [&](int half) {
            return rows_.has(args_, quad_row(band) + 8 * half);
        };
        FragmentSoftmax &softmax = softmax_[band];
        // Where scores climb, the attempt would be wasted.
        if (SCORES_CLIMB || RARELY(!softmax.try_weigh(weights, levels, args_, scoring_, has_row))) {
            softmax.rebase_and_weigh(weights, levels, output_[band], scoring_);
        }
        if constexpr (OA_DROPOUT) {
            drop_weights(weights, args_, rows_, step.tile, quad_row(band));
        }
    }

    const Arguments &args_;
    const Rows &rows_;
    const Scoring scoring_;
    const QueryTile &queries_;
    QueryOperands held_queries_[HOLDS_QUERIES ? DEPTHS : 1];
    FragmentSoftmax softmax_[BANDS];
    f32 output_[BANDS][OUTPUTS] = {};
};
