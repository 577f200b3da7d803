// Forward attention in plain f32 arithmetic, for every type, head size and alignment.
//
// The threads of a block form a square. Each line of it owns a few rows, and each thread of a line
// a few keys and then a few output columns. Heads pass through shared memory a slice at a time, so
// its size does not depend on theirs.
#include "cache.cuh"
#include "key_tiles.cuh"
#include "modifiers.cuh"
#include "softmax.cuh"

constexpr int SIDE = 16;
constexpr int THREADS = SIDE * SIDE;
constexpr int OWN_ROWS = TILE_Q / SIDE;
constexpr int OWN_KEYS = TILE_KV / SIDE;
constexpr int SLICE = 32;
constexpr int OWN_COLUMNS = SLICE / SIDE;
constexpr int V_SLICES = divide_up(V_DIM, SLICE);
constexpr int PADDING = 4;  // spreads rows over the banks and keeps them aligned for float4

struct __align__(16) Shared {
    f32 queries[TILE_Q][SLICE + PADDING];
    f32 keys_or_values[TILE_KV][SLICE + PADDING];
    f32 weights[TILE_Q][TILE_KV + PADDING];
};
static_assert(sizeof(Shared) <= OA_SHARED_BYTES, "the host sizes shared memory");

// Adds up tiles. Rounding errors over thousands of them would pass the f32 bound, so for that
// compute type it carries them along (Kahan).
struct Total {
    f32 value = 0;
    f32 excess = 0;

    DEVICE void scale_and_add(f32 factor, f32 term) {
        if constexpr (OA_COMPUTE_DTYPE == F32) {
            const f32 scaled = __fmul_rn(value, factor);
            const f32 corrected = term - excess * factor;
            value = scaled + corrected;
            excess = isfinite(value) ? (value - scaled) - corrected : 0;
        } else {
            value = fmaf(value, factor, term);
        }
    }
};

DEVICE int place_in_line() { return threadIdx.x % SIDE; }
DEVICE int own_row(int index) { return threadIdx.x / SIDE * OWN_ROWS + index; }
DEVICE int own_key(int index) { return place_in_line() + index * SIDE; }

struct OwnLayout {
    __device__ static constexpr int row(int index) { return index; }
    __device__ static constexpr int column(int index) { return index * SIDE; }
};

DEVICE float4 four_at(const f32 &first) { return reinterpret_cast<const float4 &>(first); }

DEVICE f32 line_maximum(f32 value) {
    UNROLL for (int distance = 1; distance < SIDE; distance *= 2) {
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

DEVICE f32 line_sum(f32 value) {
    UNROLL for (int distance = 1; distance < SIDE; distance *= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    }
    return value;
}

// `element(row, index)` gives an element. What lies past the head size becomes 0.
template <int DIM, int ROWS, typename Element>
DEVICE void load_slice(f32 (&to)[ROWS][SLICE + PADDING], int first_dim, Element element) {
    const int column = threadIdx.x % SLICE;
    UNROLL for (int pass = 0; pass < ROWS * SLICE / THREADS; pass++) {
        const int row = pass * (THREADS / SLICE) + threadIdx.x / SLICE;
        to[row][column] = first_dim + column < DIM ? element(row, first_dim + column) : 0;
    }
}

class Block {
public:
    DEVICE Block(Shared &shared, const Arguments &args)
        : shared_(shared),
          args_(args),
          scoring_(args),
          item_(work_item(args, args.first_item + blockIdx.x)) {}

    DEVICE void run() {
        KeyWalk walk;
        walk.start(args_, item_);
        for (KeyTile tile; walk.next(args_, item_, tile);) {
            f32 levels[OWN_ROWS * OWN_KEYS] = {};
            f32 factors[OWN_ROWS];
            multiply_keys(levels, tile);
            scoring_.apply(levels);
            weigh(levels, factors, tile);
            add_values(factors, tile);
        }
        store();
    }

private:
    DEVICE void load_queries(int first_dim) {
        const Rows &rows = item_.rows;
        load_slice<QK_DIM>(shared_.queries, first_dim, [&](int row, int index) {
            const u64 address = TILE_ROW_ADDRESS(args_, q, rows, row);
            return rows.has(args_, row)
                       ? query_sign(args_) * load_element<OA_Q_DTYPE>(address, index)
                       : 0;
        });
    }

    template <typename Tensor>
    DEVICE void load_keys_or_values(const KeyTile &tile, int first_dim) {
        const Rows &rows = item_.rows;
        const u32 head = rows.kv_head(args_);
        load_slice<Tensor::DIM>(shared_.keys_or_values, first_dim, [&](int key, int index) {
            const KeyPlace place = locate_key(args_, rows, tile.first_key, tile.columns, key);
            return place.exists ? load_cached<Tensor>(args_, head, place, index) : 0;
        });
    }

    DEVICE void multiply_keys(f32 (&dots)[OWN_ROWS * OWN_KEYS], const KeyTile &tile) {
        NO_UNROLL for (int first_dim = 0; first_dim < QK_DIM; first_dim += SLICE) {
            __syncthreads();
            load_queries(first_dim);
            load_keys_or_values<Keys>(tile, first_dim);
            __syncthreads();
            f32 slice_dots[OWN_ROWS * OWN_KEYS] = {};  // short sums round less
            _Pragma("unroll 2") for (int dim = 0; dim < SLICE; dim += 4) {
                UNROLL for (int i = 0; i < OWN_ROWS * OWN_KEYS; i++) {
                    const float4 q = four_at(shared_.queries[own_row(i / OWN_KEYS)][dim]);
                    const float4 k = four_at(shared_.keys_or_values[own_key(i % OWN_KEYS)][dim]);
                    slice_dots[i] = fmaf(
                        q.w, k.w, fmaf(q.z, k.z, fmaf(q.y, k.y, fmaf(q.x, k.x, slice_dots[i]))));
                }
            }
            UNROLL for (int i = 0; i < OWN_ROWS * OWN_KEYS; i++) { dots[i] += slice_dots[i]; }
        }
    }

    DEVICE void weigh(const f32 (&levels)[OWN_ROWS * OWN_KEYS], f32 (&factors)[OWN_ROWS],
                      const KeyTile &tile) {
        f32 by_row[OWN_ROWS][OWN_KEYS];
        UNROLL for (int i = 0; i < OWN_ROWS * OWN_KEYS; i++) {
            by_row[i / OWN_KEYS][i % OWN_KEYS] = levels[i];
        }
        modify_rows<OwnLayout>(by_row, args_, item_.rows, tile, own_row(0), own_key(0));
        UNROLL for (int row = 0; row < OWN_ROWS; row++) {
            f32 *row_levels = by_row[row];
            RowSoftmax &softmax = softmax_[row];
            u32 visible[TILE_WORDS];
            tile.visible_columns(item_.rows.token_in_tile(args_, own_row(row)), visible);
            f32 top = softmax.top;
            UNROLL for (int key = 0; key < OWN_KEYS; key++) {
                if ((visible[key * SIDE / 32] >> own_key(key) % 32 & 1) == 0) {
                    row_levels[key] = minus_infinity();
                }
                top = fmaxf(top, row_levels[key]);
            }
            softmax.top = line_maximum(top);
            factors[row] = softmax.follow(softmax.top, scoring_);
            const RowDropout dropout(args_, item_.rows, tile, own_row(row));
            f32 sum = 0;
            UNROLL for (int key = 0; key < OWN_KEYS; key++) {
                const f32 weight =
                    fast_exp2((row_levels[key] - softmax.finite_base()) * scoring_.exp2_unit);
                shared_.weights[own_row(row)][own_key(key)] =
                    !OA_DROPOUT || dropout.keeps(own_key(key)) ? weight : 0;
                sum += weight;
            }
            sums_[row].scale_and_add(factors[row], sum);
        }
    }

    DEVICE void add_values(const f32 (&factors)[OWN_ROWS], const KeyTile &tile) {
        UNROLL for (int slice = 0; slice < V_SLICES; slice++) {
            __syncthreads();
            load_keys_or_values<Values>(tile, slice * SLICE);
            __syncthreads();
            f32 sums[OWN_ROWS * OWN_COLUMNS] = {};
            _Pragma("unroll 2") for (int key = 0; key < TILE_KV; key += 4) {
                UNROLL for (int i = 0; i < OWN_ROWS * OWN_COLUMNS; i++) {
                    const float4 weights = four_at(shared_.weights[own_row(i / OWN_COLUMNS)][key]);
                    const int column = place_in_line() * OWN_COLUMNS + i % OWN_COLUMNS;
                    sums[i] = fmaf(weights.x, shared_.keys_or_values[key][column], sums[i]);
                    sums[i] = fmaf(weights.y, shared_.keys_or_values[key + 1][column], sums[i]);
                    sums[i] = fmaf(weights.z, shared_.keys_or_values[key + 2][column], sums[i]);
                    sums[i] = fmaf(weights.w, shared_.keys_or_values[key + 3][column], sums[i]);
                }
            }
            UNROLL for (int i = 0; i < OWN_ROWS * OWN_COLUMNS; i++) {
                const int row = i / OWN_COLUMNS;
                output_[row][slice][i % OWN_COLUMNS].scale_and_add(factors[row], sums[i]);
            }
        }
    }

    DEVICE void store() {
        const Rows &rows = item_.rows;
        UNROLL for (int row = 0; row < OWN_ROWS; row++) {
            RowSoftmax &softmax = softmax_[row];
            softmax.sum = line_sum(sums_[row].value);
            if (!rows.has(args_, own_row(row))) {
                continue;
            }

            const u64 address = rows.is_split() ? rows.part_row(args_, own_row(row))
                                                : TILE_ROW_ADDRESS(args_, out, rows, own_row(row));
            const f32 normaliser =
                softmax.finish(args_, scoring_, rows, own_row(row), place_in_line() == 0);
            UNROLL for (int i = 0; i < V_SLICES * OWN_COLUMNS; i++) {
                const int slice = i / OWN_COLUMNS;
                const int column = slice * SLICE + place_in_line() * OWN_COLUMNS + i % OWN_COLUMNS;
                const f32 value = output_[row][slice][i % OWN_COLUMNS].value * normaliser;
                if (rows.is_split() && 4 * column < Rows::PART_OUTPUT_BYTES) {
                    store_element<F32>(address, column, value);
                } else if (column < V_DIM) {
                    store_element<OA_OUT_DTYPE>(address, column, value);
                }
            }
        }
    }

    Shared &shared_;
    const Arguments &args_;
    const Scoring scoring_;
    const WorkItem item_;
    RowSoftmax softmax_[OWN_ROWS];
    Total sums_[OWN_ROWS];
    Total output_[OWN_ROWS][V_SLICES][OWN_COLUMNS];
};

extern "C" __global__ __launch_bounds__(THREADS) void omniattn_portable(
    const __grid_constant__ Arguments args) {
    extern __shared__ __align__(16) char shared[];
    if (is_surplus_block(args)) {
        return;
    }
    Block(*reinterpret_cast<Shared *>(shared), args).run();
}
