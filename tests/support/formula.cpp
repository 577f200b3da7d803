#include "formula.hpp"

#include <numeric>

#include "cache.hpp"

namespace oa_test {
namespace {

using Row = std::vector<double>;
using Matrix = std::vector<Row>;

void round_to(Row &row, oa_dtype dtype) {
    std::vector<uint8_t> stored(oa_dtype_bytes(dtype, row.size()));
    MUST(oa_convert(stored.data(), dtype, row.data(), OA_F64, row.size(), &error));
    MUST(oa_convert(row.data(), OA_F64, stored.data(), dtype, row.size(), &error));
}

// From the formats' definitions, and not by oa_convert.
Row dequantised(const std::vector<uint8_t> &bytes, oa_dtype dtype, int64_t dim, double row_scale) {
    Row row(dim);
    for (int64_t d = 0; d < dim; d++) {
        if (dtype == OA_F8_E4M3) {
            const int size = bytes[d] & 0x7f;
            const double value = size < 8 ? size / 512.0 : std::ldexp(8 + size % 8, size / 8 - 10);
            row[d] = (bytes[d] < 0x80 ? value : -value) * row_scale;
            continue;
        }
        const uint8_t *block = &bytes[d / 32 * size_of(dtype)];
        const int half = block[0] | (block[1] & 0x7f) << 8;
        const double size =
            half < 1024 ? half * 0x1p-24 : std::ldexp(1024 + half % 1024, half / 1024 - 25);
        const int level = dtype == OA_Q8_0 ? (block[2 + d % 32] ^ 0x80) - 0x80
                                           : (block[2 + d % 16] >> (d % 32 / 16 * 4) & 15) - 8;
        row[d] = (block[1] < 0x80 ? size : -size) * level;
    }
    return row;
}

// The tokens from `first` up to `end` of Q, K or V, as the compute type holds them.
Matrix rounded_head(const Problem &problem, Role role, int64_t batch, int64_t head, int64_t first,
                    int64_t end, const Nudge &nudge) {
    const std::string name(1, "qkv"[static_cast<int>(role)]);
    const oa_tensor tensor = tensor_of(problem, role);
    const int64_t dim = tensor.shape[3];
    const RowSource source(problem, role);
    std::vector<uint8_t> stored(oa_dtype_bytes(tensor.dtype, dim));
    Matrix matrix(end - first, Row(dim));
    for (int64_t token = first; token < end; token++) {
        if (role != Role::q && is_lost(problem, batch, token)) {
            continue;
        }
        Row &row = matrix[token - first];
        const RowIndex at{batch, head, token};
        source.store(at, stored.data());
        if (is_quantised(tensor.dtype)) {
            row = dequantised(stored, tensor.dtype, dim, source.scale(at));
        } else {
            MUST(oa_convert(row.data(), OA_F64, stored.data(), tensor.dtype, dim, &error));
        }
        if (problem.types.compute != tensor.dtype) {
            round_to(row, problem.types.compute);
        }
        for (int64_t d = 0; nudge.input == name && d < dim; d++) {
            row[d] += nudge.of(name, batch, head, token, d);
        }
    }
    return matrix;
}

bool is_visible(const Problem &problem, const Sequence &sequence, const RowIndex &at, int64_t key) {
    const int64_t ahead = (key + sequence.kv_offset) - (at.row + sequence.q_offset);
    if ((problem.causal && ahead > 0) || (problem.window_right && ahead > *problem.window_right) ||
        (problem.window_left && -ahead > *problem.window_left)) {
        return false;
    }
    if (!problem.mask) {
        return true;
    }
    const Mask &mask = *problem.mask;
    const MaskLengths lengths = lengths_of(largest_shape(problem), mask);
    const int64_t q = at.row + (mask.positions ? sequence.q_offset : 0);
    const int64_t kv = key + (mask.positions ? sequence.kv_offset : 0);
    return q >= 0 && q < lengths.q_len && kv >= 0 && kv < lengths.kv_len &&
           mask.visible(at.batch % mask.batch, at.head * mask.heads / problem.shape.q_heads, q, kv);
}

double modified(const Problem &problem, const Sequence &sequence, const RowIndex &at, int64_t key,
                double score, const Nudge &nudge) {
    if (!problem.alibi_slopes.empty()) {
        const int64_t distance = std::abs(at.row + sequence.q_offset - key - sequence.kv_offset);
        score -= problem.alibi_slopes[at.head] * static_cast<double>(distance);
    }
    if (!problem.bias) {
        return score;
    }
    const oa_tensor tensor = bias_tensor_of(problem);
    const int64_t *shape = tensor.shape;
    const RowIndex own{at.batch % shape[0], at.head % shape[1], at.row % shape[2]};
    Row bias = {problem.bias->values(own.batch, own.head, own.row, key % shape[3])};
    round_to(bias, tensor.dtype);
    bias[0] += nudge.of("bias", own.batch, own.head, own.row, key % shape[3]);
    return bias[0] > -1e9 ? score + bias[0] : -infinity;
}

// Written from docs/contract.md, so that a change to the library's generator fails.
void drop(Row &probabilities, const Problem &problem, const RowIndex &at) {
    const auto half_mix = [](uint32_t x) {
        x = (x ^ x >> 16) * 0x85EBCA6BU;
        return x ^ x >> 13;
    };
    const auto mix = [&](uint32_t x) {
        x = half_mix(x) * 0xC2B2AE35U;
        return x ^ x >> 16;
    };
    const Dropout &dropout = *problem.dropout;
    const Sequence sequence = sequence_of(problem, at.batch);
    auto low = static_cast<uint32_t>(dropout.seed);
    auto high = static_cast<uint32_t>(dropout.seed >> 32);
    for (const int64_t word :
         {at.batch + dropout.batch_base, at.head + dropout.head_base, at.row + sequence.q_offset}) {
        low = mix(low ^ mix(high + static_cast<uint32_t>(word) + 0x9E3779B9U));
        high = mix(high + low);
    }
    for (int64_t key = 0; key < std::ssize(probabilities); key++) {
        const auto position = static_cast<uint32_t>(sequence.oldest_key + key + sequence.kv_offset);
        const uint32_t draw = (half_mix(position * 0x9E3779B9U + low) ^ high) * 0xC2B2AE35U;
        probabilities[key] *=
            draw < std::floor(dropout.share * 0x1p32) ? 0 : 1 / (1.0 - dropout.share);
    }
}

// In base 2, and -inf where hidden.
Row logits_of(const Problem &problem, const RowIndex &at, const Row &query, const Matrix &keys,
              const Nudge &nudge) {
    const double scale = problem.scale ? *problem.scale : 1 / std::sqrt(problem.shape.dim);
    const Sequence sequence = sequence_of(problem, at.batch);
    Row logits(keys.size(), -infinity);
    for (int64_t i = 0; i < std::ssize(keys); i++) {
        const int64_t key = sequence.oldest_key + i;
        if (is_visible(problem, sequence, at, key)) {
            const double score =
                scale * std::transform_reduce(query.begin(), query.end(), keys[i].begin(), 0.0);
            const double cap = problem.softcap.value_or(0);
            const double capped = problem.softcap ? cap * std::tanh(score / cap) : score;
            double value = modified(problem, sequence, at, key, capped, nudge);
            if (problem.score && value != -infinity) {
                value = problem.score->formula(
                    value, {at.batch, at.head, at.row, key, at.row + sequence.q_offset,
                            key + sequence.kv_offset, at.row + sequence.q_first,
                            key + sequence.kv_first, &nudge});
            }
            logits[i] = log2_e * value;
        }
    }
    return logits;
}

// Of one row.
struct Softmax {
    Row probabilities;
    double lse = -infinity;
    double row_max = -infinity;
};

Softmax softmax(const Row &logits, double sink) {
    Softmax result{Row(logits.size())};
    for (const double logit : logits) {
        result.row_max = std::max(result.row_max, logit);
    }
    const double base = std::max(result.row_max, sink);
    if (base == -infinity) {
        return result;
    }
    double sum = std::exp2(sink - base);
    for (size_t key = 0; key < logits.size(); key++) {
        result.probabilities[key] = std::exp2(logits[key] - base);
        sum += result.probabilities[key];
    }
    for (double &probability : result.probabilities) {
        probability /= sum;
    }
    result.lse = base + std::log2(sum);
    return result;
}

Row weighted_sum(const Row &weights, const Matrix &values, int32_t dim) {
    Row sum(dim);
    for (size_t key = 0; key < weights.size(); key++) {
        const double weight = weights[key];
        const double *value = values[key].data();
        for (int32_t d = 0; weight != 0 && d < dim; d++) {
            sum[d] += weight * value[d];
        }
    }
    return sum;
}

Softmax row_of(const Problem &problem, const RowIndex &at, const Row &query, const Matrix &keys,
               const Nudge &nudge) {
    const double sink = problem.sinks.empty()
                            ? -infinity
                            : problem.sinks[at.head] + nudge.of("sinks", 0, 0, 0, at.head);
    Softmax result = softmax(logits_of(problem, at, query, keys, nudge), log2_e * sink);
    if (problem.dropout) {
        drop(result.probabilities, problem, at);
    }
    return result;
}

void for_each_row(const Problem &problem,
                  const std::function<void(const Softmax &, const Matrix &)> &use,
                  const Nudge &nudge = {}) {
    const Shape &shape = problem.shape;
    const int64_t group = shape.q_heads / shape.kv_heads;
    Matrix keys;
    Matrix values;
    for (int64_t batch = 0; batch < shape.batch; batch++) {
        const Sequence own = sequence_of(problem, batch);
        for (int64_t head = 0; head < shape.q_heads; head++) {
            if (head % group == 0) {
                const int64_t first = own.oldest_key;
                keys =
                    rounded_head(problem, Role::k, batch, head / group, first, own.kv_len, nudge);
                values =
                    rounded_head(problem, Role::v, batch, head / group, first, own.kv_len, nudge);
            }
            const Matrix queries = rounded_head(problem, Role::q, batch, head, 0, own.q_len, nudge);
            for (int64_t row = 0; row < shape.q_len; row++) {
                use(row < own.q_len ? row_of(problem, {batch, head, row}, queries[row], keys, nudge)
                                    : Softmax{},
                    values);
            }
        }
    }
}

}  // namespace

Results formula(const Problem &problem) {
    Results results;
    for_each_row(problem, [&](const Softmax &row, const Matrix &values) {
        const Row out = weighted_sum(row.probabilities, values, problem.shape.v_dim);
        results.out.insert(results.out.end(), out.begin(), out.end());
        results.lse.push_back(static_cast<float>(row.lse));
        results.row_max.push_back(static_cast<float>(row.row_max));
    });
    return results;
}

double loss(const Problem &problem, const Nudge &nudge) {
    const Shape &shape = problem.shape;
    const Values dout = dout_of(problem);
    const Values &dlse = problem.backward->dlse;
    int64_t index = 0;
    double sum = 0;
    const auto add = [&](const Softmax &row, const Matrix &values) {
        const RowIndex at = row_index(shape, index++);
        const Row out = weighted_sum(row.probabilities, values, shape.v_dim);
        for (int32_t d = 0; d < shape.v_dim; d++) {
            sum += dout(at.batch, at.head, at.row, d) * out[d];
        }
        if (dlse && row.lse != -infinity) {
            sum += static_cast<float>(dlse(at.batch, at.head, at.row, 0)) * row.lse;
        }
    };
    for_each_row(problem, add, nudge);
    return sum;
}

std::vector<float> f16_underflow_allowance(const Problem &problem) {
    std::vector<float> allowance;
    for_each_row(problem, [&](const Softmax &row, const Matrix &values) {
        const double threshold = 0x1p-14 * std::exp2(row.row_max - row.lse);
        Row sum(problem.shape.v_dim);
        for (size_t key = 0; key < row.probabilities.size(); key++) {
            const double probability = row.probabilities[key];
            for (size_t d = 0; probability < threshold && d < sum.size(); d++) {
                sum[d] += probability * std::abs(values[key][d]);
            }
        }
        allowance.insert(allowance.end(), sum.begin(), sum.end());
    });
    return allowance;
}

}  // namespace oa_test
