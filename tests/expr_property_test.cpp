// A mask built with bounds has the same lists as one built element by element.
#include <cstdlib>
#include <cstring>

#include "expr_random.hpp"

namespace expr_test {
namespace {

MaskPointer build_by_elements(const Generator &generator, const Term &term) {
    oa_mask_desc desc = generator.desc();
    desc.q_offset = desc.kv_offset = {};
    auto is_visible = [&](int32_t b, int32_t h, int32_t q, int32_t kv) {
        return term.at(generator.point(b, h, q, kv)) != 0;
    };
    const oa_mask_fn call = [](void *user, int32_t b, int32_t h, int32_t q, int32_t kv) {
        return (*static_cast<decltype(is_visible) *>(user))(b, h, q, kv);
    };
    oa_mask *mask = nullptr;
    EXPECT_EQ(oa_mask_from_callback(&desc, call, &is_visible, &mask, nullptr), OA_OK);
    return {mask, oa_mask_destroy};
}

bool same_bytes(oa_range a, oa_range b) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto start = [](oa_range range) { return reinterpret_cast<const void *>(range.address); };
    return a.bytes == b.bytes && (a.bytes == 0 || std::memcmp(start(a), start(b), a.bytes) == 0);
}

bool are_identical(const MaskPointer &left, const MaskPointer &right) {
    oa_mask_view a = OA_MASK_VIEW();
    oa_mask_view b = OA_MASK_VIEW();
    return oa_mask_get_lists(left.get(), &a, nullptr) == OA_OK &&
           oa_mask_get_lists(right.get(), &b, nullptr) == OA_OK && a.batch == b.batch &&
           a.heads == b.heads && same_bytes(a.rows, b.rows) &&
           same_bytes(a.full_runs, b.full_runs) && same_bytes(a.partial_blocks, b.partial_blocks) &&
           same_bytes(a.tiles, b.tiles) && info_of(left).visible == info_of(right).visible &&
           info_of(left).full_blocks == info_of(right).full_blocks;
}

TEST(ExprProperty, BoundsChangeNoElement) {
    const char *wanted = std::getenv("OMNIATTN_EXPR_SEEDS");
    const uint64_t seeds = wanted != nullptr ? std::strtoull(wanted, nullptr, 10) : 6000;
    uint64_t with_edges = 0;
    for (uint64_t seed = 0; seed < seeds; seed++) {
        Generator generator(seed);
        const Term term = generator.mask();
        const MaskPointer mask = build(generator.desc(), term.text, generator.inputs());
        ASSERT_TRUE(are_identical(mask, build_by_elements(generator, term)))
            << "seed " << seed << ": " << term.text;
        const oa_mask_info info = info_of(mask);
        const auto all = static_cast<uint64_t>(info.batch * info.heads * info.q_len * info.kv_len);
        with_edges += info.visible > 0 && info.visible < all;
    }
    EXPECT_GT(with_edges, seeds * 2 / 5) << "too many masks are all visible or all hidden";
}

}  // namespace
}  // namespace expr_test
