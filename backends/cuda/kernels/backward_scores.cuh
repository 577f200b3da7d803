// From an element's two dot products to its weight and its score's gradient, as arguments.def
// defines them.
#pragma once

#include "backward_tensors.cuh"
#include "modifiers.cuh"

// Probabilities are normalised, so those of a long row would underflow f16 on their way to dv.
// Kernels hold them times 2^BOOST_BITS. That costs nothing once the row's terms have it.
constexpr int BOOST_BITS = OWNS_KEYS && OA_COMPUTE_DTYPE == F16 ? 14 : 0;
constexpr f32 UNBOOST = 1.0f / (1 << BOOST_BITS);

constexpr bool WORKS_ON_SCORES = MODIFIED || OA_SOFTCAP + OA_DROPOUT != 0;

struct RowTerms {
    f32 offset;  // of the exponent
    f32 delta;
};

// From the two that memory holds.
DEVICE RowTerms boosted_terms(f32 lse, f32 delta) { return {BOOST_BITS - lse, delta * UNBOOST}; }

// A token past the sequence's end gets no weight.
DEVICE RowTerms load_terms(const Arguments &args, const Span &rows, int token) {
    float2 terms = {0x1p126f, 0};
    if (token < rows.count) {
        terms = read_global<float2>(
            ROW_ADDRESS(args, terms, rows.sequence, rows.head, rows.first + token));
    }
    return boosted_terms(terms.x, terms.y);
}

// Gives the levels of scoring.cuh. The whole warp calls it.
template <int COUNT>
DEVICE void make_levels(f32 (&dots)[COUNT], const Arguments &args, const Scoring &scoring) {
    if (RARELY(args.scale <= 0)) {
        UNROLL for (int i = 0; i < COUNT; i++) { dots[i] *= query_sign(args); }
    }
    scoring.apply(dots);
}

// With huge scores, LSE's rounding alone could overflow the exponential.
DEVICE f32 weight_of(f32 level, f32 offset, const Scoring &scoring) {
    return fast_exp2(fminf(fmaf(level, scoring.exp2_unit, offset), BOOST_BITS));
}

// `dot` is that of dout and V.
DEVICE f32 score_gradient(f32 weight, f32 dot, f32 delta) {
    return weight * fmaf(dot, UNBOOST, -delta);
}

// What the sums of weights times dout are multiplied by to give dv.
DEVICE f32 value_gradient_factor(const Arguments &args) {
    return OA_DROPOUT ? args.dropout_scale * UNBOOST : UNBOOST;
}

// What the rows of a tile share.
class TileGradient {
public:
    Offsets offsets = {};

    DEVICE TileGradient(const Arguments &args, const TilePair &at) : first_token_(at.rows.first) {
        if constexpr (MODIFIED || OA_DROPOUT) {
            offsets = tile_offsets(args, at.rows, at.tile);
        }
        if constexpr (OA_DROPOUT) {
            const u64 seed =
                args.seed_address != 0 ? read_global<u64>(args.seed_address) : args.seed;
            head_key_ =
                dropout_absorb({u32(seed), u32(seed >> 32)}, args.batch_base + at.rows.sequence);
            head_key_ = dropout_absorb(head_key_, args.head_base + at.rows.head);
        }
    }

    DEVICE DropoutKey dropout_key(int row) const {
        return dropout_absorb(head_key_, u32(offsets.q) + first_token_ + row);
    }

private:
    i32 first_token_;
    DropoutKey head_key_ = {};
};

struct ElementGradient {
    f32 weight;  // after dropout
    f32 score;   // the gradient of the scaled dot product
    f32 bias;
};

// One row of a tile, with every modifier. Columns count from a lane's first.
class RowGradient {
public:
    DEVICE RowGradient(const Arguments &args, const TilePair &at, const Offsets &offsets, int row,
                       int first_column, DropoutKey dropout_key)
        : args_(args),
          modifier_(args, at.rows, at.tile, offsets, row, first_column),
          exists_(at.rows.has(args, row)),
          dropout_key_(dropout_key),
          first_position_(u32(offsets.kv) + at.tile.first_key + first_column) {
        [[maybe_unused]] const Rows &rows = at.rows;
        [[maybe_unused]] const i32 token = rows.first + row;
        [[maybe_unused]] const i32 key = at.tile.first_key + first_column;
        if constexpr (OA_BIAS_GRADIENT) {
            dbias_ = ROW_ADDRESS(args, dbias, rows.sequence, rows.head, token) +
                     key * args.dbias_key_stride;
        }
#if OA_SCORE
        shared_ = start_score_row(
            args, {i32(rows.sequence), i32(rows.head), token, key, i32(offsets.q + token),
                   i32(offsets.kv + key), rows.q_first + token, rows.kv_first + key});
#endif
    }

    // A hidden element's level is -inf, and its dot finite. Also adds to the score inputs'
    // gradients.
    DEVICE ElementGradient at(int column, f32 level, f32 dot, RowTerms terms,
                              const Scoring &scoring) {
        bool is_visible = exists_ && level != minus_infinity();
        const f32 modified = modifier_.apply(level, column);
        is_visible &= modified != minus_infinity();
#if OA_SCORE
        const f32 score = SCALES_LEVELS ? modified : modified * fabsf(args_.scale);
        const ScoreValue value = score_element(shared_, score, column, false, false);
        is_visible &= value.score != minus_infinity();
        const f32 weight = weight_of(value.score, terms.offset, scoring);
#else
        const f32 weight = weight_of(modified, terms.offset, scoring);
#endif
        const bool is_kept = !OA_DROPOUT || dropout_draw(dropout_key_, first_position_ + column) >=
                                                args_.dropout_threshold;
        const f32 kept_dot = !OA_DROPOUT ? dot : is_kept ? dot * args_.dropout_scale : 0;
        f32 gradient = score_gradient(weight, kept_dot, terms.delta);
#if OA_SCORE
#if SCORE_HAS_GRADIENTS && !OWNS_KEYS
        add_score_gradients(sums_, is_visible, shared_, score, column, gradient);
#endif
        gradient *= value.slope;
#endif
        const f32 of_bias = is_visible ? gradient : 0;
        if constexpr (OA_SOFTCAP) {
            const f32 share = level * scoring.per_cap();
            gradient *= __saturatef(fmaf(-share, share, 1));
        }
        // Without a bias or an expression, a hidden element already has zeros.
        const bool counts = is_visible || (OA_BIAS_DTYPE == 0 && !OA_SCORE);
        return {counts && is_kept ? weight : 0, counts ? gradient : 0, of_bias};
    }

    // Apart from `at`, since no load of the bias starts before an earlier atomic.
    DEVICE void add_to_bias(int column, const ElementGradient &element) const {
        if constexpr (OA_BIAS_GRADIENT) {
            add_atomically(dbias_ + u32(column) * args_.dbias_key_stride, element.bias);
        }
    }

    // After the last element. The whole warp calls it.
    DEVICE void finish() {
#if OA_SCORE && !OWNS_KEYS
        UNROLL for (int read = 0; read < GRADIENT_SUMS; read++) {
            if (read < SCORE_GRADIENT_READS) {
                sums_[read].finish();
            }
        }
#endif
    }

private:
    const Arguments &args_;
    const RowModifier modifier_;
    const bool exists_;
    const DropoutKey dropout_key_;
    const u32 first_position_;
    u64 dbias_;
#if OA_SCORE
    ScoreRow shared_;
    GradientSums sums_;
#endif
};
