// One warp's products and softmax: one or two bands of 16 rows, and its share of V's columns.
#pragma once

#include "mma_layout.cuh"

class Warp {
public:
    // Q must be in shared memory.
    DEVICE Warp(const QueryTile &queries, const Arguments &args, const Rows &rows)
        : args_(args),
          rows_(rows),
          scoring_(args),
          queries_(queries.address(first_row() + lane() % 16, lane() / 16)) {
        if constexpr (HOLDS_QUERIES) {
            UNROLL for (int i = 0; i < BANDS * DEPTHS; i++) {
                load_matrices(held_queries_[i],
                              QueryTile::moved(queries_, i % BANDS * BAND_ROWS, i / BANDS * 16));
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
        add_values(weights, values);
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
    static constexpr int OTHER_REGISTERS = MODIFIED ? 96 : 56;
    static constexpr bool HOLDS_QUERIES =
        BANDS * DEPTHS <= 8 && BANDS * (4 * DEPTHS + SCORES + OUTPUTS) + OTHER_REGISTERS <=
                                   (REGISTERS < 224 ? REGISTERS : 224);

    DEVICE static u32 lane() { return threadIdx.x % WARP; }
    DEVICE static u32 first_row() { return thread_in_team() / WARP % ROW_WARPS * OA_WARP_ROWS; }

    DEVICE static u32 first_column() {
        return COLUMN_WARPS > 1 ? thread_in_team() / WARP / ROW_WARPS * WARP_COLUMNS : 0;
    }

    // The first of this thread's two rows of a band, within the tile.
    DEVICE static int quad_row(int band) {
        const u32 thread = thread_index_here();
        return thread / WARP % ROW_WARPS * OA_WARP_ROWS + band * BAND_ROWS + thread % WARP / 4;
    }

    DEVICE void multiply_keys(f32 (&levels)[BANDS][SCORES], const KeyBuffers::Operand &keys) const {
        const u32 corner = keys.address(lane() % 8 + lane() / 16 * 8, lane() / 8 % 2);
        UNROLL for (int depth = 0; depth < DEPTHS; depth++) {
            u32 loaded[BANDS][4];
            UNROLL for (int band = 0; band < BANDS && !HOLDS_QUERIES; band++) {
                load_matrices(loaded[band],
                              QueryTile::moved(queries_, band * BAND_ROWS, 16 * depth));
            }
            UNROLL for (int key = 0; key < TILE_KV; key += 16) {
                u32 b[4];
                load_matrices(b, keys.moved(corner, key, 16 * depth));
                UNROLL for (int band = 0; band < BANDS; band++) {
                    const u32 *a =
                        HOLDS_QUERIES ? held_queries_[depth * BANDS + band] : loaded[band];
                    product_add(&levels[band][key / 2], a, &b[0]);
                    product_add(&levels[band][key / 2 + 4], a, &b[2]);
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
        const auto has_row = [&](int half) { return rows_.has(args_, quad_row(band) + 8 * half); };
        FragmentSoftmax &softmax = softmax_[band];
        // Where scores climb, the attempt would be wasted.
        if (SCORES_CLIMB || RARELY(!softmax.try_weigh(weights, levels, args_, scoring_, has_row))) {
            softmax.rebase_and_weigh(weights, levels, output_[band], scoring_);
        }
        if constexpr (OA_DROPOUT) {
            drop_weights(weights, args_, rows_, step.tile, quad_row(band));
        }
    }

    DEVICE void add_values(const u32 (&weights)[BANDS][SCORES / 2],
                           const ValueBuffers::Operand &values) {
        const u32 corner = values.address(lane() % 16, first_column() / 8 + lane() / 16);
        UNROLL for (int key = 0; key < TILE_KV; key += 16) {
            UNROLL for (int column = 0; column < WARP_COLUMNS; column += 16) {
                u32 b[4];
                load_transposed_matrices(b, values.moved(corner, key, column));
                UNROLL for (int band = 0; band < BANDS; band++) {
                    product_add(&output_[band][column / 2], &weights[band][key / 4], &b[0]);
                    product_add(&output_[band][column / 2 + 4], &weights[band][key / 4], &b[2]);
                }
            }
        }
    }

    const Arguments &args_;
    const Rows &rows_;
    const Scoring scoring_;
    const u32 queries_;  // this lane's address for the first band's first product
    u32 held_queries_[HOLDS_QUERIES ? DEPTHS * BANDS : 1][4];
    FragmentSoftmax softmax_[BANDS];
    f32 output_[BANDS][OUTPUTS] = {};
};
