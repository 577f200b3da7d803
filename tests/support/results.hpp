// What a call computed, and the contract's bounds on it.
#ifndef OA_TESTS_RESULTS_HPP
#define OA_TESTS_RESULTS_HPP

#include "problem.hpp"

namespace oa_test {

// Contiguous [batch, q_heads, q_len] rows. A result that was not asked for is empty. The sequences
// of a packed batch are padded with rows that see no key.
struct Results {
    std::vector<float> out;
    std::vector<float> lse;
    std::vector<float> row_max;
};

struct RowIndex {
    int64_t batch;
    int64_t head;
    int64_t row;
};

inline int64_t row_count(const Shape &shape) { return shape.batch * shape.q_heads * shape.q_len; }

inline RowIndex row_index(const Shape &shape, int64_t flat) {
    const int64_t lane = flat / shape.q_len;
    return {lane / shape.q_heads, lane % shape.q_heads, flat % shape.q_len};
}

// `count` rows, from the flat index `first`, of a call that gave all three results.
Results slice(const Results &results, const Shape &shape, int64_t first, int64_t count);

// The contract's, on the relative L2 error of an output.
double relative_bound(oa_dtype dtype);

// `expected` holds all three results.
testing::AssertionResult within_bounds(const Problem &problem, const Results &actual,
                                       const Results &expected);

testing::AssertionResult same_bits(const Results &first, const Results &second);

}  // namespace oa_test

#endif
