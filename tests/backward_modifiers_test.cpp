// Backward through modifiers and score expressions, and the gradients of their own inputs.
#include "expr_support.hpp"
#include "support/backward.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

using expr_test::range_of;
using expr_test::vector_input;

SUITE_ON_BACKWARD(BackwardModifiers);

TEST_P(BackwardModifiers, SoftCapAndAlibi) {
    for (const float cap : {0.5F, 5.0F, 1e6F}) {
        check_backward({.shape = {2, 2, 1, 70, 150, 64},
                        .causal = true,
                        .scale = 0.3F,
                        .softcap = cap,
                        .kv_offsets = {0, INT32_MAX - 200},
                        .alibi_slopes = {0.2F, -0.004F}});
    }
}

TEST_P(BackwardModifiers, SinksAndTheirGradient) {
    Problem problem{.shape = {2, 6, 2, 90, 60, 64},
                    .causal = true,
                    .sinks = {0, 4.5F, -30, 2, -INFINITY, 1},
                    .backward = Backward{.dlse = standard_normal(7), .dsinks = true}};
    check_backward(problem);
    problem.backward->dsinks = false;
    check_backward(problem);
    problem.shape.kv_len = 0;
    problem.backward->dsinks = true;
    check_backward(problem);
}

TEST_P(BackwardModifiers, Dropout) {
    for (const float share : {0.0F, 0.3F}) {
        check_backward({.shape = {2, 4, 2, 70, 150, 64},
                        .q_offsets = {-10, 500},
                        .kv_offsets = {1000, 3},
                        .dropout = Dropout{share, 0xfedcba9876543210, share != 0, 3, 5}});
    }
}

double with_hidden_keys(int64_t batch, int64_t head, int64_t row, int64_t key) {
    return row % 11 == 5 || (row + key) % 7 == 3 ? -infinity
                                                 : normal(hash(5, batch, head, row, key));
}

TEST_P(BackwardModifiers, BiasAndItsGradient) {
    for (const char *single : {"", "b", "h", "t", "bht"}) {
        Problem problem{.shape = {2, 2, 1, 37, 43, 64},
                        .causal = true,
                        .kv_lens = {43, 20},
                        .bias = Bias{with_hidden_keys, OA_F32, single, single[0] == 'h'},
                        .separate_buffers = true,
                        .backward = Backward{.dbias = true}};
        check_backward(problem);
    }
    // Over the keys it cancels, but for what LSE adds.
    check_backward({.shape = {2, 2, 1, 37, 43, 64},
                    .bias = Bias{standard_normal(5), OA_F32, "k"},
                    .backward = Backward{.dlse = standard_normal(7), .dbias = true}});
}

TEST_P(BackwardModifiers, ABroadcastBiasLeavesTheOtherGradientsRepeatable) {
    for (const char *single : {"", "bt"}) {
        const Problem problem{.shape = {on_gpu() ? 8 : 2, 2, 1, 140, 150, 64},
                              .bias = Bias{standard_normal(5), OA_F32, single},
                              .backward = Backward{.dbias = true}};
        const auto first = check_backward(problem);
        for (const auto &[name, gradient] : check_backward(problem).value_or(Gradients{})) {
            if (name != "bias" || problem.bias->single.empty()) {
                EXPECT_TRUE(same_bits(gradient, first->at(name))) << name;
            }
        }
    }
}

// A table [heads, 41] of distances, a gain for each head, and a learned scalar.
struct Learned {
    explicit Learned(int32_t heads) : table(size_t{41} * heads), gains(heads) {
        for (size_t i = 0; i < table.size(); i++) {
            table[i] = static_cast<float>(normal(hash(1, static_cast<int64_t>(i))));
            gains[i % heads] = 1 + 0.25F * static_cast<float>(i % heads);
        }
    }

    [[nodiscard]] Score score() const {
        const auto formula = [this](double score, const Point &at) {
            const auto read = [&](const char *name, const std::vector<float> &from, int64_t i) {
                return from[i] + at.nudge->of(name, 0, 0, 0, i);
            };
            const int64_t distance = std::clamp<int64_t>(at.q_pos - at.kv_pos + 20, 0, 40);
            return at.kv_flat % 9 == 4 ? -infinity
                                       : read("gains", gains, at.h) * score +
                                             read("table", table, 41 * at.h + distance) +
                                             std::sin(read("pitch", pitch, 0) * score);
        };
        oa_tensor scalar = oa_tensor_1d(range_of(pitch), OA_F32, 1);
        scalar.rank = 0;
        return {
            "kv_flat % 9 == 4 ? -inf : "
            "gains[h] * score + table[h, q_pos - kv_pos + 20] + sin(pitch * score)",
            formula,
            {vector_input("gains", OA_F32, gains),
             {.name = "table",
              .tensor = oa_tensor_2d(range_of(table), OA_F32, std::ssize(gains), 41)},
             {.name = "pitch", .tensor = scalar}}};
    }

    std::vector<float> table;
    std::vector<float> gains;
    std::vector<float> pitch{0.7F};
};

TEST_P(BackwardModifiers, AnExpressionAndItsTensors) {
    const Learned learned(2);
    check_backward({.shape = {2, 2, 1, 70, 100, 64},
                    .kv_lens = {100, 41},
                    .score = learned.score(),
                    .separate_buffers = true,
                    .backward = Backward{.dlse = constant(1),
                                         .score_gradients = {"table", "pitch", "gains"}}});
}

TEST_P(BackwardModifiers, AllAtOnceInAPackedBatch) {
    const Learned learned(4);
    for (const bool accumulate : {false, true}) {
        check_backward({.shape = {3, 4, 2, 140, 150, 64, 40},
                        .causal = true,
                        .window_left = 120,
                        .softcap = 3,
                        .mask = with_axes(patchwork(2, 32), 3, 4),
                        .alibi_slopes = {0.03F, 0.1F, 0, 0.01F},
                        .bias = Bias{with_hidden_keys, OA_BF16, "h"},
                        .score = learned.score(),
                        .sinks = {1, -2, 3, 0},
                        .dropout = Dropout{0.2F, 77},
                        .q_packing = packed({140, 3, 50}, 1),
                        .kv_packing = packed({150, 77, 20}, 2),
                        .backward = Backward{.dlse = standard_normal(7),
                                             .grad_dtype = OA_F32,
                                             .dbias = true,
                                             .dsinks = true,
                                             .score_gradients = {"table"},
                                             .accumulate = accumulate}});
    }
}

// ---- The slope of each operation ----

struct Case {
    const char *text;
    double (*exact)(double s, double w);  // of the score and a learned weight, which is 0.75
};

using D = double;
const Case cases[] = {
    {"w - s * s / 4 + -s", [](D s, D w) { return w - s * s / 4 - s; }},
    {"s / (w + s * s)", [](D s, D w) { return s / (w + s * s); }},
    {"abs(s - w)", [](D s, D w) { return std::abs(s - w); }},
    {"min(s, w) + max(s * w, -1)", [](D s, D w) { return std::min(s, w) + std::max(s * w, -1.0); }},
    {"clamp(s, -w, w)", [](D s, D w) { return std::clamp(s, -w, w); }},
    {"exp(s * w / 4)", [](D s, D w) { return std::exp(s * w / 4); }},
    {"exp2(s * w / 4)", [](D s, D w) { return std::exp2(s * w / 4); }},
    {"log(w + s * s)", [](D s, D w) { return std::log(w + s * s); }},
    {"log2(w + s * s)", [](D s, D w) { return std::log2(w + s * s); }},
    {"sqrt(w + s * s)", [](D s, D w) { return std::sqrt(w + s * s); }},
    {"tanh(s * w)", [](D s, D w) { return std::tanh(s * w); }},
    {"sigmoid(s * w)", [](D s, D w) { return 1 / (1 + std::exp(-s * w)); }},
    {"erf(s * w)", [](D s, D w) { return std::erf(s * w); }},
    {"sin(s * w) + cos(s + w)", [](D s, D w) { return std::sin(s * w) + std::cos(s + w); }},
    {"pow(1 + s * s, w) / 4", [](D s, D w) { return std::pow(1 + s * s, w) / 4; }},
    {"pow(w, s) + pow(s, 3) / 16", [](D s, D w) { return std::pow(w, s) + s * s * s / 16; }},
    {"s % w", [](D s, D w) { return s - w * std::floor(s / w); }},
    {"s * w + floor(s) + s // w + int(s)",
     [](D s, D w) { return s * w + std::floor(s) + std::floor(s / w) + std::trunc(s); }},
    // The branch that is not taken has no finite slope.
    {"s > 0.5 ? sqrt(s * w) : s * w", [](D s, D w) { return s > 0.5 ? std::sqrt(s * w) : s * w; }},
};

// Head h has case h.
Score score_of(const std::vector<Case> &chosen, const std::vector<float> &weights) {
    std::string text = "s = score; w = weights[h]; ";
    for (size_t i = 0; i + 1 < chosen.size(); i++) {
        text += "h == " + std::to_string(i) + " ? (" + chosen[i].text + ") : ";
    }
    const auto formula = [chosen, weights](double score, const Point &at) {
        return chosen[at.h].exact(score, weights[at.h] + at.nudge->of("weights", 0, 0, 0, at.h));
    };
    return {
        text + "(" + chosen.back().text + ")", formula, {vector_input("weights", OA_F32, weights)}};
}

class BackwardExpressions : public BackwardTest {
protected:
    void check_cases(const std::vector<Case> &chosen) {
        const auto heads = static_cast<int32_t>(chosen.size());
        const std::vector<float> weights(heads, 0.75F);
        check_backward({.shape = {1, heads, heads, 9, 20, 8},
                        .types = {OA_F32},
                        .score = score_of(chosen, weights),
                        .backward = Backward{.dlse = constant(1), .score_gradients = {"weights"}}});
    }
};
// The derivative and the functions are the same in every kernel of a language.
OA_INSTANTIATE(BackwardExpressions, one_per_device());

TEST_P(BackwardExpressions, EveryOperationAtOnce) {
    check_cases({std::begin(cases), std::end(cases)});
}

TEST_P(BackwardExpressions, EachOperationAlone) {
    if (kernel.device.backend != OA_BACKEND_REFERENCE) {
        GTEST_SKIP() << "each would cost two compiles";
    }
    for (const Case &one : cases) {
        check_cases({one});
    }
}

}  // namespace
}  // namespace oa_test
