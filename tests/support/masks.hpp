// Mask patterns that several tests use.
#ifndef OA_TESTS_MASKS_HPP
#define OA_TESTS_MASKS_HPP

#include "problem.hpp"
#include "random.hpp"

namespace oa_test {

// Squares of `side` that are each empty, full or noise, differently in every batch and head.
inline Mask patchwork(uint64_t seed, int64_t side = 128) {
    const auto visible = [=](int64_t batch, int64_t head, int64_t q, int64_t kv) {
        const uint64_t square = hash(seed, batch, head, q / side, kv / side);
        return square % 3 == 1 || (square % 3 == 2 && hash(square, q, kv) % 2 == 0);
    };
    return {"patchwork " + std::to_string(seed) + " of " + std::to_string(side), visible};
}

// Causal attention within runs of tokens that end at `ends`.
inline Mask documents(const std::vector<int64_t> &ends) {
    const auto visible = [=](int64_t, int64_t, int64_t q, int64_t kv) {
        const auto document = [&](int64_t token) {
            return std::upper_bound(ends.begin(), ends.end(), token);
        };
        return kv <= q && document(q) == document(kv);
    };
    return {"documents", visible};
}

inline Mask keys_where(const std::string &name, const std::function<bool(int64_t)> &visible) {
    return {name, [=](int64_t, int64_t, int64_t, int64_t kv) { return visible(kv); }};
}

inline Mask with_axes(Mask mask, int64_t batch, int64_t heads) {
    mask.batch = batch;
    mask.heads = heads;
    return mask;
}

// Sets the block size of both the host mask and the plan.
inline Mask with_blocks(Mask mask, int32_t block_q, int32_t block_kv) {
    mask.block_q = mask.built_block_q = block_q;
    mask.block_kv = mask.built_block_kv = block_kv;
    return mask;
}

}  // namespace oa_test

#endif
