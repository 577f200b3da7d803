// What a backward call computed, and the contract's bounds on it.
#ifndef OA_TESTS_GRADIENTS_HPP
#define OA_TESTS_GRADIENTS_HPP

#include <array>
#include <map>

#include "results.hpp"

namespace oa_test {

// Contiguous. Sequences of a packed batch are padded with zeros.
struct Gradient {
    std::array<int64_t, 4> shape;
    std::vector<float> values = std::vector<float>(shape[0] * shape[1] * shape[2] * shape[3]);
};

// Those that were asked for, by Nudge's names for their inputs.
using Gradients = std::map<std::string, Gradient>;

// `forward` holds the three results of the forward call.
testing::AssertionResult within_bounds(const Problem &problem, const Results &forward,
                                       const Gradients &actual, const Gradients &expected);

// Compares each with the formula's slope in random directions, at the bound for f32.
testing::AssertionResult match_finite_differences(const Problem &problem, const Results &forward,
                                                  const Gradients &gradients);

testing::AssertionResult same_bits(const Gradient &first, const Gradient &second);

}  // namespace oa_test

#endif
