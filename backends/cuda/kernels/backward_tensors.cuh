// The tensors that backward reads and writes, by the part that they play.
//
// Both kernels multiply a resident pair of tensors by a streamed pair: the scored ones, Q and K,
// give the scores, and the weighed ones, dout and V, the weights' gradients.
#pragma once

#include "backward_walk.cuh"
#include "elements.cuh"

// A tile's tokens on one side.
struct Span {
    u32 sequence;
    u32 head;
    i32 first;  // on the tensor's token axis
    i32 count;  // up to the sequence's end, which may lie before the tile or beyond it
};

DEVICE Span row_span(const Arguments &args, const TilePair &at) {
    const Rows &rows = at.rows;
    return {rows.sequence, rows.head, rows.q_first + rows.first, rows.q_len(args) - rows.first};
}

DEVICE Span key_span(const Arguments &args, const TilePair &at) {
    const Rows &rows = at.rows;
    return {rows.sequence, rows.kv_head(args), rows.kv_first + at.tile.first_key, at.tile.columns};
}

DEVICE Span resident_span(const Arguments &args, const TilePair &at) {
    return OWNS_KEYS ? key_span(args, at) : row_span(args, at);
}

DEVICE Span streamed_span(const Arguments &args, const TilePair &at) {
    return OWNS_KEYS ? row_span(args, at) : key_span(args, at);
}

#define DEFINE_TENSOR(Name, name, dtype, dim)                                                      \
    struct Name {                                                                                  \
        static constexpr int DTYPE = dtype;                                                        \
        static constexpr int DIM = dim;                                                            \
        DEVICE static u64 row(const Arguments &args, const Span &span, int token) {                \
            return ROW_ADDRESS(args, name, span.sequence, span.head, span.first + token);          \
        }                                                                                          \
        DEVICE static u64 token_stride(const Arguments &args) { return args.name##_token_stride; } \
        DEVICE static u64 head_stride(const Arguments &args) { return args.name##_head_stride; }   \
        DEVICE static u64 batch_stride(const Arguments &args) { return args.name##_batch_stride; } \
    }

__host__ __device__ constexpr int gradient_dtype(int own) {
    return OA_GRAD_DTYPE != 0 ? OA_GRAD_DTYPE : own;
}

DEFINE_TENSOR(Queries, q, OA_Q_DTYPE, QK_DIM);
DEFINE_TENSOR(Keys, k, OA_K_DTYPE, QK_DIM);
DEFINE_TENSOR(Values, v, OA_V_DTYPE, V_DIM);
DEFINE_TENSOR(OutputGradients, dout, OA_OUT_DTYPE, V_DIM);
DEFINE_TENSOR(QueryGradients, dq, gradient_dtype(OA_Q_DTYPE), QK_DIM);
DEFINE_TENSOR(KeyGradients, dk, gradient_dtype(OA_K_DTYPE), QK_DIM);
DEFINE_TENSOR(ValueGradients, dv, gradient_dtype(OA_V_DTYPE), V_DIM);

#if OWNS_KEYS
using ResidentScored = Keys;
using ResidentWeighed = Values;
using StreamedScored = Queries;
using StreamedWeighed = OutputGradients;
using ScoredGradients = KeyGradients;
#else
using ResidentScored = Queries;
using ResidentWeighed = OutputGradients;
using StreamedScored = Keys;
using StreamedWeighed = Values;
using ScoredGradients = QueryGradients;
#endif
