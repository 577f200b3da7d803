// One feature at a time, simplest first: the place to start with a new or broken kernel.
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

SUITE_ON_EVERY_KERNEL(Basics);

TEST_P(Basics, WholeTiles) {
    check({.shape = {1, 1, 1, 128, 128, 64}});
    check({.shape = {2, 2, 2, 256, 384, 64}});
}

TEST_P(Basics, RaggedTiles) {
    check({.shape = {1, 1, 1, 1, 1, 64}});
    check({.shape = {1, 2, 2, 1, 300, 64}});
    check({.shape = {2, 2, 2, 131, 197, 64}});
}

TEST_P(Basics, HeadSize128) {
    check({.shape = {1, 2, 2, 200, 333, 128}});
    check({.shape = {1, 2, 1, 200, 333, 128}, .causal = true});
}

TEST_P(Basics, HeadSize256) {
    check({.shape = {1, 2, 2, 150, 200, 256}});
    check({.shape = {1, 2, 1, 150, 200, 256}, .causal = true});
}

TEST_P(Basics, Bf16) { check({.shape = {1, 2, 2, 131, 300, 64}, .types = {OA_BF16}}); }

TEST_P(Basics, F32) { check({.shape = {1, 2, 2, 131, 300, 64}, .types = {OA_F32}}); }

TEST_P(Basics, GroupedQueries) { check({.shape = {2, 6, 2, 70, 150, 64}}); }

TEST_P(Basics, Causal) {
    check({.shape = {1, 2, 2, 300, 300, 64}, .causal = true});
    check({.shape = {1, 2, 2, 100, 333, 64}, .causal = true});
    check({.shape = {1, 2, 2, 333, 100, 64}, .causal = true});
}

TEST_P(Basics, Window) {
    const Shape shape{1, 1, 1, 400, 500, 64};
    check({.shape = shape, .causal = true, .window_left = 150});
    check({.shape = shape, .window_left = 20, .window_right = 140});
    check({.shape = shape, .window_left = 70});
    check({.shape = shape, .window_right = 3});
    check({.shape = shape, .window_left = 0, .window_right = 0});
}

TEST_P(Basics, Lengths) {
    const Shape shape{4, 2, 1, 70, 300, 64};
    check({.shape = shape, .kv_len = 131});
    check({.shape = shape, .kv_lens = {300, 0, 129, 17}});
    check({.shape = shape, .causal = true, .kv_lens = {300, 0, 129, 17}});
}

TEST_P(Basics, SoftCap) {
    check({.shape = {1, 2, 2, 140, 270, 64}, .causal = true, .scale = 1, .softcap = 10});
}

TEST_P(Basics, Mask) {
    check({.shape = {1, 1, 1, 256, 256, 64},
           .mask = keys_where("all", [](int64_t) { return true; })});
    check({.shape = {1, 1, 1, 450, 450, 64}, .mask = documents({30, 333, 400})});
    check({.shape = {1, 2, 2, 300, 700, 64}, .mask = patchwork(1)});
}

TEST_P(Basics, OptionalResults) {
    const Shape shape{1, 2, 2, 70, 90, 64};
    check({.shape = shape, .lse = false});
    check({.shape = shape, .row_max = false});
    check({.shape = shape, .lse = false, .row_max = false});
}

}  // namespace
}  // namespace oa_test
