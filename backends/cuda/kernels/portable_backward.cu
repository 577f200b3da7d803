// Either backward kernel in plain f32 arithmetic, for every type, head size and alignment.
//
// A thread has the same elements of a tile as in forward. Their gradients then pass through shared
// memory, in lines of one resident token each.
#include "backward_scores.cuh"
#include "portable_square.cuh"

constexpr int OWN_RESIDENTS = RESIDENT_TOKENS / SIDE;
constexpr int ELEMENTS = OWN_ROWS * OWN_KEYS;

// A long expression would take the compiler many seconds if it were written out for each element.
#if OA_SCORE && SCORE_IS_LONG
#define UNROLL_ELEMENTS NO_UNROLL
#else
#define UNROLL_ELEMENTS UNROLL
#endif

using Factors = f32[RESIDENT_TOKENS][STREAMED_TOKENS + PADDING];

struct __align__(16) Shared {
    f32 rows[TILE_Q][SLICE + PADDING];
    f32 keys[TILE_KV][SLICE + PADDING];
    Factors factors;
};
static_assert(sizeof(Shared) <= OA_SHARED_BYTES, "the host sizes shared memory");

DEVICE int own_resident(int index) { return threadIdx.x / SIDE * OWN_RESIDENTS + index; }
DEVICE int own_column(int index) { return place_in_line() * OWN_COLUMNS + index; }

template <typename Tensor>
using Sums = Total[OWN_RESIDENTS][divide_up(Tensor::DIM, SLICE)][OWN_COLUMNS];

class Block {
public:
    DEVICE Block(Shared &shared, const Arguments &args)
        : shared_(shared), args_(args), scoring_(args) {}

    DEVICE void run() {
        walk_.start(args_, args_.first_item + blockIdx.x);
        while (walk_.next(args_)) {
            f32 levels[ELEMENTS] = {};
            f32 dots[ELEMENTS] = {};
            multiply<Queries, Keys>(levels);
            multiply<OutputGradients, Values>(dots);
            make_levels(levels, args_, scoring_);
            differentiate(levels, dots);
            add<StreamedScored>(scored_sums_, dots);
            if constexpr (OWNS_KEYS) {
                add<OutputGradients>(value_sums_, levels);
            }
        }
        store<ScoredGradients>(scored_sums_, args_.scale);
        if constexpr (OWNS_KEYS) {
            store<ValueGradients>(value_sums_, value_gradient_factor(args_));
        }
    }

private:
    template <typename Tensor, int TOKENS>
    DEVICE void load(f32 (&to)[TOKENS][SLICE + PADDING], const Span &span, int first_dim) const {
        load_slice<Tensor::DIM>(to, first_dim, [&](int token, int index) {
            return token < span.count
                       ? load_element<Tensor::DTYPE>(Tensor::row(args_, span, token), index)
                       : 0;
        });
    }

    template <typename OfRows, typename OfKeys>
    DEVICE void multiply(f32 (&dots)[ELEMENTS]) {
        NO_UNROLL for (int first_dim = 0; first_dim < OfRows::DIM; first_dim += SLICE) {
            __syncthreads();
            load<OfRows>(shared_.rows, row_span(args_, walk_.at), first_dim);
            load<OfKeys>(shared_.keys, key_span(args_, walk_.at), first_dim);
            __syncthreads();
            f32 slice_dots[ELEMENTS] = {};  // short sums round less
            _Pragma("unroll 2") for (int dim = 0; dim < SLICE; dim += 4) {
                UNROLL for (int i = 0; i < ELEMENTS; i++) {
                    const float4 q = four_at(shared_.rows[own_row(i / OWN_KEYS)][dim]);
                    const float4 k = four_at(shared_.keys[own_key(i % OWN_KEYS)][dim]);
                    slice_dots[i] = fmaf(
                        q.w, k.w, fmaf(q.z, k.z, fmaf(q.y, k.y, fmaf(q.x, k.x, slice_dots[i]))));
                }
            }
            UNROLL for (int i = 0; i < ELEMENTS; i++) { dots[i] += slice_dots[i]; }
        }
    }

    // Levels become weights, and dots the scores' gradients.
    DEVICE void differentiate(f32 (&levels)[ELEMENTS], f32 (&dots)[ELEMENTS]) const {
        const TilePair &at = walk_.at;
        const TileGradient tile(args_, at);
        UNROLL_ELEMENTS for (int row = 0; row < OWN_ROWS; row++) {
            u32 visible[TILE_WORDS];
            at.tile.visible_columns(own_row(row), visible);
            const RowTerms terms = load_terms(args_, row_span(args_, at), own_row(row));
            RowGradient gradient(args_, at, tile.offsets, own_row(row), own_key(0),
                                 tile.dropout_key(own_row(row)));
            UNROLL_ELEMENTS for (int key = 0; key < OWN_KEYS; key++) {
                const int i = row * OWN_KEYS + key;
                const bool is_shown = visible[key * SIDE / 32] >> own_key(key) % 32 & 1;
                const ElementGradient element =
                    gradient.at(OwnLayout::column(key), is_shown ? levels[i] : minus_infinity(),
                                is_shown ? dots[i] : 0, terms, scoring_);
                gradient.add_to_bias(OwnLayout::column(key), element);
                levels[i] = element.weight;
                dots[i] = element.score;
            }
            gradient.finish();
        }
    }

    // Adds each streamed token of `Tensor`, times its element's factor, to each resident token.
    template <typename Tensor>
    DEVICE void add(Sums<Tensor> &totals, const f32 (&factors)[ELEMENTS]) {
#if OWNS_KEYS
        auto &streamed = shared_.rows;
#else
        auto &streamed = shared_.keys;
#endif
        __syncthreads();
        UNROLL for (int i = 0; i < ELEMENTS; i++) {
            const int row = own_row(i / OWN_KEYS);
            const int key = own_key(i % OWN_KEYS);
            shared_.factors[OWNS_KEYS ? key : row][OWNS_KEYS ? row : key] = factors[i];
        }
        UNROLL for (int slice = 0; slice * SLICE < Tensor::DIM; slice++) {
            if (slice != 0) {
                __syncthreads();
            }
            load<Tensor>(streamed, streamed_span(args_, walk_.at), slice * SLICE);
            __syncthreads();
            f32 sums[OWN_RESIDENTS * OWN_COLUMNS] = {};
            NO_UNROLL for (int token = 0; token < STREAMED_TOKENS; token += 4) {
                UNROLL for (int i = 0; i < OWN_RESIDENTS * OWN_COLUMNS; i++) {
                    const float4 by =
                        four_at(shared_.factors[own_resident(i / OWN_COLUMNS)][token]);
                    const int column = own_column(i % OWN_COLUMNS);
                    sums[i] = fmaf(by.x, streamed[token][column], sums[i]);
                    sums[i] = fmaf(by.y, streamed[token + 1][column], sums[i]);
                    sums[i] = fmaf(by.z, streamed[token + 2][column], sums[i]);
                    sums[i] = fmaf(by.w, streamed[token + 3][column], sums[i]);
                }
            }
            UNROLL for (int i = 0; i < OWN_RESIDENTS * OWN_COLUMNS; i++) {
                totals[i / OWN_COLUMNS][slice][i % OWN_COLUMNS].scale_and_add(1, sums[i]);
            }
        }
    }

    template <typename Tensor>
    DEVICE void store(const Sums<Tensor> &totals, f32 factor) const {
        const Span span = resident_span(args_, walk_.at);
        UNROLL for (int own = 0; own < OWN_RESIDENTS; own++) {
            if (own_resident(own) >= walk_.at.results) {
                continue;
            }
            const u64 address = Tensor::row(args_, span, own_resident(own));
            UNROLL for (int i = 0; i < divide_up(Tensor::DIM, SLICE) * OWN_COLUMNS; i++) {
                const int slice = i / OWN_COLUMNS;
                const int column = slice * SLICE + own_column(i % OWN_COLUMNS);
                f32 value = __fmul_rn(totals[own][slice][i % OWN_COLUMNS].value, factor);
                if (column < Tensor::DIM) {
                    if (Tensor::DTYPE == F32 && args_.accumulates) {
                        value += read_written<f32>(address + 4 * column);
                    }
                    store_element<Tensor::DTYPE>(address, column, value);
                }
            }
        }
    }

    Shared &shared_;
    const Arguments &args_;
    const Scoring scoring_;
    GradientWalk walk_;
    Sums<ScoredGradients> scored_sums_;
    Sums<ValueGradients> value_sums_;
};

extern "C" __global__ __launch_bounds__(THREADS) void omniattn_portable_backward(
    const __grid_constant__ Arguments args) {
    extern __shared__ __align__(16) char shared[];
    if (is_surplus_block(args)) {
        return;
    }
    Block(*reinterpret_cast<Shared *>(shared), args).run();
}
