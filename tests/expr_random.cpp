#include "expr_random.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <utility>

namespace expr_test {
namespace {

// ---- The language's arithmetic ----

thread_local bool has_unpromised_case = false;

double wrap(int64_t value) { return static_cast<int32_t>(value); }

int64_t floored(int64_t x, int64_t y) {
    const double quotient = y == 0 ? 0 : static_cast<double>(x) / static_cast<double>(y);
    return static_cast<int64_t>(std::floor(quotient));
}

int64_t power_of_two(int64_t count) { return INT64_C(1) << (count < 0 || count > 31 ? 32 : count); }

float real_modulo(float x, float y) {
    const float rest = std::fmod(x, y);
    if (rest == 0) {
        return y < 0 ? -0.0F : 0.0F;
    }
    return std::signbit(rest) == std::signbit(y) ? rest : rest + y;
}

float real_floored(float x, float y) {
    has_unpromised_case |= std::isfinite(x / y) && std::abs(x / y) > 0x1p24F;
    return static_cast<float>(std::floor(static_cast<double>(x) / y));
}

// Of two zeros, std::fmin and std::fmax may give either; the language gives the second.
float tied(float x, float y) {
    has_unpromised_case |= std::signbit(x) != std::signbit(y);
    return y;
}

float real_min(float x, float y) { return x == y ? tied(x, y) : std::fmin(x, y); }
float real_max(float x, float y) { return x == y ? tied(x, y) : std::fmax(x, y); }

// In a form, X and Y stand for the operands.
template <typename T>
struct Operation {
    const char *form;
    T (*apply)(T x, T y);
};

using I = int64_t;
const std::vector<Operation<I>> on_integers = {
    {"(X + Y)", [](I x, I y) { return x + y; }},
    {"(X - Y)", [](I x, I y) { return x - y; }},
    {"(X * Y)", [](I x, I y) { return x * y; }},
    {"(X // Y)", floored},
    {"(X % Y)", [](I x, I y) { return y == 0 ? 0 : x - y * floored(x, y); }},
    {"(X & Y)", [](I x, I y) { return x & y; }},
    {"(X | Y)", [](I x, I y) { return x | y; }},
    {"(X ^ Y)", [](I x, I y) { return x ^ y; }},
    {"(X << Y)", [](I x, I y) { return x * power_of_two(y); }},
    {"(X >> Y)", [](I x, I y) { return floored(x, power_of_two(y)); }},
    {"min(X, Y)", [](I x, I y) { return std::min(x, y); }},
    {"max(X, Y)", [](I x, I y) { return std::max(x, y); }},
    {"clamp(X, -9, Y)", [](I x, I y) { return std::min(std::max<I>(x, -9), y); }},
    {"(-X)", [](I x, I) { return -x; }},
    {"(~X)", [](I x, I) { return -1 - x; }},
    {"abs(X)", [](I x, I) { return std::abs(x); }},
};

constexpr size_t exact_on_reals = 12;  // they come first
const std::vector<Operation<float>> on_reals = {
    {"(X + Y)", [](float x, float y) { return x + y; }},
    {"(X - Y)", [](float x, float y) { return x - y; }},
    {"(X * Y)", [](float x, float y) { return x * y; }},
    {"(X / Y)", [](float x, float y) { return x / y; }},
    {"(X // Y)", real_floored},
    {"(X % Y)", real_modulo},
    {"min(X, Y)", real_min},
    {"max(X, Y)", real_max},
    {"(-X)", [](float x, float) { return -x; }},
    {"abs(X)", [](float x, float) { return std::abs(x); }},
    {"floor(X)", [](float x, float) { return std::floor(x); }},
    {"sqrt(X)", [](float x, float) { return std::sqrt(x); }},
    {"pow(X, Y)", [](float x, float y) { return std::pow(x, y); }},
    {"exp(X)", [](float x, float) { return std::exp(x); }},
    {"exp2(X)", [](float x, float) { return std::exp2(x); }},
    {"log(X)", [](float x, float) { return std::log(x); }},
    {"log2(X)", [](float x, float) { return std::log2(x); }},
    {"tanh(X)", [](float x, float) { return std::tanh(x); }},
    {"sigmoid(X)", [](float x, float) { return 1 / (1 + std::exp(-x)); }},
    {"erf(X)", [](float x, float) { return std::erf(x); }},
    {"sin(X)", [](float x, float) { return std::sin(x); }},
    {"cos(X)", [](float x, float) { return std::cos(x); }},
};

const std::vector<Operation<double>> comparisons = {
    {"(X < Y)", [](double x, double y) -> double { return x < y; }},
    {"(X <= Y)", [](double x, double y) -> double { return x <= y; }},
    {"(X > Y)", [](double x, double y) -> double { return x > y; }},
    {"(X >= Y)", [](double x, double y) -> double { return x >= y; }},
    {"(X == Y)", [](double x, double y) -> double { return x == y; }},
    {"(X != Y)", [](double x, double y) -> double { return x != y; }},
};

const std::vector<Operation<bool>> on_bools = {
    {"(X && Y)", [](bool x, bool y) { return x && y; }},
    {"(X || Y)", [](bool x, bool y) { return x || y; }},
    {"(X ^ Y)", [](bool x, bool y) { return x != y; }},
    {"(X == Y)", [](bool x, bool y) { return x == y; }},
    {"(!X)", [](bool x, bool) { return !x; }},
};

// ---- Terms ----

template <typename T>
Term combine(const Operation<T> &operation, const Term &x, const Term &y) {
    std::string text;
    for (const char c : std::string(operation.form)) {
        text += c == 'X' ? x.text : c == 'Y' ? y.text : std::string(1, c);
    }
    return {text, [apply = operation.apply, left = x.at, right = y.at](const Point &p) -> double {
                const T result = apply(static_cast<T>(left(p)), static_cast<T>(right(p)));
                if constexpr (std::is_same_v<T, I>) {
                    return wrap(result);
                } else {
                    if constexpr (std::is_same_v<T, float>) {
                        has_unpromised_case |= std::fpclassify(result) == FP_SUBNORMAL;
                    }
                    return result;
                }
            }};
}

template <typename T>
Term combine_any(oa_test::Random &random, const std::vector<Operation<T>> &operations,
                 const Term &x, const Term &y) {
    return combine(operations[random.bits() % operations.size()], x, y);
}

Term choice(const Term &condition, const Term &x, const Term &y) {
    return {"(" + condition.text + " ? " + x.text + " : " + y.text + ")",
            [=](const Point &p) { return condition.at(p) != 0 ? x.at(p) : y.at(p); }};
}

Term constant(double value, bool is_real) {
    std::array<char, 32> digits{};
    std::snprintf(digits.data(), digits.size(), is_real ? "(%.9e)" : "(%.0f)", value);
    return {std::isnan(value) ? "(inf - inf)" : digits.data(),
            [=](const Point &) { return value; }};
}

Term variable(const char *name, int64_t Point::*member) {
    return {name, [=](const Point &p) { return wrap(p.*member); }};
}

template <typename T>
void store_as(unsigned char *to, double value) {
    const T element = static_cast<T>(value);
    std::memcpy(to, &element, sizeof element);
}

void store(unsigned char *to, oa_dtype dtype, double value) {
    switch (dtype) {
        case OA_BOOL:
            store_as<uint8_t>(to, value * 200);
            break;
        case OA_I32:
            store_as<int32_t>(to, value);
            break;
        case OA_I64:
            store_as<int64_t>(to, value);
            break;
        case OA_F32:
            store_as<float>(to, value);
            break;
        default:
            store_as<double>(to, value);
    }
}

}  // namespace

bool Generator::met_unpromised_case() { return std::exchange(has_unpromised_case, false); }

Generator::Generator(uint64_t seed, bool is_exact)
    : random_(seed), desc_(OA_MASK_DESC()), is_exact_(is_exact), is_diagonal_(random_.one_in(5)) {
    const bool has_lanes = random_.one_in(5);
    const int longest = has_lanes ? 40 : random_.one_in(10) ? 150 : 50;
    desc_.batch = has_lanes ? random_.between(1, 3) : 1;
    desc_.heads = has_lanes ? random_.between(1, 3) : 1;
    desc_.q_len = random_.between(1, longest);
    desc_.kv_len = random_.between(1, longest);
    desc_.block_q = random_.pick({1, 2, 3, 4, 8, 8, 16, 40, 128});
    desc_.block_kv = random_.pick({desc_.block_q, desc_.block_q, 2, 5, 32, 70});
    for (oa_optional_i32 *offset : {&desc_.q_offset, &desc_.kv_offset}) {
        if (random_.one_in(3)) {
            *offset = OA_GIVEN(static_cast<int32_t>(any_integer()));
        }
    }
}

Point Generator::point(int64_t b, int64_t h, int64_t q, int64_t kv) const {
    const int64_t kv_offset = desc_.kv_offset.value;
    const int64_t q_offset =
        desc_.q_offset.given != 0 ? desc_.q_offset.value : kv_offset + desc_.kv_len - desc_.q_len;
    return {b, h, q, kv, q + q_offset, kv + kv_offset};
}

double Generator::any_integer() {
    if (random_.one_in(4)) {
        const I landmark =
            random_.pick<I>({INT32_MIN, INT32_MIN, 1 << 30, 1 << 26, 1 << 24, 65536});
        return wrap(landmark + random_.between(-20, 20) * I{random_.between(0, 1)});
    }
    return random_.one_in(2) ? random_.between(-3, 4) : random_.between(-40, 40);
}

double Generator::any_real() {
    const float sign = random_.one_in(3) ? -1 : 1;
    if (random_.one_in(3)) {
        const float tiny = is_exact_ ? 1e-30F : 1e-42F;
        return sign * random_.pick({0.0F, 0.0F, INFINITY, INFINITY, NAN, tiny, 1e37F, 3e9F});
    }
    return sign * static_cast<float>(random_.between(1, 12)) /
           random_.pick({1.0F, 1.0F, 4.0F, 70.0F});
}

Term Generator::perhaps_defined(Term term) {
    if (random_.one_in(8)) {
        const std::string name = "d" + std::to_string(definitions_.size());
        definitions_ += name + " = " + term.text + "; ";
        term.text = name;
    }
    return term;
}

// Mostly in steps, so that the minima and maxima of parts of a tensor decide something.
double Generator::element(oa_dtype dtype, double before, int64_t changes_one_in) {
    if (!random_.one_in(static_cast<int>(changes_one_in))) {
        return before;
    }
    if (dtype == OA_BOOL) {
        return 1 - before;
    }
    if (dtype == OA_F32 || dtype == OA_F64) {
        return any_real();
    }
    return random_.one_in(4) ? any_integer() : wrap(static_cast<I>(before) + 1);
}

// NOLINTBEGIN(misc-no-recursion): the depth falls with each call.

Term Generator::load(oa_dtype dtype, int depth) {
    const int rank = random_.pick({0, 1, 1, 1, 2, 2, 3, 4});
    oa_tensor tensor = {.dtype = dtype, .rank = rank};
    const auto element_bytes = static_cast<I>(oa_dtype_bytes(dtype, 1));
    I count = 1;
    const int first_axis = random_.between(0, 3);
    for (int i = 0; i < rank; i++) {
        const int axis = (first_axis + i) % rank;
        tensor.shape[axis] = random_.between(1, rank == 1 ? 160 : rank == 2 ? 40 : 6);
        const I stride = count * random_.pick({1, 1, 1, 1, 2, 0});
        tensor.strides[axis] = stride * element_bytes;
        count = std::max(count, stride * tensor.shape[axis]);
    }
    std::vector<double> values(static_cast<size_t>(count));
    auto &bytes = memory_.emplace_back(count * element_bytes);
    const I changes_one_in = random_.pick({1, 5, 30, 100});
    for (size_t i = 0; i < values.size(); i++) {
        values[i] = element(dtype, i > 0 ? values[i - 1] : 0, changes_one_in);
        store(&bytes[i * static_cast<size_t>(element_bytes)], dtype, values[i]);
    }
    tensor.address = range_of(bytes).address;
    tensor.bytes = bytes.size();
    std::string text = names_.emplace_back("t" + std::to_string(names_.size()));
    inputs_.push_back({.name = names_.back().c_str(), .tensor = tensor});

    std::vector<Term> indices;
    for (int axis = 0; axis < rank; axis++) {
        indices.push_back(integer(random_.between(0, depth)));
        text += (axis == 0 ? "[" : ", ") + indices.back().text + (axis == rank - 1 ? "]" : "");
    }
    return {text, [=](const Point &p) {
                I offset = 0;
                for (size_t axis = 0; axis < indices.size(); axis++) {
                    const auto index = static_cast<I>(indices[axis].at(p));
                    offset +=
                        std::clamp<I>(index, 0, tensor.shape[axis] - 1) * tensor.strides[axis];
                }
                return values[static_cast<size_t>(offset / element_bytes)];
            }};
}

// The row or the key, stretched and moved so that it often wraps.
Term Generator::linear() {
    const Term term =
        random_.pick({variable("q", &Point::q), variable("kv", &Point::kv),
                      variable("q_pos", &Point::q_pos), variable("kv_pos", &Point::kv_pos)});
    return random_.one_in(2) ? term
                             : combine(on_integers[random_.pick({0U, 1U, 2U})], term,
                                       constant(any_integer(), false));
}

Term Generator::integer_leaf() {
    if (random_.one_in(8)) {
        return random_.pick({variable("b", &Point::b), variable("h", &Point::h)});
    }
    if (random_.one_in(10)) {
        const double value = any_integer();
        const std::string &name = names_.emplace_back("n" + std::to_string(names_.size()));
        inputs_.push_back({.name = name.c_str(), .scalar_dtype = OA_I32, .scalar = value});
        return {name, constant(value, false).at};
    }
    const Term first = linear();
    return is_diagonal_ || random_.one_in(4) ? combine(on_integers[1], first, linear()) : first;
}

Term Generator::integer(int depth) {
    if (depth == 0) {
        return integer_leaf();
    }
    const int kind = random_.between(0, 11);
    if (kind == 0) {
        return load(random_.pick({OA_I32, OA_I64}), depth - 1);
    }
    if (kind == 1) {
        const Term x = real(depth - 1);
        return {"int(" + x.text + ")", [=](const Point &p) {
                    const double value = std::clamp<double>(x.at(p), INT32_MIN, INT32_MAX);
                    return std::isnan(value) ? 0 : wrap(static_cast<I>(value));
                }};
    }
    if (kind == 2) {
        const Term x = boolean(depth - 1);
        return {"int(" + x.text + ")", x.at};
    }
    Term x = integer(depth - 1);
    Term y =
        random_.one_in(2) ? constant(any_integer(), false) : integer(random_.between(0, depth - 1));
    if (random_.one_in(4)) {
        std::swap(x, y);
    }
    return perhaps_defined(kind == 3 ? choice(boolean(depth - 1), x, y)
                                     : combine_any(random_, on_integers, x, y));
}

Term Generator::real(int depth) {
    const int kind = random_.between(0, 11);
    if (depth == 0 || kind == 0) {
        const Term x = integer(depth);
        const Term converted = {"float(" + x.text + ")",
                                [=](const Point &p) { return static_cast<float>(x.at(p)); }};
        return random_.one_in(2) ? converted
                                 : combine(on_reals[random_.pick({0U, 2U, 3U})], converted,
                                           constant(any_real(), true));
    }
    if (kind == 1) {
        return load(random_.pick({OA_F32, OA_F64}), depth - 1);
    }
    Term x = real(depth - 1);
    Term y = random_.one_in(2) ? constant(any_real(), true) : real(random_.between(0, depth - 1));
    if (random_.one_in(4)) {
        std::swap(x, y);
    }
    const size_t operation = random_.bits() % (is_exact_ ? exact_on_reals : on_reals.size());
    return perhaps_defined(kind == 2 ? choice(boolean(depth - 1), x, y)
                                     : combine(on_reals[operation], x, y));
}

// Mostly with a value that the term takes somewhere, so that the mask has an edge.
Term Generator::comparison(int depth) {
    if (is_diagonal_ && random_.one_in(2)) {
        const Term x = linear();
        return combine_any(random_, comparisons, x, linear());
    }
    const bool is_real = random_.one_in(2);
    const Term x = is_real ? real(depth) : integer(depth);
    if (random_.one_in(4)) {
        return combine_any(random_, comparisons, x, is_real ? real(0) : integer(0));
    }
    const I q = random_.between(0, desc_.q_len - 1);
    const I kv = random_.between(0, desc_.kv_len - 1);
    return combine_any(random_, comparisons, x, constant(x.at(point(0, 0, q, kv)), is_real));
}

Term Generator::boolean(int depth) {
    if (depth == 0 || !random_.one_in(3)) {
        return comparison(depth);
    }
    if (random_.one_in(5)) {
        return load(OA_BOOL, depth - 1);
    }
    const Term x = boolean(depth - 1);
    const Term y = boolean(depth - 1);
    return perhaps_defined(combine_any(random_, on_bools, x, y));
}

// NOLINTEND(misc-no-recursion)

Term Generator::mask() {
    const Term result = boolean(random_.between(1, 3));
    return {definitions_ + result.text, result.at};
}

}  // namespace expr_test
