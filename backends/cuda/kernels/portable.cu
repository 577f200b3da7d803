// Forward attention in plain f32 arithmetic, for every type, head size and alignment.
#include "cache.cuh"
#include "key_tiles.cuh"
#include "modifiers.cuh"
#include "portable_square.cuh"
#include "softmax.cuh"

constexpr int V_SLICES = divide_up(V_DIM, SLICE);

struct __align__(16) Shared {
    f32 queries[TILE_Q][SLICE + PADDING];
    f32 keys_or_values[TILE_KV][SLICE + PADDING];
    f32 weights[TILE_Q][TILE_KV + PADDING];
};
static_assert(sizeof(Shared) <= OA_SHARED_BYTES, "the host sizes shared memory");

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
