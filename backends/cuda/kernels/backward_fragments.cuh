// Backward's work on accumulators in the layout of fragments.cuh. A quad holds two resident tokens,
// 8 apart, and the columns are the streamed ones: so for dk and dv, scores are transposed.
#pragma once

#include "backward_scores.cuh"
#include "fragments.cuh"

constexpr int ELEMENTS = STREAMED_TOKENS / 2;  // in each lane

// The tile that starts this many words of columns later.
DEVICE KeyTile without_words(KeyTile tile, u32 words) {
    const i32 columns = i32(32 * words);
    tile.columns -= columns;
    tile.lowest -= columns;
    tile.highest -= columns;
#if OA_MASK_BY_POSITION
    tile.part.first_column += columns;
    tile.part.columns = max(tile.part.columns - columns, 0);
#else
    tile.bits += tile.bits != 0 ? 4 * words : 0;
#endif
    return tile;
}

// Each lane finds what some rows see, and hands that to the lanes that hold them. `key` is the
// quad's first, within the tile; a warp's keys share a word.
template <int COUNT>
DEVICE void hide_transposed(f32 (&levels)[COUNT], const KeyTile &tile, u32 key, int first_row) {
    const int lane = thread_index_here() % WARP;
    const KeyTile own = without_words(tile, key / 32);
    UNROLL for (int first = 0; first < 2 * COUNT; first += WARP) {
        u32 words[1];
        own.visible_columns(min(first_row + first + lane, TILE_Q - 1), words);
        UNROLL for (int i = 0; i < COUNT; i++) {
            if (half_of(i) == 0 && 2 * i / WARP * WARP == first) {
                const u32 seen = __shfl_sync(ALL_LANES, words[0], column_of(i) - first) >> key % 32;
                levels[i] = seen & 1 ? levels[i] : minus_infinity();
                levels[i + 2] = seen >> 8 & 1 ? levels[i + 2] : minus_infinity();
            }
        }
    }
}

// As hide_invisible, for at most 64 columns from a multiple of 16.
template <int COUNT>
DEVICE void hide_from_column(f32 (&levels)[COUNT], const KeyTile &tile, int row, u32 first) {
    constexpr int WORDS = divide_up(2 * COUNT, 32);
    const KeyTile own = without_words(tile, first / 32);
    UNROLL for (int half = 0; half < 2; half++) {
        u32 words[WORDS];
        own.visible_columns(row + 8 * half, words);
        const u64 seen = (u64(words[WORDS - 1]) << 32 | words[0]) >> (first % 32 + column_of(0));
        UNROLL for (int i = 0; i < COUNT; i++) {
            if (half_of(i) == half && (seen >> (8 * (i / 4) + i % 2) & 1) == 0) {
                levels[i] = minus_infinity();
            }
        }
    }
}

// `token` is the quad's first resident token, within the tile. The levels start at the streamed
// token `first`.
template <int COUNT>
DEVICE void hide_in_pair(f32 (&levels)[COUNT], [[maybe_unused]] const Arguments &args,
                         const TilePair &at, int token, int first = 0) {
    if constexpr (OWNS_KEYS) {
        hide_transposed(levels, at.tile, token, first);
    } else if constexpr (COUNT == ELEMENTS) {
        hide_invisible(levels, args, at.rows, at.tile, token);
    } else {
        hide_from_column(levels, at.tile, token, first);
    }
}

#if OA_SCORE
constexpr int TURN_ELEMENTS = !SCORE_IS_LONG ? ELEMENTS : SCORE_COST <= 100 ? 8 : 4;
#else
constexpr int TURN_ELEMENTS = ELEMENTS;
#endif

// The terms of a streamed tile of rows. The four that a lane needs of each 16 lie together.
struct __align__(16) StreamedTerms {
    f32 offsets[OWNS_KEYS ? TILE_Q : 1];
    f32 deltas[OWNS_KEYS ? TILE_Q : 1];

    DEVICE static int place_of(int row) {
        return row / 16 * 16 + row % 8 / 2 * 4 + row / 8 % 2 * 2 + row % 2;
    }

    // Of element first + i, where `first` starts a turn or 16 rows.
    DEVICE RowTerms of(int first, int i) const {
        if constexpr (TURN_ELEMENTS % 8 != 0) {
            const int place = place_of(column_of(first + i));
            return {offsets[place], deltas[place]};
        } else {
            const int place = 2 * first + i / 8 * 16 + threadIdx.x % 4 * 4;
            const auto pick = [i](const f32 &start) {
                const float4 four = reinterpret_cast<const float4 &>(start);
                return i % 8 < 4 ? (i % 2 == 0 ? four.x : four.y) : (i % 2 == 0 ? four.z : four.w);
            };
            return {pick(offsets[place]), pick(deltas[place])};
        }
    }
};

// `turn(done, first)` gives the results for the elements from `first`, whose inputs are then at the
// front. A long expression makes the turns a loop, and since registers have no indices, each turn
// puts its results last.
template <typename Turn>
DEVICE void replace_in_turns(f32 (&levels)[ELEMENTS], f32 (&dots)[ELEMENTS], Turn turn) {
    constexpr int REST = ELEMENTS - TURN_ELEMENTS;
    NO_UNROLL for (int first = 0; first < ELEMENTS; first += TURN_ELEMENTS) {
        ElementGradient done[TURN_ELEMENTS];
        turn(done, REST != 0 ? first : 0);
        UNROLL for (int i = 0; i < REST; i++) {
            levels[i] = levels[i + TURN_ELEMENTS];
            dots[i] = dots[i + TURN_ELEMENTS];
        }
        UNROLL for (int i = 0; i < TURN_ELEMENTS; i++) {
            levels[REST + i] = done[i].weight;
            dots[REST + i] = done[i].score;
        }
    }
}

// Of row first_row + lane % 32. Each lane works out one key, and not all those that it needs.
DEVICE DropoutKey shared_dropout_key(const TileGradient &tile, int first_row, int lane) {
    if constexpr (!OA_DROPOUT) {
        return {};
    }
    const DropoutKey own = tile.dropout_key(first_row + threadIdx.x % WARP);
    return {__shfl_sync(ALL_LANES, own.low, lane), __shfl_sync(ALL_LANES, own.high, lane)};
}

// With modifiers, levels become weights and dots the scores' gradients. `terms_of(first, i)` gives
// the terms of element first + i, where `first` starts a turn.
template <typename TermsOf>
DEVICE void differentiate_modified(f32 (&levels)[ELEMENTS], f32 (&dots)[ELEMENTS],
                                   const Arguments &args, const Scoring &scoring,
                                   const TilePair &at, int token, TermsOf terms_of) {
    const TileGradient tile(args, at);
    const int first_column = column_of(0);
    if constexpr (OWNS_KEYS) {
        replace_in_turns(levels, dots, [&](ElementGradient(&done)[TURN_ELEMENTS], int first) {
            UNROLL for (int pair = 0; pair < TURN_ELEMENTS / 2; pair++) {
                const int i = pair / 2 * 4 + pair % 2;
                const int row = FragmentLayout::column(pair) + first_column;  // in the turn
                RowGradient gradient(args, at, tile.offsets, 2 * first + row, token,
                                     shared_dropout_key(tile, 2 * first + pair / 8 * WARP, row));
                const RowTerms terms = terms_of(first, i);
                done[i] = gradient.at(0, levels[i], dots[i], terms, scoring);
                done[i + 2] = gradient.at(8, levels[i + 2], dots[i + 2], terms, scoring);
            }
        });
    } else {
        RowGradient gradients[2] = {
            {args, at, tile.offsets, token, first_column, tile.dropout_key(token)},
            {args, at, tile.offsets, token + 8, first_column, tile.dropout_key(token + 8)}};
        replace_in_turns(levels, dots, [&](ElementGradient(&done)[TURN_ELEMENTS], int first) {
            const auto column = [first](int i) { return 2 * first + 8 * (i / 4) + i % 2; };
            UNROLL for (int i = 0; i < TURN_ELEMENTS; i++) {
                done[i] = gradients[half_of(i)].at(column(i), levels[i], dots[i],
                                                   terms_of(first, i), scoring);
            }
            UNROLL for (int i = 0; i < TURN_ELEMENTS; i++) {
                gradients[half_of(i)].add_to_bias(column(i), done[i]);
            }
        });
        gradients[0].finish();
        gradients[1].finish();
    }
}

// Without work on scores, levels become weights before their dots are needed.
template <int COUNT, typename TermsOf>
DEVICE void weigh_plain(f32 (&levels)[COUNT], const Scoring &scoring, TermsOf terms_of) {
    if constexpr (!WORKS_ON_SCORES) {
        UNROLL for (int i = 0; i < COUNT; i++) {
            levels[i] = weight_of(levels[i], terms_of(0, i).offset, scoring);
        }
    }
}

// After weigh_plain. Hidden values are finite, but in bf16 their dots may not be.
template <int COUNT>
DEVICE void clear_hidden_dots(f32 (&dots)[COUNT], const f32 (&levels)[COUNT]) {
    const f32 hidden = WORKS_ON_SCORES ? minus_infinity() : 0;
    UNROLL for (int i = 0; i < COUNT; i++) { dots[i] = levels[i] == hidden ? 0 : dots[i]; }
}

// After weigh_plain. Leaves weights in `levels` and the scores' gradients in `dots`. Work on scores
// needs a whole tile's.
template <int COUNT, typename TermsOf>
DEVICE void differentiate(f32 (&levels)[COUNT], f32 (&dots)[COUNT], const Arguments &args,
                          const Scoring &scoring, const TilePair &at, int token, TermsOf terms_of) {
    if constexpr (WORKS_ON_SCORES) {
        differentiate_modified(levels, dots, args, scoring, at, token, terms_of);
    } else {
        UNROLL for (int i = 0; i < COUNT; i++) {
            dots[i] = score_gradient(levels[i], dots[i], terms_of(0, i).delta);
        }
    }
}

// As a left operand, which has the accumulator's layout with two elements to a register.
template <int COUNT>
DEVICE void pack(u32 (&to)[COUNT / 2], const f32 (&from)[COUNT]) {
    UNROLL for (int i = 0; i < COUNT; i += 2) {
        to[i / 2] = narrow_pair<OA_COMPUTE_DTYPE>(from[i], from[i + 1]);
    }
}

template <int COUNT>
DEVICE void unpack(f32 (&to)[COUNT], const u32 (&from)[COUNT / 2]) {
    UNROLL for (int i = 0; i < COUNT; i++) {
        to[i] = widen<OA_COMPUTE_DTYPE>(u16(from[i / 2] >> i % 2 * 16));
    }
}

// A quad's two tokens, of which `token` is the first. Sums past the sequence's end may be NaN, and
// are stored as zeros unless the caller has cleared them. Tensor::DIM is a multiple of 8, and rows
// are 16-byte aligned.
template <typename Tensor, bool ARE_CLEARED = false, int COUNT>
DEVICE void store_gradients(const f32 (&sums)[COUNT], f32 factor, const Arguments &args,
                            const TilePair &at, int token) {
    constexpr int OCTETS = Tensor::DIM / 8;
    const Span span = resident_span(args, at);
    const int lane = lane_in_quad();
    UNROLL for (int half = 0; half < 2; half++) {
        const bool is_stored = token + 8 * half < at.results;
        const bool is_zero = OWNS_KEYS && !ARE_CLEARED && token + 8 * half >= span.count;
        const u64 address = Tensor::row(args, span, token + 8 * half);
        const auto pair_of = [&](int octet) {
            const int i = 4 * (octet < OCTETS ? octet : 0) + 2 * half;
            return float2{__fmul_rn(sums[i], factor), __fmul_rn(sums[i + 1], factor)};
        };
        if constexpr (Tensor::DTYPE == F32) {
            UNROLL for (int octet = 0; octet < OCTETS; octet++) {
                const u64 to = address + 8 * lane + 32 * octet;
                const float2 pair = is_zero ? float2{} : pair_of(octet);
                if (is_stored && args.accumulates) {
                    const float2 earlier = read_written<float2>(to);
                    write_global(to, float2{earlier.x + pair.x, earlier.y + pair.y});
                } else if (is_stored) {
                    write_global(to, pair);
                }
            }
        } else {
            UNROLL for (int first = 0; first < OCTETS; first += 4) {
                u32 words[4];
                UNROLL for (int i = 0; i < 4; i++) {
                    const float2 pair = pair_of(first + i);
                    words[i] = is_zero ? 0 : narrow_pair<Tensor::DTYPE>(pair.x, pair.y);
                }
                transpose_in_quad(words);
                if (is_stored && first + lane < OCTETS) {
                    write_global(address + 16 * lane + 16 * first,
                                 uint4{words[0], words[1], words[2], words[3]});
                }
            }
        }
    }
}
