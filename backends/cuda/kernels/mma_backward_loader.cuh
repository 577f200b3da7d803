// Brings the operands of mma's backward: the resident ones into registers, and the streamed ones
// into their stages.
#pragma once

#include "mma_backward_layout.cuh"

// Eight elements of a row in the compute type, or zeros.
template <typename Tensor>
DEVICE uint4 load_octet(u64 row, u32 octet, bool exists) {
    const u64 from = row + octet * 8 * ELEMENT_BYTES<Tensor::DTYPE>;
    if (!exists || octet >= Tensor::DIM / 8) {
        return {};
    }
    return Tensor::DTYPE == OA_COMPUTE_DTYPE ? read_global<uint4>(from)
                                             : load_eight_packed<Tensor::DTYPE>(from, 1);
}

// A slice of a resident tensor, as left operands.
template <typename Tensor>
class ResidentSlice {
public:
    DEVICE explicit ResidentSlice(ParkedOperands &parked) : parked_(parked) {}

    // `token` is the quad's first, within the tile. Surplus tokens and columns are zeros.
    DEVICE void load(const Arguments &args, const Span &span, int token, f32 sign) {
        uint4 loaded[2 * BANDS][divide_up(OCTETS, 4)];
        UNROLL for (int row = 0; row < 2 * BANDS; row++) {
            const u64 from = Tensor::row(args, span, token + 8 * row);
            const bool exists = token + 8 * row < span.count && sign != 0;
            UNROLL for (int first = 0; first < OCTETS; first += 4) {
                loaded[row][first / 4] = load_octet<Tensor>(from, first + threadIdx.x % 4, exists);
            }
        }
        __syncwarp();  // keeps every load ahead of the first wait for one
        UNROLL for (int row = 0; row < 2 * BANDS; row++) {
            UNROLL for (int first = 0; first < OCTETS; first += 4) {
                place(loaded[row][first / 4], row, first, sign < 0 ? 0x80008000u : 0);
            }
        }
        UNROLL for (int depth = 0; depth < DEPTHS<Tensor>; depth++) {
            if (is_parked(depth)) {
                parked_[depth / 2].put(depths_[depth].of_band);
            }
        }
    }

    DEVICE LeftOperands<BANDS> at(int depth) const {
        LeftOperands<BANDS> operands = depths_[depth];
        if (is_parked(depth)) {
            parked_[depth / 2].take(operands.of_band);
        }
        return operands;
    }

private:
    static constexpr int OCTETS = 2 * DEPTHS<Tensor>;

    // Each arrives during the products of a depth that is held.
    DEVICE static bool is_parked(int depth) { return depth % 2 == 1 && depth / 2 < PARKED_DEPTHS; }

    // The quad has four octets of its row, from `first`.
    DEVICE void place(uint4 octet, int row, int first, u32 sign_bits) {
        u32 words[4] = {octet.x, octet.y, octet.z, octet.w};
        transpose_in_quad(words);
        UNROLL for (int i = 0; i < 4; i++) {
            if (first + i < OCTETS) {
                depths_[(first + i) / 2].of_band[row / 2][i % 2 * 2 + row % 2] =
                    words[i] ^ sign_bits;
            }
        }
    }

    ParkedOperands &parked_;
    LeftOperands<BANDS> depths_[DEPTHS<Tensor>];
};

// A whole warp calls it, for the batch from the step `first`.
DEVICE void find_steps(Shared &shared, const Arguments &args, GradientWalk walk, bool goes_on,
                       u32 first) {
    const u32 lane = thread_index_here() % WARP;
    const bool exists = goes_on && walk.advance(args, lane + 1);
    __syncwarp();
    if (lane == STEP_BATCH - 1) {
        shared.walk = walk;
        shared.walk_goes_on = exists;
    }
    const Span span = streamed_span(args, walk.at);
    shared.step(first + lane) = {
        exists ? EXISTS | (walk.at.tile.hides_any() ? HIDES_KEYS : 0) : 0,
        span.count,
        OWNS_KEYS ? ROW_ADDRESS(args, terms, span.sequence, span.head, span.first) : 0,
        StreamedScored::row(args, span, 0),
        StreamedWeighed::row(args, span, 0),
        walk.at};
    __syncwarp();
}

// Tokens past the sequence's end are zeros. A copy cannot convert, so other types take plain loads.
template <typename Tensor>
DEVICE void stream_tensor(StreamedTile<Tensor> &to, const Arguments &args, u64 from, i32 tokens,
                          u32 thread) {
    constexpr int LANES = 8;  // of a row: a cache line's worth
    constexpr int AT_ONCE = ROLE_THREADS / LANES;
    constexpr int CHUNKS = StreamedTile<Tensor>::CHUNKS;
    const u32 lane = thread % LANES;
    UNROLL for (int first = 0; first < STREAMED_TOKENS; first += AT_ONCE) {
        const int token = first + thread / LANES;
        if (STREAMED_TOKENS % AT_ONCE != 0 && token >= STREAMED_TOKENS) {
            break;
        }
        const u64 row = from + u32(token) * Tensor::token_stride(args);
        const u32 place = to.address(token, lane);
        if constexpr (Tensor::DTYPE == OA_COMPUTE_DTYPE) {
            copy_row<2 * Tensor::DIM, CHUNKS, LANES>(place, lane, row, token < tokens);
        } else {
            UNROLL for (int passed = 0; passed < CHUNKS; passed += LANES) {
                const uint4 loaded = load_octet<Tensor>(row, passed + lane, token < tokens);
                if (passed + lane < CHUNKS) {
                    store_shared(place + passed * CHUNK_BYTES, loaded);
                }
            }
        }
    }
}

// A row past the sequence's end gets zeros. It then has weights, but they meet zeros of dout.
DEVICE void stream_terms(StreamedTerms &to, const Step &step, u32 thread) {
    UNROLL for (int first = 0; first < 2 * TILE_Q; first += ROLE_THREADS) {
        const u32 word = first + thread;
        const i32 row = word / 2;
        if (2 * TILE_Q % ROLE_THREADS == 0 || row < TILE_Q) {
            const u32 place = StreamedTerms::place_of(row) + word % 2 * TILE_Q;
            copy_small<sizeof(f32)>(shared_address(&to) + 4 * place, step.terms + 4 * word,
                                    row < step.tokens);
        }
    }
}

// The vote tells the compiler that a branch on it does not diverge.
DEVICE bool has_flag(const Step &step, StepFlags flag) {
    return __any_sync(ALL_LANES, step.flags & flag);
}

// The warps of one role call it. It makes one group of copies, which is empty once the tiles have
// run out.
DEVICE void start_tile(Shared &shared, const Arguments &args, u32 tile) {
    const Step step = shared.step(tile);
    if (has_flag(step, EXISTS)) {
        const u32 thread = thread_index_here() % ROLE_THREADS;
        Stage &stage = shared.stages[tile % STAGES];
        stream_tensor<StreamedScored>(stage.scored, args, step.scored, step.tokens, thread);
        stream_tensor<StreamedWeighed>(stage.weighed, args, step.weighed, step.tokens, thread);
        if constexpr (OWNS_KEYS) {
            stream_terms(shared.terms[tile % STAGES], step, thread);
        }
    }
    copies_commit();
}
