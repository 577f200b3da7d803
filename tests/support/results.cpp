#include "results.hpp"

#include "formula.hpp"

namespace oa_test {
namespace {

constexpr int64_t most_rows_shown = 6;
constexpr size_t most_ranges_shown = 24;
constexpr double lse_bound = 1e-4;
constexpr double f16_smallest = 0x1p-24;

// Measures one set of results against the contract.
class Comparison {
public:
    // `excused` is empty, or holds for each element the error that f16 underflow may cause.
    Comparison(const Problem &problem, const Results &actual, const Results &expected,
               std::vector<float> excused)
        : problem_(problem), actual_(actual), expected_(expected), excused_(std::move(excused)) {
        for (const float lse : expected.lse) {
            if (std::isfinite(lse)) {
                lse_allowance_ = std::max(lse_allowance_, 0x1p-23 * std::abs(lse));
            }
        }
        const Types &types = problem.types;
        bound_ =
            std::max(relative_bound(types.compute), relative_bound(types.out)) + lse_allowance_;
        tiny_error_ = types.compute == OA_F16 || types.out == OA_F16 ? f16_smallest : 0;
        value_norm_ = typical_value_norm();
        for (int64_t row = 0; row < row_count(problem.shape); row++) {
            check_row(row);
        }
    }

    [[nodiscard]] bool passed() const {
        return bad_rows_ == 0 && std::sqrt(squared_error_) <= bound_ * std::sqrt(squared_norm_);
    }

    [[nodiscard]] std::string report() const {
        std::ostringstream text;
        text << "relative L2 error " << std::sqrt(squared_error_ / squared_norm_) << ", bound "
             << bound_ << "; " << bad_rows_ << " of " << row_count(problem_.shape)
             << " rows are wrong" << details_.str() << "\n  wrong rows (batch,head,rows):";
        for (const auto &[first, last] : bad_ranges_) {
            const RowIndex at = row_index(problem_.shape, first);
            text << ' ' << at.batch << ',' << at.head << ',' << at.row << '-'
                 << at.row + last - first;
        }
        return text.str();
    }

private:
    // The root mean square of a sample of V's row norms.
    [[nodiscard]] double typical_value_norm() const {
        constexpr int64_t samples = 64;
        const Values values = values_of(problem_, Role::v);
        const Shape &shape = problem_.shape;
        double sum = 0;
        for (int64_t sample = 0; sample < samples; sample++) {
            for (int64_t d = 0; d < shape.v_dim; d++) {
                sum += std::pow(values(0, 0, sample * shape.kv_len / samples, d), 2);
            }
        }
        return std::sqrt(sum / samples);
    }

    [[nodiscard]] double error_at(size_t element) const {
        const double error = std::abs(double{actual_.out[element]} - expected_.out[element]);
        const double rest = error - (excused_.empty() ? 0 : excused_[element]);
        return rest < tiny_error_ ? 0 : rest;
    }

    // The contract bounds the whole tensor, in which one wrong row could hide. A row's own norm may
    // cancel to nothing, but its rounding errors stay near sqrt(sum(p^2)) <= sqrt(max(p)) values.
    [[nodiscard]] double row_bound(int64_t row, double norm) const {
        const double largest_probability = std::exp2(expected_.row_max[row] - expected_.lse[row]);
        return 2 * bound_ * (norm + std::sqrt(largest_probability) * value_norm_);
    }

    bool output_is_right(int64_t row) {
        const int64_t dim = problem_.shape.v_dim;
        const float *out = actual_.out.data() + row * dim;
        if (expected_.row_max[row] == -infinity) {
            return std::count(out, out + dim, 0.0F) == dim;
        }
        double error = 0;
        double norm = 0;
        for (int64_t element = row * dim; element < (row + 1) * dim; element++) {
            const double difference = error_at(element);
            error += difference * difference;
            norm += double{expected_.out[element]} * expected_.out[element];
        }
        squared_error_ += error;
        squared_norm_ += norm;
        return std::sqrt(error) <= row_bound(row, std::sqrt(norm));
    }

    [[nodiscard]] bool summary_is_right(const std::vector<float> &actual, int64_t row,
                                        double expected) const {
        if (actual.empty() || actual[row] == expected) {
            return true;
        }
        const double bound = lse_bound * std::max(1.0, std::abs(expected)) + lse_allowance_;
        return std::isfinite(expected) && std::abs(actual[row] - expected) <= bound;
    }

    void check_row(int64_t row) {
        const bool out = output_is_right(row);
        const bool lse = summary_is_right(actual_.lse, row, expected_.lse[row]);
        const bool row_max = summary_is_right(actual_.row_max, row, expected_.row_max[row]);
        if (out && lse && row_max) {
            return;
        }
        if (bad_rows_++ < most_rows_shown) {
            const RowIndex at = row_index(problem_.shape, row);
            details_ << "\n  batch " << at.batch << " head " << at.head << " row " << at.row << ":";
            show_output(row, out);
            show_summary("lse", actual_.lse, expected_.lse, row, lse);
            show_summary("row_max", actual_.row_max, expected_.row_max, row, row_max);
        }
        const bool same_lane = row % problem_.shape.q_len != 0;
        if (!bad_ranges_.empty() && bad_ranges_.back().second == row - 1 && same_lane) {
            bad_ranges_.back().second = row;
        } else if (bad_ranges_.size() < most_ranges_shown) {
            bad_ranges_.emplace_back(row, row);
        }
    }

    void show_output(int64_t row, bool right) {
        if (right) {
            details_ << " out ok;";
            return;
        }
        const int64_t dim = problem_.shape.v_dim;
        std::vector<int64_t> wrong;
        for (int64_t d = 0; d < dim; d++) {
            const double limit = 4 * bound_ * (std::abs(expected_.out[row * dim + d]) + 0.1);
            if (!(error_at(row * dim + d) <= limit)) {
                wrong.push_back(d);
            }
        }
        const int64_t first = wrong.empty() ? 0 : wrong.front();
        details_ << " out WRONG in " << wrong.size() << " dims, " << first << " to "
                 << (wrong.empty() ? 0 : wrong.back()) << ":";
        for (int64_t d = first; d < std::min(first + 3, dim); d++) {
            details_ << ' ' << actual_.out[row * dim + d] << " (want "
                     << expected_.out[row * dim + d] << ')';
        }
        details_ << ';';
    }

    void show_summary(const char *name, const std::vector<float> &actual,
                      const std::vector<float> &expected, int64_t row, bool right) {
        if (!actual.empty()) {
            details_ << ' ' << name << (right ? " ok " : " WRONG ") << actual[row] << " (want "
                     << expected[row] << ");";
        }
    }

    const Problem &problem_;
    const Results &actual_;
    const Results &expected_;
    std::vector<float> excused_;
    double lse_allowance_ = 0;
    double bound_ = 0;
    double tiny_error_ = 0;
    double value_norm_ = 0;
    double squared_error_ = 0;
    double squared_norm_ = 0;
    int64_t bad_rows_ = 0;
    std::vector<std::pair<int64_t, int64_t>> bad_ranges_;
    std::ostringstream details_;
};

uint32_t bits_of(float value) {
    uint32_t bits = 0;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
}

}  // namespace

double relative_bound(oa_dtype dtype) {
    if (dtype == OA_F32) {
        return 1e-5;
    }
    return dtype == OA_F16 ? 1e-3 : 5e-3;
}

Results slice(const Results &results, const Shape &shape, int64_t first, int64_t count) {
    const auto rows = [&](const std::vector<float> &all, int64_t width) {
        return std::vector<float>(all.begin() + first * width,
                                  all.begin() + (first + count) * width);
    };
    return {rows(results.out, shape.v_dim), rows(results.lse, 1), rows(results.row_max, 1)};
}

testing::AssertionResult within_bounds(const Problem &problem, const Results &actual,
                                       const Results &expected) {
    const Comparison strict(problem, actual, expected, {});
    // The allowance for small probabilities costs a second evaluation, and is seldom needed.
    if (strict.passed() ||
        (problem.types.compute == OA_F16 &&
         Comparison(problem, actual, expected, f16_underflow_allowance(problem)).passed())) {
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << '\n' << strict.report();
}

testing::AssertionResult same_bits(const Results &first, const Results &second) {
    for (const auto &[name, member] : {std::pair{"out", &Results::out},
                                       {"lse", &Results::lse},
                                       {"row_max", &Results::row_max}}) {
        const std::vector<float> &a = first.*member;
        const std::vector<float> &b = second.*member;
        if (a.size() != b.size()) {
            return testing::AssertionFailure() << name << " differs in size";
        }
        for (size_t i = 0; i < a.size(); i++) {
            if (bits_of(a[i]) != bits_of(b[i])) {
                return testing::AssertionFailure() << name << " differs first at element " << i
                                                   << ": " << a[i] << " and " << b[i];
            }
        }
    }
    return testing::AssertionSuccess();
}

}  // namespace oa_test
