// Caches in e4m3 and in ggml's blocks, and latent attention, whose V is a view of K.
#include "support/fixture.hpp"
#include "support/masks.hpp"

namespace oa_test {
namespace {

class Quantised : public KernelTest {
protected:
    void check_cache(Problem problem) {
        problem.causal = true;
        problem.kv_lens = {400, 131, 1};
        for (const int64_t rows : {1, 70}) {
            problem.shape = {3, 4, 2, rows, 400, problem.shape.dim, problem.shape.v_dim};
            check_split(problem);
        }
    }

    void check_types(const Types &types, int32_t dim = 64, int32_t v_dim = 0) {
        check_cache({.shape = {.dim = dim, .v_dim = v_dim != 0 ? v_dim : dim}, .types = types});
    }
};
OA_INSTANTIATE(Quantised, all_kernels());

const Types e4m3 = cache_of(OA_F8_E4M3, OA_F8_E4M3);
const Types q8_0 = cache_of(OA_Q8_0, OA_Q8_0);
const Types q4_0 = cache_of(OA_Q4_0, OA_Q4_0);

TEST_P(Quantised, Q8) { check_types(q8_0); }
TEST_P(Quantised, Q4) { check_types(q4_0); }
TEST_P(Quantised, E4m3) { check_types(e4m3); }
TEST_P(Quantised, Q8Of128) { check_types(q8_0, 128); }
TEST_P(Quantised, Q4Of128) { check_types(q4_0, 128); }
TEST_P(Quantised, E4m3Of128) { check_types(e4m3, 128); }

// An odd number of blocks leaves every other row aligned to 2 bytes only.
TEST_P(Quantised, Q8KeysAndQ4ValuesOfOddSizes) { check_types(cache_of(OA_Q8_0, OA_Q4_0), 96, 32); }
TEST_P(Quantised, KeysAlone) { check_types(cache_of(OA_Q4_0, OA_F16), 256, 64); }
TEST_P(Quantised, ValuesAloneInBf16) { check_types(cache_of(OA_BF16, OA_Q8_0, OA_BF16)); }
TEST_P(Quantised, ComputedInF32) { check_types(cache_of(OA_Q4_0, OA_Q8_0, OA_F32)); }

TEST_P(Quantised, E4m3KeysInBf16) {
    check_cache({.shape = {.dim = 80, .v_dim = 64},
                 .types = cache_of(OA_F8_E4M3, OA_Q4_0, OA_BF16),
                 .k_scales = Scales{}});
}

TEST_P(Quantised, E4m3OfOddSizesAtOddAddresses) {
    check_cache({.shape = {.dim = 13, .v_dim = 7},
                 .types = cache_of(OA_F8_E4M3, OA_F8_E4M3, OA_F32),
                 .k_scales = Scales{},
                 .v_scales = Scales{"t"},
                 .k_layout = {.shift = 1},
                 .v_layout = {.shift = 3},
                 .separate_buffers = true});
}

TEST_P(Quantised, ScalesOnAnyAxes) {
    for (const auto &[of_k, of_v] :
         {std::pair{"bht", "bt"}, {"bt", ""}, {"", "bht"}, {"h", "t"}, {"ht", "bh"}}) {
        check_cache({.shape = {.dim = 64},
                     .types = e4m3,
                     .k_scales = Scales{of_k},
                     .v_scales = Scales{of_v}});
    }
    check_cache({.shape = {.dim = 64}, .types = e4m3, .k_scales = Scales{}});
    check_cache({.shape = {.dim = 64}, .types = e4m3, .v_scales = Scales{}});
}

Problem with_two_scales() {
    return {.shape = {3, 4, 2, 20, 304, 64},
            .types = e4m3,
            .causal = true,
            .k_scales = Scales{"bht", constant(0.25)},
            .v_scales = Scales{"bht", constant(0.5)}};
}

TEST_P(Quantised, ScalesInADenseCache) { check_split(with_two_scales()); }

TEST_P(Quantised, ScalesInAPackedBatch) {
    Problem problem = with_two_scales();
    problem.q_packing = packed({1, 20, 3});
    problem.kv_packing = packed({304, 20, 131}, 5);
    check_split(problem);
    problem.k_scales = problem.v_scales = Scales{};
    check_split(problem);
}

TEST_P(Quantised, ScalesInPages) {
    Problem problem = with_two_scales();
    problem.kv_lens = {304, 20, 131};
    problem.pages = Pages{.size = 16, .lost = {{0, 4, INT32_MAX}}};
    check_split(problem);
    for (const char *single : {"", "t", "b"}) {
        problem.k_scales = problem.v_scales = Scales{single};
        check_split(problem);
    }
}

TEST_P(Quantised, ScalesInARing) {
    check_split({.shape = {3, 4, 2, 3, 150, 64},
                 .types = cache_of(OA_F8_E4M3, OA_Q8_0),
                 .kv_lens = {1000, 151, 20},
                 .ring = true,
                 .k_scales = Scales{}});
}

// Row j holds code j in every dim, and query i sees only that row.
TEST_P(Quantised, EveryFiniteE4m3Value) {
    const Values code = [](int64_t, int64_t, int64_t key, int64_t) {
        const int size = static_cast<int>(key % 127);
        const double value = size < 8 ? size / 512.0 : std::ldexp(8 + size % 8, size / 8 - 10);
        return key < 127 ? value : -value;
    };
    const Problem problem{.shape = {1, 1, 1, 254, 254, 64},
                          .types = e4m3,
                          .window_left = 0,
                          .window_right = 0,
                          .q = constant(1),
                          .k = code,
                          .v = code};
    const auto results = check(problem);
    for (int64_t row = 0; results && row < 254; row++) {
        EXPECT_EQ(results->out[row * 64 + row % 64], code(0, 0, row, 0)) << "code " << row;
    }
}

// Each block has its own scale: zero, subnormal in f16, or large.
TEST_P(Quantised, BlocksOfVeryDifferentSizes) {
    const auto blocks = [](uint64_t seed, double largest) -> Values {
        return [=](int64_t batch, int64_t head, int64_t key, int64_t d) {
            const double size =
                Random(hash(seed, key, d / 32)).pick({0.0, 1e-4, 0.01, 1.0, largest});
            return size * normal(hash(seed, batch, head, key, d));
        };
    };
    for (const Types &types : {q8_0, q4_0}) {
        check_cache({.shape = {.dim = 64}, .types = types, .k = blocks(1, 3), .v = blocks(2, 1e4)});
    }
}

TEST_P(Quantised, BlocksAtEveryEvenAddress) {
    for (const Types &types : {q8_0, q4_0}) {
        for (int64_t shift = 0; shift < 16; shift += 2) {
            check({.shape = {2, 2, 2, 2, 37, 64},
                   .types = types,
                   .k_layout = {.order = "bth", .row_gap = shift, .shift = 14 - shift},
                   .v_layout = {.shift = shift},
                   .separate_buffers = true});
        }
    }
}

TEST_P(Quantised, BlocksInPagesOfAPackedBatch) {
    Problem problem{.shape = {4, 8, 2, 70, 500, 128},
                    .types = cache_of(OA_Q8_0, OA_Q4_0),
                    .causal = true,
                    .kv_lens = {500, 70, 0, 263},
                    .q_packing = packed({1, 70, 1, 4}),
                    .pages = Pages{.size = 16, .lost = {{0, 7, -1}}},
                    .k_layout = {"bth"}};
    check_split(problem);
}

TEST_P(Quantised, UnusedMemoryChangesNoBit) {
    for (const Types &types : {q8_0, q4_0, e4m3}) {
        Problem problem{
            .shape = {4, 8, 8, 1, 128, 64}, .types = types, .kv_lens = {32, 64, 97, 48}};
        if (types.k == OA_F8_E4M3) {
            problem.k_scales = problem.v_scales = Scales{};
        }
        const auto amid_nan = check(problem);
        problem.zero_unused_keys = true;
        const auto amid_zeros = check(problem);
        EXPECT_TRUE(!amid_nan || same_bits(*amid_nan, *amid_zeros)) << context(problem);
    }
}

SUITE_ON_EVERY_KERNEL(Latent);

TEST_P(Latent, Of576Over512InPages) {
    check_split({.shape = {2, 16, 1, 2, 200, 576, 512},
                 .causal = true,
                 .kv_lens = {200, 67},
                 .pages = Pages{64},
                 .v_in_k = true});
}

TEST_P(Latent, Of512With128Heads) {
    Problem problem{.shape = {1, 128, 1, 1, 150, 512}, .types = {OA_BF16}, .v_in_k = true};
    check_split(problem, {1, 2});
    problem.v_in_k = false;
    check(problem);
}

TEST_P(Latent, Of576Over512InBlocks) {
    check_split({.shape = {2, 16, 1, 1, 200, 576, 512},
                 .types = q8_0,
                 .kv_lens = {200, 67},
                 .v_in_k = true,
                 .separate_buffers = true});
}

TEST_P(Latent, ValuesShareTheScalesOfKeys) {
    check_split({.shape = {2, 4, 1, 2, 200, 64},
                 .types = e4m3,
                 .kv_lens = {200, 67},
                 .k_scales = Scales{},
                 .v_in_k = true});
}

}  // namespace
}  // namespace oa_test
