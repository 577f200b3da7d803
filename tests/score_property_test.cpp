// The C, GLSL and CUDA evaluators agree with one that shares no code with them.
//
// Exact values would not survive a softmax, so each expression compares its own with a table of the
// right ones. It gives 0 where they agree, and the row maximum shows any that do not.
#include <cstdlib>

#include "expr_random.hpp"
#include "support/fixture.hpp"

namespace oa_test {
namespace {

using expr_test::Generator;
using expr_test::range_of;
using expr_test::Term;
using expr_test::vector_input;

class ScoreProperty : public KernelTest {
protected:
    // The largest result of each row.
    std::vector<float> row_maxima(const Problem &problem) {
        const Plan plan = plan_for(problem);
        std::vector<float> maxima;
        if (plan) {
            maxima = Call(device(), plan.get(), problem).run().row_max;
        }
        for (float &value : maxima) {
            value = static_cast<float>(value / log2_e);
        }
        return maxima;
    }

    [[nodiscard]] bool is_tuned() const {
        return std::string("hopper mma matrix decode").find(kernel.name) != std::string::npos;
    }

    // Each costs a compile, which takes a software device longer than all else.
    [[nodiscard]] int seeds() const {
        if (const char *asked = std::getenv("OMNIATTN_SCORE_SEEDS")) {
            return static_cast<int>(std::strtol(asked, nullptr, 10));
        }
        return kernel.device.backend == OA_BACKEND_REFERENCE ? 20 : on_gpu() ? 2 : 1;
    }
};
OA_INSTANTIATE(ScoreProperty, all_kernels());

// The operations are the same in every kernel of a language.
class ScoreOperations : public ScoreProperty {};
OA_INSTANTIATE(ScoreOperations, one_per_device());

// ---- Random expressions of exact operations ----

bool is_within_limits(const Problem &problem) {
    const oa_plan_desc desc = plan_desc_of(problem, nullptr);
    oa_plan *plan = nullptr;
    oa_error error{};
    const oa_status status = oa_plan_create(reference_device(), &desc, &plan, &error);
    oa_plan_destroy(plan);
    EXPECT_TRUE(status == OA_OK || expr_test::has(error.message, "the limit")) << error.message;
    return status == OA_OK;
}

// Up to `terms` terms, as far as one expression holds them. Term i adds 2^i where it is wrong.
class Checklist {
public:
    Checklist(uint64_t seed, int64_t terms) : generator_(seed, true) {
        const oa_mask_desc &desc = generator_.desc();
        problem.shape = {desc.batch, static_cast<int32_t>(desc.heads), 1, desc.q_len, desc.kv_len,
                         8};
        problem.q_offset =
            desc.q_offset.given != 0 ? std::optional(desc.q_offset.value) : std::nullopt;
        problem.kv_offset = desc.kv_offset.value;
        Random random(seed);
        while (std::ssize(texts) < terms && add(random.one_in(2), random.between(1, 3))) {
        }
    }

    static constexpr int64_t most_terms = 16;

    Problem problem{};
    std::vector<std::string> texts;

private:
    template <typename T>
    [[nodiscard]] oa_expr_input table(const char *name, oa_dtype dtype,
                                      const std::vector<T> &values) const {
        const Shape &shape = problem.shape;
        return {.name = name,
                .tensor = oa_tensor_4d(range_of(values), dtype, most_terms,
                                       shape.batch * shape.q_heads, shape.q_len, shape.kv_len)};
    }

    void tabulate(const Term &term, bool is_real) {
        const int64_t keys = problem.shape.kv_len;
        const int64_t count = row_count(problem.shape) * keys;
        reals_.resize(most_terms * count);
        integers_.resize(most_terms * count);
        is_promised_.resize(most_terms * count);
        for (int64_t i = 0; i < count; i++) {
            const RowIndex row = row_index(problem.shape, i / keys);
            const size_t at = texts.size() * count + i;
            Generator::met_unpromised_case();
            const double value = term.at(generator_.point(row.batch, row.head, row.row, i % keys));
            is_promised_[at] = !Generator::met_unpromised_case();
            reals_[at] = static_cast<float>(value);
            integers_[at] = is_real ? 0 : static_cast<int32_t>(value);
        }
    }

    bool add(bool is_real, int depth) {
        const Term term = is_real ? generator_.real(depth) : generator_.integer(depth);
        tabulate(term, is_real);
        const std::string index = std::to_string(texts.size());
        const std::string at = "[" + index + ", lane, q, kv]";
        const std::string want = (is_real ? "reals" : "integers") + at;
        const std::string got = "got" + index;
        const std::string not_both_nan =
            " && (" + got + " == " + got + " || " + want + " == " + want + ")";
        const std::string values = values_ + got + " = " + term.text + ";\n";
        const std::string sum = sum_ + " + ((promised" + at + " && " + got + " != " + want +
                                (is_real ? not_both_nan : "") + ") << " + index + ")";
        Problem longer = problem;
        longer.score = {generator_.definitions() + "lane = b * " +
                            std::to_string(problem.shape.q_heads) + " + h;\n" + values + sum,
                        nullptr, generator_.inputs()};
        longer.score->inputs.insert(
            longer.score->inputs.end(),
            {table("reals", OA_F32, reals_), table("integers", OA_I32, integers_),
             table("promised", OA_BOOL, is_promised_)});
        if (!is_within_limits(longer)) {
            return false;
        }
        problem = longer;
        values_ = values;
        sum_ = sum;
        texts.push_back(term.text);
        return true;
    }

    Generator generator_;
    std::string values_;
    std::string sum_ = "0";
    std::vector<float> reals_;
    std::vector<int32_t> integers_;
    std::vector<uint8_t> is_promised_;
};

TEST_P(ScoreProperty, ExactOperationsAgreeInEveryBit) {
    for (int seed = 0; seed < seeds() && !HasFailure(); seed++) {
        const Checklist list(hash(seed, std::strlen(kernel.name)),
                             is_tuned() ? 3 : Checklist::most_terms);
        ASSERT_FALSE(list.texts.empty());
        const std::vector<float> maxima = row_maxima(list.problem);
        const auto wrong = std::ranges::find_if(maxima, [](float value) { return value != 0; });
        if (wrong != maxima.end()) {
            ADD_FAILURE() << "seed " << seed << ", row " << wrong - maxima.begin() << ": "
                          << list.texts.at(std::ilogb(*wrong + 0.5F)) << " is wrong\n"
                          << context(list.problem);
        }
    }
}

// ---- Random smooth functions of the score, which GPUs regroup, fuse and approximate ----

struct Smooth {
    std::string text;
    std::function<double(double, const Point &)> at;
};

constexpr double gain = 1.75;

// NOLINTNEXTLINE(misc-no-recursion): the depth falls with each call.
Smooth smooth(Random &random, int depth) {
    using Pair = std::pair<std::string, double (*)(double, double)>;
    if (depth == 0) {
        return random.pick<Smooth>({
            {"score", [](double s, const Point &) { return s; }},
            {"(score * gain)", [](double s, const Point &) { return s * gain; }},
            {"(score / (h + 2))",
             [](double s, const Point &p) { return s / static_cast<double>(p.h + 2); }},
            {"(-abs(kv_pos - q_pos + 3) / 70)",
             [](double, const Point &p) {
                 return static_cast<double>(-std::abs(p.kv_pos - p.q_pos + 3)) / 70;
             }},
            {"((5 - -(q - kv)) * 0.01)",
             [](double, const Point &p) { return static_cast<double>(5 + p.q - p.kv) / 100; }},
            {"gain", [](double, const Point &) { return gain; }},
        });
    }
    const auto [form, apply] = random.pick<Pair>({
        {"(X + Y)", [](double x, double y) { return x + y; }},
        {"(X - Y)", [](double x, double y) { return x - y; }},
        {"(X * tanh(Y))", [](double x, double y) { return x * std::tanh(y); }},
        {"(tanh(X / 9) * 9 - Y)", [](double x, double y) { return std::tanh(x / 9) * 9 - y; }},
        {"(X / gain - Y * 0.5)", [](double x, double y) { return x / gain - y / 2; }},
        {"(X / sqrt(1 + pow(Y, 2)))", [](double x, double y) { return x / std::hypot(1, y); }},
        {"max(X, sigmoid(Y))",
         [](double x, double y) { return std::max(x, 1 / (1 + std::exp(-y))); }},
        {"(erf(X) - sin(Y))", [](double x, double y) { return std::erf(x) - std::sin(y); }},
        {"log(exp(X) + exp2(Y))",
         [](double x, double y) { return std::log(std::exp(x) + std::exp2(y)); }},
    });
    const Smooth x = smooth(random, depth - 1);
    const Smooth y = smooth(random, random.between(0, depth - 1));
    std::string text = form;
    text.replace(text.find('X'), 1, x.text);
    text.replace(text.find('Y'), 1, y.text);
    return {text, [x, y, apply = apply](double s, const Point &p) {
                return apply(x.at(s, p), y.at(s, p));
            }};
}

TEST_P(ScoreProperty, SmoothFunctionsKeepTheBounds) {
    for (int seed = 0; seed < seeds() && !HasFailure(); seed++) {
        Random random(hash(seed, std::strlen(kernel.name)));
        const Smooth function = smooth(random, is_tuned() ? 3 : 4);
        check({.shape = {1, 2, 1, 70, 150, 16},
               .types = {is_tuned() ? OA_F16 : OA_F32},
               .score = Score{function.text,
                              function.at,
                              {{.name = "gain", .scalar_dtype = OA_F32, .scalar = gain}}}});
    }
}

// ---- Each operation, on many operands ----

struct RealCase {
    const char *text;
    double (*exact)(double x, double y);
    double relative;  // error allowed, in units of 2^-23
    double absolute = 0;
};

double floored_remainder(double x, double y) {
    const double rest = std::fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

// The bounds are those of docs/expressions.md.
const RealCase real_cases[] = {
    {"x / y", [](double x, double y) { return x / y; }, 0},
    {"x // y", [](double x, double y) { return std::floor(x / y); }, 0},
    {"x % y", floored_remainder, 0},
    {"sqrt(x)", [](double x, double) { return std::sqrt(x); }, 0},
    {"min(x, y)", [](double x, double y) { return std::fmin(x, y); }, 0},
    {"max(x, y)", [](double x, double y) { return std::fmax(x, y); }, 0},
    {"int(x)",
     [](double x, double) {
         return std::isnan(x) ? 0 : std::trunc(std::clamp(x, -0x1p31, 0x1p31));
     },
     0},
    {"exp(x)", [](double x, double) { return std::exp(x); }, 4},
    {"exp2(x)", [](double x, double) { return std::exp2(x); }, 4},
    {"log(x)", [](double x, double) { return std::log(x); }, 4},
    {"log2(x)", [](double x, double) { return std::log2(x); }, 4},
    {"tanh(x)", [](double x, double) { return std::tanh(x); }, 4},
    {"sigmoid(x)", [](double x, double) { return 1 / (1 + std::exp(-x)); }, 4},
    {"erf(x)", [](double x, double) { return std::erf(x); }, 4},
    {"sin(x)", [](double x, double) { return std::sin(x); }, 0, 2},
    {"cos(x)", [](double x, double) { return std::cos(x); }, 0, 2},
    {"pow(x, y)", [](double x, double y) { return std::pow(x, y); }, 4},
};

double allowed_units(const RealCase &one, float y, float want) {
    const std::string text = one.text;
    const bool is_large_floor = text == "x // y" && std::abs(want) >= 0x1p24F;
    return one.relative + (text == "pow(x, y)" ? std::abs(y) : 0.0) + (is_large_floor ? 1 : 0);
}

// Every pair of landmarks, and then random pairs.
template <typename T>
std::array<std::vector<T>, 2> pairs(const std::vector<T> &landmarks,
                                    const std::function<T()> &any) {
    std::array<std::vector<T>, 2> operands;
    for (size_t i = 0; i < landmarks.size() * landmarks.size(); i++) {
        operands[0].push_back(landmarks[i / landmarks.size()]);
        operands[1].push_back(landmarks[i % landmarks.size()]);
    }
    for (int i = 0; i < 4000; i++) {
        operands[i % 2].push_back(any());
    }
    return operands;
}

// Head i computes case i.
std::string choice_of(const auto &cases) {
    std::string text;
    for (size_t i = 0; i < std::size(cases); i++) {
        text += "h == " + std::to_string(i) + " ? " + cases[i].text + " : ";
    }
    return text + "0";
}

Problem one_key_for_each(size_t cases, size_t rows, Score score) {
    return {.shape = {1, static_cast<int32_t>(cases), 1, static_cast<int64_t>(rows), 1, 8},
            .types = {OA_F32},
            .score = std::move(score),
            .passes = OA_PASS_PREFILL};
}

template <typename T>
oa_expr_input by_case(const char *name, oa_dtype dtype, const std::vector<T> &values,
                      size_t cases) {
    const auto count = static_cast<int64_t>(cases);
    return {.name = name,
            .tensor = oa_tensor_2d(range_of(values), dtype, count, std::ssize(values) / count)};
}

TEST_P(ScoreOperations, OnReals) {
    std::vector<float> landmarks = {NAN};
    for (const float size : {0.0F, 1e-30F, 0.1F, 0.5F, 0.625F, 1.0F, 2.0F, 3.0F, 7.0F, 49.0F, 88.5F,
                             0x1p24F, 0x1p31F, 1e20F, 3e38F, INFINITY}) {
        landmarks.insert(landmarks.end(), {size, -size});
    }
    Random random(1);
    const auto [xs, ys] = pairs<float>(landmarks, [&] {
        const int widest = random.pick({1, 3, 6, 60});
        return static_cast<float>(
            std::ldexp(normal(random.bits()), random.between(-widest, widest)));
    });
    std::vector<float> wants;
    std::vector<float> allowed;
    for (const RealCase &one : real_cases) {
        for (size_t i = 0; i < xs.size(); i++) {
            const auto want = static_cast<float>(one.exact(xs[i], ys[i]));
            const double units = allowed_units(one, ys[i], want);
            const double error = std::isfinite(want) && want != 0 ? units * std::abs(want) : 0;
            wants.push_back(want);
            allowed.push_back(static_cast<float>(0x1p-23 * (error + one.absolute) + 0x1p-125));
        }
    }
    const size_t cases = std::size(real_cases);
    const std::vector<float> maxima = row_maxima(one_key_for_each(
        cases, xs.size(),
        {"x = xs[q]; y = ys[q]; got = " + choice_of(real_cases) +
             "; want = wants[h, q]; error = abs(got - want) / allowed[h, q];"
             "got == want || got != got && want != want ? 0 : min(floor(error * 100), 1e6)",
         nullptr,
         {vector_input("xs", OA_F32, xs), vector_input("ys", OA_F32, ys),
          by_case("wants", OA_F32, wants, cases), by_case("allowed", OA_F32, allowed, cases)}}));
    int failures = 0;
    for (size_t i = 0; i < maxima.size() && failures < 40; i++) {
        if (!(maxima[i] <= 100.5F)) {
            failures++;
            ADD_FAILURE() << real_cases[i / xs.size()].text << " of " << xs[i % xs.size()]
                          << " and " << ys[i % xs.size()] << " has " << maxima[i]
                          << "% of the allowed error";
        }
    }
}

struct IntegerCase {
    const char *text;
    int64_t (*exact)(int64_t x, int64_t y);
};

int64_t floored(int64_t x, int64_t y) {
    return y == 0
               ? 0
               : static_cast<int64_t>(std::floor(static_cast<double>(x) / static_cast<double>(y)));
}

using I = int64_t;
const IntegerCase integer_cases[] = {
    {"x + y", [](I x, I y) { return x + y; }},
    {"x - y", [](I x, I y) { return x - y; }},
    {"x * y", [](I x, I y) { return x * y; }},
    {"x // y", floored},
    {"x % y", [](I x, I y) { return y == 0 ? 0 : x - y * floored(x, y); }},
    {"x // 8 + x % 64", [](I x, I) { return floored(x, 8) + x - 64 * floored(x, 64); }},
    {"x // 7 + x // -1", [](I x, I) { return floored(x, 7) - x; }},
    {"x << y", [](I x, I y) { return y < 0 || y > 31 ? 0 : x * (I{1} << y); }},
    {"x >> y", [](I x, I y) { return floored(x, I{1} << (y < 0 || y > 31 ? 32 : y)); }},
    {"abs(x) < 0", [](I x, I) -> I { return x == INT32_MIN; }},
    {"-x < 0", [](I x, I) -> I { return x > 0 || x == INT32_MIN; }},
    {"x + 1 > x", [](I x, I) -> I { return x != INT32_MAX; }},
    {"(x & ~y) ^ (x | 5)", [](I x, I y) { return (x & ~y) ^ (x | 5); }},
    {"min(x, y) - max(x, y)", [](I x, I y) { return -std::abs(x - y); }},
    {"(x <= y) ^ !(y < 0)", [](I x, I y) -> I { return (x <= y) != (y >= 0); }},
    {"int(float(x))",
     [](I x, I) { return std::min<I>(static_cast<I>(static_cast<float>(x)), INT32_MAX); }},
};

TEST_P(ScoreOperations, OnIntegers) {
    Random random(2);
    const auto [xs, ys] = pairs<int32_t>(
        {0, 1, -1, 2, -2, 7, -7, 31, 32, 33, -32, 1 << 24, (1 << 24) + 1, INT32_MAX, INT32_MIN,
         INT32_MIN + 1},
        [&] { return static_cast<int32_t>(random.bits()) >> random.between(0, 31); });
    std::vector<int32_t> wants;
    for (const IntegerCase &one : integer_cases) {
        for (size_t i = 0; i < xs.size(); i++) {
            wants.push_back(static_cast<int32_t>(one.exact(xs[i], ys[i])));
        }
    }
    const size_t cases = std::size(integer_cases);
    const std::vector<float> maxima = row_maxima(one_key_for_each(
        cases, xs.size(),
        {"x = xs[q]; y = ys[q]; got = " + choice_of(integer_cases) + "; got != wants[h, q]",
         nullptr,
         {vector_input("xs", OA_I32, xs), vector_input("ys", OA_I32, ys),
          by_case("wants", OA_I32, wants, cases)}}));
    for (size_t i = 0; i < maxima.size(); i++) {
        ASSERT_EQ(maxima[i], 0) << integer_cases[i / xs.size()].text << " of " << xs[i % xs.size()]
                                << " and " << ys[i % xs.size()];
    }
}

template <typename T>
T element(const std::vector<uint8_t> &bytes, size_t index) {
    T value;
    std::memcpy(&value, &bytes[index * sizeof value], sizeof value);
    return value;
}

double real_element(const std::vector<uint8_t> &bytes, oa_dtype dtype, size_t index) {
    if (dtype == OA_F8_E4M3) {
        const int size = bytes[index] & 0x7f;
        const double value = size < 8 ? size / 512.0 : std::ldexp(8 + size % 8, size / 8 - 10);
        return size == 0x7f ? NAN : bytes[index] < 0x80 ? value : -value;
    }
    double value = 0;
    MUST(oa_convert(&value, OA_F64, &bytes[index * size_of(dtype)], dtype, 1, &error));
    return value;
}

// Every dtype reads the same random bytes.
TEST_P(ScoreOperations, ReadEveryDtype) {
    constexpr size_t count = 4096;
    Random random(3);
    std::vector<uint8_t> bytes(8 * count);
    std::ranges::generate(bytes, [&] { return random.one_in(8) ? 0 : random.bits(); });
    for (size_t i = 0; i < count; i += 2) {  // f64 within and just beyond f32's range, with ties
        const double value =
            std::ldexp(random.between(-(1 << 25), 1 << 25), random.between(-130, 110));
        std::memcpy(&bytes[8 * i], &value, sizeof value);
    }
    const oa_dtype integer_types[] = {OA_BOOL, OA_I8,  OA_U8,  OA_I16, OA_U16,
                                      OA_I32,  OA_U32, OA_I64, OA_U64};
    const oa_dtype real_types[] = {OA_F8_E4M3, OA_F16, OA_BF16, OA_F32, OA_F64};
    std::vector<int32_t> integers;
    std::vector<float> reals;
    for (size_t i = 0; i < count; i++) {
        const auto low_half = static_cast<int32_t>(element<int64_t>(bytes, i));
        integers.insert(integers.end(), {bytes[i] != 0, element<int8_t>(bytes, i), bytes[i],
                                         element<int16_t>(bytes, i), element<uint16_t>(bytes, i),
                                         element<int32_t>(bytes, i), element<int32_t>(bytes, i),
                                         low_half, low_half});
        for (const oa_dtype dtype : real_types) {
            reals.push_back(static_cast<float>(real_element(bytes, dtype, i)));
        }
    }
    Score score{
        "0",
        nullptr,
        {by_case("integers", OA_I32, integers, count), by_case("reals", OA_F32, reals, count)}};
    const auto add = [&](oa_dtype dtype, const std::string &is_wrong) {
        score.inputs.push_back(
            {.name = oa_dtype_name(dtype), .tensor = oa_tensor_1d(range_of(bytes), dtype, count)});
        score.text += " + (" + is_wrong + " ? " + std::to_string(1 << dtype) + " : 0)";
    };
    for (size_t i = 0; i < std::size(integer_types); i++) {
        add(integer_types[i], (std::ostringstream() << oa_dtype_name(integer_types[i])
                                                    << "[q] != integers[q, " << i << "]")
                                  .str());
    }
    for (size_t i = 0; i < std::size(real_types); i++) {
        const std::string got = std::string(oa_dtype_name(real_types[i])) + "[q]";
        const std::string want = "reals[q, " + std::to_string(i) + "]";
        add(real_types[i],
            (std::ostringstream() << "abs(" << got << " - " << want << ") > 2e-38 || (" << got
                                  << " == " << got << ") != (" << want << " == " << want << ")")
                .str());
    }
    const std::vector<float> maxima = row_maxima(one_key_for_each(1, count, score));
    for (size_t i = 0; i < maxima.size(); i++) {
        ASSERT_EQ(maxima[i], 0) << "element " << i << " as "
                                << oa_dtype_name(
                                       static_cast<oa_dtype>(std::ilogb(maxima[i] + 0.5F)));
    }
}

}  // namespace
}  // namespace oa_test
