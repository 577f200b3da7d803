// Problems whose answers are known without computing attention. Most are faults that other
// libraries have shipped. They are also what the reference itself is held to.
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

SUITE_ON_EVERY_KERNEL(ClosedForm);

struct Answer {
    double out;  // in every dim
    double lse;
    double row_max = 0;
};

constexpr Answer empty_row{0, -infinity, -infinity};

// Row i of every head has answers[i], or the only one.
Results rows_of(const Shape &shape, const std::vector<Answer> &answers) {
    Results results;
    for (int64_t row = 0; row < row_count(shape); row++) {
        const Answer &answer = answers.at(answers.size() == 1 ? 0 : row % shape.q_len);
        results.out.insert(results.out.end(), shape.v_dim, static_cast<float>(answer.out));
        results.lse.push_back(static_cast<float>(answer.lse));
        results.row_max.push_back(static_cast<float>(answer.row_max));
    }
    return results;
}

Values token_plus(double start) {
    return [start](int64_t, int64_t, int64_t token, int64_t) {
        return start + static_cast<double>(token);
    };
}

Values one_token_apart(int64_t special, double its_value, double otherwise) {
    return [=](int64_t, int64_t, int64_t token, int64_t) {
        return token == special ? its_value : otherwise;
    };
}

TEST_P(ClosedForm, LseIsInBaseTwo) {
    // The scores are 0 and 1, so the weights are 1 and e.
    const Problem problem{.shape = {1, 1, 1, 1, 2, 64},
                          .scale = 1.0F / 64,
                          .q = constant(1),
                          .k = token_plus(0),
                          .v = token_plus(0)};
    const Results wanted = rows_of(problem.shape, {{0.7310585786, 1.8946361240, 1.4426950409}});
    check(problem, &wanted);
}

TEST_P(ClosedForm, SoftCapFollowsTheScale) {
    // 2 * tanh(8 / 2), with the default scale of 1 / 8.
    const Problem problem{.shape = {1, 1, 1, 1, 1, 64},
                          .softcap = 2,
                          .q = constant(1),
                          .k = constant(1),
                          .v = constant(3)};
    const Results wanted = rows_of(problem.shape, {{3, 2.8834548, 2.8834548}});
    check(problem, &wanted);
}

TEST_P(ClosedForm, EmptyRows) {
    const Problem problem{
        .shape = {1, 4, 1, 5, 2, 64}, .causal = true, .q = constant(0), .v = token_plus(1)};
    const Results wanted =
        rows_of(problem.shape, {empty_row, empty_row, empty_row, {1, 0}, {1.5, 1}});
    check(problem, &wanted);
}

TEST_P(ClosedForm, FirstTilesAllMasked) {
    const Problem problem{.shape = {1, 1, 1, 1, 512, 64},
                          .mask = keys_where("last", [](int64_t kv) { return kv == 511; }),
                          .q = constant(0.25),
                          .k = one_token_apart(511, -1, 1),
                          .v = token_plus(0)};
    const Results wanted = rows_of(problem.shape, {{511, -2 * log2_e, -2 * log2_e}});
    check_split(problem, {1, 4, 0}, &wanted);
}

TEST_P(ClosedForm, ThreeKeysFarApart) {
    const Problem problem{
        .shape = {1, 1, 1, 1, 4096, 64},
        .mask = keys_where("0, 1, 4095", [](int64_t kv) { return kv < 2 || kv == 4095; }),
        .q = constant(0),
        .v = one_token_apart(4095, 4, 1)};
    const Results wanted = rows_of(problem.shape, {{2, std::log2(3)}});
    check(problem, &wanted);
}

TEST_P(ClosedForm, ASinkCountsOnceInAnyNumberOfSplits) {
    const Problem problem{
        .shape = {1, 1, 1, 1, 4096, 64},
        .mask = keys_where("0, 1, 4095", [](int64_t kv) { return kv < 2 || kv == 4095; }),
        .sinks = {0},
        .q = constant(0),
        .v = constant(1)};
    const Results wanted = rows_of(problem.shape, {{0.75, 2}});
    check_split(problem, {1, 2, 8}, &wanted);

    // The first part has the sink and no key, and then no part has a key.
    Problem late = problem;
    late.mask = keys_where("the last three", [](int64_t kv) { return kv > 4092; });
    check_split(late, {1, 2, 8}, &wanted);
    late.kv_len = 100;
    const Results sink_alone = rows_of(problem.shape, {{0, 0, -infinity}});
    check_split(late, {1, 2, 8}, &sink_alone);
}

TEST_P(ClosedForm, ZeroLengths) {
    const Shape no_keys{2, 4, 4, 8, 0, 128};
    const Results wanted = rows_of(no_keys, {empty_row});
    check({.shape = no_keys}, &wanted);
    check({.shape = no_keys, .causal = true, .kv_lens = {0, 5}}, &wanted);
    check({.shape = no_keys, .mask = patchwork(1)}, &wanted);
    check({.shape = {2, 4, 4, 8, 9, 128}, .kv_len = 0}, &wanted);
    const Results nothing;
    check({.shape = {0, 4, 4, 8, 8, 128}}, &nothing);
    check({.shape = {2, 4, 4, 0, 8, 128}}, &nothing);
    check({.shape = {2, 4, 4, 0, 8, 128}, .mask = patchwork(1)}, &nothing);
}

TEST_P(ClosedForm, AccumulatorIsWiderThanF16) {
    const Problem problem{.shape = {1, 1, 1, 16, 4096, 128}, .q = constant(0), .v = constant(64)};
    const Results wanted = rows_of(problem.shape, {{64, 12}});
    check_split(problem, {1, 0}, &wanted);
}

TEST_P(ClosedForm, HugeScores) {
    const double value = 133120;
    const double lse = value * value * 8 * log2_e;
    const Problem problem{.shape = {1, 1, 1, 1, 1, 64},
                          .types = {OA_BF16},
                          .q = constant(value),
                          .k = constant(value),
                          .v = constant(value)};
    const Results wanted = rows_of(problem.shape, {{value, lse, lse}});
    if (const auto actual = check(problem, &wanted)) {
        EXPECT_EQ(actual->out, wanted.out);  // the allowance for this LSE would excuse anything
    }
}

TEST_P(ClosedForm, LargestF16Values) {
    const double value = 65504;
    const double peak = -value * value * 8 * log2_e;
    const Problem problem{.shape = {1, 1, 1, 3, 200, 64},
                          .q = constant(value),
                          .k = constant(-value),
                          .v = constant(value)};
    const Results wanted = rows_of(problem.shape, {{value, peak + std::log2(200), peak}});
    if (const auto actual = check(problem, &wanted)) {
        EXPECT_EQ(actual->out, wanted.out);
    }
}

TEST_P(ClosedForm, NoFiniteStandInForMinusInfinity) {
    const double lse = -480 * std::sqrt(128) * log2_e;
    const Problem problem{.shape = {1, 16, 1, 1, 64, 128},
                          .types = {OA_BF16},
                          .q = constant(1),
                          .k = one_token_apart(0, -480, -512),
                          .v = token_plus(3)};
    const Results wanted = rows_of(problem.shape, {{3, lse, lse}});
    check(problem, &wanted);
}

TEST_P(ClosedForm, PaddedKeysTakeNoWeight) {
    const Problem problem{.shape = {1, 1, 1, 64, 65, 128}, .q = constant(0), .v = constant(1)};
    const Results wanted = rows_of(problem.shape, {{1, std::log2(65)}});
    check(problem, &wanted);
}

TEST_P(ClosedForm, TanhDoesNotOverflow) {
    const Problem problem{.shape = {1, 1, 1, 1, 2, 64},
                          .softcap = 50,
                          .q = constant(32),
                          .k = one_token_apart(0, 32, -32),
                          .v = token_plus(3)};
    const Results wanted = rows_of(problem.shape, {{3, 72.134752, 72.134752}});
    check(problem, &wanted);
}

TEST_P(ClosedForm, MaskingComesAfterScaling) {
    Problem problem{
        .shape = {1, 1, 1, 8, 8, 64}, .causal = true, .q = constant(0), .v = token_plus(0)};
    std::vector<Answer> answers(8);
    for (int row = 0; row < 8; row++) {
        answers[row] = {row / 2.0, std::log2(row + 1)};
    }
    const Results wanted = rows_of(problem.shape, answers);
    const float largest = std::numeric_limits<float>::max();
    for (const float scale : {0.0F, -0.0F, -1.0F, largest, -largest}) {
        problem.scale = scale;
        check(problem, &wanted);
    }
}

TEST_P(ClosedForm, CausalAlignment) {
    for (const int64_t capacity : {5, 128}) {
        Problem problem{.shape = {1, 1, 1, 2, capacity, 64},
                        .causal = true,
                        .kv_len = 5,
                        .q = constant(0),
                        .v = token_plus(1)};
        const Results bottom_right = rows_of(problem.shape, {{2.5, 2}, {3, std::log2(5)}});
        check(problem, &bottom_right);
        problem.q_offset = 0;
        const Results top_left = rows_of(problem.shape, {{1, 0}, {1.5, 1}});
        check(problem, &top_left);
    }
}

TEST_P(ClosedForm, WindowIncludesBothEndsAndIsNotCausal) {
    // Rows have the positions 11 to 14 and keys 10 to 15.
    const Problem problem{.shape = {1, 1, 1, 4, 6, 64},
                          .window_left = 1,
                          .window_right = 2,
                          .q_offset = 11,
                          .kv_offset = 10,
                          .q = constant(0),
                          .v = token_plus(0)};
    const Results wanted =
        rows_of(problem.shape, {{1.5, 2}, {2.5, 2}, {3.5, 2}, {4, std::log2(3)}});
    check(problem, &wanted);
}

TEST_P(ClosedForm, AdjacentQueryHeadsShareAKvHead) {
    const Problem problem{.shape = {1, 6, 2, 1, 1, 64},
                          .q = constant(0),
                          .v = [](int64_t, int64_t head, int64_t, int64_t) { return 1 + head; }};
    const Results wanted =
        rows_of({1, 1, 1, 6, 1, 64}, {{1, 0}, {1, 0}, {1, 0}, {2, 0}, {2, 0}, {2, 0}});
    check(problem, &wanted);
}

TEST_P(ClosedForm, QueriesAreRoundedToTheComputeType) {
    // In f16, 1 + 3 * 2^-12 is 1 + 2^-10. Unrounded, the LSE would be off by twice its bound.
    const double lse = 8 * (1 + 0x1p-10) * log2_e;
    const Problem problem{.shape = {1, 1, 1, 1, 1, 64},
                          .types = {OA_F32, OA_F16, OA_F16, OA_F32, OA_F16},
                          .q = constant(1 + 3 * 0x1p-12),
                          .k = constant(1),
                          .v = constant(1)};
    const Results wanted = rows_of(problem.shape, {{1, lse, lse}});
    check(problem, &wanted);
}

}  // namespace
}  // namespace oa_test
