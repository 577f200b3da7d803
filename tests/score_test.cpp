// Score expressions in attention, on every kernel. Each test compiles few kernels, since that is
// what takes a software device its time.
extern "C" {
#include "expr/emit.h"
}
#include "expr_support.hpp"
#include "support/fixture.hpp"
#include "support/masks.hpp"
#include "support/random.hpp"

namespace oa_test {
namespace {

using expr_test::range_of;
using expr_test::vector_input;

SUITE_ON_EVERY_KERNEL(Scores);
SUITE_ON_EVERY_DEVICE(ScoreReuse);

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

oa_expr_input scalar(const char *name, oa_dtype dtype, double value) {
    return {.name = name, .scalar_dtype = dtype, .scalar = value};
}

double wrapped(int64_t value) { return static_cast<int32_t>(value); }

Score alibi(const std::vector<float> &slopes) {
    return {"score - slopes[h] * abs(q_pos - kv_pos)",
            [slopes](double score, const Point &at) {
                return score -
                       slopes[at.h] *
                           wrapped(std::abs(int64_t{static_cast<int32_t>(at.q_pos - at.kv_pos)}));
            },
            {vector_input("slopes", OA_F32, slopes)}};
}

Score soft_cap(float cap) {
    return {"cap * tanh(score / cap)",
            [cap](double score, const Point &) { return cap * std::tanh(score / cap); },
            {scalar("cap", OA_F32, cap)}};
}

TEST_P(Scores, AlibiFollowsPositions) {
    const std::vector<float> slopes = {0.5F, 0.004F, 0, -0.02F};
    Problem problem{.shape = {2, 4, 2, 70, 300, 64}, .score = alibi(slopes)};
    check(problem);
    problem.causal = true;
    problem.kv_lens = {300, 41};
    check(problem);
    problem.causal = false;
    problem.q_offsets = {INT32_MAX - 30, -7};
    problem.kv_offsets = {INT32_MAX - 250, 90};
    for (const float scale : {-0.2F, 0.0F}) {
        problem.scale = scale;
        check(problem);
    }

    // Distances that f32 cannot count, on both sides of the limit of the quick form, and that wrap.
    const std::vector<float> gentle = {1e-9F, 0, -1e-9F, 1e-7F};
    problem = {.shape = problem.shape,
               .q_offsets = {(1 << 23) + 100, INT32_MAX - 20},
               .kv_offsets = {0, -150},
               .score = alibi(gentle)};
    check(problem);
}

TEST_P(Scores, SoftCapKeepsTheBoundsWithAnyCap) {
    for (const oa_dtype dtype : {OA_F16, OA_F32}) {
        for (const float cap : {0.5F, 30.0F, -30.0F, 50.0F, 1000.0F, 1e20F}) {
            // Scores well within the polynomial's range, across its end, and far beyond.
            for (const float spread : {0.05F, 0.25F, 3.0F}) {
                check({.shape = {1, 1, 1, 40, 150, 64},
                       .types = {dtype},
                       .scale = std::min(std::abs(cap), 50.0F) * spread / 8,
                       .score = soft_cap(cap)});
            }
        }
    }
}

// A tensor [1, heads, rows, keys] with its keys outermost, and an expression that reads it.
struct Table {
    int64_t heads, rows, keys;
    std::vector<float> values = std::vector<float>(heads * rows * keys);

    float &at(int64_t h, int64_t q, int64_t kv) {
        const int64_t row = std::min(q, rows - 1);
        return values[(std::min(kv, keys - 1) * rows + row) * heads + std::min(h, heads - 1)];
    }

    void fill(const Values &from) {
        for (int64_t i = 0; i < std::ssize(values); i++) {
            values[i] = static_cast<float>(from(0, i % heads, i / heads % rows, i / heads / rows));
        }
    }

    // Its tanh and its distance have quick forms, which hidden elements can turn off.
    Score score() {
        oa_tensor tensor = oa_tensor_4d(range_of(values), OA_F32, 1, heads, rows, keys);
        tensor.strides[1] = sizeof(float);
        tensor.strides[2] = tensor.strides[1] * heads;
        tensor.strides[3] = tensor.strides[2] * rows;
        return {"t = table[b, h, q, kv]; 40 * tanh((score + t) / 40) + t + (kv - q) / 256",
                [this](double score, const Point &p) {
                    const double t = at(p.h, p.q, p.kv);
                    return 40 * std::tanh((score + t) / 40) + t + wrapped(p.kv - p.q) / 256;
                },
                {{.name = "table", .tensor = tensor}}};
    }
};

std::string source_of(const Score &score) {
    oa_score *lowered = nullptr;
    int32_t slots[OA_MAX_SCORE_INPUTS];
    char *text = nullptr;
    MUST(oa_score_create(score.text.c_str(), score.inputs.data(), score.inputs.size(), true,
                         nullptr, &lowered, slots, &error));
    const std::unique_ptr<oa_score, Destroy<oa_score_destroy>> owner(lowered);
    MUST(oa_score_emit("", lowered, nullptr, &text, &error));
    std::string source = text;
    oa_release(text);
    return source;
}

// Results cannot show these, though speed depends on them, and so does what the tests below cover.
TEST(ScoreSource, CommonExpressionsTakeTheQuickForms) {
    using expr_test::has;
    const std::vector<float> slopes = {1};
    const std::string distance = source_of(alibi(slopes));
    const std::string cap = source_of(soft_cap(1));
    const std::string both = source_of(Table{1, 1, 1}.score());
    for (const std::string &source : {distance, cap, both}) {
        EXPECT_TRUE(has(source, "SCORE_IS_LONG false"));
        EXPECT_FALSE(has(source, "divide"));
        EXPECT_EQ(has(source, "SCORE_HAS_NEAR_FORM true"), source != cap);
        EXPECT_EQ(has(source, "SCORE_HAS_SMALL_FORM true"), source != distance);
    }
    EXPECT_FALSE(has(distance.substr(distance.find("score_element")), "read_"));
}

TEST_P(Scores, IndicesAreClampedToAnyShape) {
    const int compiles_before = open_device(kernel.device).compiles;
    for (Table table : {Table{2, 37, 150}, Table{1, 1, 1}, Table{3, 5, 200}, Table{1, 90, 7}}) {
        table.fill(standard_normal(3));
        check({.shape = {2, 2, 1, 37, 150, 64}, .score = table.score(), .separate_buffers = true});
    }
    if (kernel.device.backend != OA_BACKEND_REFERENCE) {
        EXPECT_LE(open_device(kernel.device).compiles, compiles_before + 1);
    }
}

TEST_P(Scores, MinusInfinityHidesKeys) {
    Table table{2, 70, 300};
    table.fill([](int64_t, int64_t h, int64_t q, int64_t kv) {
        return q % 5 == 0 || (q + kv) % 3 == 0 || (h == 1 && kv != 299) ? -infinity : 0.0;
    });
    check({.shape = {1, 2, 1, 70, 300, 64}, .score = table.score()});
}

TEST_P(Scores, HiddenKeysAndUnusedMemoryChangeNoBit) {
    Table table{1, 200, 300};
    const Values plain = standard_normal(4);
    table.fill(plain);
    Problem problem{.shape = {1, 1, 1, 141, 300, 64},
                    .causal = true,
                    .q_offset = 100,
                    .kv_lens = {220},
                    .score = table.score(),
                    .zero_unused_keys = true};
    const auto clean = check(problem);
    problem.zero_unused_keys = false;
    for (const double junk : {double{not_a_number}, infinity, -infinity, 300.0}) {
        table.fill([&](int64_t b, int64_t h, int64_t q, int64_t kv) {
            return q >= 141 || kv >= 220 || kv > q + 100 ? junk : plain(b, h, q, kv);
        });
        const auto results = check(problem);
        EXPECT_TRUE(!clean || same_bits(*clean, *results)) << junk;
    }
}

TEST_P(Scores, NanOrInfinitySpoilsOnlyItsRow) {
    Table table{1, 20, 300};
    const Problem problem{.shape = {1, 1, 1, 20, 300, 64}, .score = table.score()};
    const Plan plan = plan_for(problem);
    if (!plan) {
        return;
    }
    const Results clean = expected(problem);
    table.at(0, 2, 0) = table.at(0, 3, 299) = not_a_number;
    table.at(0, 4, 150) = -not_a_number;
    table.at(0, 5, 0) = table.at(0, 6, 299) = static_cast<float>(infinity);
    Results results = Call(device(), plan.get(), problem).run();
    for (int64_t row = 2; row <= 6; row++) {
        const auto out = results.out.begin() + row * 64;
        EXPECT_TRUE(std::all_of(out, out + 64, [](float x) { return std::isnan(x); })) << row;
        EXPECT_TRUE(std::isnan(results.lse[row])) << row;
        std::copy_n(clean.out.begin() + row * 64, 64, out);
        results.lse[row] = clean.lse[row];
        results.row_max[row] = clean.row_max[row];
    }
    EXPECT_TRUE(within_bounds(problem, results, clean));
}

TEST_P(Scores, TensorsMayBeEmptyWithoutKeys) {
    Table table{1, 5, 0};
    Problem problem{.shape = {1, 1, 1, 5, 0, 64}, .score = table.score()};
    check(problem);
}

TEST_P(Scores, FollowsTheBuiltInModifiers) {
    const Values bias = [](int64_t, int64_t, int64_t row, int64_t key) {
        return (row + key) % 4 == 0 ? -infinity : std::sin(static_cast<double>(row * key));
    };
    // It would show the keys that the bias hides, if it could. It is long, so kernels loop.
    const Score score{
        "b == 1 && kv_flat % 7 == 3 ? -inf : sigmoid(min(abs(score), 2)) * (1 + q_flat % 3)",
        [](double value, const Point &at) {
            const double factor = 1 + wrapped(at.q % 3);
            return at.b == 1 && at.kv % 7 == 3
                       ? -infinity
                       : factor / (1 + std::exp(-std::min(std::abs(value), 2.0)));
        }};
    check({.shape = {2, 2, 1, 150, 280, 64, 40},
           .causal = true,
           .softcap = 3,
           .kv_lens = {280, 111},
           .mask = patchwork(2, 64),
           .alibi_slopes = {0.003F, 0.02F},
           .bias = Bias{bias, OA_BF16, "h"},
           .score = score,
           .sinks = {1, -2},
           .dropout = Dropout{0.2F, 77}});
}

TEST_P(ScoreReuse, NewValuesAndNewNamesCompileNothing) {
    Problem problem{.shape = {1, 1, 1, 20, 50, 64}, .score = soft_cap(1)};
    Plan plan = plan_for(problem);
    if (!plan) {
        return;
    }
    const Device &opened = open_device(kernel.device);
    const int compiles = opened.compiles;
    for (int cap = 1; cap <= 20; cap++) {
        problem.score = soft_cap(static_cast<float>(cap));
        check_with(plan.get(), problem);
    }
    problem.score->inputs = {scalar("spare", OA_I32, 3), scalar("limit", OA_F32, 20)};
    problem.score->text = "limit*tanh( (score)\n/limit )";
    check(problem);
    EXPECT_EQ(opened.compiles, compiles);
}

TEST_P(ScoreReuse, RecordingsKeepScalarsAndOutliveThePlan) {
    const Problem first{.shape = {1, 1, 1, 20, 50, 64}, .score = soft_cap(1)};
    const Problem second{.shape = first.shape, .score = soft_cap(2)};
    Plan plan = plan_for(first);
    if (!plan) {
        return;
    }
    const Recording recording = make_recording(device());
    const oa_target target = oa_recording_target(recording.get());
    Call calls[] = {{device(), plan.get(), first}, {device(), plan.get(), second}};
    for (Call &call : calls) {
        call.send(&target);
        call.score_inputs[0].scalar = 1000;
    }
    plan.reset();
    MUST(oa_recording_run(recording.get(), nullptr, &error));
    EXPECT_TRUE(within_bounds(first, calls[0].collect(), expected(first)));
    EXPECT_TRUE(within_bounds(second, calls[1].collect(), expected(second)));
}

}  // namespace
}  // namespace oa_test
