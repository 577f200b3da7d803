// For tests of host masks. Their oracle is oa_mask_from_callback, which mask_test.cpp holds to the
// documented layout.
#ifndef OA_TESTS_MASK_SUPPORT_HPP
#define OA_TESTS_MASK_SUPPORT_HPP

#include "support/random.hpp"
#include "support/refusal.hpp"

namespace oa_test::host_masks {

using Bytes = std::vector<uint8_t>;
using Integers = std::vector<int32_t>;
using Rule = std::function<bool(int32_t b, int32_t h, int32_t q, int32_t kv)>;

// The mask that `function` makes, given its arguments before the last two.
template <typename Function, typename... Arguments>
HostMask make(Function function, Arguments... arguments) {
    oa_mask *mask = nullptr;
    MUST(function(arguments..., &mask, &error));
    return HostMask(mask);
}

inline bool ask(void *rule, int32_t b, int32_t h, int32_t q, int32_t kv) {
    return (*static_cast<Rule *>(rule))(b, h, q, kv);
}

inline HostMask from_rule(const oa_mask_desc &desc, Rule rule) {
    const oa_mask_desc unplaced =
        OA_MASK_DESC(.batch = desc.batch, .heads = desc.heads, .q_len = desc.q_len,
                     .kv_len = desc.kv_len, .block_q = desc.block_q, .block_kv = desc.block_kv);
    return make(oa_mask_from_callback, &unplaced, ask, &rule);
}

inline Bytes saved(const HostMask &mask) {
    size_t size = 0;
    MUST(oa_mask_save(mask.get(), nullptr, 0, &size, &error));
    Bytes bytes(size);
    MUST(oa_mask_save(mask.get(), bytes.data(), bytes.size(), &size, &error));
    return bytes;
}

inline oa_mask_info info_of(const HostMask &mask) {
    oa_mask_info info = OA_MASK_INFO();
    MUST(oa_mask_get_info(mask.get(), &info, &error));
    return info;
}

inline void expect_same(const HostMask &got, const HostMask &wanted) {
    EXPECT_TRUE(saved(got) == saved(wanted));
    EXPECT_EQ(info_of(got).visible, info_of(wanted).visible);
    EXPECT_EQ(info_of(got).full_blocks, info_of(wanted).full_blocks);
}

inline oa_range range_of(const Integers &values) {
    return oa_host_range(values.data(), values.size() * sizeof(int32_t));
}

inline oa_tensor tensor_of(const Integers &values) {
    return oa_tensor_1d(range_of(values), OA_I32, std::ssize(values));
}

inline int32_t random_block(Random &random) { return random.pick({1, 3, 8, 16, 32, 33, 100}); }

inline oa_mask_desc random_desc(Random &random) {
    const auto length = [&] {
        return random.one_in(4) ? 32 * random.between(0, 3) : random.between(1, 110);
    };
    return OA_MASK_DESC(.batch = random.between(1, 2), .heads = random.between(1, 2),
                        .q_len = length(), .kv_len = length(), .block_q = random_block(random),
                        .block_kv = random_block(random));
}

// Coarse or fine noise, cut by a diagonal.
inline Rule random_rule(Random &random) {
    const uint64_t seed = random.bits();
    const int32_t height = random.pick({1, 7, 32, 200});
    const int32_t width = random.pick({1, 16, 50, 200});
    const int32_t diagonal = random.between(-30, 200);
    return [=](int32_t b, int32_t h, int32_t q, int32_t kv) {
        return kv <= q + diagonal && hash(seed, b, h, q / height, kv / width) % 3 != 0;
    };
}

}  // namespace oa_test::host_masks

#endif
