// The bytes of a Problem's inputs, and where they lie when packed, paged or in a ring.
#ifndef OA_TESTS_CACHE_HPP
#define OA_TESTS_CACHE_HPP

#include "results.hpp"

namespace oa_test {

inline int64_t offset_of(const oa_tensor &tensor, const RowIndex &at) {
    return at.batch * tensor.strides[0] + at.head * tensor.strides[1] + at.row * tensor.strides[2];
}

// These three are like tensor_of. They have gaps, so that a kernel must use the strides. One value
// for several sequences is repeated.
oa_tensor per_sequence_tensor(const std::vector<int32_t> &values, int64_t count);
oa_tensor page_table_of(const Problem &problem);
oa_tensor scale_tensor_of(const Problem &problem, Role role);

void write_per_sequence(uint8_t *to, const std::vector<int32_t> &values);

// Whether the key's page is outside the pool.
bool is_lost(const Problem &problem, int64_t batch, int64_t key);

// The rows of Q, K or V, by sequence, head and token.
class RowSource {
public:
    RowSource(const Problem &problem, Role role);

    // 1 unless the tensor has scales.
    [[nodiscard]] float scale(const RowIndex &at) const;

    // Writes the row in its tensor's type.
    void store(const RowIndex &at, uint8_t *to) const;

private:
    const Problem &problem_;
    oa_tensor tensor_;
    Values values_;
    std::optional<Scales> scales_;
};

class Placement {
public:
    explicit Placement(const Problem &problem);

    // A token's indices in its tensor, or none if its page is lost.
    [[nodiscard]] std::optional<RowIndex> of(Role role, const RowIndex &at) const;

    // Each writes what is in use, if the problem has such a tensor, and leaves the rest.
    void write_table(uint8_t *table) const;
    void write(Role role, uint8_t *rows, uint8_t *scales) const;

private:
    void deal_pages();

    const Problem &problem_;
    std::vector<Sequence> sequences_;
    std::vector<std::vector<int32_t>> table_;
};

}  // namespace oa_test

#endif
