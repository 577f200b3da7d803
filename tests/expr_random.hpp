// Random expressions, each as text and as a function that shares no code with the library.
#ifndef OA_TESTS_EXPR_RANDOM_HPP
#define OA_TESTS_EXPR_RANDOM_HPP

#include <array>
#include <functional>
#include <list>

#include "expr_support.hpp"
#include "support/problem.hpp"
#include "support/random.hpp"

namespace expr_test {

using oa_test::Point;

// A double holds every bool, int32 and f32 exactly.
struct Term {
    std::string text;
    std::function<double(const Point &)> at;
};

class Generator {
public:
    // `is_exact` leaves out the functions whose last bits differ between devices.
    explicit Generator(uint64_t seed, bool is_exact = false);

    [[nodiscard]] const oa_mask_desc &desc() const { return desc_; }
    [[nodiscard]] const Inputs &inputs() const { return inputs_; }
    [[nodiscard]] Point point(int64_t b, int64_t h, int64_t q, int64_t kv) const;

    Term mask();

    // Parts of an expression, which must start with the definitions.
    Term boolean(int depth);
    Term integer(int depth);
    Term real(int depth);
    [[nodiscard]] const std::string &definitions() const { return definitions_; }

    // Whether evaluations since the last call met what a GPU need not match: a subnormal number,
    // the min or max of two zeros, or a floored quotient beyond 2^24.
    static bool met_unpromised_case();

private:
    Term integer_leaf();
    Term linear();
    Term comparison(int depth);
    Term load(oa_dtype dtype, int depth);
    double element(oa_dtype dtype, double before, int64_t changes_one_in);
    Term perhaps_defined(Term term);
    double any_integer();
    double any_real();

    oa_test::Random random_;
    oa_mask_desc desc_;
    Inputs inputs_;
    std::string definitions_;
    bool is_exact_;
    bool is_diagonal_;  // q and kv appear only in differences, or nearly
    std::list<std::string> names_;
    std::list<std::vector<unsigned char>> memory_;
};

}  // namespace expr_test

#endif
