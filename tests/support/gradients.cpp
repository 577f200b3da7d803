#include "gradients.hpp"

#include <numeric>

#include "formula.hpp"

namespace oa_test {
namespace {

constexpr int64_t most_gradient_rows_shown = 6;

double norm_of(const float *values, int64_t count) {
    return std::sqrt(std::transform_reduce(values, values + count, 0.0, std::plus(),
                                           [](double value) { return value * value; }));
}

double norm_of(const std::vector<float> &values) {
    return norm_of(values.data(), std::ssize(values));
}

// The root mean square of the norms of the rows of Q, K or V.
double typical_norm(const Problem &problem, Role role) {
    const Values values = values_of(problem, role);
    const oa_tensor tensor = tensor_of(problem, role);
    double sum = 0;
    double rows = 0;
    for (int64_t batch = 0; batch < problem.shape.batch; batch++) {
        const Sequence sequence = sequence_of(problem, batch);
        const int64_t tokens = role == Role::q ? sequence.q_len : sequence.kv_len;
        for (int64_t row = 0; row < tensor.shape[1] * tokens; row++, rows++) {
            for (int64_t d = 0; d < tensor.shape[3]; d++) {
                sum += std::pow(values(batch, row / tokens, row % tokens, d), 2);
            }
        }
    }
    return rows == 0 ? 0 : std::sqrt(sum / rows);
}

// What the errors of a call's gradients are measured against.
class Yardsticks {
public:
    Yardsticks(const Problem &problem, const Results &forward, const Gradients &expected)
        : problem_(problem), forward_(forward), expected_(expected) {
        const Shape &shape = problem.shape;
        const double scale = std::abs(problem.scale.value_or(1 / std::sqrt(shape.dim)));
        for_dq_ = scale * typical_norm(problem, Role::k);
        for_dk_ = scale * typical_norm(problem, Role::q);
        typical_value_ = typical_norm(problem, Role::v) / std::sqrt(shape.v_dim);
        const Values dout = dout_of(problem);
        for (int64_t row = 0; row < row_count(shape); row++) {
            const RowIndex at = row_index(shape, row);
            double sum = 0;
            for (int32_t d = 0; forward.row_max[row] != -infinity && d < shape.v_dim; d++) {
                const double out = forward.out[row * shape.v_dim + d];
                sum += std::pow(dout(at.batch, at.head, at.row, d) * out, 2);
            }
            products_.push_back(static_cast<float>(std::sqrt(sum)));
            if (std::isfinite(forward.lse[row])) {
                lse_allowance = std::max(lse_allowance, 0x1p-23 * std::abs(forward.lse[row]));
            }
        }
    }

    // The contract's: dQ and dK cancel on peaked rows.
    [[nodiscard]] double of_whole(const std::string &name) const {
        const double factor = name == "q" ? for_dq_ : name == "k" ? for_dk_ : 0;
        return norm_of(expected_.at(name).values) + factor * norm_of(products_);
    }

    // The same for one row. A key's probabilities show in the size of its dV.
    [[nodiscard]] double of_row(const std::string &name, int64_t row) const {
        const auto norm = [&](const Gradient &gradient) {
            return norm_of(&gradient.values[row * gradient.shape[3]], gradient.shape[3]);
        };
        const double cancelled = name == "q"   ? for_dq_ * products_[row]
                                 : name == "k" ? for_dk_ * typical_value_ * norm(expected_.at("v"))
                                               : 0;
        return norm(expected_.at(name)) + cancelled;
    }

    [[nodiscard]] bool must_be_zero(const std::string &name, int64_t row) const {
        if (name == "k" || name == "v") {
            const auto &shape = expected_.at(name).shape;
            return row % shape[2] >= sequence_of(problem_, row / shape[2] / shape[1]).kv_len;
        }
        return name == "q" && forward_.row_max[row] == -infinity;
    }

    double lse_allowance = 0;

private:
    const Problem &problem_;
    const Results &forward_;
    const Gradients &expected_;
    double for_dq_ = 0;
    double for_dk_ = 0;
    double typical_value_ = 0;
    std::vector<float> products_;  // the norm of each row of dO * O
};

oa_dtype stored_type(const Problem &problem, const std::string &name) {
    if (name != "q" && name != "k" && name != "v") {
        return OA_F32;
    }
    return tensor_of(problem, name == "q" ? Role::dq : name == "k" ? Role::dk : Role::dv).dtype;
}

// Empty if it is right.
std::string faults_of(const Problem &problem, const Yardsticks &yardsticks, const std::string &name,
                      const Gradient &actual, const Gradient &expected) {
    double bound = 0;
    double tiny_error = 0;
    for (const oa_dtype dtype :
         {problem.types.compute, problem.types.out, stored_type(problem, name)}) {
        bound = std::max(bound, 2 * relative_bound(dtype) + yardsticks.lse_allowance);
        tiny_error = dtype == OA_F16 ? 0x1p-24 : tiny_error;
    }
    const auto &shape = expected.shape;
    const int64_t rows = shape[0] * shape[1] * shape[2];
    std::vector<float> errors(actual.values.size());
    int64_t used_rows = 1;
    for (size_t i = 0; i < errors.size(); i++) {
        const double error = std::abs(double{actual.values[i]} - expected.values[i]);
        errors[i] = error < tiny_error ? 0 : static_cast<float>(error);
        used_rows += i % shape[3] == 0 && expected.values[i] != 0 ? 1 : 0;
    }
    // The contract bounds the whole tensor, in which one wrong row could hide.
    const double whole = yardsticks.of_whole(name);
    const double typical_row = whole / std::sqrt(used_rows);
    std::ostringstream details;
    int64_t bad_rows = 0;
    int64_t last_bad = 0;
    for (int64_t row = 0; row < rows && shape[3] > 0; row++) {
        const float *own = &errors[row * shape[3]];
        const double limit = 4 * bound * (yardsticks.of_row(name, row) + typical_row);
        if (norm_of(own, shape[3]) <= (yardsticks.must_be_zero(name, row) ? 0 : limit)) {
            continue;
        }
        last_bad = row;
        if (bad_rows++ < most_gradient_rows_shown) {
            const int64_t worst = std::max_element(own, own + shape[3]) - errors.data();
            details << "\n    [" << row / shape[2] / shape[1] << ',' << row / shape[2] % shape[1]
                    << ',' << row % shape[2] << ',' << worst % shape[3] << "] is "
                    << actual.values[worst] << " (want " << expected.values[worst] << ')';
        }
    }
    if (bad_rows == 0 && norm_of(errors) <= bound * whole) {
        return "";
    }
    std::ostringstream text;
    text << "\n  d" << name << ": relative L2 error " << norm_of(errors) / whole << ", bound "
         << bound << "; " << bad_rows << " of " << rows << " rows are wrong, the last at token "
         << last_bad % shape[2] << details.str();
    return text.str();
}

}  // namespace

testing::AssertionResult within_bounds(const Problem &problem, const Results &forward,
                                       const Gradients &actual, const Gradients &expected) {
    const Yardsticks yardsticks(problem, forward, expected);
    std::string faults;
    for (const auto &[name, gradient] : expected) {
        faults += faults_of(problem, yardsticks, name, actual.at(name), gradient);
    }
    return faults.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << faults;
}

// An error's product with a standard normal direction is about as large as its norm.
testing::AssertionResult match_finite_differences(const Problem &problem, const Results &forward,
                                                  const Gradients &gradients) {
    constexpr double step = 1e-6;
    const Yardsticks yardsticks(problem, forward, gradients);
    const double bound = 2 * relative_bound(OA_F32) + yardsticks.lse_allowance;
    const double at_rest = loss(problem, {});
    for (const auto &[name, gradient] : gradients) {
        const auto &shape = gradient.shape;
        const Nudge direction{name, 1, problem.seed + gradient.values.size()};
        double slope = 0;
        for (int64_t i = 0; i < std::ssize(gradient.values); i++) {
            const int64_t row = i / shape[3];
            slope += gradient.values[i] * direction.of(name, row / shape[2] / shape[1],
                                                       row / shape[2] % shape[1], row % shape[2],
                                                       i % shape[3]);
        }
        const double measured = (loss(problem, {name, step, direction.seed}) -
                                 loss(problem, {name, -step, direction.seed})) /
                                (2 * step);
        const double rounding = 0x1p-46 * (1 + std::abs(at_rest)) / step;
        if (!(std::abs(slope - measured) <= bound * yardsticks.of_whole(name) + rounding)) {
            return testing::AssertionFailure()
                   << 'd' << name << ", of norm " << norm_of(gradient.values)
                   << ", gives a slope of " << slope << ", and finite differences give "
                   << measured;
        }
    }
    return testing::AssertionSuccess();
}

testing::AssertionResult same_bits(const Gradient &first, const Gradient &second) {
    return same_bits(Results{first.values}, Results{second.values});
}

}  // namespace oa_test
