// Attention written straight from a Problem. It shares no code with the reference backend, the
// lowering of arguments or the mask builders, and so checks all three. It never sees where keys
// lie.
#ifndef OA_TESTS_FORMULA_HPP
#define OA_TESTS_FORMULA_HPP

#include "results.hpp"

namespace oa_test {

Results formula(const Problem &problem);

// What a backward call gives the gradients of: the sum of dout * out and dlse * lse, all in f64.
double loss(const Problem &problem, const Nudge &nudge);

// For each output element, the most that probabilities under 2^-14 of the row's largest contribute.
std::vector<float> f16_underflow_allowance(const Problem &problem);

}  // namespace oa_test

#endif
